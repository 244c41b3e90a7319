"""Extremely randomised trees on all tasks' rows, for the steps that a smooth kernel misses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from mtml.data.examples import Examples
from mtml.numerics import trees
from mtml.numerics.linalg import Array
from mtml.regression.columns import WIDE
from mtml.regression.outcome import variance_factors

LEAST_LEAF_ROWS = 3
#: Leaves grow with the table, so that a tree has at most about so many.
MOST_LEAVES = 4000


@dataclass(frozen=True, eq=False)
class PooledForest:
    """Predicts the outcome's departure from its task's level, which it also sees as a column."""

    forest: trees.Forest
    #: One for each task, and last one for an unknown task.
    levels: Array

    @classmethod
    def fit(cls, examples: Examples, n_trees: int, seed: int) -> Self:
        levels = np.append(_levels(examples), 0.0)
        own_levels = levels[examples.tasks]
        columns, departures = _columns(examples.rows, own_levels), examples.labels - own_levels
        weights = examples.row_weights / variance_factors(examples)[examples.tasks]
        grown = [
            ExtraTreeRegressor(
                max_features=0.5 if examples.rows.shape[1] < WIDE else 0.1,
                min_samples_leaf=max(LEAST_LEAF_ROWS, len(examples) // MOST_LEAVES),
                random_state=tree_seed,
            ).fit(columns, departures, weights, check_input=False)
            for tree_seed in np.random.default_rng(seed).integers(2**31, size=n_trees).tolist()
        ]
        return cls(trees.flatten(grown, [1 / n_trees] * n_trees, 1), levels)

    def with_tasks(self, new: Examples, codes: Array) -> Self:
        """With the tasks of `new`, and the old ones under their `codes`. The trees stay."""
        levels = np.zeros(new.n_tasks + 1)
        levels[codes] = self.levels[:-1]
        levels[new.tasks] = _levels(new)[new.tasks]
        return replace(self, levels=levels)

    def predict(self, rows: Array, tasks: Array) -> Array:
        levels = self.levels[tasks]
        return levels + trees.predict(self.forest, _columns(rows, levels))[:, 0]


def _levels(examples: Examples) -> Array:
    """Each task's mean, shrunk towards 0 by what chance would give a standard outcome."""
    masses = np.bincount(examples.tasks, examples.row_weights, examples.n_tasks)
    totals = np.bincount(examples.tasks, examples.row_weights * examples.labels, examples.n_tasks)
    between = np.mean(np.square(totals[masses > 0] / masses[masses > 0]))
    return totals / (masses + 1 / max(float(between), 0.5))


def _columns(rows: Array, levels: Array) -> Array:
    return np.column_stack([rows, levels]).astype(np.float32)
