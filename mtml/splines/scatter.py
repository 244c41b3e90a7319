"""Sums over all pairs of rows, and the exact optimum of TML-NN as the paper prints it.

For n rows with mean m, the sum over pairs of (x_i - x_j)(x_i - x_j)' equals
n sum_i (x_i - m)(x_i - m)'. So the scatter of all pairs of one class, S_same, and that of the other
pairs, S_different, take time linear in the rows.

The printed TML-NN minimises u'(S_same + P) u with u' S_different u = 1, where the diagonal P holds
the bending penalty. That is a generalised Rayleigh quotient, and its minimiser is one eigenvector.
"""

import numpy as np

from mtml.metrics.closed_forms import centre
from mtml.numerics.linalg import Array, gram

# Below this share of the largest singular value, a direction is rounding noise.
_RANK_TOLERANCE = 1e-9


def whitener(columns: Array) -> Array:
    """A matrix W such that `columns @ W` is an orthonormal basis of their span."""
    norms = np.linalg.norm(columns, axis=0)
    norms[norms == 0] = np.inf
    _, values, vectors = np.linalg.svd(columns / norms, full_matrices=False)
    kept = values > _RANK_TOLERANCE * values.max(initial=0)
    return vectors[kept].T / values[kept] / norms[:, None]


def pair_scatters(rows: Array, labels: Array) -> tuple[Array, Array]:
    """Sum (x_i - x_j)(x_i - x_j)' over the pairs i < j of one class, and of different classes."""

    def over_all_pairs(group: Array) -> Array:
        return len(group) * gram(centre(group))

    same = np.sum([over_all_pairs(rows[labels == label]) for label in np.unique(labels)], axis=0)
    return same, over_all_pairs(rows) - same


def least_ratio(rows: Array, labels: Array, penalties: Array) -> tuple[Array, float]:
    """Minimise sum_same (u'x_ij)^2 + sum(penalties u^2) with sum_different (u'x_ij)^2 = 1.

    Returns u and the minimum. A matrix in place of u does no better: its value is a weighted mean
    of its rows' values. The rows must not all be equal.
    """
    centred = centre(rows)
    # In these coordinates the objective and the constraint add up to |u|^2.
    whiten = whitener(np.vstack([np.sqrt(len(rows)) * centred, np.diag(np.sqrt(penalties))]))
    shares, axes = np.linalg.eigh(pair_scatters(centred @ whiten, labels)[1])
    direction = whiten @ axes[:, -1] / np.sqrt(shares[-1])
    # An eigenvector has no sign of its own; this choice is the same with every LAPACK.
    direction *= np.sign(direction[abs(direction).argmax()])
    return direction, max(float(1 / shares[-1] - 1), 0.0)
