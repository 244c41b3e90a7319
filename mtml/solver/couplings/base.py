"""What the regularised models share: above all, how the losses' surveys become a lower bound.

Each survey gives a linear function offset_t + <G_t, A> that lies below its loss. So

    optimum >= sum_t offset_t + min over A_t >= 0 of [sum_t <G_t, A_t> + penalty]

A model bounds that minimum in `linear_bound`. This module chooses the slopes G_t to ask it for.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from mtml.numerics.linalg import Array, diagonal, gram, multiple_of_identity, square_root
from mtml.solver.coupling import Coupling, Surveys, slope_scale_of
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import whitener
from mtml.solver.vectors import Point

# A matrix with a Cholesky pivot below this share of its diagonal is too near singular for a proof.
LEAST_PIVOT = 1e-8
# The widest ratio of eigenvalues in a slope that a bound can still work with.
STEEPEST = 3e7


class Regularised(Coupling):
    """A model whose penalty holds the metrics near a prior."""

    def __init__(self, losses: Losses, prior: Array) -> None:
        super().__init__(losses)
        self.prior = prior
        #: Multiplications in one eigendecomposition for every task, roughly.
        self.work = 10.0 * self.n_tasks * len(prior) ** 3

    @cached_property
    def prior_factor(self) -> Array:
        size = multiple_of_identity(self.prior)
        return np.sqrt(self.prior) if size else square_root(self.prior)

    @cached_property
    def slope_scale(self) -> Array:
        """The usual size of the sum of the losses' slopes."""
        return self.total(slope_scale_of)

    def common_factor(self, point: Point) -> Array:
        """A factor of the metric that the tasks share; by default, of their mean."""
        return np.vstack(self.losses.fetch(self.factors(point))) / np.sqrt(self.n_tasks)

    def linear_bound(self, point: Point, slopes: PerLoss[Array], slack: float) -> float:
        """A bound on the least sum_t <slopes[t], A_t> + penalty; NaN if the model has none."""
        return float("nan")

    def lower_bound(
        self, point: Point, surveys: Surveys, slack: float, goal: float | None
    ) -> float:
        """The best bound with the penalty, or with none, since it is never negative."""
        best = self._bound_with_penalty(point, surveys, slack, goal)
        if goal is not None and best < goal:
            best = max(best, self._bound_of_faint_pull(point, slack, goal))
        # The bound without a penalty is at most the sum of the offsets.
        if best < min(surveys.total.offset, np.inf if goal is None else goal):
            unpenalised = self.losses.sum(
                _bound_without_penalty, surveys.each, self._pull_whiteners
            )
            return max(best, unpenalised)
        return best

    def tamed_bound(self, point: Point, slopes: PerLoss[Array], slack: float, unit: float) -> float:
        """`linear_bound` for slopes that may be huge beside this `unit`."""
        return self.linear_bound(point, self.losses.map(_tamed, slopes, unit), slack)

    def _bound_of_faint_pull(self, point: Point, slack: float, goal: float) -> float:
        """A loss is above any share of its pull. On huge values, a share that rounding does not
        spoil still flattens the metrics, and if no margin is in doubt, that is the optimum."""
        steepest = max(summary.largest_pull for summary in self.summaries)
        enough = STEEPEST * goal / np.trace(self.prior)
        if not 0 < enough < steepest:
            return -np.inf
        return self.linear_bound(point, self.losses.map(_scaled_pull, enough / steepest), slack)

    @cached_property
    def _pull_whiteners(self) -> PerLoss[Array | None]:
        return self.losses.map(_pull_whitener)

    def _bound_with_penalty(
        self, point: Point, surveys: Surveys, slack: float, goal: float | None
    ) -> float:
        """Replace each loss by its linear minorant, with the multipliers shrunk a little.

        Shrinking mixes the pull matrix into each slope, which repairs a dual point that is just
        infeasible. The bound is about concave in the amount, so the search stops once it falls.
        """
        offset = surveys.total.offset

        # A slope of this size, on metrics like the prior, would make the whole objective.
        unit = max(offset, slack) / (self.n_tasks * np.trace(self.prior))

        def bound(caution: float) -> float:
            eps = min(caution * slack / (4 * max(offset, slack)), 1.0)
            slopes = self.losses.map(_shrunk_slope, surveys.each, eps)
            return (1 - eps) * offset + self.tamed_bound(point, slopes, caution**2 * slack, unit)

        first = best = bound(1.0)
        if goal is None or np.isnan(first):
            return first
        # Less shrinking cannot repair a dual point that is still infeasible.
        for cautions in (0.2, 0.04, 0.0) if first > -np.inf else (), (4.0, 16.0, 64.0):
            for caution in cautions:
                if best >= goal or (value := bound(caution)) < best:
                    break
                best = value
            if best > first:
                break
        return best

    def shrunk_prior(self, prior_weight: float, slopes: Array | None = None) -> Array:
        """The prior's factor, shrunk towards the margin where the pull outweighs `prior_weight`."""
        root = self.prior_factor
        pull = root @ (self.slope_scale if slopes is None else slopes) @ root
        margins = np.trace(pull) / max(np.vdot(self.typical, self.prior), 1e-300)
        hold = prior_weight + margins / len(root)
        return whitener(np.eye(len(root)) + pull / hold).T @ root

    @staticmethod
    def ridge(slope_scale: Array, excess: float) -> Array:
        """A matrix to add to the metrics that, at slopes of this size, costs little of `excess`."""
        inverse = whitener(slope_scale)
        return 0.01 * excess / slope_scale.shape[-1] * (inverse @ inverse.mT)


