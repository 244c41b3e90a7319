"""The one solver: run rounds until the gap is proven, and survive interruptions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver import rounds
from mtml.solver.context import current
from mtml.solver.coupling import Coupling
from mtml.solver.executor import Executor, LocalExecutor, TasksLostError
from mtml.solver.losses.base import Loss, Snapshot
from mtml.solver.progress import Progress
from mtml.solver.state import GAP_FLOOR, HISTORY, State, pack, relative_gap, unpack

# Without a bound, a fit has settled when this many rounds together gain a tenth of `tol`.
SETTLING_ROUNDS = 3
MOST_RESTARTS = 5


@dataclass(frozen=True)
class Solution:
    """The best point found, what is proven about it, and a snapshot to warm-start from."""

    point: Array
    objective: float
    bound: float
    gap: float
    history: dict[str, Array]
    converged: bool
    interrupted: bool
    #: None after an interruption.
    snapshot: Snapshot | None


def solve(
    losses: Sequence[Loss],
    coupling: Coupling,
    *,
    tol: float,
    max_iter: int,
    key: Callable[[], str],
    warm: Snapshot | None = None,
) -> Solution:
    """Minimise the losses plus the coupling's penalty, to a relative duality gap of `tol`.

    `key()` names the problem among checkpoints. `warm` is the snapshot of a solution for the same
    losses. Ctrl-C ends the fit at the best point so far; the caller re-raises it.
    """
    return _Run(losses, coupling, tol, max_iter, key).solve(warm)


def _snapshot(loss: Loss, _: None) -> Snapshot:
    return loss.snapshot()


class _Run:
    def __init__(
        self,
        losses: Sequence[Loss],
        coupling: Coupling,
        tol: float,
        max_iter: int,
        key: Callable[[], str],
    ) -> None:
        self.losses, self.coupling = losses, coupling
        self.tol, self.max_iter = tol, max_iter
        self.context = current()
        self.key = key() if self.context.checkpoint else ""
        self.executor: Executor = self.context.executor or LocalExecutor()
        self.began, self.least_gap = time.perf_counter(), 1.0

    def solve(self, warm: Snapshot | None) -> Solution:
        checkpoint = self.context.checkpoint
        self.safe = (checkpoint.load(self.key) if checkpoint else None) or self._first(warm)
        self.restarts, interrupted = 0, False
        if self.context.on_progress:
            self.context.on_progress(Progress("learning", 0, 100))
        while True:
            self.state, snapshots = unpack(self.safe)
            if len(self.state.history):
                self.began = time.perf_counter() - self.state.history[-1, -1]
            for loss, snapshot in zip(self.losses, snapshots, strict=True):
                loss.restore(snapshot)
            try:
                self.executor.start(self.losses)
                self.coupling.bind(self.executor)
                while self._round():
                    pass
                return self._solution(None if interrupted else self._pack())
            except TasksLostError:
                self.restarts += 1
                if self.restarts > MOST_RESTARTS:
                    raise
            except KeyboardInterrupt:
                if checkpoint and len(self.safe["history"]):
                    checkpoint.save(self.key, self.safe)
                if self.state.objective < np.inf:
                    return self._solution(None)
                if interrupted or checkpoint or not self.coupling.relaxed:
                    raise
                # A relaxation has no true metrics yet: one last survey makes them.
                interrupted, self.max_iter = True, 0

    def _first(self, warm: Snapshot | None) -> Snapshot:
        if warm is None:
            state = rounds.initial_state(self.coupling.start())
            return pack(state, [loss.snapshot() for loss in self.losses])
        previous, snapshots = unpack(warm)
        point = self.coupling.warm(previous.point)
        return pack(rounds.warm_state(point, self.context.rough), snapshots)

    def _round(self) -> bool:
        """Returns whether to go on."""
        done = len(self.state.history) + 1
        last = done >= self.max_iter
        state, found = rounds.assess(
            self.state, self.coupling, self.executor, self.tol, last, self.context.rough
        )
        best = found.objective if state.objective == np.inf else state.objective
        row = [best, state.bound, state.gap, time.perf_counter() - self.began]
        self.state = state = replace(state, history=np.vstack([state.history, row]))
        self._report(best)
        if last or self._converged():
            return False
        self.state = rounds.improve(state, found, self.coupling, self.executor, self.tol)
        checkpoint = self.context.checkpoint
        if checkpoint or self.executor.fallible or self.coupling.relaxed:
            self.safe, self.restarts = self._pack(), 0
        if checkpoint and checkpoint.due():
            checkpoint.save(self.key, self.safe)
        return True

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

    def _pack(self) -> Snapshot:
        return pack(self.state, self.executor.step(_snapshot, [None] * len(self.losses)))

    def _solution(self, snapshot: Snapshot | None) -> Solution:
        state: State = self.state
        return Solution(
            point=state.best_point,
            objective=float(state.objective),
            bound=float(np.minimum(state.bound, state.objective)),
            gap=state.gap,
            history=dict(zip(HISTORY, state.history.T.copy(), strict=True)),
            converged=self._converged(),
            interrupted=snapshot is None,
            snapshot=snapshot,
        )
