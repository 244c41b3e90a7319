"""A quick clustering, for when rows only need to be spread over the space that they fill."""

import warnings

from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from mtml.numerics.linalg import Array


def k_means(
    rows: Array, count: int, weights: Array | None = None, seed: int = 0
) -> tuple[Array, Array]:
    """The centres, and each row's cluster. Among copies of a row, some clusters stay empty."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        found = KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(rows, None, weights)
    return found.cluster_centers_, found.labels_
