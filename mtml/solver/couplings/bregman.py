"""Metrics tied to a common one by a Bregman divergence: the geometry preserving model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mtml.numerics.linalg import Array, gram
from mtml.numerics.parallel import each
from mtml.solver.coupling import Precondition
from mtml.solver.couplings.base import Regularised, refactor
from mtml.solver.divergences.base import Divergence, LinearProblem
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Preconditioner


def task_update(
    loss: Loss, factor: Array, divergence: Divergence, gamma: float, anchor: Any
) -> tuple[float, Array]:
    """One task's share of a step: its terms of the objective given B, and their gradient."""
    value, gradient = loss.smoothed(factor)
    distance, slope = divergence.evaluate(factor, anchor)
    return value + gamma * distance, gradient + factor @ (2 * gamma * slope)


class Bregman(Regularised):
    """sum_t gamma D(A_t, B) + gamma0 D(prior, B), with B always at its weighted-average optimum.

    The point is (T, d, d). Because B follows the A_t, and the preconditioner has a part that moves
    them all together, nothing stalls when gamma >> gamma0, where plain alternation does.
    """

    def __init__(
        self,
        losses: Sequence[Loss],
        divergence: Divergence,
        gamma: float,
        gamma0: float,
        prior: Array,
    ) -> None:
        super().__init__(losses, prior)
        self._divergence, self._gamma, self._gamma0 = divergence, gamma, gamma0
        self._total = gamma * self.count + gamma0
        # The two springs, tasks to B and B to the prior, in series.
        self._prior_weight = gamma * self.count * gamma0 / self._total
        self._parts = _parts(self.pulls)
        self._memo: tuple[Array, Any, list[tuple[float, Array]]] | None = None

    def factors(self, point: Array) -> list[Array]:
        """Each loss's factor, or stack of them."""
        return [point[part] for part in self._parts]

    def common_factor(self, point: Array) -> Array:
        """The B step: a factor of (gamma sum_t A_t + gamma0 A0) / (gamma T + gamma0)."""
        tasks = np.sqrt(self._gamma / self._total) * point.reshape(-1, point.shape[2])
        return np.vstack([tasks, np.sqrt(self._gamma0 / self._total) * self.prior_factor])

    def start(self) -> Array:
        """The prior, shrunk where the pull outweighs its weight, at the size of the margin."""
        return np.stack([self.shrunk_prior(self._prior_weight)] * self.count)

    def penalty(self, point: Array) -> float:
        """The divergences."""
        anchor, terms = self._terms(point)
        to_prior, _ = self._divergence.evaluate(self.prior_factor, anchor)
        return self._gamma * sum(value for value, _ in terms) + self._gamma0 * to_prior

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """Take the B step, then fan out the tasks. The gradient in B is zero."""
        anchor = self._divergence.anchor(self.common_factor(point))
        shared = self._divergence, self._gamma, anchor
        values, gradients = zip(
            *executor.step(task_update, self.factors(point), *shared), strict=True
        )
        to_prior, _ = self._divergence.evaluate(self.prior_factor, anchor)
        return sum(values) + self._gamma0 * to_prior, _joined(gradients)

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Precondition each task alone, and add a shared step for all together."""
        count, d = len(point), point.shape[2]
        anchor, terms = self._terms(point)
        slopes = [
            s.slope + self._gamma * slope for s, (_, slope) in zip(surveys, terms, strict=True)
        ]
        own = self._divergence.curvature(None, anchor).times(self._gamma)
        shared = self._divergence.curvature(self.prior, anchor).times(self._prior_weight)
        pull = self.total(self.slope_scales)
        ridge = self.ridge(
            pull + (self._prior_weight + np.sqrt(self._prior_weight * excess / d)) * np.eye(d),
            excess,
        )
        axes = np.linalg.eigh(gram(self.common_factor(point)))[1][:, ::-1].copy()
        # Where a quadratic penalty meets a dropped direction, the objective is quartic in L.
        quartic = np.sqrt(excess / (count * d))

        def task(t: int) -> tuple[Array, Preconditioner]:
            factor = refactor(point[self._parts[t]], ridge, axes)
            term = (
                (factor @ own.quadratic @ factor.mT, own.quadratic) if own.quadratic.any() else None
            )
            return factor, Preconditioner(
                factor,
                slopes[t],
                self.slope_scales[t],
                surveys[t].curvature,
                own.flat + quartic * own.quadratic,
                term,
            )

        factors, alone = zip(*each(task, range(len(surveys)), self.work), strict=True)
        mean, term = self.total(factors) / count, None
        if own.quadratic.any():
            # A shared step also moves the tasks apart, in proportion to how their factors differ.
            apart = self.total((f - mean) @ own.quadratic @ (f - mean).mT for f in factors)
            term = (
                apart + self._prior_weight / self._gamma * mean @ own.quadratic @ mean.T,
                own.quadratic,
            )
        curvature = self.total(survey.curvature for survey in surveys) / np.sqrt(count)
        flat = shared.flat + quartic * shared.quadratic
        together = Preconditioner(mean, self.total(slopes), pull, curvature, flat, term)

        def precondition(gradient: Array) -> Array:
            gradients = *self.factors(gradient), gradient.sum(axis=0)
            parts = zip([*alone, together], gradients, strict=True)
            *steps, common = each(lambda part: part[0](part[1]), parts, self.work / 2)
            return _joined(steps) + common / 2

        return _joined(factors), precondition

    def linear_bound(self, point: Array, slopes: list[Array], slack: float) -> float:
        """The divergence's own bound."""
        anchor, _ = self._terms(point)
        tasks = list(_joined(slopes))
        problem = LinearProblem(tasks, self._gamma, self._gamma0, self.prior, anchor, slack)
        return self._divergence.lower_bound(problem)

    def _terms(self, point: Array) -> tuple[Any, list[tuple[float, Array]]]:
        if self._memo is None or self._memo[0] is not point:
            anchor = self._divergence.anchor(self.common_factor(point))
            factors = self.factors(point)
            terms = each(lambda f: self._divergence.evaluate(f, anchor), factors, self.work)
            self._memo = point, anchor, terms
        return self._memo[1:]


def _parts(matrices: Sequence[Array]) -> list[int | slice]:
    """Where each of these matrices, or stacks, lies in `_joined(matrices)`."""
    parts: list[int | slice] = []
    first = 0
    for matrix in matrices:
        parts.append(slice(first, first + len(matrix)) if matrix.ndim == 3 else first)
        first += len(matrix) if matrix.ndim == 3 else 1
    return parts


def _joined(matrices: Sequence[Array]) -> Array:
    return np.concatenate([matrix.reshape(-1, *matrix.shape[-2:]) for matrix in matrices])
