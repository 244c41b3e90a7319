"""What a decision rule is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

from mtml.data.examples import Examples, positions_by
from mtml.data.neighbors import nearest, no_neighbors
from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array

#: Gives the embedded training rows at some positions.
Lookup = Callable[[Array], Array]


class Rule(Protocol):
    """From embedded rows to class scores, which a `Blend` calibrates and weighs.

    It is a frozen dataclass of its settings and of what it has learned, and is stored as such.
    """

    @property
    def alone(self) -> bool:
        """Whether each task learns from its own rows only, so that no other task is served."""

    @property
    def title(self) -> str: ...

    def fit(self, known: Examples) -> Self:
        """A copy that has learned from these embedded rows."""

    def unfitted(self) -> Self: ...

    def scores(self, queries: Array, tasks: Array, known: Lookup) -> Array:
        """Higher for a likelier class (n, n_classes). A task may be UNKNOWN."""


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
            return known.counted
        if self.pooled:
            return known.counted[known.class_sizes[task, known.labels[known.counted]] > 0]
        return known.counted[known.tasks[known.counted] == task]

    def nearest(self, queries: Array, tasks: Array, k: int) -> tuple[Array, Array]:
        """Distances to, and positions of, the k nearest voters; infinity and -1 past the last."""
        distances, positions = no_neighbors(len(queries), k)
        for task, own in positions_by(tasks):
            voters = self.voters(task)
            known = self.embed(self.examples.rows[voters], task)
            near, found = nearest(self.embed(queries[own], task), known, k)
            distances[own, : found.shape[1]] = near
            positions[own, : found.shape[1]] = voters[found]
        return distances, positions
