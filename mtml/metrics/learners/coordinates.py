"""The coordinates that a fit works in: fewer than the features, where that loses nothing."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import radius_neighbors_graph

from mtml.data.neighbors import nearest
from mtml.numerics.linalg import (
    Array,
    gram,
    multiple_of_identity,
    symmetric,
    symmetric_factor,
)
from mtml.solver.losses.lmnn import pull_scatter

# With columns scaled alike, a direction whose spread is below this share counts as constant.
CONSTANT_SPREAD = 1e-6
# Rows nearer than this in the directions that cost no pull count as level in them.
LEVEL = 1e-4


@dataclass(frozen=True)
class Span:
    """An orthonormal basis (d, r), outside which every optimal metric is `outside` times I."""

    basis: Array | None
    outside: float = 1.0

    @classmethod
    def of(cls, centred_rows: Array, prior: Array | None) -> "Span":
        """The principal axes of the rows, and whatever else the prior singles out."""
        d = centred_rows.shape[1]
        tall = len(centred_rows) > 2 * d
        rows = np.linalg.qr(centred_rows, mode="r") if tall else centred_rows
        _, spreads, axes = np.linalg.svd(rows, full_matrices=False)
        basis = axes[: max(np.count_nonzero(spreads > 1e-14 * spreads[0]), 1)].T
        if prior is None or basis.shape[1] == d:
            return cls(basis)
        values, vectors = np.linalg.eigh(prior)
        tolerance = 1e-10 * values[-1]
        alike = np.searchsorted(values, values * (1 + 1e-10), "right") - np.arange(d)
        usual = values[alike.argmax()]
        special = vectors[:, np.abs(values - usual) > min(tolerance, 1e-8 * usual)]
        if special.size:
            extra, sizes, _ = np.linalg.svd(special - basis @ (basis.T @ special), False)
            extra = extra[:, sizes > 1e-8]
            basis = np.hstack([basis, np.linalg.qr(extra - basis @ (basis.T @ extra))[0]])
        return cls(basis, max(float(usual), 0.0))

    def width(self, n_features: int) -> int:
        """The number of these coordinates."""
        return n_features if self.basis is None else int(self.basis.shape[1])

    def rows(self, rows: Array) -> Array:
        """Rows in these coordinates."""
        return rows if self.basis is None else rows @ self.basis

    def features(self, rows: Array) -> Array:
        """The inverse of `rows`."""
        return rows if self.basis is None else rows @ self.basis.T

    def metric(self, metric: Array | None, n_features: int) -> Array:
        """A metric, or the identity, in these coordinates."""
        if metric is None or multiple_of_identity(metric):
            size = 1.0 if metric is None else metric[0, 0]
            return size * np.eye(self.width(n_features))
        return metric if self.basis is None else symmetric(self.basis.T @ metric @ self.basis)

    def root(self, factor: Array) -> Array:
        """The symmetric square root, in the features' coordinates, of the metric of a factor."""
        return self.whole(symmetric_factor(factor), np.sqrt(self.outside))

    def whole(self, matrix: Array, outside: float) -> Array:
        """A matrix in the features' coordinates, as this multiple of I outside the span."""
        if self.basis is None:
            return matrix
        whole = self.basis @ matrix @ self.basis.T
        d, r = self.basis.shape
        return whole + outside * (np.eye(d) - self.basis @ self.basis.T) if r < d else whole


@dataclass(frozen=True)
class PullCoordinates:
    """For one task without a regulariser: coordinates in which the targets' scatter is I.

    Along directions in which no row differs from its targets, a metric can grow for free. Rows
    that differ there fall into different `groups`, and never need to push each other.
    """

    #: (d, r). With no pull at all, it is one column of zeros.
    basis: Array
    #: (d, f): the free directions, scaled so that groups are at least 1 apart.
    free: Array
    groups: Array

    @classmethod
    def of(cls, rows: Array, targets: Array, weights: Array | None = None) -> "PullCoordinates":
        """Split the features' space by the scatter of the target differences."""
        centred = rows - rows.mean(axis=0)
        n, d = rows.shape
        scatter = pull_scatter(rows, targets, weights) if n > d else None
        spreads = np.sqrt(np.diag(scatter)) if scatter is not None else _spreads(rows, targets)
        spreads /= np.sqrt(np.count_nonzero(targets >= 0) or 1)
        spreads = np.where(spreads > 0, spreads, np.ptp(rows, axis=0))
        scales = np.divide(1, spreads, out=np.zeros(d), where=spreads > 0)
        if scatter is None:
            axes = scales[:, None] * np.linalg.svd(centred * scales, full_matrices=False)[2].T
            sizes, directions = np.linalg.eigh(pull_scatter(centred @ axes, targets, weights))
            directions = axes @ directions
        else:
            sizes, directions = np.linalg.eigh(scatter * np.outer(scales, scales))
            directions *= scales[:, None]
        pulled = sizes > CONSTANT_SPREAD**2 * max(sizes[-1], 1.0)
        basis = directions[:, pulled] / np.sqrt(sizes[pulled]) if pulled.any() else np.zeros((d, 1))
        free = directions[:, ~pulled]
        if free.size:
            spread, turn = np.linalg.eigh(gram(centred @ free))
            free = free @ turn[:, spread > LEVEL**2 * n]
        groups, separation = _level_groups(centred @ free, targets)
        return cls(basis, free / separation, groups)

    def factor(self, factor: Array, rows: Array, targets: Array) -> Array:
        """A solved factor in the features' coordinates, with enough of the free directions."""
        factor = factor @ self.basis.T
        if not self.groups.any():
            return factor
        embedded = rows @ factor.T
        reach = max(
            np.square(embedded[column >= 0] - embedded[column[column >= 0]])
            .sum(axis=1)
            .max(initial=0)
            for column in targets.T
        )
        return np.vstack([factor, np.sqrt(1.01 * (1 + reach)) * self.free.T])


def _spreads(rows: Array, targets: Array) -> Array:
    first, slot = np.nonzero(targets >= 0)
    return np.linalg.norm(rows[first] - rows[targets[first, slot]], axis=0)


def _level_groups(heights: Array, targets: Array) -> tuple[Array, float]:
    """Group rows that are linked by targets or level in `heights`; and the least distance apart."""
    n = len(heights)
    if not heights.size:
        return np.zeros(n, int), 1.0
    first, slot = np.nonzero(targets >= 0)
    links = coo_array((np.ones(len(first)), (first, targets[first, slot])), shape=(n, n))
    _, linked = connected_components(links, directed=False)
    leaders = heights[np.unique(linked, return_index=True)[1]]
    # Rounding first keeps the graph small when thousands of leaders coincide.
    _, distinct, copies = np.unique(
        np.round(leaders * (100 / LEVEL)) + 0.0, axis=0, return_index=True, return_inverse=True
    )
    _, merged = connected_components(radius_neighbors_graph(leaders[distinct], LEVEL))
    groups = merged[copies.ravel()][linked]
    levels = heights[np.unique(groups, return_index=True)[1]]
    distances, _ = nearest(levels, levels, 1, exclude_self=True)
    return groups, float(distances.min()) if distances.size else 1.0
