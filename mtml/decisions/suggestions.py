"""Which rows to label next: uncertain ones that are unlike each other.

The most uncertain rows alone crowd along one border, and teach no more than random rows. So the
rows are clustered by k-means, each weighted by its uncertainty, and the row nearest to each centre
is taken (Zhdanov, 2019).
"""

import numpy as np

from mtml.data.clusters import k_means
from mtml.data.neighbors import Points
from mtml.exceptions import InputError
from mtml.metrics.embeddings import principal
from mtml.numerics.linalg import Array

#: Of more rows than this and than twice the number asked for, a weighted sample is clustered.
MOST_ROWS = 20_000


def uncertainty(probabilities: Array) -> Array:
    """(1 - margin)^2, where the margin lies between the two likeliest classes."""
    second, first = np.sort(np.pad(probabilities, [(0, 0), (1, 0)]), axis=1)[:, -2:].T
    return (1 - first + second) ** 2 + 1e-6


def typical_rows(rows: Array, n: int, weights: Array | None = None) -> Array:
    """The positions of n rows that each stand for a cluster, the heaviest cluster first.

    A copy of a chosen row is taken only when no other row is left.
    """
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
        raise InputError(f"n must be a whole number of at least 1, not {n!r}.")
    weights = np.ones(len(rows)) if weights is None else weights
    _, firsts, copies = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(copies.ravel(), weights)
    if n >= len(firsts):
        others = np.setdiff1d(np.arange(len(rows)), firsts)
        return np.concatenate([firsts[np.argsort(-weights, kind="stable")], others])[:n]
    if len(firsts) > (most := max(MOST_ROWS, 2 * n)):
        shares = weights / weights.sum()
        firsts = np.random.default_rng(0).choice(firsts, most, replace=False, p=shares)
        weights = np.ones(most)
    rows = principal(rows[firsts])(rows[firsts])
    centres, clusters = k_means(rows, n, weights)
    heaviest_first = np.argsort(-np.bincount(clusters, weights, n), kind="stable")
    points, chosen = Points(rows), np.zeros(0, int)
    for centre in centres[heaviest_first]:
        distances = points.squared_distances(centre[None])[0]
        distances[chosen] = np.inf
        chosen = np.append(chosen, distances.argmin())
    return firsts[chosen]
