"""Set the rows whose label is missing apart from the others."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from mtml.data.weights import sample_weights
from mtml.numerics.linalg import Array

#: How None and the missing values of NumPy and pandas print. A text that reads so is a class.
_MISSING = frozenset({"None", "nan", "<NA>", "NaT"})
#: The code of an unlabelled row's group, if no labelled row is in it.
NO_GROUP = -1


class Given(NamedTuple):
    """What `fit` was given. Tasks have their names, and the last three are not yet checked."""

    rows: Array
    tasks: Array
    y: Any
    sample_weight: Any = None
    groups: Any = None
    #: Where the rows stand in X, if they are not all of it.
    positions: Array | None = None


def is_missing(label: Any) -> bool:
    return not isinstance(label, str) and str(label) in _MISSING


def split_off_unlabelled(given: Given) -> tuple[Given, Given]:
    """The labelled rows, and those of the others whose weight is not 0."""
    rows, tasks, y, sample_weight, groups, _ = given
    is_unlabelled = find_missing(y)
    if not is_unlabelled.any():
        return given, Given(rows[:0], tasks[:0], None)
    check_consistent_length(rows, is_unlabelled, groups)
    weights, kept = sample_weights(sample_weight, len(rows)), np.flatnonzero(~is_unlabelled)
    is_used = is_unlabelled & (weights > 0)
    their_groups = None
    if groups is not None:
        their_groups = column_or_1d(np.asarray(groups, dtype=object))[is_used]
        groups = _values_at(groups, kept)
    labelled = Given(rows[kept], tasks[kept], _values_at(y, kept), weights[kept], groups, kept)
    return labelled, Given(rows[is_used], tasks[is_used], None, groups=their_groups)


def find_missing(y: Any) -> Array:
    """Whatever is not one column is left for the check of the labels to refuse."""
    # As an array of texts, a list would hold the text "nan".
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.shape[1:] not in ((), (1,)) or not values.ndim or values.dtype.kind not in "Of":
        return np.zeros(0, bool)
    if values.dtype.kind == "f":
        return np.isnan(values).ravel()
    return np.array([is_missing(label) for label in values.ravel().tolist()], bool)


def _values_at(column: Any, positions: Array) -> Array:
    """Beside None or pd.NA, whole numbers stay whole."""
    values = column_or_1d(np.asarray(column, dtype=object))[positions]
    return values if any(isinstance(value, str) for value in values) else np.array(values.tolist())
