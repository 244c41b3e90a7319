"""The one splitter: folds that keep groups whole, and every task and class in each part."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from mtml.data.copies import groups_with_copies
from mtml.data.examples import Examples, codes, count_rows, joint_codes, positions_by, share_labels
from mtml.data.frames import as_table
from mtml.data.tasks import TaskColumn, read_tasks, task_position
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array


class Split(NamedTuple):
    """The positions of the rows to train on, and of those that are held out."""

    train: Array
    test: Array


class Layout(NamedTuple):
    """Each row's task, class and group, as codes from 0. Without groups, each row is its own."""

    tasks: Array
    classes: Array
    groups: Array

    @classmethod
    def of(cls, tasks: Any, classes: Any, groups: Any = None) -> "Layout":
        own = np.arange(len(tasks)) if groups is None else codes(column_or_1d(groups))
        return cls(codes(tasks), codes(column_or_1d(classes)), own)

    @classmethod
    def of_examples(cls, examples: Examples) -> "Layout":
        """Copies of a row are put in one group. A target that is a number counts as one class."""
        classes = examples.labels if examples.n_classes else np.zeros(len(examples), int)
        groups = groups_with_copies(examples.rows, examples.labels, examples.tasks, examples.groups)
        return cls.of(examples.tasks, classes, groups)

    def part(self, lines: Array) -> "Layout":
        """Of those rows, with codes of its own."""
        return self.of(*(column[lines] for column in self))

    @property
    def n_groups(self) -> int:
        return int(self.groups.max() + 1)

    @property
    def has_groups(self) -> bool:
        return self.n_groups < len(self.groups)

    @property
    def strata(self) -> Array:
        return joint_codes(self.tasks, self.classes)

    @property
    def shares_labels(self) -> bool:
        shape = self.tasks.max() + 1, self.classes.max() + 1
        return share_labels(count_rows(self.tasks, self.classes, shape))

    def tuning_folds(self, usual: int) -> int:
        """At least five folds for classes of up to three rows.

        With fewer, most such classes are left without a target neighbour, and the folds reward
        other settings than all the rows do.
        """
        return max(usual, 5) if np.median(np.bincount(self.strata)) <= 3 else usual

    def stratified_groups(self, ranks: Array) -> list[Array]:
        """The groups by task and class, or by task alone if a group holds several classes.

        Each stratum is in the order of `ranks`. A group counts for the task of its first row.
        """
        first = np.unique(self.groups, return_index=True)[1]
        is_pure = np.array_equal(self.classes[first][self.groups], self.classes)
        strata = (self.strata if is_pure else self.tasks)[first]
        order = np.lexsort((ranks, strata))
        return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def deal(
    layout: Layout, n_folds: int, ranks: Array, *, by_size: bool = False, spread: bool = True
) -> Array:
    """Each row's fold. The groups are dealt like cards, in the order of their `ranks`.

    With `by_size`, the largest go first, each to the fold that needs it most. Either way, every
    task may happen to put its few rows of a class into the same folds. `spread` mends that.
    """
    if by_size:
        folds = _balance(layout, n_folds, ranks, by_class=False)
    else:
        order = np.concatenate(layout.stratified_groups(ranks))
        folds = (np.argsort(order) % n_folds)[layout.groups]
    if spread and (excess := _lopsidedness(layout, folds, n_folds)):
        mended = _balance(layout, n_folds, ranks, by_class=True)
        if _lopsidedness(layout, mended, n_folds) < excess:
            return mended
    return folds


def stratified_splits(examples: Examples, n_folds: int, seed: int | None) -> list[Split]:
    """Folds in which each labelled row is held out once. Without a seed, they follow the rows.

    A row without a label is never held out. It is trained on, unless its group is held out.
    """
    labelled = np.flatnonzero(examples.is_labelled)
    everything = Layout.of_examples(examples)
    layout, groups = everything.part(labelled), everything.groups
    ranks = np.arange(layout.n_groups)
    if seed is not None:
        ranks = np.random.default_rng(seed).permutation(ranks)
    folds = deal(layout, n_folds, ranks, by_size=examples.groups is not None or layout.has_groups)
    tests = [labelled[own] for _, own in positions_by(folds)]
    return [Split(np.flatnonzero(~np.isin(groups, groups[test])), test) for test in tests]


def _lopsidedness(layout: Layout, folds: Array, n_folds: int) -> float:
    """By how much classes have more than twice the rows in one fold that they have in another."""
    counts = count_rows(folds, layout.classes, (n_folds, layout.classes.max() + 1))
    # A group cannot be cut, so a class's largest one is allowed for.
    parts, slack = joint_codes(layout.groups, layout.classes), np.zeros(counts.shape[1])
    np.maximum.at(slack, layout.classes, np.bincount(parts)[parts])
    return float(np.maximum(counts.max(axis=0) - 2 * counts.min(axis=0) - slack, 0).sum())


