"""The blocked scan over all pairs of rows, and the working set of impostors that it finds.

Row l is within reach of row i if |x_i - x_l|^2 < reach_i. With two more columns on each side that
is the sign of one inner product, so a float32 matrix product screens a block of rows at a time,
with a margin for its rounding. Only the pairs that pass are measured in float64. No n x n array
is held, and no violated triplet is missed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mtml.numerics.linalg import Array, summed
from mtml.numerics.parallel import each, shares
from mtml.solver.losses import _kernels
from mtml.solver.losses._compile import aligned_rows

BLOCK_ROWS = 192
TILE_COLUMNS = 768
BLOCK_CELLS = 1 << 24


@dataclass(frozen=True)
class WorkingSet:
    """Pairs by row, with their multipliers. `_kernels` describes the arrays."""

    starts: Array
    others: Array
    alphas: Array
    shares: Array

    @classmethod
    def empty(cls, n: int, k: int) -> "WorkingSet":
        return cls(np.zeros(n + 1, np.int64), np.zeros(0, np.int32), np.zeros((0, k)), np.zeros(n))

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.starts, self.others, self.alphas, self.shares


@dataclass(frozen=True)
class Findings:
    """The result of one scan over all pairs."""

    working_set: WorkingSet
    #: The multipliers of the kept triplets, times the number each stands for.
    weights: Array
    #: The sum of all hinges.
    hinges: float
    #: The forces, and the sum of the multipliers, that the kept triplets do not account for.
    missed_forces: Array | None
    missed_offset: float
    #: The pairs within reach, kept or not.
    seen: int


@dataclass(frozen=True)
class Scan:
    """One blocked pass over all pairs: float32 inner products shortlist, float64 decides."""

    rows: Array
    embedded: Array
    rank: int
    targets: Array
    #: Per row, the two ranges of rows that can be its impostors.
    spans: Array
    margins: Array
    #: Per row, the squared distance within which an impostor is kept.
    reach: Array
    previous: WorkingSet
    penalties: Array
    row_weights: Array
    #: How many times its usual penalty a row gets whose impostors are sampled.
    penalty_ratio: float
    exact: bool
    #: Whether to keep the previous pairs that have no multiplier and are out of reach.
    sticky: bool
    mu: float

    def run(self, limit: int, budget: float = np.inf) -> Findings | None:
        """Keep at most `limit` pairs per row. Gives up once more than `budget` are kept."""
        n, k = self.margins.shape
        left, right = self._screen_operands()
        height = max(min(BLOCK_ROWS, BLOCK_CELLS // n, n), 1)
        counts, row_shares = np.zeros(n, np.int64), np.zeros(n)
        workers = shares(n * n * (self.rank + 8) / 4)
        blocks: dict[int, tuple[Any, ...]] = {}
        kept_so_far = [0] * workers
        corrects = self.exact and limit < n

        def work(worker: int) -> Array:
            near = np.empty((height, (n + 8) // 8 * 8), np.uint8)
            tile = np.empty(height * TILE_COLUMNS, np.float32)
            missed = aligned_rows(n if corrects else 1, self.rows.shape[1], np.float64)
            for first in range(worker * height, n, workers * height):
                if sum(kept_so_far) > budget:
                    break
                block = slice(first, min(first + height, n))
                flags = near[: block.stop - first]
                _screen(left[block], right, self.spans[block], tile, flags)
                held = self.previous.starts[block.stop] - self.previous.starts[first]
                room = min(np.count_nonzero(flags) + held, len(flags) * limit)
                found = np.empty(room, np.int32), np.empty((room, k)), np.empty((room, k))
                kept, *sums = _kernels.collect(
                    flags, first, self.spans, self.embedded, self.rows, self.targets,
                    self.margins, self.reach, *self.previous.arrays, self.penalties,
                    self.row_weights, self.penalty_ratio, limit, self.exact, self.sticky, self.mu,
                    counts, row_shares, *found, missed,
                )  # fmt: skip
                blocks[first] = (*(array[:kept].copy() for array in found), *sums)
                kept_so_far[worker] += kept
            return missed

        missed = each(work, range(workers))
        if sum(kept_so_far) > budget:
            return None
        others, alphas, weights, hinges, offsets, seen = zip(
            *(blocks.pop(first) for first in sorted(blocks)), strict=True
        )
        starts = np.concatenate([[0], np.cumsum(counts)])
        return Findings(
            working_set=WorkingSet(
                starts, np.concatenate(others), np.concatenate(alphas), row_shares
            ),
            weights=np.concatenate(weights),
            hinges=sum(hinges),
            missed_forces=summed(missed) if corrects and row_shares.any() else None,
            missed_offset=sum(offsets),
            seen=sum(seen),
        )

    def _screen_operands(self) -> tuple[Array, Array]:
        """left[i] . right[l] > 0 for every l within reach of i, despite float32 rounding."""
        points = self.embedded[:, : self.rank]
        norms = np.einsum("ij,ij->i", points, points)
        unit = max(norms.max(), 1.0)
        rounding = 4 * (self.rank + 4) * float(np.finfo(np.float32).eps)
        shrunk = norms * ((1 - rounding) / unit)
        left = np.ones((len(points), self.rank + 2), np.float32)
        np.multiply(points, unit**-0.5, out=left[:, :-2], casting="same_kind")
        right = left.T.copy()
        right[-1] = -shrunk / 2
        left[:, -2] = (np.clip(self.reach / unit, -1, 8) * (1 + rounding) - shrunk) / 2 + 1e-30
        return left, right


def _screen(left: Array, right: Array, spans: Array, tile: Array, flags: Array) -> None:
    low, high = spans[0, 0], spans[-1, 3]
    # Rows are sorted by class, so a block within one class skips that class's columns.
    one_class = spans[0, 1] == spans[-1, 1]
    ranges = [(low, spans[0, 1]), (spans[0, 2], high)] if one_class else [(low, high)]
    flags[:] = 0
    for begin, end in ranges:
        for start in range(begin, end, TILE_COLUMNS):
            columns = slice(start, min(start + TILE_COLUMNS, end))
            scores = tile[: len(left) * (columns.stop - start)].reshape(len(left), -1)
            np.matmul(left, right[:, columns], out=scores)
            np.greater(scores, 0, out=flags[:, columns].view(bool))
