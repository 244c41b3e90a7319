"""The one solver: run rounds until the gap is proven, and survive interruptions.

The driver keeps the plans of the losses and a recent snapshot. A lost worker, a new worker and a
checkpoint are all handled alike: build the losses again, wherever there is room now, and go on
from the snapshot.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver import rounds
from mtml.solver.context import current
from mtml.solver.coupling import Coupling
from mtml.solver.executor import LocalLosses, Losses, LossPlan, TasksLostError
from mtml.solver.losses.base import Snapshot
from mtml.solver.progress import Progress
from mtml.solver.state import GAP_FLOOR, HISTORY, State, pack, relative_gap, unpack
from mtml.solver.vectors import Point

Result = TypeVar("Result")

# Without a bound, a fit has settled when this many rounds together gain a tenth of `tol`.
SETTLING_ROUNDS = 3
MOST_RESTARTS = 5
# A larger snapshot than this is fetched from the workers only every few rounds.
CHEAP_SNAPSHOT_BYTES = 2**22
ROUNDS_BETWEEN_SNAPSHOTS = 3


@dataclass(frozen=True)
class Problem(Generic[Result]):
    """What to minimise, and what to return of the minimiser."""

    plans: Sequence[LossPlan]
    #: Makes the model, once the losses are built.
    couple: Callable[[Losses], Coupling]
    #: Makes the result from the coupling and its best point, while the losses still exist.
    export: Callable[[Any, Point], Result]
    #: Names the problem among checkpoints.
    key: Callable[[], str]


@dataclass(frozen=True)
class Solution(Generic[Result]):
    """The best point found, what is proven about it, and a snapshot to warm-start from."""

    result: Result
    objective: float
    bound: float
    gap: float
    history: dict[str, Array]
    converged: bool
    interrupted: bool
    #: None after an interruption.
    snapshot: Snapshot | None


def solve(
    problem: Problem[Result], *, tol: float, max_iter: int, warm: Snapshot | None = None
) -> Solution[Result]:
    """Minimise the losses plus the coupling's penalty, to a relative duality gap of `tol`.

    `warm` is the snapshot of a solution for the same losses. Ctrl-C ends the fit at the best point
    so far; the caller re-raises it.
    """
    return _Run(problem, tol, max_iter, warm).solve()


class _Run(Generic[Result]):
    coupling: Coupling
    state: State

    def __init__(
        self, problem: Problem[Result], tol: float, max_iter: int, warm: Snapshot | None
    ) -> None:
        self.problem, self.tol, self.max_iter, self.warm = problem, tol, max_iter, warm
        self.context = current()
        self.checkpoint = self.context.checkpoint
        self.key = problem.key() if self.checkpoint else ""
        #: What a restart goes on from. Without one, it begins again.
        self.snapshot = self.checkpoint.load(self.key) if self.checkpoint else None
        self.restarts, self.interrupted = 0, False
        self.began, self.least_gap = time.perf_counter(), 1.0

    def solve(self) -> Solution[Result]:
        if self.context.on_progress:
            self.context.on_progress(Progress("learning", 0, 100))
        start = self.context.executor.start if self.context.executor else LocalLosses
        while True:
            try:
                with closing(start(self.problem.plans)) as losses:
                    solution = self._solve_on(losses)
                if solution is not None:
                    return solution
            except TasksLostError:
                self.restarts += 1
                if self.restarts > MOST_RESTARTS:
                    raise

    def _solve_on(self, losses: Losses) -> Solution[Result] | None:
        """None asks for a restart."""
        self.coupling = self.problem.couple(losses)
        self.state = self._first_state(losses)
        try:
            while self._round():
                is_moving = losses.can_spread()
                self._keep_progress(is_needed=is_moving)
                if is_moving:
                    return None
        except KeyboardInterrupt:
            if self.checkpoint and self.snapshot:
                self.checkpoint.save(self.key, self.snapshot)
            has_metrics = self.state.best_point is not None
            # A relaxation has no true metrics until late: one last survey makes them.
            can_make_them = self.coupling.relaxed and not (self.interrupted or self.checkpoint)
            if not (has_metrics or can_make_them):
                raise
            self.interrupted, self.max_iter = True, 0
            if not has_metrics:
                return None
        return self._solution()

    def _first_state(self, losses: Losses) -> State:
        if self.snapshot is not None:
            state = unpack(self.snapshot, losses)
            self.began = time.perf_counter() - state.history[-1, -1]
            return state
        if self.warm is not None:
            point = self.coupling.warm(unpack(self.warm, losses).point)
            return rounds.warm_state(point, self.context.rough)
        return rounds.initial_state(self.coupling.start())

    def _round(self) -> bool:
        """Returns whether to go on."""
        last = len(self.state.history) + 1 >= self.max_iter
        state, found = rounds.assess(
            self.state, self.coupling, self.tol, last=last, rough=self.context.rough
        )
        best = found.objective if state.objective == np.inf else state.objective
        row = [best, state.bound, state.gap, time.perf_counter() - self.began]
        self.state = state = replace(state, history=np.vstack([state.history, row]))
        self._report(best)
        if last or self._converged():
            return False
        self.state = rounds.improve(state, found, self.coupling, self.tol)
        return True

    def _keep_progress(self, *, is_needed: bool) -> None:
        """Take a snapshot and save it, as far as either is due."""
        is_due = self.checkpoint is not None and self.checkpoint.due()
        if is_needed or is_due or self._wants_snapshot():
            self.snapshot, self.restarts = pack(self.state, self.coupling.losses), 0
            if self.checkpoint and is_due:
                self.checkpoint.save(self.key, self.snapshot)

    def _wants_snapshot(self) -> bool:
        if not self.coupling.losses.is_remote:
            return self.checkpoint is not None or self.coupling.relaxed  # For Ctrl-C.
        if self.snapshot is None or self.restarts or self._snapshot_is_cheap():
            return True
        age = len(self.state.history) - len(self.snapshot["history"])
        return age >= ROUNDS_BETWEEN_SNAPSHOTS

    def _snapshot_is_cheap(self) -> bool:
        if not self.coupling.losses.is_remote or self.snapshot is None:
            return True
        return sum(array.nbytes for array in self.snapshot.values()) <= CHEAP_SNAPSHOT_BYTES

    def _report(self, objective: float) -> None:
        state, context, gap = self.state, self.context, self.state.gap
        if state.objective == np.inf and self.coupling.relaxed:
            # Until there are true metrics, the relaxation's gap is the best guess.
            gap = max(float(relative_gap(objective, state.bound)), self.tol * 1.01)
        if context.on_round:
            context.on_round(len(state.history), objective, gap)
        if context.on_progress:
            self.least_gap = np.minimum(self.least_gap, gap)
            progress = Progress.of_fit(len(state.history), self.least_gap, self.tol)
            context.on_progress(progress)

    def _converged(self) -> bool:
        state = self.state
        if self.context.rough:
            return state.objective < np.inf
        if not np.isnan(state.bound) or len(state.history) <= 2 * SETTLING_ROUNDS:
            return state.gap <= self.tol
        close = self.tol * max(state.objective, GAP_FLOOR)
        gain = state.history[-1 - SETTLING_ROUNDS, 0] - state.objective
        return bool(gain <= close / 10 and state.latest - state.objective <= close)

    def _solution(self) -> Solution[Result]:
        state = self.state
        return Solution(
            result=self.problem.export(self.coupling, state.best_point or state.point),
            objective=float(state.objective),
            bound=float(np.minimum(state.bound, state.objective)),
            gap=state.gap,
            history=dict(zip(HISTORY, state.history.T.copy(), strict=True)),
            converged=self._converged(),
            interrupted=self.interrupted,
            snapshot=None if self.interrupted else self._last_snapshot(),
        )

    def _last_snapshot(self) -> Snapshot | None:
        """For a warm start, a recent snapshot does nearly as well as a new one."""
        if not self._snapshot_is_cheap():
            return self.snapshot
        return pack(replace(self.state, best_point=None), self.coupling.losses)
