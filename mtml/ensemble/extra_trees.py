"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) on the rows of all tasks.

They follow thresholds and interactions among a few columns, which no distance over all columns
does. scikit-learn grows them, and they are kept as plain arrays.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier

from mtml.data.examples import Examples
from mtml.ensemble.member import Lookup
from mtml.numerics import trees
from mtml.numerics.caching import Caching
from mtml.numerics.linalg import Array

N_TREES = 40
#: Each node holds a share for every class, so these two limits bound the size of the model.
MOST_CLASSES, MOST_LEAVES = 30, 1000
MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class ExtraTrees(Caching):
    """A class's score is its mean share in the leaves that a row reaches."""

    forest: trees.Forest | None = None
    #: The classes that the trees have seen, of `n_classes` in all.
    classes: Array | None = None
    n_classes: int = 0

    per_task = False
    title = "extra trees"

    def fit(self, examples: Examples) -> Self:
        sample = examples[examples.sample(MOST_ROWS)]
        rows, width = np.ascontiguousarray(sample.rows, np.float32), sample.rows.shape[1]
        settings = {
            "max_features": int(max(np.sqrt(width), min(0.3 * width, 30))),
            "min_samples_leaf": max(2, len(rows) // MOST_LEAVES),
            "random_state": np.random.RandomState(0),
        }
        # On few rows, scikit-learn's checks would take longer than growing the tree.
        with config_context(skip_parameter_validation=True):
            grown = [
                ExtraTreeClassifier(**settings).fit(
                    rows, sample.labels, sample.weights, check_input=False
                )
                for _ in range(N_TREES)
            ]
        classes = np.unique(sample.labels)
        forest = trees.flatten(grown, [1 / N_TREES] * N_TREES, len(classes))
        return replace(self, forest=forest, classes=classes, n_classes=examples.n_classes)

    def unfitted(self) -> Self:
        return type(self)()

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup) -> Array:
        scores = np.zeros((len(queries), self.n_classes))
        scores[:, self.classes] = self._linked.predict(queries.astype(np.float32))
        return scores

    @cached_property
    def _linked(self) -> trees.LinkedForest:
        assert self.forest is not None
        return trees.LinkedForest(self.forest)
