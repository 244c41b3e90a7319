"""Read X, whether it is an array or a data frame of pandas, polars or pyarrow.

All data frames go through narwhals, so nothing else in mtml needs to know their library.
"""

import datetime
from collections.abc import Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from scipy.sparse import issparse
from sklearn.utils import check_array

from mtml.exceptions import InputError
from mtml.numerics.limits import MOST_FEATURES, available_memory
from mtml.numerics.linalg import Array

#: What `as_table` gives: a narwhals frame or a two-dimensional array.
Table = Any
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_TIME_ADVICE = (
    "Neither the estimators nor mtml.Preprocessor take those: drop the column, or make numbers "
    "of it, such as days since the first visit."
)
_TEXT_ADVICE = (
    "Put mtml.Preprocessor first, which turns a data frame's text into indicators, or name the "
    "column that holds the tasks with task_column."
)


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """X as a narwhals frame, or None if it is not a data frame."""
    if isinstance(X, np.ndarray):
        return None
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError as error:
        repeated = " ".join(str(error).split())
        raise InputError(f"The data frame repeats a name: {repeated}. Rename or drop it.") from None
    if isinstance(frame, nw.LazyFrame):
        raise InputError("The data frame is lazy. Give its rows, with collect() or compute().")
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(X: Any) -> list[Any] | None:
    """The names of a data frame's columns, or None for anything else."""
    frame = as_frame(X)
    return None if frame is None else list(frame.columns)


def as_array(X: Any) -> Array:
    """A list's cells stay objects, so that its numbers do not become text beside a string task."""
    return np.asarray(X, object if isinstance(X, list) else None)


def as_table(X: Any) -> Table:
    """X as something that is indexed by rows and columns."""
    if (frame := as_frame(X)) is not None:
        return frame
    table = as_array(dense(X))
    if table.ndim != 2:
        raise InputError(
            f"X must be a table of rows and columns, not of shape {table.shape}. "
            "Reshape your data: one row is X.reshape(1, -1)."
        )
    return table


def dense(X: Any, most_features: float = MOST_FEATURES) -> Any:
    """A sparse matrix as an array, if it is within the limits. Anything else stays as it is."""
    if not issparse(X):
        return X
    # The checks and the fit each make a copy or two.
    if X.shape[-1] > most_features or 4 * 8.0 * np.prod(X.shape, dtype=float) > available_memory():
        raise InputError(
            f"Sparse X of shape {X.shape} is too large to make dense: the limits are "
            f"{MOST_FEATURES:,} features and a quarter of the memory. Reduce it first, as with "
            "scikit-learn's TruncatedSVD(100)."
        )
    return X.toarray()


def column_cells(table: Table, position: int) -> Array:
    """One column. Unless it is plain numbers, its cells are objects, and None where missing."""
    column = table[:, position]
    if isinstance(column, np.ndarray):
        return column
    gaps = column.is_null().to_numpy()
    if _is_plain_number(column.dtype) and not gaps.any():
        return column.to_numpy()
    cells = np.fromiter(column.to_list(), dtype=object, count=len(column))
    cells[gaps] = None
    return cells


def is_missing(cell: Any) -> bool:
    """Whether a cell is None, NaN, or pandas' NA or NaT."""
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def refuse_times(cell: Any, name: Any) -> None:
    """Refuse a date or a duration, which NumPy would turn into a count of unknown units."""
    if isinstance(cell, _TIMES):
        raise InputError(
            f"The column {name!r} holds dates, times or durations, such as {cell}. {_TIME_ADVICE}"
        )


def column_numbers(cells: Array, name: Any, text_advice: str) -> Array:
    """A column's cells as float64, NaN where one is missing. Text that is a number counts."""
    if cells.dtype.kind in "iufb":
        return cells.astype(np.float64)
    if _are_plain(cells):
        return cells.astype(np.float64)
    numbers = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if not is_missing(cell):
            numbers[row] = _cell_number(cell, name, text_advice)
    return numbers


def to_numbers(
    X: Any, positions: Sequence[int] | None = None, text_advice: str = _TEXT_ADVICE
) -> Array:
    """X, or some of its columns, as a float64 matrix that may hold NaN and infinity."""
    frame = as_frame(X)
    table: Table = as_array(X) if frame is None else frame
    if len(table.shape) == 2:
        names = column_names(table) or range(table.shape[1])
        if positions is not None and len(positions) < len(names):
            table, names = table[:, list(positions)], [names[at] for at in positions]
        if frame is not None and all(map(_is_plain_number, table.schema.values())):
            table = table.to_numpy()
        if 0 in table.shape:
            table = np.empty(table.shape)
        elif isinstance(table, np.ndarray) and table.dtype == object and _are_plain(table.flat):
            table = table.astype(np.float64)  # Numbers that stood beside a string task.
        elif not isinstance(table, np.ndarray) or table.dtype.kind not in "iufbc":
            table = np.column_stack(
                [
                    column_numbers(column_cells(table, at), name, text_advice)
                    for at, name in enumerate(names)
                ]
            )
    if (
        isinstance(table, np.ndarray)
        and table.ndim == 2
        and table.size
        and table.dtype.kind in "iufb"
    ):
        return np.ascontiguousarray(table, np.float64)  # The checks below would find nothing.
    return check_array(table, dtype=np.float64, order="C", ensure_all_finite=False)


def _are_plain(cells: Iterable[Any]) -> bool:
    return set(map(type, cells)) <= {float, int, np.float64, type(None)}


def _is_plain_number(dtype: Any) -> bool:
    return bool(dtype.is_float() or dtype.is_integer())


def _cell_number(cell: Any, name: Any, text_advice: str) -> float:
    refuse_times(cell, name)
    if isinstance(cell, list | tuple | np.ndarray):
        raise InputError(
            f"The column {name!r} holds lists. Neither the estimators nor mtml.Preprocessor take "
            "those: give each position a column of its own."
        )
    try:
        return float(cell)
    except ValueError:
        raise InputError(
            f"Features must be numbers, but the column {name!r} holds {str(cell)[:60]!r}. "
            f"{text_advice}"
        ) from None
