"""Plain LMNN: each task alone, with no regulariser."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mtml.data.examples import Examples
from mtml.metrics import DenseMetrics, Metrics
from mtml.metrics.learners.base import MAX_ITER, Learned
from mtml.metrics.learners.coordinates import PullCoordinates
from mtml.metrics.learners.supervision import Targets, Task
from mtml.numerics.limits import check_memory, dense_bytes, pair_bytes
from mtml.numerics.linalg import Array, gram
from mtml.solver.certificate import Certificate
from mtml.solver.context import counting
from mtml.solver.couplings.single import SingleTask
from mtml.solver.digest import digest
from mtml.solver.losses.base import Loss, Snapshot
from mtml.solver.losses.lmnn import LMNNLoss
from mtml.solver.solve import Problem, Solution, solve


@dataclass(frozen=True)
class SeparateLearner:
    supervision: Targets
    tol: float
    max_iter: int = MAX_ITER
    #: A snapshot holds a task's working set, so it is kept only if a warm start may follow.
    resumable: bool = False

    @property
    def settings(self) -> tuple[Any, ...]:
        return (self.supervision,)

    def learn(self, tasks: list[Task], examples: Examples | None, resume: Any = None) -> Learned:
        sizes, width = sorted(len(task.rows) for task in tasks), tasks[0].rows.shape[1]
        # The tasks are solved one at a time, and leave their metrics.
        held = dense_bytes(sizes[-1], width, 1) + 8 * 3 * (len(tasks) - 1) * width**2
        check_memory(held + pair_bytes(sizes if self.resumable else sizes[-1:]), width)
        factors, solutions = [], []
        # One task shows the fall of its gap instead.
        with counting("learning", len(tasks)) if tasks[1:] else nullcontext() as advance:
            for task, start in zip(tasks, resume or [None] * len(tasks), strict=True):
                factor, solution = self._solve(task, start)
                if solution.interrupted and task is not tasks[-1]:
                    raise KeyboardInterrupt
                factors.append(factor)
                solutions.append(solution if self.resumable else replace(solution, snapshot=None))
                if advance:
                    advance(1)
        return Learned(
            DenseMetrics.of_factors(factors),
            Certificate.of_solutions(solutions, self.tol),
            interrupted=solutions[-1].interrupted,
            resume=[solution.snapshot for solution in solutions],
        )

    def learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        return self.learn([task], None)

    def _solve(self, task: Task, start: Snapshot | None) -> tuple[Array, Solution[Array]]:
        mu, frame = self.supervision.mu, PullCoordinates.of(task.rows, task.targets, task.weights)
        rows = (task.rows - task.rows.mean(axis=0)) @ (frame.basis / np.sqrt(1 - mu))
        has_pull = frame.basis.any()
        scatter = np.eye(rows.shape[1]) / (1 - mu) if has_pull else np.zeros((1, 1))
        loss = LMNNLoss(
            rows,
            task.labels,
            task.targets,
            mu,
            groups=frame.groups,
            scatter=scatter,
            weights=task.weights,
        )
        problem = Problem(
            plans=[_Built(loss)],
            couple=partial(SingleTask, scatter=2 * gram(rows) / len(rows)),
            export=lambda _, point: point.shared[0],
            key=lambda: digest(task, mu, self.tol, self.max_iter),
        )
        del rows
        solution = solve(problem, tol=self.tol, max_iter=self.max_iter, warm=start)
        if len(np.unique(task.labels)) == 1 or task.targets.max() < 0:
            return _unconstrained(task, solution)
        factor = frame.factor(solution.result / np.sqrt(1 - mu), task.rows, task.targets)
        return factor, solution


@dataclass(frozen=True)
class _Built:
    """The plan of a loss that exists already. One task's gains nothing from a worker's building."""

    loss: Loss

    @property
    def work(self) -> float:
        return self.loss.work

    def build(self) -> Loss:
        return self.loss


def _unconstrained(task: Task, solution: Solution[Array]) -> tuple[Array, Solution[Array]]:
    """Without triplets the optimum is 0: at the zero metric, or at any if nothing pulls."""
    d, has_targets = task.rows.shape[1], task.targets.max() >= 0
    exact = replace(solution, objective=0.0, bound=0.0, gap=0.0, converged=True)
    return (np.zeros((d, d)) if has_targets else np.eye(d)), exact
