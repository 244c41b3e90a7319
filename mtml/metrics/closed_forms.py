"""Metrics that need no solver."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from mtml.examples import Examples, means_by
from mtml.linalg import Array, gram, spectral


def centre(rows: Array) -> Array:
    """The rows less their mean. A constant column becomes exactly zero."""
    shifted = rows - rows[0]
    return shifted - shifted.mean(axis=0)


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """The sums of squares along the axes (d, r) in which the rows vary, the largest first."""
    is_wide = len(centred) < centred.shape[1]
    sizes, vectors = np.linalg.eigh(gram(centred.T if is_wide else centred))
    kept = np.flatnonzero(sizes > 1e-10 * sizes[-1])[::-1]
    sizes, vectors = sizes[kept], vectors[:, kept]
    return sizes, centred.T @ (vectors / np.sqrt(sizes)) if is_wide else vectors


def task_offsets(known: Examples) -> Array:
    """How far (T, d) each task lies from the class means of all, shrunk by what may be chance."""
    rows, offsets = known.rows, np.zeros((known.n_tasks, known.rows.shape[1]))
    for _ in range(3):
        classes = means_by(rows - offsets[known.tasks], known.labels)
        offsets = means_by(rows - classes[known.labels], known.tasks, known.n_tasks)
    residuals = rows - means_by(rows, known.strata)[known.strata]
    noise = np.vdot(residuals, residuals) / max(len(rows) - known.strata.max() - 1, 1)
    sizes = np.bincount(known.tasks, minlength=known.n_tasks)
    chance = noise / np.maximum(sizes, 1)
    real = max((np.square(offsets).sum(axis=1) - chance)[sizes > 0].mean(), 0)
    return offsets * (real / (real + chance + 1e-300))[:, None]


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
