"""Equation 18 of the multi-task paper: the nearest metric that meets hard constraints."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from mtml.exceptions import InputError
from mtml.numerics.linalg import Array, compose, positive_part

__all__ = ["transfer_metric"]

_TOLERANCE = 1e-6
_LARGEST_EXPONENT = 300.0


def transfer_metric(
    B: ArrayLike, near: ArrayLike, far: ArrayLike, divergence: str = "von_neumann"
) -> Array:
    """Minimise D(A, B) such that ``far_c' A far_c >= near_c' A near_c + 1`` for every row c.

    Parameters
    ----------
    B : array-like of shape (d, d)
        The metric to stay close to. Under "von_neumann", the result stays inside its range.
    near, far : array-like of shape (n, d)
        The differences from a point to its target neighbour, and to an impostor.
    divergence : {"von_neumann", "frobenius"}

    Examples
    --------
    >>> import numpy as np
    >>> transfer_metric(np.eye(2), [[1, 0]], [[0, 1]], "frobenius").round(3)
    array([[0.5, 0. ],
           [0. , 1.5]])
    """
    B = np.asarray(B, dtype=float)
    near, far = np.broadcast_arrays(np.atleast_2d(near), np.atleast_2d(far))
    if B.shape != (near.shape[1],) * 2:
        raise InputError(f"B is {B.shape}, but the differences have {near.shape[1]} features")
    if divergence not in ("von_neumann", "frobenius"):
        raise InputError(f"divergence must be 'von_neumann' or 'frobenius', not {divergence!r}")
    values, vectors = np.linalg.eigh(B)
    inside = values > 1e-12 * values[-1]
    basis, log_values = vectors[:, inside], np.log(values[inside])

    def minimiser(alpha: Array) -> tuple[Array, float]:
        """The Lagrangian's minimiser, and the part of the dual's negative that depends on it."""
        push = (far.T * alpha) @ far - (near.T * alpha) @ near
        if divergence == "frobenius":
            A = positive_part(B + push / 2)
            return A, float(np.sum(A**2))
        exponents, axes = np.linalg.eigh(np.diag(log_values) + basis.T @ push @ basis)
        A = compose(np.exp(np.minimum(exponents, _LARGEST_EXPONENT)), basis @ axes)
        return A, float(np.trace(A))

    def slack(A: Array) -> Array:
        return np.sum(far @ A * far, axis=1) - np.sum(near @ A * near, axis=1) - 1

    def negative_dual(alpha: Array) -> tuple[float, Array]:
        A, value = minimiser(alpha)
        return value - alpha.sum(), slack(A)

    alpha = minimize(
        negative_dual,
        np.zeros(len(far)),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * len(far),
        options={"ftol": 1e-15, "maxiter": 1000},
    ).x
    A, _ = minimiser(alpha)
    if not slack(A).min() >= -_TOLERANCE:
        raise InputError(
            "found no metric that meets all these constraints; "
            "for constraints that conflict, use an estimator, whose margins are soft"
        )
    return A
