"""Separate the task column from the features, and check both."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from mtml.data.frames import (
    as_array,
    as_frame,
    as_table,
    column_cells,
    column_names,
    dense,
    to_numbers,
)
from mtml.exceptions import InputError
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
        features = to_numbers(dense(X))
        _check_finite(features, column_names(X) or range(features.shape[1]))
        return features, np.full(len(features), ONLY_TASK)
    table = as_table(X)
    if isinstance(table, np.ndarray) and table.dtype == np.float64 and table[:, 1:].size:
        # The usual case needs no look at each column.
        at = task_position(table, task_column)
        features = np.concatenate([table[:, :at], table[:, at + 1 :]], axis=1)
        if max(features.max(), -features.min()) <= LARGEST_VALUE:
            return np.ascontiguousarray(features), task_labels(table[:, at])
    others = feature_positions(table, task_column)
    names = column_names(table) or range(table.shape[1])
    features = to_numbers(table, others)
    _check_finite(features, [names[column] for column in others])
    return features, read_tasks(table, task_column)


def feature_positions(table: Any, task_column: TaskColumn) -> list[int]:
    """The positions of all columns but the task's."""
    positions = list(range(table.shape[1]))
    if task_column is not None:
        del positions[task_position(table, task_column)]
        if not positions:
            raise InputError("X holds only the task column. Add at least one feature column.")
    return positions


def feature_labels(model: Any) -> list[Any]:
    """What a message calls each feature of a fitted model: its name, or else its position in X."""
    labels = np.asarray(getattr(model, "feature_names_in_", range(model.n_features_in_))).tolist()
    if (column := model.task_column) is not None:
        del labels[labels.index(column) if isinstance(column, str) else column]
    return labels


def read_tasks(X: Any, task_column: TaskColumn) -> Array:
    """Each row's task, whatever the other columns hold."""
    if task_column is None:
        return np.full((X if hasattr(X, "shape") else np.asarray(X, object)).shape[0], ONLY_TASK)
    table = as_table(X)
    return task_labels(column_cells(table, task_position(table, task_column)))


def remember_task_position(model: Any, X: Any) -> None:
    """Keep the position of a named task column as `task_position_`, for `task_column_in`.

    `feature_names_in_` has it too, but SHAP erases that from the model that it explains.
    """
    vars(model).pop("task_position_", None)
    if isinstance(model.task_column, str):
        model.task_position_ = task_position(as_table(X), model.task_column)


def task_column_in(X: Any, model: Any) -> TaskColumn:
    """A fitted model's task column in X. An array has it where the training frame had it."""
    column = getattr(model, "task_column", None)
    if isinstance(column, str) and as_frame(X) is None:
        return getattr(model, "task_position_", column)
    return column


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
    names = column_names(table)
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
    if len(tasks) == 1:
        return np.array([positions.get(str(tasks.item()), UNKNOWN)])
    names, inverse = np.unique(tasks, return_inverse=True)
    return np.array([positions.get(str(name), UNKNOWN) for name in names.tolist()], int)[inverse]


def with_tasks(features: Array, tasks: Array, *, first: bool = False) -> Array:
    """The features with a task column: of dtype object if tasks are strings."""
    fits_float = tasks.dtype.kind == "i" and abs(tasks).max() < 2**53
    column = tasks.astype(float if fits_float else object)[:, None]
    return np.hstack([column, features] if first else [features, column])


def take_rows(X: Any, positions: Array) -> Any:
    """These rows of a table, as the same kind of table."""
    rows = as_table(X)[np.asarray(positions), :]
    return rows if isinstance(rows, np.ndarray) else rows.to_native()


def pair_sides(pairs: Any, widths: tuple[int, int]) -> list[Any]:
    """The two sides of pairs (n, 2, d), or two DataFrames. d is without or with the task column."""
    if isinstance(pairs, tuple | list) and len(pairs) == 2 and all(map(column_names, pairs)):
        if pairs[0].shape != pairs[1].shape:
            raise InputError(
                f"The pairs' two tables have the shapes {pairs[0].shape} and {pairs[1].shape}. "
                "Give each pair one row in both."
            )
        sides, shape = list(pairs), (len(pairs[0]), 2, pairs[0].shape[1])
    else:
        pairs = as_array(pairs)
        sides, shape = list(pairs.swapaxes(0, 1)) if pairs.ndim == 3 else [], pairs.shape
    if shape[1:] not in [(2, width) for width in widths]:
        also = f", or (n, 2, {widths[1]}) with the task column" if widths[0] < widths[1] else ""
        raise InputError(f"pairs must have shape (n, 2, {widths[0]}){also}, not {shape}.")
    return sides


def listing(values: Any, most: int = 8) -> str:
    """The first few values, for a message."""
    items = np.asarray(values, dtype=object).tolist()
    return ", ".join(map(repr, items[:most])) + (", ..." if len(items) > most else "")


def _check_finite(features: Array, names: Sequence[Any]) -> None:
    if max(features.max(), -features.min()) <= LARGEST_VALUE:
        return
    row, column = np.argwhere(~(np.abs(features) <= LARGEST_VALUE))[0].tolist()
    value = features[row, column]
    where = f"in row {row}, column {names[column]!r}"
    if np.isnan(value):
        raise InputError(
            f"X contains NaN {where}. Drop such rows, or impute them first, as mtml.Preprocessor "
            "does."
        )
    if np.isinf(value):
        raise InputError(f"X contains infinity {where}. Drop such rows, or clip the values.")
    raise InputError(f"X contains {value:g} {where}, too large to square. Rescale the column.")
