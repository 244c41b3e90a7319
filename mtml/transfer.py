"""The metric nearest to a given one that meets hard constraints (the paper's equation 18).

The problem is to minimise D(A, B) over A >= 0, with <P_c, A> >= 1 for each constraint, where
P_c = far_c far_c' - near_c near_c'. It is solved in the dual, which has one multiplier alpha_c >= 0
for each constraint and no matrix variable. With P = sum_c alpha_c P_c, the Lagrangian is least at
A = exp(log B + P) for the von Neumann divergence, and at the positive part of B + P / 2 for the
Frobenius one. The dual's gradient is each constraint's slack at that A.
"""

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
    """Find the metric nearest to B that meets hard constraints.

    It minimises D(A, B) such that ``far_c' A far_c >= near_c' A near_c + 1`` for every row c, which
    is the paper's equation 18. It is meant for up to a few hundred constraints.

    Parameters
    ----------
    B : array-like of shape (n_features, n_features)
        The metric to stay close to. Under "von_neumann", the result stays inside its range.
    near, far : array-like of shape (n_constraints, n_features)
        The differences from a point to its target neighbour, and to a point of another class.
    divergence : {"von_neumann", "frobenius"}, default="von_neumann"
        The divergence D.

    Returns
    -------
    ndarray of shape (n_features, n_features)
        The metric A.

    Raises
    ------
    InputError
        If no metric is found that meets all constraints.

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
