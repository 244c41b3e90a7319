"""All tasks at once, under a coupling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mtml.data.examples import Examples
from mtml.metrics import DenseMetrics, LowRankMetrics, Metrics
from mtml.metrics.closed_forms import centre
from mtml.metrics.learners.auto_weights import Weight, Weights, auto_weights, is_quadratic
from mtml.metrics.learners.base import MAX_ITER, Learned
from mtml.metrics.learners.coordinates import Span
from mtml.metrics.learners.prior import prior_matrix
from mtml.metrics.learners.stacks import StackPlan, stacks_of
from mtml.metrics.learners.supervision import Supervision, Targets, Task
from mtml.metrics.low_rank import float32_if_exact
from mtml.numerics.limits import COPIES, check_memory, dense_bytes, pair_bytes
from mtml.numerics.linalg import Array, gram, multiple_of_identity
from mtml.solver.certificate import Certificate
from mtml.solver.context import current
from mtml.solver.couplings import low_rank
from mtml.solver.couplings.additive import Additive
from mtml.solver.couplings.base import Regularised
from mtml.solver.couplings.bregman import Bregman
from mtml.solver.couplings.framed_tasks import read_direction_table
from mtml.solver.couplings.frames import FramedLoss
from mtml.solver.digest import digest
from mtml.solver.divergences import BY_NAME, Divergence, get_divergence
from mtml.solver.divergences.base import Compressible
from mtml.solver.executor import Losses
from mtml.solver.losses.base import Loss, Snapshot
from mtml.solver.solve import Problem, solve
from mtml.solver.vectors import Point

# Against a new task, the common metric has this many times the weight: in effect, it is fixed.
FIXED = 1e4
# From the first spread of values, a proof needs each task in its own axes. From the second, a
# task's metric is lost in rounding when it is added to the common one.
HUGE = 1e6, 1e11


@dataclass(frozen=True)
class Model:
    """How the tasks are coupled."""

    #: Tells apart models that are fitted to the same data with the same weights.
    name: str
    #: Makes the coupling of the losses, the two weights and the prior.
    couple: Callable[[Losses, float, float, Array], Regularised]
    #: Whether the optimum is known outside the span of the rows.
    in_span: bool = True
    #: Whether it is the prior there. Otherwise it is zero.
    has_prior: bool = True
    #: Its divergence, if that can take stacks of tasks, and tasks of low rank.
    divergence: Compressible | None = None
    #: The penalty as the estimators take it, by name or as a divergence.
    penalty: str | Divergence = "additive"


def tied_by(divergence: str | Divergence) -> Model:
    """Tasks tied to a common metric by a divergence, or "additive"."""
    if divergence == "additive":
        return Model("additive", Additive)
    chosen = get_divergence(divergence)
    # A subclass of ours may have changed the value, and not the shortcuts.
    ours = chosen if isinstance(chosen, Compressible) and type(chosen) in BY_NAME.values() else None
    return Model(
        chosen.identity(),
        partial(_bregman, chosen),
        in_span=chosen.spectral,
        divergence=ours,
        penalty=divergence,
    )


def _bregman(
    divergence: Divergence, losses: Losses, gamma: float, gamma0: float, prior: Array
) -> Regularised:
    return Bregman(losses, divergence, gamma, gamma0, prior)


class Layout(NamedTuple):
    """How the tasks are put to the solver, and where their last solution ended."""

    prior: Array | None
    span: Span
    is_low_rank: bool
    plans: list[StackPlan]
    #: Each task's position among the tasks of the plans.
    places: Array
    #: The shared part of the best point.
    point: Array | None = None
    snapshot: Snapshot | None = None


class _Result(NamedTuple):
    metrics: Metrics
    point: Array


@dataclass(frozen=True)
class JointLearner:
    supervision: Supervision
    model: Model
    gamma: Weight
    gamma0: Weight
    tol: float
    max_iter: int = MAX_ITER
    #: As the estimators take it.
    prior: Any = None

    @property
    def settings(self) -> tuple[Any, ...]:
        return self.supervision, self.model.name, self.prior

    def learn(self, tasks: list[Task], examples: Examples, resume: Any = None) -> Learned:
        return self._solve(tasks, resume or self._layout(tasks, prior_matrix(self.prior, examples)))

    def learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        held = replace(self, gamma0=FIXED * float(self.gamma))
        return held._solve([task], self._layout([task], fitted.common))

    def _layout(self, tasks: list[Task], prior: Array | None) -> Layout:
        sizes, width = [len(task.rows) for task in tasks], tasks[0].rows.shape[1]
        is_low_rank = self._choose_form(tasks, prior)
        spans_all = is_low_rank and sum(sizes) - len(tasks) >= width
        span = Span(None)
        if self.model.in_span and not spans_all:
            span = Span.of(np.vstack([centre(task.rows) for task in tasks]), prior)
        if not self.model.has_prior:
            span = replace(span, outside=0.0)
        if self.model.divergence and isinstance(self.supervision, Targets):
            stacks = stacks_of(sizes, None if is_low_rank else span.width(width))
        else:
            stacks = list(np.arange(len(tasks))[:, None])
        plans = [
            StackPlan([tasks[t] for t in stack], self.supervision, span, is_low_rank)
            for stack in stacks
        ]
        places = np.argsort(np.concatenate(stacks))
        return Layout(prior=prior, span=span, is_low_rank=is_low_rank, plans=plans, places=places)

    def _choose_form(self, tasks: list[Task], prior: Array | None) -> bool:
        """Whether to solve in low rank. Refuses a fit that the memory cannot hold in that form."""
        sizes, width = np.array([len(task.rows) for task in tasks]), tasks[0].rows.shape[1]
        n_rows = int(sizes.sum())
        is_plain = self.model.in_span and (prior is None or multiple_of_identity(prior))
        spanned = min(n_rows, width) if is_plain else width
        ranks = np.minimum(sizes - 1, spanned)
        needed = dense_bytes(max(spanned, n_rows), width, len(tasks))
        divergence, unit = self.model.divergence, 1 if prior is None else np.sqrt(prior.max())
        is_huge = HUGE[0] < unit * max(np.ptp(task.rows, axis=0).max() for task in tasks) < HUGE[1]
        is_low_rank = divergence is not None and (
            is_huge or low_rank.pays(divergence, ranks, spanned, needed)
        )
        if is_low_rank:
            needed = low_rank.bytes_held(ranks, spanned) + 8 * width * (3 * n_rows + 4 * width)
        needed += pair_bytes(sizes)

        executor = current().executor
        if executor is None:
            check_memory(needed, width)
        else:
            check_memory(needed, width, executor.available_memory, "the cluster's workers have")
            # The driver still receives the metrics, and a snapshot of about their size.
            vectors = 3 * n_rows if is_low_rank else 4 * len(tasks) * width
            check_memory(8 * width * (vectors + COPIES * spanned), width)
        return is_low_rank

    def _solve(self, tasks: list[Task], layout: Layout) -> Learned:
        weights = self._weights(tasks, layout.prior)
        prior = layout.span.metric(layout.prior, tasks[0].rows.shape[1])

        def couple(losses: Losses) -> Regularised:
            if not layout.is_low_rank:
                return self.model.couple(losses, weights.gamma, weights.gamma0, prior)
            assert self.model.divergence is not None
            divergence = self.model.divergence
            return low_rank.LowRank(losses, divergence, weights.gamma, weights.gamma0, prior)

        def export(coupling: Regularised, point: Point) -> _Result:
            build = _low_rank_metrics if layout.is_low_rank else _dense_metrics
            return _Result(build(coupling, point, layout), point.shared)

        def key() -> str:
            form = layout.is_low_rank, layout.places, [len(plan.tasks) for plan in layout.plans]
            return digest(
                tasks, self.settings, layout.prior, weights, self.tol, self.max_iter, form
            )

        problem = Problem(plans=layout.plans, couple=couple, export=export, key=key)
        solution = solve(problem, tol=self.tol, max_iter=self.max_iter, warm=layout.snapshot)
        return Learned(
            solution.result.metrics,
            Certificate.of_solutions([solution], self.tol),
            interrupted=solution.interrupted,
            resume=layout._replace(point=solution.result.point, snapshot=solution.snapshot),
            weights=weights,
        )

    def _weights(self, tasks: list[Task], prior: Array | None) -> Weights:
        given = {"gamma": self.gamma, "gamma0": self.gamma0}
        numbers = {name: float(value) for name, value in given.items() if value != "auto"}
        if len(numbers) == len(given):
            return Weights(**numbers)
        quadratic = is_quadratic(self.model.penalty, tasks[0].rows.shape[1])
        return replace(auto_weights(tasks, self.supervision, prior, quadratic=quadratic), **numbers)


def _dense_metrics(coupling: Regularised, point: Point, layout: Layout) -> Metrics:
    span = layout.span
    stacks = coupling.losses.collect(_roots, coupling.factors(point), span)
    roots = [root for stack in stacks for root in stack]
    common = span.whole(gram(coupling.common_factor(point)), span.outside)
    return DenseMetrics.of_roots([roots[place] for place in layout.places], common)


def _roots(_: Loss, factor: Array, span: Span) -> Array:
    roots = span.root(factor)
    return roots.reshape(-1, *roots.shape[-2:])


def _low_rank_metrics(coupling: Regularised, point: Point, layout: Layout) -> Metrics:
    span = layout.span
    tasks = [
        task for stack in coupling.losses.collect(_directions, point.own, span) for task in stack
    ]
    root = span.whole(low_rank.common_root(point), np.sqrt(span.outside))
    return LowRankMetrics.of(root, [tasks[place] for place in layout.places])


def _directions(loss: FramedLoss, table: Array, span: Span) -> list[tuple[Array, Array]]:
    """Each task's w and V, in the features' coordinates."""
    tasks = read_direction_table(loss, table)
    return [(sizes, float32_if_exact(span.features(rows))) for sizes, rows in tasks]
