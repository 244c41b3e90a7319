"""The geometry preserving model, with a whole d x d factor L_t for each task.

    minimise  sum_t [loss_t(A_t) + gamma D(A_t, B)] + gamma0 D(prior, B),   A_t = L_t' L_t

For any Bregman divergence D, the best B is (gamma sum_t A_t + gamma0 prior) / (gamma T + gamma0).
So B is no variable: every evaluation first takes that B step, and then updates the tasks. Plain
alternation stalls when gamma >> gamma0, as each A_t is then pinned to B. Here B follows the A_t at
once, and the preconditioner has a second part that moves all tasks together.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, gram, stack_sum, triangular
from mtml.solver.coupling import Surveys
from mtml.solver.couplings.base import LEAST_PIVOT, Regularised, refactor
from mtml.solver.divergences.base import (
    Compressible,
    Curvature,
    Divergence,
    LinearProblem,
    TangentSums,
)
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Kronecker, Preconditioner
from mtml.solver.vectors import Objective, Point

#: A point has nothing on the driver.
NO_SHARED_PART = np.empty(0)


class _Penalties(NamedTuple):
    """The divergences of the tasks at one point."""

    point: Point
    common_factor: Array
    anchor: Any
    #: The gradients of D(A_t, B) in A_t, and the sum of its values.
    slopes: PerLoss[Array]
    total: float


class Bregman(Regularised):
    """A point's own part is each loss's factor, or its stack of factors."""

    def __init__(
        self, losses: Losses, divergence: Divergence, gamma: float, gamma0: float, prior: Array
    ) -> None:
        super().__init__(losses, prior)
        self._divergence, self._gamma, self._gamma0 = divergence, gamma, gamma0
        self._total = gamma * self.n_tasks + gamma0
        # The two springs, tasks to B and B to the prior, in series.
        self._prior_weight = gamma * self.n_tasks * gamma0 / self._total
        self._latest: _Penalties | None = None

    def factors(self, point: Point) -> PerLoss[Array]:
        """Each loss's factor, or stack of them."""
        assert point.own is not None
        return point.own

    def common_factor(self, point: Point) -> Array:
        """The B step: a factor of (gamma sum_t A_t + gamma0 A0) / (gamma T + gamma0)."""
        share = np.sqrt(self._gamma / self._total)
        tasks = self.losses.sum_by_process(_factor_of_sum, point.own, share, self.losses.is_remote)
        return np.vstack([tasks.factor, np.sqrt(self._gamma0 / self._total) * self.prior_factor])

    def start(self) -> Point:
        """The prior, shrunk where the pull outweighs its weight, at the size of the margin."""
        factor = self.shrunk_prior(self._prior_weight)
        return Point(NO_SHARED_PART, self.losses.map(_for_each_task, factor))

    def penalty(self, point: Point) -> float:
        """The divergences."""
        penalties = self._penalties(point)
        to_prior, _ = self._divergence.evaluate(self.prior_factor, penalties.anchor)
        return self._gamma * penalties.total + self._gamma0 * to_prior

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Precondition each task alone, and add a shared step for all together."""
        count, d, penalties = self.n_tasks, len(self.prior), self._penalties(point)
        own = self._divergence.curvature(None, penalties.anchor).times(self._gamma)
        shared = self._divergence.curvature(self.prior, penalties.anchor).times(self._prior_weight)
        hold = self._prior_weight + np.sqrt(self._prior_weight * excess / d)
        # Where a quadratic penalty meets a dropped direction, the objective is quartic in L.
        quartic = np.sqrt(excess / (count * d))
        settings = _TaskSettings(
            gamma=self._gamma,
            ridge=self.ridge(self.slope_scale + hold * np.eye(d), excess),
            axes=np.linalg.eigh(gram(penalties.common_factor))[1][:, ::-1].copy(),
            curvature=own,
            quartic=quartic,
        )
        prepared, sums = self.losses.map_and_sum(
            _prepare_task, point.own, surveys.each, penalties.slopes, settings
        )
        factors = self.losses.map(_prepared_factor, prepared)

        mean, term = sums.factor / count, None
        if own.quadratic.any():
            # A shared step also moves the tasks apart, in proportion to how their factors differ.
            apart = self.losses.sum(_scatter_about, factors, mean, own.quadratic)
            to_prior = self._prior_weight / self._gamma * mean @ own.quadratic @ mean.T
            term = Kronecker(apart + to_prior, own.quadratic)
        together = Preconditioner(
            mean,
            slope=sums.slope,
            pull=self.slope_scale,
            curvature=sums.curvature / np.sqrt(count),
            flat=shared.flat + quartic * shared.quadratic,
            penalty=term,
        )

        def precondition(gradient: Point) -> Point:
            shared_step = together(self.losses.sum_by_process(_sum_of_all, gradient.own)) / 2
            steps = self.losses.map(_task_step, prepared, gradient.own, shared_step)
            return Point(NO_SHARED_PART, steps)

        return Objective(Point(NO_SHARED_PART, factors), self._smoothed, precondition)

    def linear_bound(self, point: Point, slopes: PerLoss[Array], slack: float) -> float:
        """The divergence's own bound."""
        divergence, anchor = self._divergence, self._penalties(point).anchor

        def problem(all_slopes: Sequence[Array]) -> LinearProblem:
            return LinearProblem(
                slopes=all_slopes,
                gamma=self._gamma,
                gamma0=self._gamma0,
                prior=self.prior,
                anchor=anchor,
                slack=slack,
            )

        if type(divergence).lower_bound is Divergence.lower_bound:
            return float("nan")
        if type(divergence).lower_bound is not Compressible.lower_bound:
            # A user's bound takes all the slopes at once.
            return divergence.lower_bound(problem(list(_joined(self.losses.fetch(slopes)))))
        assert isinstance(divergence, Compressible)
        sums = self.losses.sum_by_process(
            _tangent_sums, slopes, divergence, anchor, self._gamma, slack / self.n_tasks
        )
        return divergence.bound_of_tangents(sums, self.n_tasks, problem([]))

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        """Take the B step, then update the tasks. At its optimum, the gradient in B is zero."""
        anchor = self._divergence.anchor(self.common_factor(point))
        gradients, value = self.losses.map_and_sum(
            task_update, point.own, self._divergence, self._gamma, anchor
        )
        to_prior, _ = self._divergence.evaluate(self.prior_factor, anchor)
        return value + self._gamma0 * to_prior, Point(NO_SHARED_PART, gradients)

    def _penalties(self, point: Point) -> _Penalties:
        """A round asks for those of the same point several times."""
        if self._latest is None or self._latest.point is not point:
            factor = self.common_factor(point)
            anchor = self._divergence.anchor(factor)
            slopes, total = self.losses.map_and_sum(
                _task_divergence, point.own, self._divergence, anchor
            )
            self._latest = _Penalties(point, factor, anchor, slopes, total)
        return self._latest


