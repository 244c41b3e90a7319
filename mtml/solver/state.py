"""All that the solver knows between two rounds, so that a checkpoint is this state."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from mtml.numerics.linalg import Array
from mtml.solver.executor import Losses
from mtml.solver.losses.base import Loss, Snapshot
from mtml.solver.vectors import Point

# An optimum of 0 has no relative gap: below this many margins, the gap is an absolute one.
GAP_FLOOR = 1e-6
HISTORY = ("objective", "lower_bound", "gap", "seconds")


def relative_gap(objective: Any, bound: Any) -> Any:
    """(objective - bound) / objective, for numbers or arrays."""
    return np.maximum(objective - bound, 0) / np.maximum(objective, GAP_FLOOR)


@dataclass(frozen=True)
class State:
    """The point about to be surveyed, the best one so far, and the schedule."""

    point: Point
    #: The augmented Lagrangian's penalty, in units of the usual multiplier.
    penalty: float
    #: The most L-BFGS steps of the next descent.
    steps: float
    #: Descent ends when a step promises less than this share of the gap that is left.
    patience: float
    best_point: Point | None = None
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


_POINTS = ("point", "best_point")
_PLAIN_FIELDS = tuple(item.name for item in fields(State) if item.name not in _POINTS)


def pack(state: State, losses: Losses) -> Snapshot:
    """The state and all that the losses hold, as named arrays on the driver.

    The names of what belongs to loss i begin with "task{i}.", whichever worker holds it.
    """
    arrays = {name: np.asarray(getattr(state, name)) for name in _PLAIN_FIELDS}
    for index, snapshot in enumerate(losses.collect(_snapshot)):
        arrays |= {f"task{index}.{name}": array for name, array in snapshot.items()}
    for name in _POINTS:
        point: Point | None = getattr(state, name)
        if point is not None:
            arrays[name] = point.shared
            own = [] if point.own is None else losses.fetch(point.own)
            arrays |= {f"task{index}.{name}": array for index, array in enumerate(own)}
    return arrays


def unpack(arrays: Snapshot, losses: Losses) -> State:
    """The inverse of `pack`: restore the losses, and return the state."""
    by_index: dict[int, Snapshot] = {}
    for key, array in arrays.items():
        if key.startswith("task"):
            index, name = key.removeprefix("task").split(".", 1)
            by_index.setdefault(int(index), {})[name] = array
    snapshots = [by_index[index] for index in sorted(by_index)]

    values: dict[str, Any] = {}
    for name in _PLAIN_FIELDS:
        values[name] = np.array(arrays[name]) if np.ndim(arrays[name]) else arrays[name].item()
    for name in _POINTS:
        if name in arrays:
            own = [np.array(snapshot.pop(name)) for snapshot in snapshots if name in snapshot]
            values[name] = Point(np.array(arrays[name]), losses.put(own) if own else None)
    losses.map(_restore, losses.put(snapshots))
    return State(**values)


def _snapshot(loss: Loss) -> Snapshot:
    return loss.snapshot()


def _restore(loss: Loss, snapshot: Snapshot) -> None:
    loss.restore(snapshot)
