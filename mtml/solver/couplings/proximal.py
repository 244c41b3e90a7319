"""A proximal term that keeps a descent of the low-rank model from moving B too far.

The frames depend on B, but stay fixed during a descent. When B turns, the objective in the old
frames misses a cost that the new frames will show, so descent overshoots. As in a trust-region
method, a quadratic charge on the move dB makes up for it:

    tr(dR W dR)                   with R = B^(1/2), or
    tr(dB (B + s I)^-1 dB W)      where the constraints A_t >= 0 bind, with the resolvent shift s.

W is the sum of the tasks' `Compressible.omitted_curvature`, times a weight that each round adapts
to the cost that was in fact missed. The charge and its gradient are zero where the descent starts,
so it changes the path and not the optimum. It has no part in the objective or the bound.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtml.numerics.linalg import Array, gram, symmetric


@dataclass(frozen=True)
class ProximalTerm:
    """Call it with a factor of B, in the eigenbasis of the first B, for its value and gradient."""

    #: W, in the precision that descent multiplies in.
    curvature: Array
    shift: float
    #: The eigenvalues of the B that the frames were built for.
    eigenvalues: Array
    #: The diagonal factor from which descent starts.
    roots: Array

    def __call__(self, factor: Array) -> tuple[float, Array]:
        return self._on_metric(factor) if self.shift else self._on_root(factor)

    @cached_property
    def _free(self) -> Array:
        """An orthonormal basis of three diagonal moves, a charge on which would stall the fit.

        The frames hold polynomials of log B, so B may nearly change by one for free. With the
        resolvent R, adding multiples of R^-1 and R^-2 to B leaves the span of U and R U as it is.
        Adding R raises the least eigenvalues, which narrow frames let collapse.
        """
        if self.shift:
            return np.linalg.qr((self.eigenvalues + self.shift)[:, None] ** [-1, 1, 2]).Q
        logs = np.log(self.roots / self.roots[0])
        return np.linalg.qr(self.roots[:, None] * logs[:, None] ** [0, 1, 2]).Q

    @cached_property
    def _shares(self) -> Array:
        """To first order, dR is the symmetric part of this times the factor's change."""
        shares = 2 * self.roots[:, None] / (self.roots[:, None] + self.roots)
        return shares.astype(self.curvature.dtype)

    def _charged(self, move: Array) -> Array:
        """The symmetric part of a move, less its free part."""
        move = symmetric(move)
        np.fill_diagonal(move, np.diag(move) - self._free @ (np.diag(move) @ self._free))
        return move

    def _on_root(self, factor: Array) -> tuple[float, Array]:
        change: Array = (factor - np.diag(self.roots)).astype(self.curvature.dtype)
        move = self._charged(self._shares * change)
        tension = move @ self.curvature
        return float(np.vdot(move, tension)), 2 * self._shares * self._charged(tension)

    def _on_metric(self, factor: Array) -> tuple[float, Array]:
        resolvent, dtype = 1 / (self.eigenvalues + self.shift), self.curvature.dtype
        move = self._charged(gram(factor) - np.diag(self.eigenvalues))
        tension: Array = (resolvent[:, None] * move).astype(dtype) @ self.curvature
        return float(np.vdot(move, tension)), 4 * factor.astype(dtype) @ self._charged(tension)
