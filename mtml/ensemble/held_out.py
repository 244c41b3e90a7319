"""The probabilities that an ensemble gave to rows that it never saw. Decisions are set on them."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from mtml.numerics.linalg import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutProbabilities:
    """Each field has one entry for each row. Tasks and classes have the estimator's codes."""

    tasks: Array
    labels: Array
    #: Rows of one task with the same code were held out together.
    groups: Array
    #: Both have the shape (rows, columns). A class that is not listed has the probability 0.
    classes: Array
    probabilities: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Array) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[chosen] for f in fields(self)})

    def probability_of(self, classes: Array | int) -> Array:
        """Each row's probability of one class, or of a class of its own."""
        is_asked = self.classes == np.reshape(classes, (-1, 1))
        return self.probabilities.sum(axis=1, where=is_asked)

    def recoded(self, classes: Array, tasks: Array) -> Self:
        """For an estimator in which the present classes and tasks have these codes."""
        return replace(
            self,
            tasks=tasks[self.tasks],
            labels=classes[self.labels],
            classes=classes[self.classes],
        )

    def joined(self, other: Self) -> Self:
        width = max(self.classes.shape[1], other.classes.shape[1])

        def stacked(*parts: Array) -> Array:
            return np.vstack([np.pad(own, [(0, 0), (0, width - own.shape[1])]) for own in parts])

        return replace(
            self,
            tasks=np.concatenate([self.tasks, other.tasks]),
            labels=np.concatenate([self.labels, other.labels]),
            groups=np.concatenate([self.groups, other.groups]),
            classes=stacked(self.classes, other.classes),
            probabilities=stacked(self.probabilities, other.probabilities),
        )
