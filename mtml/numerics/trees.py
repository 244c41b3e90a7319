"""Trees as plain arrays, so that a model can be stored without pickle."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import BaseDecisionTree

from mtml.numerics.linalg import Array, blocks

Forest = dict[str, Array]
BLOCK_CELLS = 1 << 20
_LEAF = -1
# Looking which descents have ended costs as much as several steps.
_STEPS_AT_ONCE = 4


def flatten(trees: Sequence[BaseDecisionTree], steps: Sequence[float], width: int) -> Forest:
    """The nodes of all trees end to end, each tree's values multiplied by its step.

    `roots` holds each tree's first node; `children` (nodes, 2) counts from there.
    """
    nodes = [tree.tree_ for tree in trees]

    def joined(parts: list[Array], shape: tuple[int, ...], dtype: type) -> Array:
        return np.concatenate([np.empty((0, *shape), dtype), *parts])

    children = [np.column_stack([part.children_left, part.children_right]) for part in nodes]
    values = [step * part.value.reshape(-1, width) for part, step in zip(nodes, steps, strict=True)]
    return {
        "roots": np.cumsum([0, *(part.node_count for part in nodes)])[:-1],
        "children": joined(children, (2,), np.int64),
        "feature": joined([part.feature for part in nodes], (), np.int64),
        "threshold": joined([part.threshold for part in nodes], (), np.float64),
        "value": joined(values, (width,), np.float64),
    }


def predict(forest: Forest, rows: Array) -> Array:
    """The sum of all trees' outputs for float32 rows, the precision that they were grown in."""
    return LinkedForest(forest).predict(rows)


class LinkedForest:
    """A forest that is ready for many queries. Each leaf leads to itself."""

    def __init__(self, forest: Forest) -> None:
        self._roots, self._values = forest["roots"], forest["value"]
        nodes = np.arange(len(self._values))
        first_nodes = np.repeat(self._roots, np.diff(self._roots, append=len(nodes)))
        self._is_leaf = forest["children"][:, 0] == _LEAF
        children = first_nodes[:, None] + forest["children"]
        self._left, self._right = np.where(self._is_leaf, nodes, children.T)
        self._features = np.where(self._is_leaf, 0, forest["feature"])
        self._thresholds = forest["threshold"]

    def predict(self, rows: Array) -> Array:
        """As the function `predict`."""
        total = np.empty((len(rows), self._values.shape[1]))
        size = BLOCK_CELLS // max(len(self._roots) * total.shape[1], 1) + 1
        for block in blocks(len(rows), size):
            total[block] = self._values[self._leaves(rows[block])].sum(axis=1)
        return total

    def _leaves(self, rows: Array) -> Array:
        """Where each row ends in each tree. All trees are descended together."""
        cells = rows.astype(np.float64).ravel()
        nodes = np.tile(self._roots, len(rows))
        row_starts = np.repeat(rows.shape[1] * np.arange(len(rows)), len(self._roots))
        going = np.arange(len(nodes))
        while len(going):
            at, starts = nodes[going], row_starts[going]
            for _ in range(_STEPS_AT_ONCE):
                goes_right = cells[starts + self._features[at]] > self._thresholds[at]
                at = np.where(goes_right, self._right[at], self._left[at])
            nodes[going] = at
            going = going[~self._is_leaf[at]]
        return nodes.reshape(len(rows), len(self._roots))
