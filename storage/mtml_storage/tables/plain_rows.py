"""Reads a few rows that need no interpretation, without making a table of them.

`RowStream` converts each column by itself, which for one wide row takes far longer than the
prediction. This module takes the usual case: the columns have the model's own names, numbers are
numbers, and categories and tasks are spelled as in training. It leaves all else to `RowStream`,
which also words every refusal. The values go through the same checks in both.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from mtml.data.frames import as_frame
from mtml.data.indicators import one_hot
from mtml.data.tasks import LARGEST_VALUE
from mtml_storage.tables.cells import PADDING, cell_text, parse_number
from mtml_storage.tables.ranges import TrainingRanges
from mtml_storage.tables.schema import Encoder, Schema
from mtml_storage.tables.values import NewValues

#: With more rows, converting whole columns is quicker.
MOST_ROWS = 100
_NUMBERS = {float, int, type(None)}


class CheckedRows(NamedTuple):
    X: np.ndarray
    tasks: np.ndarray
    notes: list[str]


class _Places(NamedTuple):
    header: list[Any]
    columns: np.ndarray
    task: int | None


class PlainRows:
    """Holds all that does not depend on the rows, so that a model needs only one."""

    def __init__(self, schema: Schema, tasks: Sequence[str], ranges: TrainingRanges) -> None:
        self.schema, self._tasks = schema, tasks
        self._values = NewValues(schema, ranges, tasks)
        self._names = [column.name for column in schema.columns]
        self._starts, self._width = np.array(schema.starts), len(schema.feature_names)
        self._numbers = np.flatnonzero([column.is_number for column in schema.columns])
        self._others = np.flatnonzero([not column.is_number for column in schema.columns]).tolist()
        self._missing = [found.value(".") for found in map(parse_number, schema.missing) if found]
        self._last_places: _Places | None = None

    def read(self, table: Any, task: str | None) -> CheckedRows | None:
        """The rows of a data frame or an array, or None if they are not few and plain."""
        if (found := self._cells(table)) is None:
            return None
        cells, task_cells = found
        X, tasks = self._features(cells), self._task_names(task, task_cells, len(cells))
        if X is None or tasks is None:
            return None
        encoder = Encoder(self.schema.columns, learning=False)
        encoder.count_gaps(X[:, self._starts])
        values = self._values.fresh()
        values.clean(X, tasks, lambda row, name: f"the data frame, row {row + 1}, column {name!r}")
        values.stop_if_far()
        return CheckedRows(X, tasks, encoder.notes() + values.notes())

    def _cells(self, table: Any) -> tuple[np.ndarray, np.ndarray | None] | None:
        """The model's columns in their order, and the task's column if there is one."""
        if isinstance(table, np.ndarray):
            fits = table.shape[1:] == (len(self._names),) and table.dtype.kind in "fiuO"
            return (table.astype(object), None) if fits and 0 < len(table) <= MOST_ROWS else None
        if is_pandas_dataframe(table):  # Wrapping a wide one would take as long as all the rest.
            frame, header = None, table.columns.tolist()
        elif (frame := as_frame(table)) is not None:
            header = frame.columns
        else:
            return None
        if not 0 < len(table) <= MOST_ROWS or (places := self._places(header)) is None:
            return None
        if frame is None:
            cells = table.to_numpy(object)
        else:
            cells = np.array([np.fromiter(row, object) for row in frame.rows()])
        return cells[:, places.columns], None if places.task is None else cells[:, places.task]

    def _places(self, header: list[Any]) -> _Places | None:
        """Where the header has the model's columns. The next rows will likely have the same."""
        if (last := self._last_places) and last.header == header:
            return last
        positions = {name: at for at, name in enumerate(header)}
        if len(positions) < len(header) or not positions.keys() >= set(self._names):
            return None
        columns = np.array([positions[name] for name in self._names])
        self._last_places = places = _Places(header, columns, positions.get(self.schema.task))
        return places

    def _features(self, cells: np.ndarray) -> np.ndarray | None:
        numbers = cells[:, self._numbers]
        if not set(map(type, numbers.flat)) <= _NUMBERS:
            return None
        try:
            numbers = numbers.astype(np.float64)
        except OverflowError:
            return None
        if (abs(numbers) > LARGEST_VALUE).any():
            return None
        for code in self._missing:
            numbers[numbers == code] = np.nan
        X = np.empty((len(cells), self._width))
        X[:, self._starts[self._numbers]] = numbers
        for at in self._others:
            column, start = self.schema.columns[at], self._starts[at]
            texts = self._texts(cells[:, at])
            if column.encoder or texts is None or not set(texts) <= {"", *column.levels}:
                return None
            levels = [column.levels.index(text) if text else None for text in texts]
            width = len(column.indicated)
            X[:, start : start + width] = one_hot(levels, len(column.levels))[:, -width:]
        return X

    def _task_names(self, task: str | None, cells: np.ndarray | None, n: int) -> np.ndarray | None:
        if task is not None:
            names: list[str] | None = [task] * n
        elif cells is not None:
            names = self._texts(cells)
        else:
            names = (
                [*self._tasks] * n if self.schema.task is None and len(self._tasks) == 1 else None
            )
        is_known = names is not None and all(name in self._tasks for name in names)
        return np.array(names, object) if is_known else None

    def _texts(self, cells: np.ndarray) -> list[str] | None:
        if not set(map(type, cells)) <= {str, bool, *_NUMBERS}:
            return None
        texts = [cell_text(cell).strip(PADDING) for cell in cells]
        return None if any(text in self.schema.missing for text in texts) else texts
