"""Trees as plain arrays, so that a model can be stored without pickle."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from mtml.numerics.linalg import Array

Forest = dict[str, Array]
_LEAF = -1


def flatten(trees: Sequence[DecisionTreeRegressor], steps: Sequence[float], width: int) -> Forest:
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
    total = np.zeros((len(rows), forest["value"].shape[1]))
    for root in forest["roots"]:
        node = np.full(len(rows), root)
        while len(inner := np.flatnonzero(forest["children"][node, 0] != _LEAF)):
            at = node[inner]
            goes_right = rows[inner, forest["feature"][at]] > forest["threshold"][at]
            left, right = forest["children"][at].T
            node[inner] = root + np.where(goes_right, right, left)
        total += forest["value"][node]
    return total