# The rest runs where the losses are.


def task_update(
    loss: Loss, factor: Array, divergence: Divergence, gamma: float, anchor: Any
) -> tuple[Array, float]:
    """One task's share of a step: the gradient of its terms of the objective, and their value."""
    value, gradient = loss.smoothed(factor)
    distance, slope = divergence.evaluate(factor, anchor)
    return gradient + factor @ (2 * gamma * slope), value + gamma * distance


def _task_divergence(
    _: Loss, factor: Array, divergence: Divergence, anchor: Any
) -> tuple[Array, float]:
    value, slope = divergence.evaluate(factor, anchor)
    return slope, value


@dataclass(frozen=True)
class _FactorOfSum:
    """A sum of metrics, kept as a factor, which holds the small eigenvalues that a matrix loses."""

    factor: Array

    def __add__(self, other: "_FactorOfSum") -> "_FactorOfSum":
        return _FactorOfSum(_square_factor(np.vstack([self.factor, other.factor])))


def _factor_of_sum(factors: list[Array], share: float, must_travel: bool) -> _FactorOfSum:
    rows = _joined(factors).reshape(-1, factors[0].shape[-1])
    rows *= share
    return _FactorOfSum(_square_factor(rows) if must_travel else rows)


def _square_factor(factor: Array) -> Array:
    """A d x d factor of L'L: by Cholesky's method where that is accurate, as QR is slower."""
    metric = gram(factor)
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(metric)
        if np.all(np.diag(lower) ** 2 >= np.sqrt(LEAST_PIVOT) * np.diag(metric)):
            return lower.T
    return triangular(factor)


@dataclass(frozen=True)
class _TaskSettings:
    """What all tasks' preconditioners share."""

    gamma: float
    #: Added to each metric, so that a direction it has lost can grow again.
    ridge: Array
    #: B's eigenvectors, the largest first.
    axes: Array
    #: That of gamma D(A_t, B).
    curvature: Curvature
    quartic: float


class _PreparedTask(NamedTuple):
    factor: Array
    preconditioner: Preconditioner


class _TaskSums(NamedTuple):
    """What the preconditioner of the shared step needs of the tasks."""

    factor: Array
    slope: Array
    curvature: Array


def _prepare_task(
    loss: Loss, factor: Array, survey: Survey, penalty_slope: Array, settings: _TaskSettings
) -> tuple[_PreparedTask, _TaskSums]:
    factor = refactor(factor, settings.ridge, settings.axes)
    slope, quadratic = survey.slope + settings.gamma * penalty_slope, settings.curvature.quadratic
    preconditioner = Preconditioner(
        factor,
        slope=slope,
        pull=loss.slope_scale,
        curvature=survey.curvature,
        flat=settings.curvature.flat + settings.quartic * quadratic,
        penalty=Kronecker(factor @ quadratic @ factor.mT, quadratic) if quadratic.any() else None,
    )
    sums = _TaskSums(stack_sum(factor), stack_sum(slope), stack_sum(survey.curvature))
    return _PreparedTask(factor, preconditioner), sums


def _prepared_factor(_: Loss, task: _PreparedTask) -> Array:
    return task.factor


def _task_step(_: Loss, task: _PreparedTask, gradient: Array, shared_step: Array) -> Array:
    return task.preconditioner(gradient) + shared_step


def _scatter_about(_: Loss, factor: Array, mean: Array, weights: Array) -> Array:
    return stack_sum((factor - mean) @ weights @ (factor - mean).mT)


def _for_each_task(loss: Loss, factor: Array) -> Array:
    return np.broadcast_to(factor, loss.pull.shape).copy()


def _sum_of_all(matrices: list[Array]) -> Array:
    return _joined(matrices).sum(axis=0)


def _tangent_sums(
    slopes: list[Array], divergence: Compressible, anchor: Any, gamma: float, slack: float
) -> TangentSums:
    return divergence.tangent_sums(_joined(slopes), anchor, gamma, slack)


def _joined(matrices: Sequence[Array]) -> Array:
    """One stack of all these matrices, or stacks."""
    return np.concatenate([matrix.reshape(-1, *matrix.shape[-2:]) for matrix in matrices])
