"""How a task's labels become constraints on its metric: as target neighbours, or as pairs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mtml.data.examples import Examples, positions_by
from mtml.data.neighbors import target_neighbors
from mtml.numerics.linalg import Array
from mtml.solver.losses.base import Loss
from mtml.solver.losses.constraints import DISSIMILAR, ConstraintLoss, pairs_from_labels
from mtml.solver.losses.lmnn import LMNNLoss

#: The label of rows that only fill up a stack of tasks.
PADDING = -1


class Task(NamedTuple):
    """One task's training rows, their class codes, and their target neighbours or constraints."""

    rows: Array
    labels: Array
    targets: Array
    #: What each row's terms of the LMNN loss count; None is 1 for all.
    weights: Array | None = None


@dataclass(frozen=True)
class Targets:
    """The LMNN loss."""

    n_neighbors: int = 3
    mu: float = 0.5

    def task(
        self,
        rows: Array,
        labels: Array,
        embedded: Array | None = None,
        weights: Array | None = None,
    ) -> Task:
        """Targets are the nearest rows of a class, in `embedded` if that is given."""
        k = max(min(self.n_neighbors, np.bincount(labels).max() - 1), 1)
        targets = target_neighbors(rows if embedded is None else embedded, labels, k)
        return Task(rows, labels, targets, weights)

    @property
    def pair_weight(self) -> float:
        """What the distance from a row to one of its targets counts in the loss."""
        return 1 - self.mu

    def differences(self, task: Task) -> Array:
        """Each row less each of its targets."""
        row, slot = np.nonzero(task.targets >= 0)
        return task.rows[row] - task.rows[task.targets[row, slot]]

    def loss(self, rows: Array, task: Task) -> Loss:
        """With `rows` in the solver's coordinates."""
        labels, apart = np.maximum(task.labels, 0), task.labels == PADDING
        return LMNNLoss(rows, labels, task.targets, self.mu, apart, weights=task.weights)


@dataclass(frozen=True)
class Pairs:
    """Hinges on listed constraints, which labels give as pairs."""

    mu: float
    upper: float
    lower: float
    max_pairs: int

    def task(
        self,
        rows: Array,
        labels: Array,
        embedded: Array | None = None,
        weights: Array | None = None,
    ) -> Task:
        """Pairs are not weighted."""
        return Task(rows, labels, pairs_from_labels(labels, self.max_pairs))

    @property
    def pair_weight(self) -> float:
        """What the distance of a violated pair counts in the loss."""
        return self.mu

    def differences(self, task: Task) -> Array:
        """The difference of each pair of rows that a constraint pulls together."""
        pulling = task.targets[task.targets[:, 0] != DISSIMILAR]
        return task.rows[pulling[:, 1]] - task.rows[pulling[:, 2]]

    def loss(self, rows: Array, task: Task) -> Loss:
        return ConstraintLoss(rows, task.targets, self.mu, self.upper, self.lower)


Supervision = Targets | Pairs


def labelled_tasks(examples: Examples, supervision: Supervision) -> list[Task]:
    """The tasks that have rows, in order."""
    weights = getattr(examples, "weights", None)
    return [
        supervision.task(
            _rows_at(examples.rows, own),
            examples.labels[own],
            weights=None if weights is None else weights[own],
        )
        for _, own in positions_by(examples.tasks)
    ]


def _rows_at(rows: Array, positions: Array) -> Array:
    """The rows at rising positions; without a copy if they are adjacent, as is usual."""
    first, last = positions[0], positions[-1]
    is_block = rows.flags.c_contiguous and last - first + 1 == len(positions)
    return rows[first : last + 1] if is_block else rows[positions]
