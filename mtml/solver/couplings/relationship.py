"""Metrics tied by a learned covariance between tasks (Zhang and Yeung)."""

from collections.abc import Sequence

import numpy as np

from mtml.numerics.linalg import Array, gram, positive_part, summed
from mtml.numerics.parallel import each
from mtml.solver.coupling import Precondition
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Preconditioner

# The augmented Lagrangian's penalty on the trace norm, in units of lambda2.
STIFFNESS = 30.0


class Relationship(Regularised):
    """lambda1 sum_t |A_t|^2 / 2 + lambda2 |A~|_*^2 / 2, with the metrics as the rows of A~.

    The second term is the paper's, at its best task covariance. It has a kink wherever tasks are
    alike, so it gets multipliers like a hinge. The point is (2T, d, d): the factors, then those
    multipliers, which descent leaves alone.
    """

    def __init__(self, losses: Sequence[Loss], lambda1: float, lambda2: float) -> None:
        super().__init__(losses, np.eye(len(losses[0].pull)))
        self._lambda1, self._lambda2, self._count = lambda1, lambda2, len(losses)
        self._stiffness = STIFFNESS * lambda2 * self._count

    def start(self) -> Array:
        """One multiple of I for all, at the size of the margin."""
        factor = self.prior / np.sqrt(np.trace(self.typical) or 1.0)
        return np.stack([factor] * self._count + [0 * factor] * self._count)

    def factors(self, point: Array) -> list[Array]:
        """Each task's L_t."""
        return list(point[: self._count])

    def stretch(self, point: Array, stretch: float) -> Array:
        """The metrics times `stretch`."""
        return np.concatenate([np.sqrt(stretch) * point[: self._count], point[self._count :]])

    def penalty(self, point: Array) -> float:
        """The two norms."""
        _, sizes, _ = _svd(gram(point[: self._count]))
        return float(self._lambda1 * sizes @ sizes + self._lambda2 * sizes.sum() ** 2) / 2

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """The smoothed objective and its gradient."""
        factors = point[: self._count]
        metrics = gram(factors)
        value, multipliers = self._envelope(metrics, point[self._count :])
        losses, gradients = zip(*executor.step(smoothed_loss, list(factors)), strict=True)
        gradient = np.zeros_like(point)
        gradient[: self._count] = gradients + 2 * factors @ (self._lambda1 * metrics + multipliers)
        return sum(losses) + self._lambda1 * np.vdot(metrics, metrics) / 2 + value, gradient

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Update the multipliers, and precondition each task alone and all together."""
        count, identity = self._count, self.prior
        metrics = gram(point[:count])
        _, multipliers = self._envelope(metrics, point[count:])
        slopes = [survey.slope for survey in surveys] + self._lambda1 * metrics + multipliers
        soft = self._lambda1 + self._lambda2 * count
        hold = np.sqrt(soft * excess / (count * len(identity))) * identity
        ridge = self.ridge(summed(self.slope_scales) + count * hold, excess)
        axes = np.linalg.eigh(metrics.sum(axis=0))[1][:, ::-1].copy()
        factors = [refactor(factor, ridge, axes) for factor in point[:count]]

        def alone(t: int) -> Preconditioner:
            term = (soft + self._stiffness) * factors[t] @ factors[t].T, identity
            curvature = surveys[t].curvature
            return Preconditioner(
                factors[t], slopes[t], self.slope_scales[t], curvature, hold, term
            )

        inverses, mean = each(alone, range(count), self.work), summed(factors) / count
        apart = sum((factor - mean) @ (factor - mean).T for factor in factors)
        together = Preconditioner(
            mean,
            slopes.sum(axis=0),
            summed(self.slope_scales),
            sum(survey.curvature for survey in surveys) / np.sqrt(count),
            count * hold,
            (4 * soft * count * mean @ mean.T + self._stiffness * apart, identity),
        )

        def precondition(gradient: Array) -> Array:
            step = np.zeros_like(gradient)
            step[:count] = [invert(part) for invert, part in zip(inverses, gradient, strict=False)]
            step[:count] += together(gradient.sum(axis=0)) / 2
            return step

        return np.concatenate([factors, multipliers]), precondition

    def linear_bound(self, point: Array, slopes: list[Array], slack: float) -> float:
        """Minus the penalty's conjugate, at the slopes less multipliers of the A_t >= 0."""
        _, multipliers = self._envelope(gram(point[: self._count]), point[self._count :])
        _, sizes, _ = _svd(np.stack(slopes) - positive_part(np.stack(slopes) + multipliers))
        best = _shrink(sizes, self._lambda2 / self._lambda1) / self._lambda1
        return -float(best @ sizes) / 2

    def _envelope(self, metrics: Array, multipliers: Array) -> tuple[float, Array]:
        """The trace norm term's augmented Lagrangian, and its gradient: the next multipliers."""
        left, sizes, right = _svd(metrics + multipliers / self._stiffness)
        kept = _shrink(sizes, self._lambda2 / self._stiffness)
        cut = sizes - kept
        value = self._lambda2 * kept.sum() ** 2 + self._stiffness * cut @ cut
        return value / 2, ((left * (self._stiffness * cut)) @ right).reshape(metrics.shape)


def _svd(matrices: Array) -> tuple[Array, Array, Array]:
    return np.linalg.svd(matrices.reshape(len(matrices), -1), full_matrices=False)


def _shrink(sizes: Array, weight: float) -> Array:
    """The s >= 0 that minimises |s - sizes|^2 + weight (sum s)^2, for falling `sizes`."""
    levels = weight * np.cumsum(sizes) / (1 + weight * np.arange(1, len(sizes) + 1))
    return np.maximum(sizes - levels.max(), 0)
