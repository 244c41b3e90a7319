"""Whether the columns are in one unit, as far as their ranges tell."""

import warnings

import numpy as np

from mtml.numerics.linalg import Array

#: Ranges within this ratio are taken for one unit, and beyond the next for different ones.
ALIKE, UNLIKE = 4.0, 100.0


def range_ratio(rows: Array) -> float:
    """The widest column's range over that of a narrow one. The narrowest tenth may be dead."""
    ranges = np.ptp(rows, axis=0)[varies(rows)]
    return float(ranges.max() / np.quantile(ranges, 0.1, method="lower")) if len(ranges) else 1.0


def varies(rows: Array) -> Array:
    """Which columns vary by more than rounding."""
    return np.ptp(rows, axis=0) > 1e-13 * np.abs(rows).max(axis=0)


def warn_if_unlike(owner: str, rows: Array) -> None:
    if (ratio := range_ratio(rows)) > UNLIKE:
        warnings.warn(
            f"The ranges of the columns differ by a factor of {ratio:,.0f}, so the widest decide "
            f"which rows {owner} takes for neighbours. Standardise them (mtml.Preprocessor), or "
            "use MultiTaskClassifier.",
            stacklevel=3,
        )
