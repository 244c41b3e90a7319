"""One-hot encoding, as `Preprocessor` and the table readers both do it."""

from collections.abc import Iterable

import numpy as np

from mtml.numerics.linalg import Array


def one_hot(positions: Iterable[int | None], n_levels: int) -> Array:
    """A 0/1 column for each level, from each value's position among the levels.

    A value without a position is missing or unknown. Its row is NaN, and not zeros, so that it is
    later filled with the training mean like any other missing value.
    """
    codes = np.array([-1 if position is None else position for position in positions], dtype=int)
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(n_levels))


def indicator_names(column: str, levels: Iterable[object]) -> list[str]:
    """Names such as "sex=f". A column without levels is one feature, and keeps its name."""
    return [f"{column}={level}" for level in levels] or [column]
