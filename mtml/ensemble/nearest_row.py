"""The nearest training row of each class. It stands in for kernels where the classes are too many.

A kernel needs a coefficient for each row and class, and this rule needs none. Unlike a prototype,
it follows a class that has several clusters.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml.data.examples import Examples
from mtml.data.neighbors import nearest
from mtml.ensemble.calibration import NEIGHBORS
from mtml.ensemble.member import Lookup
from mtml.numerics.linalg import Array


@dataclass(frozen=True, eq=False)
class NearestRow:
    """A class's score is minus the squared distance to its nearest row, of any task."""

    labels: Array | None = None
    n_classes: int = 0

    per_task = False
    title = "nearest row"

    def fit(self, examples: Examples) -> Self:
        return replace(self, labels=examples.labels, n_classes=examples.n_classes)

    def unfitted(self) -> Self:
        return type(self)()

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup) -> Array:
        assert self.labels is not None
        distances, found = nearest(queries, training_rows(np.arange(len(self.labels))), NEIGHBORS)
        # A class that is not among those rows is at least as far as the last of them.
        closest = np.repeat(distances[:, -1:], self.n_classes, axis=1)
        np.minimum.at(closest, (np.arange(len(queries))[:, None], self.labels[found]), distances)
        return -np.square(closest)
