"""What travels between the driver and the fits: cells, jobs, and what they send back."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mtml_flows.own_code import Shipment

if TYPE_CHECKING:  # A worker only passes jobs on, and need not load scikit-learn for that.
    from mtml.experiments.dataset import Dataset
    from mtml.experiments.protocol import Protocol
    from mtml_storage.runs.reader import Run

Snapshot = dict[str, np.ndarray]


class Setting(NamedTuple):
    """A method with the values, as JSON, that the grid and a random draw give it."""

    method: str
    parameters: str
    draw: int


class Cell(NamedTuple):
    dataset: str
    ratio: float
    repeat: int
    method: str
    parameters: str
    draw: int

    @property
    def key(self) -> str:
        """The hash of the cell's identity. Stores depend on it, so it must never change."""
        # 10 and 10.0 are one value.
        values = json.loads(self.parameters, parse_int=float)
        identity = json.dumps([*self._replace(parameters=""), values], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:24]


class Step(NamedTuple):
    cell: Cell
    is_stored: bool  # Then it is fitted again only to give the next its warm start.


class Result(NamedTuple):
    """A finished cell. `parent` is the key of the cell that it started from, if any."""

    cell: Cell
    parent: str
    values: dict[str, Any]
    failure: str = ""


class Checkpoint(NamedTuple):
    key: str
    snapshot: Snapshot


@dataclass(frozen=True)
class Job:
    """Cells of one split, each of which starts from the fit before it."""

    name: str
    train: np.ndarray
    test: np.ndarray
    steps: tuple[Step, ...]
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    set_aside: np.ndarray = field(default_factory=lambda: np.arange(0))

    @classmethod
    def of(cls, run: "Run", steps: tuple[Step, ...]) -> "Job":
        """The job of these cells, on their split as the run has stored it."""
        first = steps[0].cell
        split = (first.dataset, first.ratio, first.repeat)
        return cls(first.key, *run.split(*split), steps, set_aside=run.set_aside(*split))

    @property
    def pending(self) -> list[Cell]:
        return [step.cell for step in self.steps if not step.is_stored]

    def after(self, result: Result) -> "Job":
        """The job that goes on from here, should it have to start again elsewhere."""
        at = [step.cell for step in self.steps].index(result.cell)
        later = self.steps[at + 1 :]
        if result.failure:
            return replace(self, steps=later)
        earlier = self.steps[:at] if result.parent else ()
        return replace(self, steps=(*earlier, Step(result.cell, True), *later))


@dataclass(frozen=True)
class Workload:
    """What all jobs of a run share. It goes to each worker once."""

    datasets: dict[str, "Dataset"]
    protocols: dict[str, "Protocol"]  # Each data set's.
    fixed: dict[str, dict[str, Any]]  # Each method's parameters that do not vary.
    own_methods: Shipment = field(default_factory=Shipment)
    checkpoint_seconds: float = float("inf")
    trial: str = "mtml.experiments.evaluation:Trial"
