"""Checked training rows, with their classes and tasks as codes from 0."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from mtml.numerics.linalg import Array


@dataclass(frozen=True, eq=False)
class Examples:
    """What metrics and rules learn from. A task or a class may have no row."""

    rows: Array
    labels: Array
    tasks: Array
    n_classes: int
    n_tasks: int
    #: What each row counts, 1 on average; None is 1 for all. A row of weight 0 is not there.
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Examples":
        columns = {name: getattr(self, name)[chosen] for name in ("rows", "labels", "tasks")}
        weights = None if self.weights is None else self.weights[chosen]
        return replace(self, **columns, weights=weights)

    def with_rows(self, rows: Array) -> "Examples":
        return replace(self, rows=rows)

    @cached_property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def counted(self) -> Array:
        """The positions of the rows whose weight is not 0."""
        return np.flatnonzero(self.row_weights)

    @cached_property
    def strata(self) -> Array:
        """Each row's class within its task, as one code."""
        return joint_codes(self.tasks, self.labels)

    @cached_property
    def class_sizes(self) -> Array:
        """The rows of each task (axis 0) in each class (axis 1)."""
        shape = self.n_tasks, self.n_classes
        return count_rows(self.tasks, self.labels, shape, self.row_weights > 0)

    @cached_property
    def class_masses(self) -> Array:
        """Their weights."""
        return count_rows(self.tasks, self.labels, self.class_sizes.shape, self.weights)

    @cached_property
    def shares_labels(self) -> bool:
        return share_labels(self.class_sizes)

    def sample(self, most: int) -> Array:
        """At most so many positions, always the same. Tasks go before they get too small."""
        if len(self) <= most:
            return np.arange(len(self))
        rng, tasks = np.random.default_rng(0), [own for _, own in positions_by(self.tasks)]
        per_task = max(most // len(tasks), most // 20)
        chosen = [rng.permutation(tasks[task])[:per_task] for task in rng.permutation(len(tasks))]
        return np.sort(np.concatenate(chosen)[:most])


def codes(values: Any) -> Array:
    """Each value's position among the sorted distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def joint_codes(first: Array, second: Array) -> Array:
    """Codes of pairs of codes, in the order of the first and then the second."""
    return codes(first * (second.max() + 1) + second)


def positions_by(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct code, in order, with the positions that have it."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def means_by(rows: Array, keys: Array, count: int = 0, weights: Array | None = None) -> Array:
    """The mean row for each code, of at least `count` codes; zero for a code without rows."""
    weights = np.ones(len(keys)) if weights is None else weights
    totals = np.bincount(keys, weights, minlength=count)
    shares = weights / totals[keys], keys, np.arange(len(keys) + 1)
    return csc_array(shares, shape=(len(totals), len(keys))) @ rows


def count_rows(tasks: Array, labels: Array, shape: tuple[int, ...], weights: Any = None) -> Array:
    """The number of rows, or the sum of their weights, by task and class."""
    cells = np.ravel_multi_index((tasks, labels), shape)
    return np.bincount(cells, weights, minlength=np.prod(shape)).reshape(shape).astype(float)


def share_labels(class_sizes: Array) -> bool:
    """Whether the tasks share their classes: a row's class is in most other tasks too."""
    other_tasks = np.count_nonzero(class_sizes, axis=0) - 1
    n_tasks = np.count_nonzero(class_sizes.any(axis=1))
    return bool(np.average(other_tasks, weights=class_sizes.sum(axis=0)) >= (n_tasks - 1) / 2)


def allowed_classes(class_sizes: Array) -> Array:
    """Which classes (T, C) a task's rows may be given: all if they are shared, else its own."""
    return (class_sizes > 0) | (share_labels(class_sizes) & class_sizes.any(axis=0))
