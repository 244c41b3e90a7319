"""Matrix products over a task's rows, cut across the fit's threads."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mtml.numerics.linalg import Array, summed
from mtml.numerics.parallel import each, shares
from mtml.solver.losses._compile import aligned_rows, padded

# One pair of rows costs about as much as this many multiplications of a matrix product.
PAIR_WORK = 800


def embed(rows: Array, factor: Array) -> Array:
    """rows L', padded for the kernels. A stack of factors takes equal parts of the rows."""
    *stack, rank, d = factor.shape
    embedded = aligned_rows(len(rows), rank, rows.dtype, clear=False)
    linear_map = np.zeros((*stack, d, padded(rank, rows.dtype)), rows.dtype)
    linear_map[..., :rank] = factor.mT
    if stack:
        np.matmul(_by_task(rows, stack), linear_map, out=_by_task(embedded, stack))
        return embedded
    each(lambda part: np.matmul(rows[part], linear_map, out=embedded[part]), _slices(rows, rank))
    return embedded


def contract(
    rows: Array,
    starts: Array,
    width: int,
    stack: Sequence[int],
    add: Callable[[int, int, Array], Any],
) -> tuple[float, Array]:
    """Let `add(first, last, forces)` fill in forces F; returns its total, and F' rows."""

    def fill(part: tuple[int, int]) -> tuple[float, Array]:
        forces = aligned_rows(len(rows), width, rows.dtype)
        return add(*part, forces) or 0.0, forces

    values, forces = zip(*each(fill, ranges(starts)), strict=True)

    def multiply(part: slice) -> Array:
        total = forces[0][part]
        for other in forces[1:]:
            total += other[part]
        return _by_task(total, stack).mT @ _by_task(rows[part], stack)

    return sum(values), summed(each(multiply, [slice(None)] if stack else _slices(rows, width)))


def ranges(starts: Array) -> list[tuple[int, int]]:
    """Ranges of rows with about equally many pairs, one for each thread."""
    n = len(starts) - 1
    count = shares((starts[-1] + 6 * n) * PAIR_WORK)
    if count == 1:
        return [(0, n)]
    load = starts + 6 * np.arange(n + 1)
    cuts = np.searchsorted(load, np.linspace(0, load[-1], count + 1)).tolist()
    return list(pairwise(cuts))


def _by_task(rows: Array, stack: Sequence[int]) -> Array:
    return rows.reshape(*stack, -1, rows.shape[1])


def _slices(rows: Array, width: int) -> list[slice]:
    step = -(-len(rows) // shares(rows.size * width))
    return [slice(start, start + step) for start in range(0, len(rows), step)]
