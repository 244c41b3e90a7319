"""The training rows that a model keeps, and the search for the nearest of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mtml.data.examples import Examples, positions_by
from mtml.data.neighbors import nearest, no_neighbors
from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array


@dataclass(frozen=True)
class Gallery:
    """Labelled rows, and how a task sees them: `embed(rows, task)`, under UNKNOWN for all tasks."""

    examples: Examples
    embed: Callable[[Array, int], Array]
    #: Whether the rows of other tasks count like the task's own.
    pooled: bool = False
    n_votes: int = 1
    #: These have no labelled row, and use those of all tasks.
    unlabelled_tasks: Sequence[int] = ()

    def voters(self, task: int) -> Array:
        """The positions of the rows that may decide on a row of this task."""
        examples = self.examples
        if (
            task == UNKNOWN
            or task in self.unlabelled_tasks
            or (self.pooled and examples.shares_labels)
        ):
            return examples.counted
        if self.pooled:
            has_class = examples.class_sizes[task] > 0
            return examples.counted[has_class[examples.labels[examples.counted]]]
        return self.own_rows(task)

    def own_rows(self, task: int) -> Array:
        """The positions of the task's own rows."""
        counted = self.examples.counted
        return counted[self.examples.tasks[counted] == task]

    def nearest(self, queries: Array, tasks: Array, k: int) -> tuple[Array, Array]:
        """Distances to, and positions of, the k nearest voters; infinity and -1 past the last."""
        distances, positions = no_neighbors(len(queries), k)
        for task, own in positions_by(tasks):
            voters = self.voters(task)
            embedded = self.embed(self.examples.rows[voters], task)
            near, found = nearest(self.embed(queries[own], task), embedded, k)
            distances[own, : found.shape[1]] = near
            positions[own, : found.shape[1]] = voters[found]
        return distances, positions
