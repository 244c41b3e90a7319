"""The prior metric, from what a user gives for it."""

from typing import Any

import numpy as np

from mtml.data.examples import Examples
from mtml.exceptions import InputError
from mtml.metrics.closed_forms import within_class_prior
from mtml.numerics.linalg import Array, symmetric


def prior_matrix(prior: Any, examples: Examples) -> Array | None:
    """A symmetric positive definite matrix, or None for the identity."""
    if prior is None:
        return None
    if isinstance(prior, str):
        return within_class_prior(examples.rows, examples.strata)
    n_features = examples.rows.shape[1]
    matrix = np.asarray(prior, dtype=float)
    if not matrix.ndim:
        return matrix * np.eye(n_features)
    if matrix.shape != (n_features, n_features):
        raise InputError(
            f"prior must have shape ({n_features}, {n_features}), one row and column per feature "
            f"and none for the task column, not {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise InputError("prior contains NaN or infinity. Give a finite matrix.")
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        raise InputError("prior must be symmetric. For a linear map L, pass L.T @ L.")
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            "prior must be positive definite. Add a small multiple of the identity to it."
        ) from None
    return symmetric(matrix)
