"""Triplets of a row, a target neighbour and one of the row's nearest rows of another class."""

from dataclasses import dataclass

import numpy as np

from mtml.data.neighbors import NO_TARGET, nearest
from mtml.numerics.linalg import Array


def nearest_impostors(rows: Array, labels: Array, k: int) -> Array:
    """Indices (n, at most k) of each row's nearest rows of other classes; -1 where too few."""
    k = min(k, len(rows) - np.bincount(labels).min())
    impostors = np.full((len(rows), k), NO_TARGET, dtype=np.intp)
    for label in np.unique(labels):
        own, others = np.flatnonzero(labels == label), np.flatnonzero(labels != label)
        found = nearest(rows[own], rows[others], k)[1]
        impostors[own, : found.shape[1]] = others[found]
    return impostors


@dataclass(frozen=True)
class Triplets:
    """Every combination of a row's targets (n, k) and impostors (n, m)."""

    targets: Array
    impostors: Array

    @property
    def partners(self) -> Array:
        """Targets, then impostors. A missing one is the row itself, at distance zero."""
        both = np.hstack([self.targets, self.impostors])
        return np.where(both == NO_TARGET, np.arange(len(both))[:, None], both)

    @property
    def exists(self) -> Array:
        """Which of the (n, k, m) combinations are triplets."""
        return (self.targets != NO_TARGET)[:, :, None] & (self.impostors != NO_TARGET)[:, None, :]

    def violations(self, distances: Array) -> Array:
        """1 + d(i, j) - d(i, l), from the squared distances to the `partners`."""
        k = self.targets.shape[1]
        return np.where(self.exists, 1 + distances[:, :k, None] - distances[:, None, k:], 0.0)

    def loss(self, distances: Array, pull: float, push: float) -> float:
        """The weighted sum of the target distances and of the hinges."""
        pulled = distances[:, : self.targets.shape[1]].sum()
        return float(pull * pulled + push * self.violations(distances).clip(min=0).sum())

    def slopes(self, multipliers: Array, pull: float) -> Array:
        """The weight of each partner's squared distance, given each triplet's multiplier."""
        return np.hstack([pull + multipliers.sum(axis=2), -multipliers.sum(axis=1)])
