"""Read a numeric outcome, and decide which of its rows are fit to learn from."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from mtml.data.copies import originals
from mtml.data.corrupt import CorruptValueWarning, corrupt_outcomes
from mtml.data.examples import Examples
from mtml.data.tasks import LARGEST_VALUE, listing
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array


def read_outcomes(y: Any, rows: Array) -> Array:
    """One float for each row. A missing outcome (NaN, None or pandas' NA) becomes NaN."""
    cells = column_or_1d(y, warn=True)
    check_consistent_length(rows, cells)
    if cells.dtype.kind == "O":
        cells = np.where([str(cell) in ("None", "<NA>") for cell in cells], np.nan, cells)
    try:
        if cells.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        outcomes = cells.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"y must hold numbers, but {error}. Convert it, or use MultiTaskClassifier for classes."
        ) from None
    if len(too_large := np.flatnonzero(np.abs(outcomes) > LARGEST_VALUE)):
        raise InputError(
            f"y contains infinity, or a number too large to square, in row {too_large[0]}. "
            "Correct it, or make it NaN to leave the row out."
        )
    return outcomes


def usable_weights(examples: Examples) -> Array:
    """The rows' weights, with 0 for a missing or corrupt outcome and for the copies of a row.

    A copy says nothing new, but it would look like a measurement without noise.
    """
    weights = np.where(examples.is_labelled, examples.row_weights, 0.0)
    if not weights.any():
        raise InputError("No row has an outcome and a weight above zero. Check y (it may be NaN).")
    if missing := np.count_nonzero(~examples.is_labelled):
        warnings.warn(
            f"Rows without an outcome are left out: {missing:,} of {len(examples):,}.", stacklevel=4
        )
    kept = replace(examples, source_positions=None)[np.flatnonzero(weights)]
    if len(corrupt := kept.positions[corrupt_outcomes(kept.labels, kept.tasks)]):
        warnings.warn(
            f"Outcomes far from all the others count as missing, {len(corrupt):,} in all: "
            f"{listing(examples.labels[corrupt])} in row {listing(corrupt)}. Correct them or, if "
            "they are real, take the outcome's logarithm.",
            CorruptValueWarning,
            stacklevel=4,
        )
        weights[corrupt] = 0
    keys = np.column_stack([originals(kept.rows, kept.labels, kept.tasks), kept.tasks, kept.labels])
    firsts = np.unique(keys, axis=0, return_index=True)[1]
    weights[np.delete(kept.positions, firsts)] = 0
    return weights / weights[weights > 0].mean()
