"""Metrics kept as the common one plus, for each task, a few directions of its own.

Task t's metric is R_t R_t, with the symmetric root R_t = B^(1/2) + V_t' diag(w_t) V_t. A task with
few rows needs few rows of V_t, so thousands of wide tasks fit in memory and in a store, and
embedding one task's rows reads nothing of the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.metrics.dense import DenseMetrics, leading_map
from mtml.numerics.linalg import Array, compose, gram


@dataclass(frozen=True, eq=False)
class LowRankMetrics:
    """Task t has the map `root + V' diag(w) V`, and the task UNKNOWN has `root`.

    w and V are the rows `starts[t]:starts[t + 1]` of `sizes` and of `directions`. The interface is
    that of `DenseMetrics`; of its arrays, `maps` is built anew for each use.
    """

    root: Array
    sizes: Array
    directions: Array
    starts: Array

    @classmethod
    def of(cls, root: Array, tasks: Sequence[tuple[Array, Array]]) -> Self:
        """From each task's w and V."""
        sizes, directions = (np.concatenate(parts) for parts in zip(*tasks, strict=True))
        starts = np.cumsum([0, *(len(w) for w, _ in tasks)])
        return cls(root, sizes, float32_if_exact(directions), starts)

    @classmethod
    def euclidean(cls, n_tasks: int, n_features: int) -> Self:
        return cls.of(np.eye(n_features), [(np.empty(0), np.empty((0, n_features)))] * n_tasks)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def width(self) -> int:
        return len(self.root)

    @cached_property
    def common(self) -> Array:
        return gram(self.root)

    @property
    def maps(self) -> Array:
        maps = np.empty((len(self), *self.root.shape))
        for task, own in enumerate(maps):
            own[:] = self.map(task)
        return maps

    def map(self, task: int) -> Array:
        sizes, directions = self._own(task)
        return self.root + compose(sizes, directions.T)

    def embed(self, rows: Array, task: int) -> Array:
        sizes, directions = self._own(task)
        return rows @ self.root + (rows @ directions.T * sizes) @ directions

    def cut(self, width: int | None, rows: Array) -> Self | DenseMetrics:
        if width is None:
            return self
        maps = [leading_map(self.map(task), rows, width) for task in range(len(self))]
        return DenseMetrics(np.stack(maps), self.common)

    def joined(self, others: Sequence[Any], order: Array) -> Self:
        tasks = [self._own(task) for task in range(len(self))]
        for other in others:
            for task in range(len(other)):
                sizes, vectors = np.linalg.eigh(other.map(task) - self.root)
                kept = np.abs(sizes) > 1e-13 * np.abs(self.root).max()
                tasks.append((sizes[kept], vectors.T[kept]))
        return self.of(self.root, [tasks[task] for task in order])

    def _own(self, task: int) -> tuple[Array, Array]:
        own = slice(0) if task == UNKNOWN else slice(*self.starts[task : task + 2])
        return self.sizes[own], self.directions[own].astype(float, copy=False)


def float32_if_exact(values: Array) -> Array:
    """In half the bytes, if that changes no value."""
    if values.dtype == np.float32:
        return values
    halved = values.astype(np.float32)
    return halved if np.array_equal(halved, values) else values
