"""What a rule is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mtml.examples import Examples, members
from mtml.linalg import Array
from mtml.neighbors import nearest, no_neighbors
from mtml.tasks import UNKNOWN


@dataclass(frozen=True)
class Gallery:
    """Labelled rows, and how a task sees them: `embed(rows, task)`, under UNKNOWN for all tasks."""

    examples: Examples
    embed: Callable[[Array, int], Array]
    #: Whether the rows of other tasks count like the task's own.
    pooled: bool = False
    n_votes: int = 1

    def voters(self, task: int) -> Array:
        """The positions of the rows that may decide on a row of this task."""
        known = self.examples
        if task == UNKNOWN or (self.pooled and known.shares_labels):
            return np.arange(len(known))
        if self.pooled:
            return np.flatnonzero(known.class_sizes[task, known.labels])
        return np.flatnonzero(known.tasks == task)

    def nearest(self, queries: Array, tasks: Array, k: int) -> tuple[Array, Array]:
        """Distances to, and positions of, the k nearest voters; infinity and -1 past the last."""
        distances, positions = no_neighbors(len(queries), k)
        for task, own in members(tasks):
            voters = self.voters(task)
            known = self.embed(self.examples.rows[voters], task)
            near, found = nearest(self.embed(queries[own], task), known, k)
            distances[own, : found.shape[1]] = near
            positions[own, : found.shape[1]] = voters[found]
        return distances, positions


class Rule(Protocol):
    """A frozen dataclass of what it has learned, which is how a store keeps it."""

    @classmethod
    def fit(cls, gallery: Gallery) -> Self: ...

    def probabilities(self, gallery: Gallery, queries: Array, tasks: Array) -> Array:
        """Each class's probability (n, n_classes), given the gallery that it was fitted on."""
