"""Trees as plain arrays, so that a model can be stored without pickle."""

from collections.abc import Sequence

import numpy as np
from sklearn.tree import BaseDecisionTree
from sklearn.utils import gen_batches

from mtml.numerics.linalg import Array

Forest = dict[str, Array]
BLOCK_CELLS = 1 << 20
_LEAF = -1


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
    roots, children = forest["roots"], forest["children"]
    total = np.empty((len(rows), forest["value"].shape[1]))
    for block in gen_batches(len(rows), BLOCK_CELLS // max(len(roots) * total.shape[1], 1) + 1):
        # All trees are descended together, one level at a time.
        nodes = np.tile(roots, (len(rows[block]), 1))
        row, tree = np.nonzero(children[nodes, 0] != _LEAF)
        while len(row):
            at = nodes[row, tree]
            goes_right = rows[block][row, forest["feature"][at]] > forest["threshold"][at]
            nodes[row, tree] = at = roots[tree] + children[at, goes_right.astype(int)]
            goes_on = children[at, 0] != _LEAF
            row, tree = row[goes_on], tree[goes_on]
        total[block] = forest["value"][nodes].sum(axis=1)
    return total
