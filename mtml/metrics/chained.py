"""Metrics that begin with one map for all tasks, and may end on the unit sphere."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.metrics.dense import leading_map
from mtml.metrics.low_rank import LowRankMetrics
from mtml.numerics.linalg import Array, gram


@dataclass(frozen=True, eq=False)
class ChainedMetrics:
    """Rows less `centre` get the map `first` (r, d), and `then` their task's.

    The interface is that of `DenseMetrics`. With `unit_length`, `embed` also scales each row to
    length 1, which no map shows.
    """

    centre: Array
    first: Array
    then: Any
    unit_length: bool = False

    @classmethod
    def of(cls, first: Array, n_tasks: int) -> Self:
        """One map for all tasks."""
        return cls(np.zeros(first.shape[1]), first, LowRankMetrics.euclidean(n_tasks, len(first)))

    def __len__(self) -> int:
        return len(self.then)

    @property
    def width(self) -> int:
        return len(self.first)

    @cached_property
    def common(self) -> Array:
        return gram(self.map(UNKNOWN))

    @property
    def maps(self) -> Array:
        return np.stack([self.map(task) for task in range(len(self))])

    def map(self, task: int) -> Array:
        return self.then.embed(self.first.T, task).T

    def embed(self, rows: Array, task: int) -> Array:
        embedded = self.then.embed((rows - self.centre) @ self.first.T, task)
        if self.unit_length and self.width > 1:  # Of one dimension, only a sign would be left.
            embedded /= np.maximum(np.linalg.norm(embedded, axis=1, keepdims=True), 1e-150)
        return embedded

    def cut(self, width: int | None, rows: Array) -> Self:
        """`first` onto the axes along which it spreads `rows` most, before `then` is learned."""
        if not width or width >= self.width:
            return self
        first = leading_map(self.first, rows, width)
        return replace(self, first=first, then=LowRankMetrics.euclidean(len(self), width))

    def joined(self, others: Any, order: Array) -> Self:
        return replace(self, then=self.then.joined(others, order))
