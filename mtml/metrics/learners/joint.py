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
from mtml.metrics.learners.stacks import stacked, stacks_of
from mtml.metrics.learners.supervision import Supervision, Targets, Task
from mtml.numerics.limits import check_memory, dense_bytes, pair_bytes
from mtml.numerics.linalg import Array, gram, multiple_of_identity
from mtml.numerics.parallel import each
from mtml.solver.certificate import Certificate
from mtml.solver.couplings import low_rank
from mtml.solver.couplings.additive import Additive
from mtml.solver.couplings.base import Regularised
from mtml.solver.couplings.bregman import Bregman
from mtml.solver.couplings.frames import FramedLoss
from mtml.solver.digest import digest
from mtml.solver.divergences import BY_NAME, Divergence, get_divergence
from mtml.solver.divergences.base import Compressible
from mtml.solver.losses.base import Loss, Snapshot
from mtml.solver.solve import solve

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
    couple: Callable[[list[Loss], float, float, Array], Regularised]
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
        partial(_tie, chosen),
        in_span=chosen.spectral,
        divergence=ours,
        penalty=divergence,
    )


def _tie(divergence: Any, losses: list[Any], *rest: Any) -> Regularised:
    kind = low_rank.LowRank if isinstance(losses[0], FramedLoss) else Bregman
    return kind(losses, divergence, *rest)


class Problem(NamedTuple):
    """The tasks in the solver's coordinates, and where their last solution ended."""

    prior: Array | None
    span: Span
    losses: list[Loss]
    #: Each task's position among the tasks of the losses.
    places: Array
    point: Array | None = None
    snapshot: Snapshot | None = None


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
        return self._solve(
            tasks, resume or self._problem(tasks, prior_matrix(self.prior, examples))
        )

    def learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        held = replace(self, gamma0=FIXED * float(self.gamma))
        return held._solve([task], self._problem([task], fitted.common))

    def check(self, tasks: list[Task], prior: Array | None) -> bool:
        """Refuse a fit that the memory cannot hold. Returns whether it is one of low rank."""
        sizes, width = np.array([len(task.rows) for task in tasks]), tasks[0].rows.shape[1]
        is_plain = self.model.in_span and (prior is None or multiple_of_identity(prior))
        spanned = min(int(sizes.sum()), width) if is_plain else width
        ranks = np.minimum(sizes - 1, spanned)
        needed = dense_bytes(max(spanned, int(sizes.sum())), width, len(tasks))
        divergence, unit = self.model.divergence, 1 if prior is None else np.sqrt(prior.max())
        is_huge = HUGE[0] < unit * max(np.ptp(task.rows, axis=0).max() for task in tasks) < HUGE[1]
        is_low_rank = divergence is not None and (
            is_huge or low_rank.pays(divergence, ranks, spanned, needed)
        )
        if is_low_rank:
            needed = low_rank.bytes_held(ranks, spanned) + 8 * width * (8 * sizes.sum() + 4 * width)
        check_memory(needed + pair_bytes(sizes), width)
        return is_low_rank

    def _problem(self, tasks: list[Task], prior: Array | None) -> Problem:
        is_low_rank, width = self.check(tasks, prior), tasks[0].rows.shape[1]
        centred = [centre(task.rows) for task in tasks]
        spans_all = is_low_rank and sum(map(len, centred)) - len(tasks) >= width
        span = (
            Span.of(np.vstack(centred), prior)
            if self.model.in_span and not spans_all
            else Span(None)
        )
        tasks = [t._replace(rows=span.rows(rows)) for t, rows in zip(tasks, centred, strict=True)]
        if self.model.divergence and isinstance(self.supervision, Targets):
            sizes = [len(rows) for rows in centred]
            stacks = stacks_of(sizes, None if is_low_rank else tasks[0].rows.shape[1])
        else:
            stacks = list(np.arange(len(tasks))[:, None])
        losses = [self._loss(stacked([tasks[t] for t in stack]), is_low_rank) for stack in stacks]
        span = span if self.model.has_prior else replace(span, outside=0.0)
        return Problem(prior, span, losses, np.argsort(np.concatenate(stacks)))

    def _loss(self, task: Task, is_low_rank: bool) -> Loss:
        if not is_low_rank:
            return self.supervision.loss(task.rows, task)
        # Centred rows span one dimension less than their number.
        axes = np.linalg.svd(task.rows, full_matrices=False).Vh
        axes = axes[..., : max(task.rows.shape[-2] - 1, 1), :]
        # On the pull's own axes, rounding cannot leak from where it is huge to where there is none.
        pull = self.supervision.loss(task.rows @ axes.mT, task).pull
        basis = np.linalg.eigh(pull).eigenvectors[..., ::-1].mT @ axes
        return FramedLoss(self.supervision.loss(task.rows @ basis.mT, task), basis)

    def _solve(self, tasks: list[Task], problem: Problem) -> Learned:
        prior, span, losses, places, _, start = problem
        chosen = self._weights(tasks, prior)
        weights = chosen.gamma, chosen.gamma0
        coupling = self.model.couple(losses, *weights, span.metric(prior, tasks[0].rows.shape[1]))
        form = type(coupling), places, [loss.pull.shape for loss in losses]
        solution = solve(
            losses,
            coupling,
            tol=self.tol,
            max_iter=self.max_iter,
            key=lambda: digest(tasks, self.settings, prior, weights, self.tol, self.max_iter, form),
            warm=start,
        )
        return Learned(
            _metrics(coupling, solution.point, span, places),
            Certificate.of_solutions([solution], self.tol),
            interrupted=solution.interrupted,
            resume=problem._replace(point=solution.point, snapshot=solution.snapshot),
            weights=chosen,
        )

    def _weights(self, tasks: list[Task], prior: Array | None) -> Weights:
        given = {"gamma": self.gamma, "gamma0": self.gamma0}
        numbers = {name: float(value) for name, value in given.items() if value != "auto"}
        if len(numbers) == len(given):
            return Weights(**numbers)
        quadratic = is_quadratic(self.model.penalty, tasks[0].rows.shape[1])
        return replace(auto_weights(tasks, self.supervision, prior, quadratic=quadratic), **numbers)


def _metrics(coupling: Regularised, point: Array, span: Span, places: Array) -> Metrics:
    if isinstance(coupling, low_rank.LowRank):
        root, tasks = low_rank.roots(point)
        own = [(sizes, span.features(directions)) for sizes, directions in tasks]
        return LowRankMetrics.of(span.whole(root, np.sqrt(span.outside)), [own[t] for t in places])
    parts = each(span.root, coupling.factors(point), coupling.work)
    roots = [root for part in parts for root in part.reshape(-1, *part.shape[-2:])]
    common = span.whole(gram(coupling.common_factor(point)), span.outside)
    return DenseMetrics.of_roots([roots[t] for t in places], common)
