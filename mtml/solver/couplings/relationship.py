"""Metrics tied by a learned covariance between tasks (Zhang and Yeung).

    minimise  sum_t [loss_t(A_t) + lambda1 |A_t|^2 / 2] + lambda2 |A~|_*^2 / 2

The rows of A~ are the metrics, and |.|_* is the trace norm. That term is the paper's, at its best
task covariance. It has a kink wherever tasks are alike, so it gets multipliers like a hinge.
"""

import numpy as np

from mtml.numerics.linalg import Array, gram, positive_part, summed
from mtml.numerics.parallel import each
from mtml.solver.coupling import Surveys, slope_scale_of
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.preconditioner import Kronecker, Preconditioner
from mtml.solver.vectors import Objective, Point

# The augmented Lagrangian's penalty on the trace norm, in units of lambda2.
STIFFNESS = 30.0


class Relationship(Regularised):
    """The point is (2T, d, d), on the driver: the factors, then the trace norm's multipliers.

    Descent leaves the multipliers alone.
    """

    def __init__(self, losses: Losses, lambda1: float, lambda2: float) -> None:
        self._slope_scales = losses.collect(slope_scale_of)
        super().__init__(losses, np.eye(len(self._slope_scales[0])))
        self._lambda1, self._lambda2 = lambda1, lambda2
        self._stiffness = STIFFNESS * lambda2 * self.n_tasks

    def start(self) -> Point:
        """One multiple of I for all, at the size of the margin."""
        factor = self.prior / np.sqrt(np.trace(self.typical) or 1.0)
        return Point(np.stack([factor] * self.n_tasks + [0 * factor] * self.n_tasks))

    def factors(self, point: Point) -> PerLoss[Array]:
        """Each task's L_t."""
        return self.losses.put(list(self._split(point)[0]))

    def stretch(self, point: Point, stretch: float) -> Point:
        """The metrics times `stretch`."""
        factors, multipliers = self._split(point)
        return Point(np.concatenate([np.sqrt(stretch) * factors, multipliers]))

    def penalty(self, point: Point) -> float:
        """The two norms."""
        _, sizes, _ = _svd(gram(self._split(point)[0]))
        return float(self._lambda1 * sizes @ sizes + self._lambda2 * sizes.sum() ** 2) / 2

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Update the multipliers, and precondition each task alone and all together."""
        count, identity, found = self.n_tasks, self.prior, self.losses.fetch(surveys.each)
        old_factors, old_multipliers = self._split(point)
        metrics = gram(old_factors)
        _, multipliers = self._envelope(metrics, old_multipliers)
        slopes = [survey.slope for survey in found] + self._lambda1 * metrics + multipliers
        soft = self._lambda1 + self._lambda2 * count
        hold = np.sqrt(soft * excess / (count * len(identity))) * identity
        ridge = self.ridge(self.slope_scale + count * hold, excess)
        axes = np.linalg.eigh(metrics.sum(axis=0))[1][:, ::-1].copy()
        factors = [refactor(factor, ridge, axes) for factor in old_factors]

        def alone(t: int) -> Preconditioner:
            return Preconditioner(
                factors[t],
                slope=slopes[t],
                pull=self._slope_scales[t],
                curvature=found[t].curvature,
                flat=hold,
                penalty=Kronecker((soft + self._stiffness) * factors[t] @ factors[t].T, identity),
            )

        inverses, mean = each(alone, range(count), self.work), summed(factors) / count
        apart = sum((factor - mean) @ (factor - mean).T for factor in factors)
        together = Preconditioner(
            mean,
            slope=slopes.sum(axis=0),
            pull=self.slope_scale,
            curvature=sum(survey.curvature for survey in found) / np.sqrt(count),
            flat=count * hold,
            penalty=Kronecker(4 * soft * count * mean @ mean.T + self._stiffness * apart, identity),
        )

        def precondition(gradient: Point) -> Point:
            parts, step = self._split(gradient)[0], np.zeros_like(gradient.shared)
            step[:count] = [invert(part) for invert, part in zip(inverses, parts, strict=True)]
            step[:count] += together(parts.sum(axis=0)) / 2
            return Point(step)

        start = Point(np.concatenate([factors, multipliers]))
        return Objective(start, self._smoothed, precondition)

    def linear_bound(self, point: Point, slopes: PerLoss[Array], slack: float) -> float:
        """Minus the penalty's conjugate, at the slopes less multipliers of the A_t >= 0."""
        factors, old_multipliers = self._split(point)
        _, multipliers = self._envelope(gram(factors), old_multipliers)
        stacked = np.stack(self.losses.fetch(slopes))
        _, sizes, _ = _svd(stacked - positive_part(stacked + multipliers))
        best = _shrink(sizes, self._lambda2 / self._lambda1) / self._lambda1
        return -float(best @ sizes) / 2

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        factors, old_multipliers = self._split(point)
        metrics = gram(factors)
        value, multipliers = self._envelope(metrics, old_multipliers)
        losses, parts = zip(*self.losses.collect(smoothed_loss, self.factors(point)), strict=True)
        gradient = np.zeros_like(point.shared)
        gradient[: self.n_tasks] = parts + 2 * factors @ (self._lambda1 * metrics + multipliers)
        return sum(losses) + self._lambda1 * np.vdot(metrics, metrics) / 2 + value, Point(gradient)

    def _split(self, point: Point) -> tuple[Array, Array]:
        """The factors and the multipliers."""
        return point.shared[: self.n_tasks], point.shared[self.n_tasks :]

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
