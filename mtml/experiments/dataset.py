"""Labelled rows of several tasks, with what a fair split must know about them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtml.data.copies import count_copies, groups_with_copies
from mtml.data.examples import Examples, codes, count_rows, share_labels
from mtml.data.outcomes import read_outcomes
from mtml.data.unlabelled_rows import UnlabelledRows
from mtml.exceptions import InputError
from mtml.selection.folds import Layout


@dataclass(frozen=True, eq=False)
class Dataset:
    """One line per row and task.

    Attributes
    ----------
    name : str
    X : ndarray of shape (n, d)
        The features, without a task column.
    y, task : ndarray of shape (n,)
        Kept as text, unless `is_numeric` makes y numbers.
    groups : ndarray of shape (n,), optional
        Lines with the same value stay on one side of every split: the rows of one patient, or
        the copies of a row that several tasks share.
    is_test : ndarray of shape (n,), optional
        The data's own test rows.
    feature_names : sequence of str, optional
    title : str, optional
        What reports show in place of the name.
    is_numeric : bool, default=False
        Whether y is a numeric outcome, for regression. The lines then have no classes.
    unlabelled : UnlabelledRows, optional
        Further rows without a label, as `read_table` gives them. They are never tested on, and are
        learned from only if the protocol's `unlabelled` is set.
    """

    name: str
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray
    groups: np.ndarray | None = None
    is_test: np.ndarray | None = None
    feature_names: Sequence[str] | None = None
    title: str | None = None
    is_numeric: bool = False
    unlabelled: UnlabelledRows | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "X", np.ascontiguousarray(self.X, dtype=np.float64))
        if self.X.ndim != 2 or not self.X.size:
            raise InputError(f"{self.name}: X must be a table with rows and columns")
        for name in ("y", "task", "groups", "is_test"):
            if getattr(self, name) is None:
                continue
            column = np.asarray(getattr(self, name))
            if column.shape != (len(self.X),):
                raise InputError(f"{self.name}: {name} needs one value for each row of X")
            if name == "y" and self.is_numeric:
                column = read_outcomes(column, self.X)
                if np.isnan(column).any():
                    raise InputError(f"{self.name}: y has a missing outcome; leave such rows out")
            else:
                column = column.astype(bool) if name == "is_test" else _as_text(column)
            object.__setattr__(self, name, column)

    @cached_property
    def tasks(self) -> list[str]:
        """The task names, sorted."""
        return np.unique(self.task).tolist()

    @cached_property
    def classes(self) -> list[str]:
        """The labels, sorted."""
        return [] if self.is_numeric else np.unique(self.y).tolist()

    @cached_property
    def task_codes(self) -> np.ndarray:
        """Each line's position in `tasks`."""
        return codes(self.task)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """Each line's label as a whole number. Splits treat a numeric outcome as one class."""
        return np.zeros(len(self.y), int) if self.is_numeric else codes(self.y)

    @property
    def targets(self) -> np.ndarray:
        """What estimators learn: the labels' codes, or the numeric outcome."""
        return self.y if self.is_numeric else self.label_codes

    @cached_property
    def group_codes(self) -> np.ndarray:
        """Each line's group as a whole number. Copies of a row are in one group."""
        given = None if self.groups is None else codes(self.groups)
        groups = groups_with_copies(self.X, self.targets, self.task_codes, given)
        return np.arange(len(self.X)) if groups is None else groups

    @cached_property
    def n_copies(self) -> int:
        """How many lines are copies of an earlier one."""
        return count_copies(self.X, self.targets, self.task_codes)

    @property
    def examples(self) -> Examples:
        """The lines as the mathematics takes them."""
        return Examples(
            self.X,
            labels=self.targets,
            tasks=self.task_codes,
            n_classes=len(self.classes),
            n_tasks=len(self.tasks),
            groups=None if self.groups is None else self.group_codes,
        )

    @property
    def layout(self) -> Layout:
        """The codes of tasks, labels and groups."""
        return Layout(self.task_codes, self.label_codes, self.group_codes)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """How many lines each task (axis 0) has in each class (axis 1)."""
        shape = len(self.tasks), self.label_codes.max() + 1
        return count_rows(self.task_codes, self.label_codes, shape)

    @cached_property
    def label_compatible(self) -> bool:
        """Whether the tasks share their labels: by the rule of `share_labels`."""
        return share_labels(self.class_sizes)

    @cached_property
    def is_skewed(self) -> bool:
        """Whether in some task one class has twice the rows of another."""
        return any(sizes.max() >= 2 * sizes[sizes > 0].min() for sizes in self.class_sizes)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of everything that can change a result."""
        digest = hashlib.sha256(repr(self.X.shape).encode())
        digest.update(self.X.astype("<f8", copy=False).data)
        for column in (self.y, self.task, self.groups, self.is_test):
            digest.update(repr(None if column is None else column.tolist()).encode())
        if rows := self.unlabelled:
            digest.update(np.ascontiguousarray(rows.X, "<f8").data)
            digest.update(repr([rows.tasks.tolist(), rows.ties.tolist()]).encode())
        return digest.hexdigest()


def _as_text(column: np.ndarray) -> np.ndarray:
    """Objects stay objects: at a fixed width, one long text would swell every row."""
    if column.dtype != object:
        return column.astype(str)
    return np.array([v.decode() if isinstance(v, bytes) else str(v) for v in column], dtype=object)
