"""All tasks at once, under a coupling."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mtml.certificate import Certificate
from mtml.coordinates import Span
from mtml.couplings.additive import Additive
from mtml.couplings.base import Regularised
from mtml.couplings.bregman import Bregman
from mtml.digest import digest
from mtml.divergences import Divergence, get_divergence
from mtml.examples import Examples
from mtml.learners.base import MAX_ITER, Learned
from mtml.learners.prior import prior_matrix
from mtml.learners.supervision import Supervision, Task
from mtml.linalg import Array, gram
from mtml.losses.base import Loss, Snapshot
from mtml.metrics import DenseMetrics, Metrics
from mtml.metrics.closed_forms import centre
from mtml.parallel import each
from mtml.solvers.solve import solve

# Against a new task, the common metric has this many times the weight: in effect, it is fixed.
FIXED = 1e4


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


def tied_by(divergence: str | Divergence) -> Model:
    """Tasks tied to a common metric by a divergence, or "additive"."""
    if divergence == "additive":
        return Model("additive", Additive)
    chosen = get_divergence(divergence)
    return Model(chosen.identity(), partial(_bregman, chosen), chosen.spectral)


def _bregman(divergence: Divergence, losses: list[Loss], *rest: Any) -> Regularised:
    return Bregman(losses, divergence, *rest)


class Problem(NamedTuple):
    """The tasks in the solver's coordinates, and where their last solution ended."""

    prior: Array | None
    span: Span
    losses: list[Loss]
    point: Array | None = None
    snapshot: Snapshot | None = None


@dataclass(frozen=True)
class JointLearner:
    supervision: Supervision
    model: Model
    gamma: float
    gamma0: float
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
        held = replace(self, gamma0=FIXED * self.gamma)
        return held._solve([task], self._problem([task], fitted.common))

    def _problem(self, tasks: list[Task], prior: Array | None) -> Problem:
        centred = [centre(task.rows) for task in tasks]
        span = Span.of(np.vstack(centred), prior) if self.model.in_span else Span(None)
        losses = list(map(self.supervision.loss, map(span.rows, centred), tasks))
        return Problem(prior, span if self.model.has_prior else replace(span, outside=0.0), losses)

    def _solve(self, tasks: list[Task], problem: Problem) -> Learned:
        prior, span, losses, _, start = problem
        weights = float(self.gamma), float(self.gamma0)
        coupling = self.model.couple(losses, *weights, span.metric(prior, tasks[0].rows.shape[1]))
        solution = solve(
            losses,
            coupling,
            tol=self.tol,
            max_iter=self.max_iter,
            key=lambda: digest(tasks, self.settings, prior, weights, self.tol, self.max_iter),
            warm=start,
        )
        factors = [*coupling.factors(solution.point), coupling.common_factor(solution.point)]
        *roots, common = each(span.root, factors, coupling.work)
        return Learned(
            DenseMetrics.of_roots(roots, gram(common)),
            Certificate.of_solutions([solution], self.tol),
            interrupted=solution.interrupted,
            resume=problem._replace(point=solution.point, snapshot=solution.snapshot),
        )
