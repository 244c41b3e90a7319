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

    def _on_root(self, factor: Array) -> tuple[float, Array]:
        """B may change by a quadratic in log B for free: the frames nearly hold what that turns."""
        # To first order, this is the change of the symmetric root that the factor's change makes.
        shares = self.roots[:, None] / (self.roots[:, None] + self.roots)
        move = 2 * symmetric(shares * (factor - np.diag(self.roots)))
        logs = np.log(self.roots / self.roots[0])
        free = np.linalg.qr(self.roots[:, None] * logs[:, None] ** [0, 1, 2]).Q
        move = _charged(move, free)
        tension: Array = move.astype(self.curvature.dtype) @ self.curvature
        return float(np.vdot(move, tension)), 4 * shares * _charged(symmetric(tension), free)

    def _on_metric(self, factor: Array) -> tuple[float, Array]:
        """Three moves are free, since a charge on them would stall the fit.

        With the resolvent R, adding multiples of R^-1 and R^-2 to B leaves the span of U and R U
        as it is. Adding R raises the least eigenvalues, which narrow frames let collapse.
        """
        resolvent, dtype = 1 / (self.eigenvalues + self.shift), self.curvature.dtype
        free = np.linalg.qr(resolvent[:, None] ** [1, -1, -2]).Q
        move = _charged(gram(factor) - np.diag(self.eigenvalues), free)
        tension: Array = (resolvent[:, None] * move).astype(dtype) @ self.curvature
        slope: Array = _charged(symmetric(tension), free).astype(dtype)
        return float(np.vdot(move, tension)), 4 * factor.astype(dtype) @ slope


def _charged(move: Array, free: Array) -> Array:
    """Less the part of its diagonal that lies along the orthonormal columns of `free`."""
    return move - np.diag(free @ (np.diag(move) @ free))
