"""How well distances find the rows of a query's class, and tell pairs of one class from others.

A query is ranked against its gallery: the rows that it may find. A match is a gallery row of the
query's class. If its R matches stand at the ranks r_1 < ... < r_R, its average precision is
(1 / R) sum_i i / r_i.

For pairs, a threshold accepts those that are nearer than it. The ROC curve is the share of accepted
pairs of one class against the share of accepted pairs of two, as the threshold rises.

There are too many distances to hold, so they are computed in blocks of queries. They are compared
as 32-bit numbers, so that the rounding of inner products breaks no tie.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtml.data.examples import joint_codes, positions_by
from mtml.data.neighbors import BLOCK_CELLS, squared_distances
from mtml.numerics.linalg import Array

#: With more pairs of one class, a sample of their distances are the thresholds of the ROC curve.
MOST_THRESHOLDS = 1 << 18


@dataclass(frozen=True, eq=False)
class Search:
    """Which rows each row may find.

    These are the rows of its own task or, with `across`, those of the other tasks. A row never
    finds one of its own group.
    """

    tasks: Array
    labels: Array
    groups: Array
    across: bool

    @cached_property
    def candidates(self) -> Array:
        """How many rows each row may find."""
        return self._count(np.zeros_like(self.labels))

    @cached_property
    def matches(self) -> Array:
        """How many of those are of its class."""
        return self._count(self.labels)

    def gallery(self, task: int) -> Array:
        """The positions of the rows that this task's queries search among."""
        return np.flatnonzero(self.tasks != task if self.across else self.tasks == task)

    def nearest_labels(self, embedded: Array, otherwise: Array) -> Array:
        """The class of each row's first result, if it has one."""
        labels, able = otherwise.copy(), np.flatnonzero(self.candidates)
        for task, own in positions_by(self.tasks[able]):
            firsts = [distances.argmin(axis=1) for distances, _ in self.blocks(embedded, able[own])]
            labels[able[own]] = self.labels[self.gallery(task)[np.concatenate(firsts)]]
        return labels

    def blocks(self, embedded: Array, queries: Array) -> Iterator[tuple[Array, Array]]:
        """For queries of one task: values that rise with the distance, and which rows match."""
        gallery = self.gallery(self.tasks[queries[0]])
        stored, labels, groups = embedded[gallery], self.labels[gallery], self.groups[gallery]
        unit = stored.var(axis=0).sum() or 1.0
        height = max(BLOCK_CELLS // len(gallery), 32)
        for block in np.split(queries, range(height, len(queries), height)):
            # The constant swallows what rounding leaves of a distance of zero.
            distances = (squared_distances(embedded[block], stored) / unit + 1e-5).astype("f4")
            is_barred = self.groups[block, None] == groups
            distances[is_barred] = np.inf
            yield distances, (self.labels[block, None] == labels) & ~is_barred

    def _count(self, keys: Array) -> Array:
        def apart(keys: Array) -> Array:
            """The rows with a row's key, outside its group."""
            together = joint_codes(keys, self.groups)
            return np.bincount(keys)[keys] - np.bincount(together)[together]

        within = apart(joint_codes(keys, self.tasks))
        return apart(keys) - within if self.across else within


Blocks = Iterator[tuple[Array, Array]]


def ranked(blocks: Blocks) -> Iterator[Array]:
    """Whether each query's first, second, ... result is a match. A tie goes to the earlier row."""
    for distances, is_match in blocks:
        # One sort of 64-bit keys does it all. The bits of a positive float32 order as its value
        # does; below them stands the row's position, and the last bit says whether it matches.
        keys = distances.view(np.int32).astype(np.int64) << 32
        keys |= 2 * np.arange(keys.shape[1])
        keys |= is_match
        keys.sort(axis=1)
        yield (keys & 1).astype(bool)


def average_precisions(hits: Array, *, first_r: bool) -> Array:
    """The mean precision at a query's R matches. With `first_r`, it is 0 beyond rank R."""
    query, place = np.nonzero(hits)
    sizes = np.bincount(query)
    earlier = np.arange(len(query)) - (np.cumsum(sizes) - sizes)[query]
    precisions = (earlier + 1) / (place + 1)
    if first_r:
        precisions[place >= sizes[query]] = 0.0
    return np.bincount(query, precisions) / sizes


class Curve(NamedTuple):
    """The shares of false and of true pairs that rising thresholds accept."""

    false: Array
    true: Array

    @classmethod
    def of(cls, search: Search, embedded: Array, queries: Array) -> "Curve":
        """The curve turns only at the distances of true pairs: one pass finds them, one counts."""
        share, rng = MOST_THRESHOLDS / search.matches[queries].sum(), np.random.default_rng(0)
        found = (distances[is_match] for distances, is_match in search.blocks(embedded, queries))
        edges = np.unique(np.concatenate([part[rng.random(len(part)) < share] for part in found]))
        # Just below each of them, at it, and last of all above every distance.
        edges = np.column_stack([edges, np.nextafter(edges, np.inf)])
        edges, counts = np.append(edges, np.float32(np.inf)), np.zeros((2, edges.size + 1))
        for distances, is_match in search.blocks(embedded, queries):
            for kind, pairs in zip(counts, (~is_match, is_match), strict=True):
                kind += np.searchsorted(np.sort(distances[pairs]), edges)
        return cls(*np.column_stack([[0, 0], counts / counts[:, -1:]]))

    @property
    def area(self) -> float:
        return float(np.trapezoid(self.true, self.false))

    @property
    def equal_error_rate(self) -> float:
        """Where as many false pairs are accepted as true ones are refused."""
        return float(np.interp(1, self.false + self.true, self.false))
