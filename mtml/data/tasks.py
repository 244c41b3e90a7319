"""Separate the task column from the features, and check both."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from mtml.exceptions import InputError
from mtml.numerics.limits import MOST_FEATURES, available_memory
from mtml.numerics.linalg import Array

TaskColumn = int | str | None
ONLY_TASK = 0
#: The code of a task that a model does not have, and so of the common metric.
UNKNOWN = -1
# Squared distances are squared again in the Frobenius model, and must not overflow.
LARGEST_VALUE = 1e60


def split_task_column(X: Any, task_column: TaskColumn) -> tuple[Array, Array]:
    """Finite float64 features, and each row's task: strings or integers, 0 without a column."""
    if task_column is None:
        features = _features(dense(X), _names(X))
        return features, np.full(len(features), ONLY_TASK)
    table = _table(X)
    position = task_position(table, task_column)
    others = [column for column in range(table.shape[1]) if column != position]
    if not others:
        raise InputError("X holds only the task column. Add at least one feature column.")
    names = _names(table) or list(range(table.shape[1]))
    rest = getattr(table, "iloc", table)[:, others]
    return _features(rest, [names[column] for column in others]), read_tasks(table, task_column)


def read_tasks(X: Any, task_column: TaskColumn) -> Array:
    """Each row's task, whatever the other columns hold."""
    if task_column is None:
        return np.full((X if hasattr(X, "shape") else np.asarray(X, object)).shape[0], ONLY_TASK)
    table = _table(X)
    column = getattr(table, "iloc", table)[:, task_position(table, task_column)]
    return task_labels(np.asarray(column))


def task_position(table: Any, task_column: int | str) -> int:
    """The task column's position from the left."""
    width = table.shape[1]
    if not isinstance(task_column, str):
        if not -width <= task_column < width:
            raise InputError(
                f"task_column={task_column} is outside X, which has {width} columns. "
                f"Use a position from {-width} to {width - 1}."
            )
        return int(task_column % width)
    names = _names(table)
    if names is None:
        raise InputError(
            f"task_column={task_column!r} is a name, but X has no column names. Pass a DataFrame "
            "or the column's position (-1 after a ColumnTransformer, which moves it last)."
        )
    if task_column not in names:
        raise InputError(f"X has no task column {task_column!r}. Its columns: {listing(names)}.")
    return names.index(task_column)


def task_labels(values: Array) -> Array:
    """Task labels as strings or int64; fractions and gaps are refused."""
    if values.dtype.kind in "iub":
        return values.astype(np.int64)
    if values.dtype.kind in "US":
        return values.astype(str)
    if values.dtype.kind == "f" and np.all((values == np.rint(values)) & (abs(values) < 2**63)):
        return values.astype(np.int64)
    return np.array([_task_label(value, row) for row, value in enumerate(values.tolist())])


def _task_label(value: Any, row: int) -> str | int:
    if isinstance(value, str | Integral):
        return value if isinstance(value, str) else int(value)
    if not isinstance(value, Real) or not abs(float(value)) < 2**63:
        raise InputError(
            f"The task of row {row} is {value!r}: missing (NaN), infinite or not a label. "
            "Give every row a task, as a string or a whole number."
        )
    if value != int(value):  # type: ignore[call-overload]
        raise InputError(
            f"The task column holds the fraction {value!r} in row {row}, but tasks are strings or "
            "whole numbers. Check task_column. If a scaler came first, scale only the features, "
            "with ColumnTransformer(..., remainder='passthrough') and task_column=-1."
        )
    return int(value)  # type: ignore[call-overload]


def task_positions(tasks: Array, known: Array) -> Array:
    """Each task's position among the known ones, or UNKNOWN."""
    # As text, task 1 is found also in an array that other tasks' names made text.
    positions = {str(task): position for position, task in enumerate(known.tolist())}
    names, inverse = np.unique(tasks, return_inverse=True)
    return np.array([positions.get(str(name), UNKNOWN) for name in names.tolist()])[inverse]


def with_tasks(features: Array, tasks: Array, *, first: bool = False) -> Array:
    """The features with a task column: of dtype object if tasks are strings."""
    fits_float = tasks.dtype.kind == "i" and abs(tasks).max() < 2**53
    column = tasks.astype(float if fits_float else object)[:, None]
    return np.hstack([column, features] if first else [features, column])


def take_rows(X: Any, positions: Array) -> Any:
    """These rows of a table, as the same kind of table."""
    return getattr(X, "iloc", X if hasattr(X, "columns") else _table(X))[positions]


def pair_sides(pairs: Any, widths: tuple[int, int]) -> list[Any]:
    """The two sides of pairs (n, 2, d), or two DataFrames. d is without or with the task column."""
    if isinstance(pairs, tuple | list) and len(pairs) == 2 and all(map(_names, pairs)):
        if pairs[0].shape != pairs[1].shape:
            raise InputError(
                f"The pairs' two tables have the shapes {pairs[0].shape} and {pairs[1].shape}. "
                "Give each pair one row in both."
            )
        sides, shape = list(pairs), (len(pairs[0]), 2, pairs[0].shape[1])
    else:
        pairs = _array(pairs)
        sides, shape = list(pairs.swapaxes(0, 1)) if pairs.ndim == 3 else [], pairs.shape
    if shape[1:] not in [(2, width) for width in widths]:
        also = f", or (n, 2, {widths[1]}) with the task column" * (widths[0] < widths[1])
        raise InputError(f"pairs must have shape (n, 2, {widths[0]}){also}, not {shape}.")
    return sides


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


def listing(values: Any, most: int = 8) -> str:
    """The first few values, for a message."""
    items = np.asarray(values, dtype=object).tolist()
    return ", ".join(map(repr, items[:most])) + (", ..." if len(items) > most else "")


def _names(X: Any) -> list[Any] | None:
    return list(X.columns) if hasattr(X, "columns") else None


def _array(X: Any) -> Array:
    # Object cells keep a list's numbers from turning into text beside a string task.
    return np.asarray(X, object if isinstance(X, list) else None)


def _table(X: Any) -> Any:
    table = X if hasattr(X, "columns") else _array(dense(X))
    if len(table.shape) != 2:
        raise InputError(
            f"X must be a table of rows and columns, not of shape {table.shape}. "
            "Reshape your data: one row is X.reshape(1, -1)."
        )
    return table


def _features(X: Any, names: list[Any] | None) -> Array:
    try:
        features = check_array(X, dtype=np.float64, order="C", ensure_all_finite=False)
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        raise InputError(
            f"Features must be numbers ({error}). Encode text columns, or name the column "
            "that holds the tasks with task_column."
        ) from error
    if not max(features.max(), -features.min()) <= LARGEST_VALUE:
        row, column = np.argwhere(~(np.abs(features) <= LARGEST_VALUE))[0].tolist()
        value = features[row, column]
        where = f"in row {row}, column {names[column] if names else column!r}"
        if np.isnan(value):
            raise InputError(f"X contains NaN {where}. Drop such rows, or impute them first.")
        if np.isinf(value):
            raise InputError(f"X contains infinity {where}. Drop such rows, or clip the values.")
        raise InputError(f"X contains {value:g} {where}, too large to square. Rescale the column.")
    return features
