"""An approximate inverse Hessian for a factor L, or a stack, from a few Kronecker products.

The Hessian in a d x d factor has d^4 entries. A sum of two Kronecker products is inverted by
eigendecompositions of d x d matrices, and applied by four matrix products. That is what lets raw,
unscaled columns converge like standardised ones.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mtml.numerics.linalg import Array, diagonal

PULL_SHARE = 0.2


def whitener(matrix: Array, ridge: float = 1e-12) -> Array:
    """R with R' matrix R = I. Cholesky's accuracy does not depend on the columns' scales.

    With a `ridge`, the matrix may be singular.
    """
    sizes = np.linalg.diagonal(matrix)
    roots = np.linalg.cholesky(
        matrix + diagonal(np.where(sizes > 0, ridge * sizes, float(ridge > 0)))
    )
    for root in roots.reshape(-1, *matrix.shape[-2:]):
        root[:] = dtrtri(root, lower=True)[0]
    return roots.mT


class Kronecker(NamedTuple):
    """The Hessian that takes a step X to `left` X `right`."""

    left: Array
    right: Array


class Preconditioner:
    """Inverts I kron N + (L M L') kron M + P kron Q, the Hessian in a factor L.

    M is a loss's `curvature`, and (P, Q) the `penalty`'s own term, if it has one. N is `flat`
    plus the size of `slope`, the gradient in A: along a direction that L has dropped, that is all
    the curvature there is. A share of `pull` keeps N definite where the slope vanishes.
    Two terms are inverted exactly; with three, each is taken as diagonal in a basis between them.
    """

    def __init__(
        self,
        factor: Array,
        *,
        slope: Array,
        pull: Array,
        curvature: Array,
        flat: Array | float = 0.0,
        penalty: Kronecker | None = None,
    ) -> None:
        basis = whitener(PULL_SHARE * pull + flat)
        sizes, axes = np.linalg.eigh(basis.mT @ slope @ basis)
        basis = basis @ (axes / np.sqrt(1 + 2 * np.abs(sizes))[..., None, :])
        left, right = factor @ curvature @ factor.mT, basis.mT @ curvature @ basis
        if penalty is None:
            left_sizes, self._left = np.linalg.eigh(left)
            right_sizes, axes = np.linalg.eigh(right)
            hessian = 1 + _outer(np.abs(left_sizes), np.abs(right_sizes))
        else:
            own_left, own_right = penalty.left, basis.mT @ penalty.right @ basis
            usual = np.linalg.diagonal(own_left).mean(axis=-1)[..., None, None]
            turn = whitener(np.eye(right.shape[-1]) + usual * own_right)
            axes = turn @ np.linalg.eigh(turn.mT @ right @ turn)[1]
            _, self._left = np.linalg.eigh(left + own_left)
            hessian = (
                np.square(axes).sum(axis=-2, keepdims=True)
                + _outer(_diagonal(left, self._left), _diagonal(right, axes))
                + _outer(_diagonal(own_left, self._left), _diagonal(own_right, axes))
            )
        self._right, self._weights = basis @ axes, 1 / hessian

    def cast(self, dtype: type) -> None:
        """Multiply in this precision from now on."""
        parts = self._left, self._right, self._weights
        self._left, self._right, self._weights = (part.astype(dtype) for part in parts)

    def __call__(self, gradient: Array) -> Array:
        rotated = self._left.mT @ gradient @ self._right
        return self._left @ (self._weights * rotated) @ self._right.mT


def _diagonal(matrix: Array, basis: Array) -> Array:
    return np.abs(np.einsum("...ia,...ia->...a", basis, matrix @ basis))


def _outer(first: Array, second: Array) -> Array:
    return first[..., :, None] * second[..., None, :]
