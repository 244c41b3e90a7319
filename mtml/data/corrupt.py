"""Find training values that lie so far from the rest of their column that they must be corrupt.

One such value, like the 2147483647 of a failed sensor, would decide its column's mean and spread,
and squeeze all the other rows into a point.

The bulk of a column is all but its most extreme 2% on each side. A value is corrupt if it is
further from the median than `factor` times the bulk's range. The factor is 100 for a column with
short tails, and more where few rows show the bulk. It grows as (range / interquartile range)^2, up
to 10,000, so that skewed and sparse columns keep their large values. The value must also be large
for the table as a whole: a pixel that is nearly always white may still be black once.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtml.data.examples import positions_by
from mtml.numerics.linalg import Array

TRIMMED = 0.02
LEAST_FACTOR, MOST_FACTOR = 100.0, 1e4
#: With fewer values, the least factor rises in proportion.
ENOUGH_VALUES = 100
#: A corrupt value is also beyond this many times the bulk of the median column.
TABLE_FACTOR = 10.0
#: Fewer values than this have no bulk to compare with.
FEWEST_VALUES = 12
#: The bulk is found in at most so many rows, evenly spaced.
MOST_ROWS = 20_000
_NAMED = 5


def corrupt_cells(rows: Array, *, least_factor: float | None = None, growth: float = 1.0) -> Array:
    """Which cells (n, d) are corrupt. NaN is not, and nor is any value of a constant bulk."""
    ordered = np.sort(rows[:: len(rows) // MOST_ROWS + 1], axis=0)
    counts = np.count_nonzero(~np.isnan(ordered), axis=0)

    def at(ranks: Array) -> Array:
        return np.take_along_axis(ordered, ranks.clip(0, len(ordered) - 1)[None], axis=0)[0]

    trimmed = np.maximum(np.ceil(TRIMMED * counts).astype(int), 2)
    bulk = at(counts - 1 - trimmed) - at(trimmed)
    middle = at(3 * counts // 4) - at(counts // 4)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        least = LEAST_FACTOR * np.maximum(ENOUGH_VALUES / counts, 1)
        factor = np.clip(growth * np.square(bulk / middle), least_factor or least, MOST_FACTOR)
        reach = np.where((counts >= FEWEST_VALUES) & (bulk > 0), factor * bulk, np.inf)
        deviations = np.abs(rows - at(counts // 2))
    if rows.shape[1] > 1:
        reach = np.maximum(reach, TABLE_FACTOR * np.median(np.nan_to_num(bulk)))
    is_corrupt = deviations > reach
    # A row that is corrupt elsewhere vouches for nothing in a column that is otherwise constant.
    is_suspect = is_corrupt.any(axis=1)
    if is_suspect.any() and not is_suspect.all():
        others = np.nan_to_num(deviations[~is_suspect]).max()
        is_corrupt[is_suspect] |= deviations[is_suspect] > LEAST_FACTOR * others
    return is_corrupt


def corrupt_outcomes(outcomes: Array, tasks: Array) -> Array:
    """Which values of a numeric outcome are corrupt.

    Squared errors forgive less than distances do, so the test is stricter than for a feature:
    about 12 standard deviations from the task's median, for a normal outcome. A value that is
    usual in its own task is spared, because tasks may differ in scale.
    """
    deviations, is_unusual = np.empty_like(outcomes), np.empty(len(outcomes), bool)
    for _, own in positions_by(tasks):
        deviations[own] = outcomes[own] - np.median(outcomes[own])
        sizes = np.abs(deviations[own])
        is_unusual[own] = sizes > 8 * np.quantile(sizes, 0.8, method="lower")
    is_far = corrupt_cells(deviations[:, None], least_factor=3.0, growth=1 / 3)[:, 0]
    # The median of one or two values says nothing, so these are compared with all outcomes.
    is_alone = np.bincount(tasks)[tasks] < 3
    return np.where(is_alone, corrupt_cells(outcomes[:, None])[:, 0], is_far & is_unusual)


def without_corrupt_values(
    rows: Array, names: Sequence[Any], numbers: Array | None = None
) -> Array:
    """The rows with their column's median in place of each corrupt value, and a warning if any.

    The warning gives the rows these `numbers`, or counts them from 0.
    """
    is_corrupt = corrupt_cells(rows)
    if not is_corrupt.any():
        return rows
    numbers = np.arange(len(rows)) if numbers is None else numbers
    warnings.warn(_describe(rows, is_corrupt, names, numbers), CorruptValueWarning, stacklevel=4)
    return np.where(is_corrupt, np.nanmedian(rows, axis=0), rows)


class CorruptValueWarning(UserWarning):
    """A training value was taken for corrupt, and not used."""


def _describe(rows: Array, is_corrupt: Array, names: Sequence[Any], numbers: Array) -> str:
    """Names the first rows with such values."""
    places = []
    for row in np.flatnonzero(is_corrupt.any(axis=1))[:_NAMED]:
        first, *others = np.flatnonzero(is_corrupt[row]).tolist()
        place = f"row {numbers[row]}, column {names[first]!r}"
        more = f", and {len(others)} more in that row" if others else ""
        places.append(f"{place} ({rows[row, first]:.10g}{more})")
    return (
        f"Values far from all the others of their column count as missing, "
        f"{is_corrupt.sum():,} in all: {'; '.join(places)}. Correct them or, if they are real, "
        "take that column's logarithm."
    )