def _balance(layout: Layout, n_folds: int, ranks: Array, *, by_class: bool) -> Array:
    """Give each group to the fold that has the fewest rows of its task and class.

    Ties go to the fold with the fewest rows of its task, then with `by_class` of its class, and
    then to the smallest fold. With `by_class`, the groups of the rarest classes choose first.
    """
    groups, class_sizes = (
        [rows for _, rows in positions_by(layout.groups)],
        np.bincount(layout.classes),
    )
    strata = layout.strata
    # Each level's codes, and what a row that is already there counts.
    levels = [(strata, 1 / np.bincount(strata)[strata]), (layout.tasks, np.ones(len(strata)))]
    rarest = [0] * len(groups)
    if by_class:
        levels.append((layout.classes, 1 / class_sizes[layout.classes]))
        rarest = [class_sizes[layout.classes[rows]].min() for rows in groups]
    counts = [np.zeros((n_folds, level.max() + 1)) for level, _ in levels]
    folds, sizes = np.empty_like(strata), np.zeros(n_folds)
    for group in np.lexsort((ranks, -np.bincount(layout.groups), np.array(rarest))):
        rows = groups[group]
        crowding = [
            (count[:, level[rows]] * weight[rows]).sum(axis=1)
            for count, (level, weight) in zip(counts, levels, strict=True)
        ]
        folds[rows] = fold = np.lexsort([sizes, *crowding[::-1]])[0]
        sizes[fold] += len(rows)
        for count, (level, _) in zip(counts, levels, strict=True):
            np.add.at(count[fold], level[rows], 1)
    return folds


class TaskStratifiedKFold(BaseCrossValidator):
    """K folds, stratified by task and class together.

    Each class of each task is dealt evenly over the folds, however few rows it has, and
    so is a class that is rare in every task. Given `groups`,
    a group's rows stay in one fold and the folds are as even as the groups allow. Copies of a row
    stay in one fold too.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    task_column : int, str or None, default=None
        Position or name of the task column of X. None is one task.
    shuffle : bool, default=False
        Whether to shuffle the rows before they are dealt.
    random_state : int, RandomState or None, default=None
        Seeds the shuffle.

    Examples
    --------
    >>> X = [["a", 0], ["a", 1], ["b", 2], ["b", 3]]
    >>> [test.tolist() for _, test in TaskStratifiedKFold(2, task_column=0).split(X, [0] * 4)]
    [[0, 2], [1, 3]]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task_column: TaskColumn = None,
        shuffle: bool = False,
        random_state: Any = None,
    ) -> None:
        if not isinstance(n_splits, int | np.integer) or n_splits < 2:
            raise InputError(f"n_splits must be a whole number of at least 2, not {n_splits!r}.")
        self.n_splits = n_splits
        self.task_column = task_column
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Give the number of folds.

        Parameters
        ----------
        X, y, groups
            Ignored. scikit-learn passes them.

        Returns
        -------
        int
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Split the rows into folds.

        Parameters
        ----------
        X : array or DataFrame of shape (n, d)
            The rows, with their task column.
        y : array of shape (n,)
            Each row's class.
        groups : array of shape (n,), optional
            Rows with the same value, such as one patient's, stay in one fold.

        Yields
        ------
        train, test : ndarray
            The positions of one fold's training rows and test rows.
        """
        if y is None:
            raise InputError("TaskStratifiedKFold needs the labels: call split(X, y).")
        check_consistent_length(X, y, groups)
        given = Layout.of(read_tasks(X, self.task_column), y, groups)
        features = _comparable_features(X, self.task_column)
        merged = groups_with_copies(features, given.classes, given.tasks, given.groups)
        assert merged is not None
        layout = given._replace(groups=merged)
        if layout.n_groups < self.n_splits:
            raise InputError(
                f"Cannot make {self.n_splits} folds from n_samples={layout.n_groups} "
                f"{'groups' if layout.has_groups else 'rows'}. Lower n_splits."
            )
        ranks = np.arange(layout.n_groups)
        if self.shuffle:
            ranks = check_random_state(self.random_state).permutation(ranks)
        folds = deal(layout, self.n_splits, ranks, by_size=groups is not None or layout.has_groups)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


def _comparable_features(X: Any, task_column: TaskColumn) -> Array:
    """Numbers that are equal where two rows' features are. A pipeline's X may hold anything."""
    if issparse(X):
        return X.tocsr() @ np.random.default_rng(0).normal(size=(X.shape[1], 3))
    cells = np.asarray(X) if hasattr(X, "shape") else np.asarray(X, dtype=object)
    cells = cells.reshape(len(cells), -1)
    if task_column is not None and cells.shape[1] > 1:
        cells = np.delete(cells, task_position(as_table(X), task_column), axis=1)
    if cells.dtype.kind not in "biuf":
        cells = np.column_stack([codes(np.frompyfunc(str, 1, 1)(column)) for column in cells.T])
    return cells.astype(float, copy=False)
