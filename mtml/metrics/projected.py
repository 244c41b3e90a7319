"""Metrics that were learned on rescaled columns, and perhaps on their leading axes only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array, gram


@dataclass(frozen=True, eq=False)
class ProjectedMetrics:
    """Columns are divided by `scales`. Along `axes` (d, k), `inner` applies, and across, `outside`.

    The interface is that of `DenseMetrics`, in the units of the columns.
    """

    scales: Array
    axes: Array
    inner: Any
    outside: float

    def __len__(self) -> int:
        return len(self.inner)

    @property
    def width(self) -> int:
        return len(self.scales)

    @cached_property
    def common(self) -> Array:
        return gram(self.map(UNKNOWN))

    @property
    def maps(self) -> Array:
        return np.stack([self.map(task) for task in range(len(self))])

    def project(self, rows: Array) -> Array:
        """The coordinates that `inner` works in."""
        return rows / self.scales @ self.axes

    def map(self, task: int) -> Array:
        return np.ascontiguousarray(self.embed(np.eye(self.width), task).T)

    def embed(self, rows: Array, task: int) -> Array:
        along = self.project(rows)
        change = self.inner.embed(along, task) - self.outside * along
        return self.outside * rows / self.scales + change @ self.axes.T

    def cut(self, width: int | None, rows: Array) -> Self:
        """Never: no estimator with these metrics has `n_components`."""
        return self

    def joined(self, others: Sequence[Any], order: Array) -> Self:
        """`others` are in the coordinates of `inner`."""
        return replace(self, inner=self.inner.joined(others, order))
