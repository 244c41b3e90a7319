"""Rows without a label, kept beside a table's labelled rows so that no split can score them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mtml.data.examples import UNLABELLED, Examples
from mtml.numerics.linalg import Array

#: The tie of a row that shares its group with no labelled row.
UNTIED = -1


@dataclass(frozen=True, eq=False)
class UnlabelledRows:
    """Each field has one entry for each row.

    Attributes
    ----------
    X : ndarray of shape (n, d)
        NaN where a value is missing.
    tasks : ndarray of str
        A task may have no labelled row.
    ties : ndarray of int
        The position of a labelled row of the same group, such as another visit of the patient, or
        `UNTIED`. Where that row is held out, so is this one.
    people : ndarray of int
        Rows with the same code are one individual's.
    """

    X: Array
    tasks: Array
    ties: Array
    people: Array

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, chosen: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def joined(self, others: Self) -> Self:
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, n), getattr(others, n)]) for n in names))

    def other_tasks(self, known: Sequence[str]) -> list[str]:
        """Their tasks that are not among these, sorted."""
        return sorted(set(self.tasks.tolist()).difference(known))

    def groups(self, labelled_groups: Array) -> Array:
        """The codes of their groups, which go on from those of the labelled rows."""
        own = labelled_groups.max(initial=-1) + 1 + self.people
        is_tied = self.ties != UNTIED
        own[is_tied] = labelled_groups[self.ties[is_tied]]
        return own

    def beside(self, labelled: Examples, tasks: Sequence[str]) -> Examples:
        """In the codes of the labelled rows, whose `tasks` are followed by the `other_tasks`."""
        code_of = {name: code for code, name in enumerate([*tasks, *self.other_tasks(tasks)])}
        return Examples(
            self.X,
            labels=np.full(len(self), UNLABELLED),
            tasks=np.array([code_of[name] for name in self.tasks.tolist()], int),
            n_classes=labelled.n_classes,
            n_tasks=len(code_of),
            groups=None if labelled.groups is None else self.groups(labelled.groups),
        )


def takes_unlabelled(estimator: Any) -> bool:
    """Whether an estimator, its class, or the last step of a pipeline takes missing labels."""
    while isinstance(steps := getattr(estimator, "steps", None), list):
        estimator = steps[-1][1]
    return bool(getattr(estimator, "learns_from_unlabelled", False))


def with_blanks(labels: Array, n_rows: int) -> Array:
    """These labels, and then None for each further row, which is how estimators take them."""
    if len(labels) == n_rows:
        return labels
    return np.concatenate([labels.astype(object), np.full(n_rows - len(labels), None)])
