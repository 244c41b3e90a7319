"""Bring the columns to one unit, and tame their long tails."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml.data.text_blocks import with_texts_balanced
from mtml.data.units import range_ratio, varies
from mtml.numerics.linalg import Array

#: From this many columns on, a table is wide: a spectrum, an embedding or counts of words.
WIDE = 64
#: The columns of a wide table share a unit if their ranges are within this ratio.
ONE_UNIT = 20.0
#: Beyond so many standard deviations, values are squashed into a further share ROOM of that.
LIMIT, ROOM = 3.0, 0.5


@dataclass(frozen=True, eq=False)
class ColumnScaling:
    """Maps rows to centred rows whose mean squared length is about 1."""

    centres: Array
    #: What each column is multiplied by. It is 0 for a constant column.
    factors: Array
    limits: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        spreads, is_live = rows.std(axis=0), varies(rows)
        shares_unit = rows.shape[1] >= WIDE and range_ratio(rows) <= ONE_UNIT
        factors = np.zeros_like(spreads)
        factors[is_live] = 1.0 if shares_unit else 1 / spreads[is_live]
        if (balanced := with_texts_balanced(rows, spreads)) is not None:
            factors[is_live] = 1 / balanced[is_live]
        if not is_live.any():
            return cls(rows.mean(axis=0), factors, np.ones_like(factors))
        factors /= np.linalg.norm(spreads * factors)
        spreads = spreads * factors
        limits = LIMIT * np.maximum(spreads, np.median(spreads[is_live]))
        return cls(rows.mean(axis=0), factors, limits)

    def __call__(self, rows: Array) -> Array:
        """Values within `limits` stay as they are, so that a linear law stays linear."""
        scaled = (rows - self.centres) * self.factors
        inner, room = np.clip(scaled, -self.limits, self.limits), ROOM * self.limits
        return inner + room * np.tanh((scaled - inner) / room)
