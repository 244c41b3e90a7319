"""Chooses a spline's anchors among the rows, by k-medoids.

The medoids locally minimise the sum of the distances from each row to its nearest medoid. Unlike
k-means centres they are rows of the data, as the spline paper asks. Distances are computed one
cluster and one block at a time, so no matrix of all pairs is held.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from mtml.data.neighbors import nearest
from mtml.numerics.linalg import Array

_MAX_ROUNDS = 100
_BLOCK = 1024


def k_medoids(rows: Array, count: int, random_state: np.random.RandomState) -> Array:
    """Return `count` distinct rows, or all distinct rows if there are no more.

    From a k-means++ draw, alternates between assigning each row to its nearest medoid and moving
    each medoid to the member with the least summed distance to its cluster.
    """
    distinct, repeats = np.unique(rows, axis=0, return_counts=True)
    if count >= len(distinct):
        return distinct
    centred = distinct - distinct.mean(axis=0)
    medoids = kmeans_plusplus(centred, count, sample_weight=repeats, random_state=random_state)[1]
    # Rounding can make the draw repeat a row when others are all but equal to it.
    medoids = np.unique(medoids)
    for _ in range(_MAX_ROUNDS):
        cluster = nearest(centred, centred[medoids], 1)[1][:, 0]
        moved = medoids.copy()
        # In a cluster of one row there is nothing to choose.
        for index in np.flatnonzero(np.bincount(cluster) > 1):
            members = np.flatnonzero(cluster == index)
            points = centred[members]
            costs = [cdist(block, points) @ repeats[members] for block in _blocks(points)]
            moved[index] = members[np.concatenate(costs).argmin()]
        if np.array_equal(moved, medoids):
            break
        medoids = moved
    return distinct[np.sort(medoids)]


def _blocks(rows: Array) -> list[Array]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]
