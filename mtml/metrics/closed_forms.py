"""Metrics that need no solver."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from mtml.linalg import Array, spectral


def centre(rows: Array) -> Array:
    """The rows less their mean. A constant column becomes exactly zero."""
    shifted = rows - rows[0]
    return shifted - shifted.mean(axis=0)


def whitening(rows: Array, labels: Array) -> Array:
    """The inverse square root of the within-class covariance, shrunk by Ledoit and Wolf."""
    contrasts = np.vstack([_contrasts(rows[labels == label]) for label in np.unique(labels)])
    if len(contrasts) < 2 or not contrasts.any():
        return np.eye(rows.shape[1])
    covariance, _ = ledoit_wolf(contrasts, assume_centered=True)
    return spectral(lambda values: np.maximum(values, 1e-9 * values[-1]) ** -0.5, covariance)


def _contrasts(rows: Array) -> Array:
    """Helmert's n - 1 uncorrelated residuals. Plain ones mirror each other in a small class,
    which Ledoit and Wolf's rule would take for certainty."""
    earlier = np.arange(1, len(rows))[:, None]
    rows = rows - rows[0]
    return (rows[1:] - np.cumsum(rows, axis=0)[:-1] / earlier) * np.sqrt(earlier / (earlier + 1))