def tamed(slope: Array, unit: float) -> Array:
    """A slope below this one, with huge eigenvalues cut down and the others nearly as they were.

    Beside huge eigenvalues `eigh` loses the others. Cholesky's method does not.
    """
    identity = np.eye(slope.shape[-1])
    for shift in 30 * unit, 3e4 * unit:
        if slope.max() > STEEPEST * shift:
            with suppress(np.linalg.LinAlgError):
                inverse = gram(whitener(slope + shift * identity, 0.0).mT)
                cut = gram(whitener(inverse + identity / (STEEPEST * shift), 0.0).mT)
                return cut - shift * identity
    return slope


def _tamed(_: Loss, slope: Array, unit: float) -> Array:
    return tamed(slope, unit)


def _scaled_pull(loss: Loss, share: float) -> Array:
    return share * loss.pull


def _shrunk_slope(loss: Loss, survey: Survey, eps: float) -> Array:
    """The slope with all multipliers times 1 - eps."""
    return survey.slope + eps * (loss.pull - survey.slope)


def _pull_whitener(loss: Loss) -> Array | None:
    """None if the pull, or any of a stack, is singular."""
    pull = loss.pull
    try:
        pivots = np.linalg.diagonal(np.linalg.cholesky(pull)) ** 2
    except np.linalg.LinAlgError:
        return None
    return whitener(pull, 0.0) if np.all(pivots >= LEAST_PIVOT * np.linalg.diagonal(pull)) else None


def _bound_without_penalty(_: Loss, survey: Survey, basis: Array | None) -> float:
    """Shrink the multipliers until the slope is positive semidefinite."""
    if basis is None or not np.isfinite(survey.slope).all():
        return 0.0
    least = np.linalg.eigvalsh(basis.mT @ survey.slope @ basis).min()
    return float(survey.offset / (1 - min(least, 0)))


def smoothed_loss(loss: Loss, factor: Array) -> tuple[float, Array]:
    """For `Losses.collect`."""
    return loss.smoothed(factor)


def refactor(factor: Array, ridge: Array, axes: Array | None = None) -> Array:
    """A square factor of L'L + ridge, triangular in the orthonormal `axes`.

    With the axes in falling order of the metric, nearby metrics get nearby factors.
    """
    if axes is not None:
        return refactor(factor @ axes, axes.T @ ridge @ axes) @ axes.T
    metric = gram(factor) + ridge
    return np.linalg.cholesky(metric + diagonal(1e-13 * np.linalg.diagonal(metric) + 1e-300)).mT
