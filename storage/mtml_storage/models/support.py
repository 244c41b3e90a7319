"""Counts the groups behind each statistic of a model, so that an export can tell whom it shows.

Where a table has no groups, each row counts as one.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mtml.data.examples import codes, positions_by
from mtml.data.unlabelled_rows import UnlabelledRows
from mtml.estimators.preprocessing import Preprocessor
from mtml_storage.tables.schema import Schema, TableData

#: A mean or a name that rests on fewer groups could give one of them away.
FEWEST_GROUPS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Support:
    """How many groups each statistic rests on. The counts stop at `FEWEST_GROUPS`.

    Attributes
    ----------
    features : ndarray of shape (n_features,)
        The groups that have a value. For a category's indicator, those that are in the category
        or, if they are fewer, those that are not.
    tasks : ndarray of shape (n_tasks, n_features)
        The groups of each task that have a value.
    common_classes : list of str
        The classes that have `FEWEST_GROUPS` or more.
    has_safe_class_means : ndarray of bool of shape (n_features,)
        Whether a feature is an amount that enough groups of every class have. The class means of
        an indicator, or of any column with two values, tell which classes its members are in.
    """

    features: np.ndarray
    tasks: np.ndarray
    common_classes: list[str]
    has_safe_class_means: np.ndarray

    @classmethod
    def of_table(cls, data: TableData) -> Self:
        """Count in a table as it was read."""
        return cls.of(
            data.X,
            is_indicator=indicators(data.schema),
            labels=data.labels,
            tasks=data.tasks,
            groups=data.people,
        )

    @classmethod
    def of_unlabelled(cls, rows: UnlabelledRows) -> Self:
        """Count in rows that bring their tasks' means, and no class."""
        width, tasks = rows.X.shape[1], rows.tasks
        counted = cls.of(
            rows.X,
            is_indicator=np.zeros(width, bool),
            labels=tasks,
            tasks=tasks,
            groups=rows.people,
        )
        return replace(counted, common_classes=[])

    @classmethod
    def of_estimator(cls, estimator: Any, groups: np.ndarray | None) -> Self:
        """Count in the training rows of a fitted estimator, as it was given them."""
        width = len(estimator.metric_set_.common)
        if not len(getattr(estimator, "train_rows_", ())):  # It is an export already.
            return cls(
                features=np.full(width, FEWEST_GROUPS),
                tasks=np.empty((0, width), int),
                common_classes=estimator.classes_.astype(str).tolist(),
                has_safe_class_means=np.ones(width, bool),
            )
        # A replaced task's old rows weigh 0. They may be of the same people as its new rows.
        counted = estimator._examples.counted
        return cls.of(
            estimator.train_rows_[counted],
            is_indicator=np.zeros(width, bool),
            labels=estimator.classes_[estimator.train_labels_[counted]],
            tasks=estimator.train_tasks_[counted],
            groups=None if groups is None else groups[counted],
        )

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        *,
        is_indicator: np.ndarray,
        labels: np.ndarray,
        tasks: np.ndarray,
        groups: np.ndarray | None,
    ) -> Self:
        """Count in features that are NaN where missing. Tasks are taken in sorted order."""
        groups = np.arange(len(X)) if groups is None else codes(groups)
        has_value = ~np.isnan(X)

        def count_within(keys: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
            parts = positions_by(codes(keys))
            return np.array([_count_groups(is_counted[own], groups[own]) for _, own in parts])

        labels = labels.astype(str)
        class_sizes = count_within(labels, np.ones((len(X), 1), bool))[:, 0]
        in_every_class = count_within(labels, has_value).min(axis=0)
        rarer_side = np.minimum(_count_groups(X == 1, groups), _count_groups(X == 0, groups))
        is_amount = ~is_indicator & ~_has_two_values(X)
        return cls(
            features=np.where(is_indicator, rarer_side, _count_groups(has_value, groups)),
            tasks=count_within(tasks, has_value),
            common_classes=np.unique(labels)[class_sizes >= FEWEST_GROUPS].tolist(),
            has_safe_class_means=is_amount & (in_every_class >= FEWEST_GROUPS),
        )

    def before(
        self,
        steps: Preprocessor,
        estimator: Any,
        *,
        is_indicator: np.ndarray,
        groups: np.ndarray | None,
    ) -> Self:
        """The least support that the means of `steps` can have, if this is the estimator's.

        Only `mtml fit` sees the columns and the groups together. Here it is known how many rows
        have a value but not which, so they are taken to be those of the largest groups.
        """
        rows = getattr(estimator, "train_rows_", np.empty(0))
        if not len(rows):
            return replace(self, features=np.full(len(is_indicator), FEWEST_GROUPS))
        groups = np.arange(len(rows)) if groups is None else groups
        n_values = _count_values(steps, rows) if steps.n_values_ is None else steps.n_values_
        n_missing = np.where(n_values > 0, n_values.max() - n_values, 0)
        in_category = np.round(steps.mean_ * n_values)
        # The means of rows of length 1 no longer show how many are in a category.
        rarer_side = 0 if steps.l2_normalize else np.minimum(in_category, n_values - in_category)
        features = _fewest_groups(np.where(is_indicator, rarer_side, n_values), groups)
        by_task = np.zeros((len(estimator.tasks_), len(n_values)), int)
        for task, own in positions_by(estimator.train_tasks_):
            by_task[task] = _fewest_groups(len(own) - n_missing, groups[own])
        is_plain = not (is_indicator.any() or n_missing.any())
        return replace(
            self,
            features=np.where(n_values > 0, features, 0),
            tasks=by_task,
            has_safe_class_means=self.has_safe_class_means & is_plain,
        )

    def with_tasks(self, added: "Support", positions: np.ndarray) -> Self:
        """With the tasks of `added` at these positions, where they may replace others.

        They bring means and classes of their own, and change no other statistic.
        """
        n_more = max(positions.max() + 1 - len(self.tasks), 0)
        tasks = np.pad(self.tasks, [(0, n_more), (0, 0)])
        tasks[positions] = added.tasks
        return replace(
            self,
            tasks=tasks,
            common_classes=sorted({*self.common_classes, *added.common_classes}),
        )


def indicators(schema: Schema) -> np.ndarray:
    """Which features stand for a category."""
    return np.array([len(c.levels) > 1 for c in schema.columns for _ in c.feature_names])


def _count_values(steps: Preprocessor, rows: np.ndarray) -> np.ndarray:
    """Before format 3 they were not counted. But a missing value became its column's mean."""
    if steps.axes_ is not None or rows.shape[1] != len(steps.mean_):
        return np.full(len(steps.mean_), len(rows))
    filling = 0.0 if steps.standardize or steps.center_tasks else steps.mean_
    # A column's only value is its mean too.
    return np.maximum(np.count_nonzero(rows != filling, axis=0), steps.mean_ != 0)


def _fewest_groups(n_rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """In how few of these rows' groups `n_rows` of them could lie, if it is not known which."""
    largest_first = np.sort(np.unique(groups, return_counts=True)[1])[::-1]
    return np.minimum(np.searchsorted(largest_first.cumsum(), n_rows) + 1, FEWEST_GROUPS)


def _count_groups(is_counted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each column, the number of groups with a counted row."""
    order = np.argsort(groups, kind="stable")
    _, starts = np.unique(groups[order], return_index=True)
    counts = np.logical_or.reduceat(is_counted[order], starts).sum(axis=0)
    return np.minimum(counts, FEWEST_GROUPS)


def _has_two_values(X: np.ndarray) -> np.ndarray:
    lowest, highest = np.fmin.reduce(X), np.fmax.reduce(X)
    return (lowest < highest) & ~((lowest < X) & (highest > X)).any(axis=0)
