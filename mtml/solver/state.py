"""All that the solver knows between two rounds, so that a checkpoint is this state."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver.losses.base import Snapshot

# An optimum of 0 has no relative gap: below this many margins, the gap is an absolute one.
GAP_FLOOR = 1e-6
HISTORY = ("objective", "lower_bound", "gap", "seconds")


def relative_gap(objective: Any, bound: Any) -> Any:
    """(objective - bound) / objective, for numbers or arrays."""
    return np.maximum(objective - bound, 0) / np.maximum(objective, GAP_FLOOR)


@dataclass(frozen=True)
class State:
    """The point about to be surveyed, the best one so far, and the schedule."""

    point: Array
    best_point: Array
    penalty: float
    steps: float
    #: Descent ends when a step promises less than this share of the gap that is left.
    patience: float
    #: The objective at `best_point`, and the best proven bound on the optimum.
    objective: float = np.inf
    bound: float = 0.0
    #: The last survey's objective, which may be an estimate.
    latest: float = np.inf
    #: Whether the objective has settled enough to pay for exact sums over sampled constraints.
    exact: bool = False
    #: One row per round, with the columns of HISTORY.
    history: Array = field(default_factory=lambda: np.empty((0, len(HISTORY))))

    @property
    def gap(self) -> float:
        """The proven relative duality gap; NaN without a bound."""
        if self.objective == np.inf:
            return 1.0
        return float(relative_gap(self.objective, self.bound))


def pack(state: State, losses: list[Snapshot]) -> Snapshot:
    """A state and the losses' snapshots as named arrays."""
    arrays = {item.name: np.asarray(getattr(state, item.name)) for item in fields(State)}
    for task, snapshot in enumerate(losses):
        arrays |= {f"task{task}.{name}": array for name, array in snapshot.items()}
    return arrays


def unpack(arrays: Snapshot) -> tuple[State, list[Snapshot]]:
    """The inverse of `pack`."""
    own = {item.name: np.array(arrays[item.name]) for item in fields(State)}
    losses: dict[int, Snapshot] = {}
    for key, array in arrays.items():
        if key not in own:
            task, name = key.removeprefix("task").split(".", 1)
            losses.setdefault(int(task), {})[name] = array
    values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in own.items()}
    return State(**values), [losses[task] for task in sorted(losses)]
