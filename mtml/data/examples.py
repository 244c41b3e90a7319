"""The one container of training rows, with their classes, tasks and groups as codes from 0."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from sklearn.utils import check_consistent_length, column_or_1d

from mtml.numerics.linalg import Array

#: The class code of a row without a label. Where the target is a number, that is NaN.
UNLABELLED = -1
_BY_ROW = ("rows", "labels", "tasks", "weights", "groups")


@dataclass(frozen=True, eq=False)
class Examples:
    """The rows that metrics and rules learn from. A task or a class may have no row.

    Attributes
    ----------
    rows : ndarray of shape (n, d)
        The features, without the task.
    labels : ndarray of shape (n,)
        Each row's target: the code of its class or, if `n_classes` is 0, a number.
    tasks : ndarray of shape (n,)
        The code of each row's task.
    n_classes, n_tasks : int
    weights : ndarray of shape (n,), optional
        What each row counts, 1 on average. A row of weight 0 is as if it were not there.
    groups : ndarray of shape (n,), optional
        Rows with the same code, such as one patient's, are held out together.
    shared_classes : bool, optional
        Whether the tasks share their classes, once that has been decided. A part keeps it.
    source_positions : ndarray of shape (n,), optional
        For a part of some examples, where its rows stand among all of them.
    """

    rows: Array
    labels: Array
    tasks: Array
    n_classes: int
    n_tasks: int
    weights: Array | None = None
    groups: Array | None = None
    shared_classes: bool | None = None
    source_positions: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Array) -> "Examples":
        columns = {name: getattr(self, name) for name in _BY_ROW}
        parts = {name: column[chosen] for name, column in columns.items() if column is not None}
        return replace(self, **parts, source_positions=self.positions[chosen])

    @property
    def positions(self) -> Array:
        """Where each row stands in the examples that these were taken from."""
        return np.arange(len(self)) if self.source_positions is None else self.source_positions

    @property
    def is_labelled(self) -> Array:
        return self.labels != UNLABELLED if self.n_classes else ~np.isnan(self.labels)

    @property
    def with_task_column(self) -> Array:
        """The features and then the task's code, for an estimator with ``task_column=-1``."""
        return np.column_stack([self.rows, self.tasks])

    def with_rows(self, rows: Array) -> "Examples":
        return replace(self, rows=rows)

    def scaled(self, scales: Array) -> "Examples":
        """With the columns divided by these."""
        return self.with_rows(self.rows / scales)

    @cached_property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def row_groups(self) -> Array:
        """Without groups, each row is a group of its own."""
        return np.arange(len(self)) if self.groups is None else self.groups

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
        """The sum of those rows' weights."""
        return count_rows(self.tasks, self.labels, self.class_sizes.shape, self.weights)

    @cached_property
    def shares_labels(self) -> bool:
        """As was decided, or else as these rows suggest."""
        decided = self.shared_classes if self.n_classes else True
        return share_labels(self.class_sizes) if decided is None else decided

    @cached_property
    def allowed_classes(self) -> Array:
        """Which classes (T, C) a task's rows may be given: all if shared, and else its own."""
        is_present = self.class_sizes > 0
        if self.shares_labels:
            return np.tile(is_present.any(axis=0), (self.n_tasks, 1))
        return is_present

    @cached_property
    def class_columns(self) -> Array:
        """The codes (T, K) of those classes. A task with fewer than K has others to fill up."""
        return columns_of(self.allowed_classes)

    def sample(self, most: int, *, keep_tasks: bool = False) -> Array:
        """The positions of `most` rows, or of all if they are fewer. They are always the same.

        Tasks give equal numbers of rows, and what small tasks cannot give comes from the large
        ones. Rather than give fewer than a twentieth of `most` each, whole tasks are left out,
        unless `keep_tasks` is set.
        """
        if len(self) <= most:
            return np.arange(len(self))
        rng, tasks = np.random.default_rng(0), [own for _, own in positions_by(self.tasks)]
        sizes = np.array([len(own) for own in tasks])
        enough = bisect_left(range(most), most, key=lambda cap: np.minimum(sizes, cap).sum())
        per_task = enough if keep_tasks else max(enough, most // 20)
        chosen = [rng.permutation(tasks[task])[:per_task] for task in rng.permutation(len(tasks))]
        return np.sort(np.concatenate(chosen)[:most])


def columns_of(allowed: Array) -> Array:
    """For each line of a mask, the positions that are set, and then others to fill up."""
    return np.argsort(~allowed, axis=1, kind="stable")[:, : allowed.sum(axis=1).max()]


def codes(values: Any) -> Array:
    """Each value's position among the sorted distinct ones."""
    return np.unique(values, return_inverse=True)[1]


def group_codes(groups: Any, rows: Array) -> Array | None:
    """The codes of the `groups` that a user gives for these rows, if any."""
    if groups is None:
        return None
    check_consistent_length(rows, groups)
    return codes(column_or_1d(groups))


def joint_codes(first: Array, second: Array) -> Array:
    """Codes of pairs of codes, in the order of the first and then the second."""
    return codes(first * (second.max() + 1) + second)


def positions_by(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct code, in order, with the positions that have it."""
    if len(keys) == 1:  # A single query should not pay for the sorting.
        return iter([(keys.item(), np.zeros(1, int))])
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts[1:]), strict=False)


def positions_by_model(tasks: Array, per_task: bool) -> Iterator[tuple[int, Array]]:
    """Each model's number and its rows: one model for each task, or else model 0 for all."""
    return positions_by(tasks if per_task else np.zeros_like(tasks))


def concatenated(first: Examples, second: Examples) -> Examples:
    """The rows of both, which have the same codes for classes and tasks, and no group in common."""
    weights, groups = np.concatenate([first.row_weights, second.row_weights]), None
    if first.groups is not None or second.groups is not None:
        groups = np.concatenate([first.row_groups, second.row_groups + len(first)])
    return replace(
        second,
        rows=np.concatenate([first.rows, second.rows]),
        labels=np.concatenate([first.labels, second.labels]),
        tasks=np.concatenate([first.tasks, second.tasks]),
        weights=weights if np.ptp(weights) else None,
        groups=groups,
        source_positions=None,
    )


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
    """Whether the tasks share their classes, from their rows (T, C) in each class.

    It counts in how many other tasks a row's class appears. The tasks share their classes if that
    is at least half of what it would be if the labels were dealt to them at random. Five rows
    cannot show ten classes, so small tasks overlap little even when they share all.
    """
    task_sizes, totals = class_sizes.sum(axis=1), class_sizes.sum(axis=0)
    observed = totals @ (np.count_nonzero(class_sizes, axis=0) - 1)
    share_of_others = np.maximum(totals - 1, 0) / max(totals.sum() - 1, 1)
    is_there_by_chance = 1 - (1 - share_of_others) ** task_sizes[:, None]
    expected = np.vdot(totals - class_sizes, is_there_by_chance)
    return bool(observed >= expected / 2)
