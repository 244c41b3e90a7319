"""Metrics kept as one linear map for each task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array, gram, square_root, summed, symmetric_factor


@dataclass(frozen=True, eq=False)
class DenseMetrics:
    """Task t has the metric `maps[t]' maps[t]`, and the task UNKNOWN has `common`."""

    maps: Array
    common: Array

    @classmethod
    def of_roots(cls, roots: Sequence[Array], common: Array | None = None) -> Self:
        """From symmetric square roots. The common metric defaults to the mean."""
        common = summed(map(gram, roots)) / len(roots) if common is None else common
        return cls(np.stack(roots), common)

    @classmethod
    def of_factors(cls, factors: Sequence[Array]) -> Self:
        # Symmetric roots keep the tasks' embeddings in comparable coordinates.
        return cls.of_roots([symmetric_factor(factor) for factor in factors])

    def __len__(self) -> int:
        return len(self.maps)

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return int(self.maps.shape[1])

    def map(self, task: int) -> Array:
        return self._common_root if task == UNKNOWN else self.maps[task]

    def embed(self, rows: Array, task: int) -> Array:
        """Rows whose Euclidean distances are those of the task's metric."""
        return rows @ self.map(task).T

    def cut(self, width: int | None, rows: Array) -> Self:
        """Each task keeps the directions in which the embedded `rows` vary most."""
        if width is None:
            return self
        return replace(self, maps=np.stack([leading_map(root, rows, width) for root in self.maps]))

    def joined(self, others: Sequence[Any], order: Array) -> Self:
        """With the tasks of `others` too, all in this order. The common metric stays."""
        return replace(self, maps=np.concatenate([self.maps, *(o.maps for o in others)])[order])

    @cached_property
    def _common_root(self) -> Array:
        return square_root(self.common)


def leading_map(root: Array, rows: Array, width: int) -> Array:
    """A map onto the principal axes of the embedded rows."""
    _, axes = np.linalg.eigh(gram((rows - rows.mean(axis=0)) @ root.T))
    leading = axes[:, ::-1][:, :width].T @ root
    largest = np.take_along_axis(leading, abs(leading).argmax(axis=1)[:, None], axis=1)
    return np.where(largest < 0, -leading, leading)
