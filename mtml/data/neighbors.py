"""Exact nearest neighbours, and their votes.

For a query q, the rows x are ranked by |x|^2 / 2 - q'x, which orders them as |q - x|^2 does and is
one matrix product for a whole block of queries. That product has rounding errors, which would break
ties at random. So it only makes a shortlist: every row within the error bound of the kth best. The
shortlist's distances are then computed from differences, and a tie goes to the lower row index.

Blocks keep the memory linear in the rows. A tree would not help in the dimensions that metrics are
learned in.
"""

from numbers import Integral

import numpy as np

from mtml.data.examples import positions_by
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import each

BLOCK_CELLS = 1 << 19
NO_TARGET = -1
# Up to so many rows, and rows x rows x features, measuring every pair costs less than a search.
FEW_ROWS, FEW_CELLS = 20, 1 << 17


def nearest(
    queries: Array, rows: Array, k: int, *, exclude_self: bool = False
) -> tuple[Array, Array]:
    """Euclidean distances and indices of the k nearest rows of each query, nearest first.

    With `exclude_self`, query i is row i and is not its own neighbour.
    """
    k = min(k, len(rows) - 1 if exclude_self else len(rows))
    if k < 1 or not len(queries):
        return np.empty((len(queries), k)), np.empty((len(queries), k), dtype=np.intp)
    centre = rows.mean(axis=0)
    centred = rows - centre
    half_norms = np.einsum("ij,ij->i", centred, centred) / 2
    rounding = 4 * (rows.shape[1] + 2) * np.finfo(float).eps
    height = max(BLOCK_CELLS // len(rows), 16)

    def search(start: int) -> tuple[Array, Array]:
        block = queries[start : start + height]
        shifted = block - centre
        scores = shifted @ centred.T
        np.subtract(half_norms, scores, out=scores)
        if exclude_self:
            np.fill_diagonal(scores[:, start:], np.inf)
        # Inner products only shortlist: their rounding would break ties at random.
        slack = rounding * (np.einsum("ij,ij->i", shifted, shifted) + half_norms.max())
        kth = scores.min(axis=1) if k == 1 else np.partition(scores, k - 1, axis=1)[:, k - 1]
        query, row = np.divmod(np.flatnonzero(scores <= (kth + slack)[:, None]), len(rows))
        squared = _paired_distances(block, query, rows, row)
        order = np.lexsort((squared, query))
        chosen = order[np.searchsorted(query, np.arange(len(block)))[:, None] + np.arange(k)]
        return np.sqrt(squared[chosen]), row[chosen]

    found = each(search, range(0, len(queries), height))
    return np.vstack([part[0] for part in found]), np.vstack([part[1] for part in found])


class Points:
    """Rows that are ready to be measured against, many times over."""

    def __init__(self, rows: Array) -> None:
        self._centre = rows.mean(axis=0)
        self._centred = rows - self._centre
        self._squared_norms = np.einsum("ij,ij->i", self._centred, self._centred)

    def squared_distances(self, queries: Array) -> Array:
        """The squared distance from each query to each of the rows, up to rounding."""
        queries = queries - self._centre
        distances = (-2 * queries) @ self._centred.T
        distances += np.einsum("ij,ij->i", queries, queries)[:, None]
        distances += self._squared_norms
        return np.maximum(distances, 0, out=distances)


def squared_distances(first: Array, second: Array) -> Array:
    """The squared distance from each row of `first` to each row of `second`, up to rounding."""
    return Points(second).squared_distances(first)


def no_neighbors(n: int, k: int) -> tuple[Array, Array]:
    """Distances and indices of shape (n, k) that say "no neighbour": infinity and -1."""
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"The number of neighbours must be at least 1, not {k!r}.")
    return np.full((n, k), np.inf), np.full((n, k), NO_TARGET)


def _paired_distances(left: Array, first: Array, right: Array, second: Array) -> Array:
    squared = np.empty(len(first))
    step = max(BLOCK_CELLS // max(left.shape[1], 1), 1)
    for start in range(0, len(first), step):
        part = slice(start, start + step)
        squared[part] = np.square(left[first[part]] - right[second[part]]).sum(axis=1)
    return squared


def target_neighbors(rows: Array, labels: Array, k: int) -> Array:
    """Indices (n, k) of each row's nearest rows of its own class; -1 where it has too few."""
    targets = np.full((len(rows), k), NO_TARGET, dtype=np.intp)
    if len(rows) <= FEW_ROWS and len(rows) * rows.size <= FEW_CELLS:
        found = _ranked_within_class(rows, labels)[:, :k]
        targets[:, : found.shape[1]] = found
        return targets

    def fill(label: object) -> None:
        positions = np.flatnonzero(labels == label)
        own = rows[positions]
        _, found = nearest(own, own, k, exclude_self=True)
        targets[positions, : found.shape[1]] = positions[found]

    classes = np.unique(labels)
    each(fill, classes, work=rows.size * len(rows) / len(classes))
    return targets


def _ranked_within_class(rows: Array, labels: Array) -> Array:
    """For each row, all others of its class, nearest first, and then -1."""
    is_candidate = labels[:, None] == labels
    np.fill_diagonal(is_candidate, False)
    first, second = np.nonzero(is_candidate)
    squared = np.full(is_candidate.shape, np.nan)  # NaN sorts last.
    squared[first, second] = _paired_distances(rows, first, rows, second)
    order = np.argsort(squared, axis=1, kind="stable")
    return np.where(np.take_along_axis(is_candidate, order, axis=1), order, NO_TARGET)


def bridging_targets(rows: Array, labels: Array, tasks: Array, k: int) -> Array:
    """Indices (n, k) of each row's nearest rows of its class in the other tasks.

    If no other task has the class, they come from the row's own task.
    """
    targets = np.full((len(rows), k), NO_TARGET, dtype=np.intp)
    for _, positions in positions_by(labels):
        for task, own in positions_by(tasks[positions]):
            is_alone = len(own) == len(positions)
            others = positions if is_alone else positions[tasks[positions] != task]
            _, found = nearest(rows[positions[own]], rows[others], k, exclude_self=is_alone)
            targets[positions[own], : found.shape[1]] = others[found]
    return targets


def vote_shares(
    voters: Array, labels: Array, n_classes: int, weights: Array | None = None
) -> Array:
    """Each class's share of the votes, from the voters' positions (n, k) in `labels`.

    A row with fewer than k voters has -1 in its last places.
    """
    shares = np.empty((len(voters), n_classes))
    for count, own in positions_by((voters >= 0).sum(axis=1)):
        near = voters[own, :count]
        shares[own] = vote(labels[near], n_classes, 1 if weights is None else weights[near])
    return shares


def vote(neighbor_classes: Array, n_classes: int, weights: Array | int = 1) -> Array:
    """Each class's share of the votes, from class indices (n, k) with the nearest first.

    A tie goes to the class with the nearest row, whose share is raised by one rounding unit so
    that `argmax` finds it.
    """
    n = len(neighbor_classes)
    queries = np.arange(n)
    counts = np.zeros((n, n_classes))
    np.add.at(counts, (queries[:, None], neighbor_classes), weights)
    support = np.take_along_axis(counts, neighbor_classes, axis=1)
    winners = neighbor_classes[queries, support.argmax(axis=1)]
    shares = counts / counts.sum(axis=1, keepdims=True)
    tied = shares.argmax(axis=1) != winners
    shares[tied, winners[tied]] = np.nextafter(shares[tied, winners[tied]], 1)
    return shares
