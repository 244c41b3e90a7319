"""The squared Frobenius distance, |A - B|^2.

Given multipliers N_t >= 0 of the constraints A_t >= 0, the model with linear losses is a quadratic
without constraints. Its minimum, in closed form, is the lower bound.
"""

from collections.abc import Sequence

import numpy as np

from mtml.numerics.linalg import (
    Array,
    Spectrum,
    diagonal,
    gram,
    positive_part,
    spectral,
    square_root,
    stack_sum,
    summed,
)
from mtml.numerics.parallel import each_stack
from mtml.solver.divergences.base import Compressible, Curvature, LinearProblem, TangentSums


class Frobenius(Compressible):
    """D(A, B) = |A - B|_F^2."""

    low_rank_ratio = 12.0
    low_rank_dimensions = 128

    def value(self, A: Array, B: Array) -> float:
        """D(A, B)."""
        return float(np.vdot(A - B, A - B))

    def gradient(self, A: Array, B: Array) -> Array:
        """2 (A - B)."""
        return 2 * (A - B)

    def curvature(self, reference: Array | None, anchor: Array) -> Curvature:
        """The same everywhere."""
        identity = np.eye(anchor.shape[-1])
        return Curvature(np.zeros_like(identity), np.sqrt(8) * identity)

    def terms(self, factor: Array, logs: Array) -> tuple[float, Array, Array]:
        """D(L'L, B), and its gradients in A and in B."""
        offset = gram(factor) - diagonal(np.exp(logs))
        return float(np.vdot(offset, offset)), 2 * offset, -2 * offset

    def value_of_root(self, root: Array, logs: Array) -> float:
        """D(R R, B)."""
        return self.value(gram(root), diagonal(np.exp(logs)))

    def from_prior(self, prior: Spectrum, factor: Array) -> tuple[float, Array]:
        """D(prior, L'L), and its gradient in L."""
        offset = gram(factor) - prior.matrix()
        return float(np.vdot(offset, offset)), 4 * factor @ offset

    def root_at(self, slope: Array, logs: Array) -> Array:
        """From the positive part of B + slope / 2."""
        return square_root(diagonal(np.exp(logs)) + slope / 2)

    def resolvent_shift(self, slope: float, gamma: float) -> float:
        """A would be B - slope / (2 gamma)."""
        return slope / (2 * gamma)

    def omitted_curvature(
        self, factor: Array, gradient: Array, sizes: Array, outside: float, gamma: float
    ) -> Array:
        """That of the constraint A >= 0: its multiplier, up to that of the divergence itself."""
        most = 2 * gamma * sizes[..., -1:]
        return spectral(lambda x: np.clip(x, 0, most), gradient)

    def tangents(self, slopes: Array, logs: Array, gamma: float, slack: float) -> Array:
        """The slopes, less multipliers of the constraints A_t >= 0."""
        return _rests(slopes, diagonal(np.exp(logs)), gamma, slack)

    def tangent_sums(
        self, slopes: Sequence[Array] | Array, anchor: Array, gamma: float, slack: float
    ) -> TangentSums:
        """Of the slopes less multipliers N_t >= 0 of the constraints A_t >= 0."""
        rests = each_stack(lambda stack: _rests(stack, anchor, gamma, slack), slopes)
        squares = sum(float(np.vdot(rest, rest)) for rest in rests)
        return TangentSums(summed(map(stack_sum, rests)), squares)

    def bound_of_tangents(self, sums: TangentSums, count: int, problem: LinearProblem) -> float:
        """The dual value, with all N_t topped up by the best common amount."""
        mean, gamma = sums.total / count, problem.gamma
        stiffness = count / (4 * gamma) + count**2 / (4 * problem.gamma0)
        ideal = count * problem.prior / (2 * stiffness)
        spread = max(sums.squares - np.vdot(sums.total, mean), 0)
        mean = mean - positive_part(mean - ideal)
        return float(stiffness * np.vdot(mean, 2 * ideal - mean) - spread / (4 * gamma))


def _rests(slopes: Array, common: Array, gamma: float, slack: float) -> Array:
    """Read off B alone, the N_t are far too sensitive when gamma >> gamma0. B plus a ridge errs on
    the low side, which the top-up mends."""
    d = slopes.shape[-1]
    ridge = np.sqrt(0.02 * slack / (gamma * d))
    return slopes - positive_part(slopes - 2 * gamma * (common + ridge * np.eye(d)))
