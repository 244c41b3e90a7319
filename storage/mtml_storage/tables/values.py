"""Checks a table's numbers: for codes of missing values, and against a model's training ranges."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml.data.corrupt import corrupt_cells
from mtml.data.examples import positions_by
from mtml.exceptions import InputError
from mtml_storage.tables import missing_codes
from mtml_storage.tables.cells import cell_text
from mtml_storage.tables.column_names import names_a_time
from mtml_storage.tables.names import count, listing, match_value, number_texts, quote
from mtml_storage.tables.ranges import Range, Ranges, TrainingRanges
from mtml_storage.tables.schema import Column, Schema

FEWEST_ROWS_TO_STOP = 20
_MOST_NOTES = 5
_YEARS, _UNIX_SECONDS = (1900, 2100), (6e8, 4e9)

#: Says where a row of a feature matrix is in its file, given its position and the column's name.
Locate = Callable[[int, str], str]


class CodeTally:
    """Empties the cells that hold codes, and counts them for the notes."""

    def __init__(self) -> None:
        self._cells: dict[float, Counter[str]] = defaultdict(Counter)

    def empty(self, values: np.ndarray, code: float, column: str) -> None:
        is_code = values == code
        self._cells[code][column] += int(is_code.sum())
        values[is_code] = np.nan

    def notes(self) -> list[str]:
        return [
            f"read {cell_text(code)} as missing in {listing(cells)} "
            f"({count(cells.total(), 'cell')}); if it is a real value, pass --as-is "
            f"{quote(','.join(cells)) if len(cells) <= 3 else 'with the columns'}"
            for code, cells in sorted(self._cells.items())[: 2 * _MOST_NOTES]
        ]


def clean_training_values(
    X: np.ndarray, schema: Schema, locate: Locate, earlier: Ranges | None = None
) -> tuple[Schema, list[str]]:
    """Set the codes and corrupt values in X to NaN, and stop at a possible ceiling.

    Parameters
    ----------
    X : ndarray
        The features of labelled rows. It is changed in place.
    schema : Schema
    locate : callable
    earlier : Ranges, optional
        If the rows are added to a model, the ranges of those that it was fitted on.

    Returns
    -------
    schema : Schema
        With the codes of each column.
    notes : list of str
    """
    columns, tally = dict(_checked_columns(schema)), CodeTally()

    def also(at: int) -> list[float]:
        seen = () if earlier is None else earlier.at(at)[:3]
        return [value for value in seen if not np.isnan(value)]

    lowest, highest = np.fmin.reduce(X), np.fmax.reduce(X)

    # The second pass finds a code in the columns where it is too rare to stand out.
    known = set(schema.codes)
    for _ in range(2):
        for at in (at for at in columns if lowest[at] < 0):
            column = columns[at]
            found = missing_codes.find_codes(X[:, at], column.name, known, also(at))
            for code in sorted({*found, *column.codes}):
                if code in X[:, at]:
                    tally.empty(X[:, at], code, column.name)
                    codes = tuple(sorted({*columns[at].codes, code}))
                    columns[at] = replace(column, codes=codes)
        all_found = {code for column in columns.values() for code in column.codes}
        if all_found <= known:
            break
        known |= all_found
    for at, column in columns.items():
        if not missing_codes.looks_like_a_ceiling(float(highest[at])):
            continue
        if (ceiling := missing_codes.find_ceiling(X[:, at], also(at))) is not None:
            row = int(np.argmax(X[:, at] == ceiling))
            raise _ceiling_error(ceiling, locate(row, column.name), column)
    updated = map(columns.get, schema.starts, schema.columns)
    notes = tally.notes() + _empty_corrupt_cells(X, columns, locate)
    return replace(schema, columns=tuple(updated)), notes


def _empty_corrupt_cells(X: np.ndarray, columns: dict[int, Column], locate: Locate) -> list[str]:
    """Set the values that would decide their column's scale alone to NaN, and name the first."""
    rows, features = np.nonzero(corrupt_cells(X) & np.isin(np.arange(X.shape[1]), list(columns)))
    if not len(rows):
        return []
    names = [columns[at].name for at in features[:_MOST_NOTES].tolist()]
    first = f"{locate(int(rows[0]), names[0])}: read {cell_text(X[rows[0], features[0]])}"
    others = f", and likewise {count(len(rows) - 1, 'more cell')}" if len(rows) > 1 else ""
    X[rows, features] = np.nan
    return [
        f"{first} as missing, since it lies far from all the column's other values{others}; if "
        f"such values are real, pass --as-is {quote(','.join(dict.fromkeys(names)))}"
    ]


@dataclass
class _FarRows:
    """For one task and each checked column, how many rows have a value, and how many a far one."""

    filled: np.ndarray
    far: np.ndarray
    example: np.ndarray


class NewValues:
    """Checks new rows against a model's training ranges, batch by batch.

    Parameters
    ----------
    schema : Schema
        Its `as_is` columns are not checked.
    ranges : TrainingRanges
    tasks : list of str
        The model's tasks.
    """

    def __init__(self, schema: Schema, ranges: TrainingRanges, tasks: Sequence[str]) -> None:
        self._ranges, self._tasks, self._known_codes = ranges, tasks, schema.codes
        self._columns = dict(_checked_columns(schema))
        compared = [
            at
            for at, column in self._columns.items()
            if not (ranges.scales_rows or _is_time(column.name, ranges.fitted.at(at)))
        ]
        self._compared = np.array(compared, int)
        self._with_codes = {at for at, column in self._columns.items() if column.codes}
        self._forget_rows()

    def fresh(self) -> Self:
        """The same checks for other rows, far sooner than the constructor could give them."""
        other = copy(self)
        other._forget_rows()
        return other

    def _forget_rows(self) -> None:
        self._codes = CodeTally()
        self._far: dict[str, _FarRows] = {}
        self._spellings: dict[str, str] = {}

    def clean(self, X: np.ndarray, tasks: np.ndarray, locate: Locate) -> None:
        """Set the codes in X to NaN, stop at a possible ceiling, and count the far values."""
        for task, rows in self._by_task(tasks):
            ranges, block = self._ranges.of_task(task), X[rows]
            self._stop_at_ceiling(block, ranges, rows, locate)
            counted = block.copy()
            for at, code in self._codes_in(block, ranges):
                self._codes.empty(block[:, at], code, self._columns[at].name)
                # A column in other units is full of odd values, which must not pass as codes.
                if missing_codes.looks_like_a_code(code) or code in self._known_codes:
                    counted[counted[:, at] == code, at] = np.nan
            self._count_far(task, counted, ranges)
            X[rows] = block

    def count_far(self, X: np.ndarray, tasks: np.ndarray) -> None:
        """Count the far values of rows that are clean already."""
        for task, rows in self._by_task(tasks):
            self._count_far(task, X[rows], self._ranges.of_task(task))

    def stop_if_far(self) -> None:
        """Refuse the rows so far, if most of a task's lie far outside a column's range."""
        for task, rows in self._far.items():
            if self._ranges.exempts_new_tasks and task not in self._tasks:
                continue
            is_mostly_far = (rows.filled >= FEWEST_ROWS_TO_STOP) & (2 * rows.far > rows.filled)
            if len(found := np.flatnonzero(is_mostly_far)):
                names = [self._columns[self._compared[at]].name for at in found]
                others = f" So do those of {listing(names[1:])}." if names[1:] else ""
                flag = quote(",".join(names)) if len(names) <= 3 else "with the columns, or '*'"
                raise InputError(
                    f"{self._describe(task, found[0])}.{others} If they are in other units, "
                    f"convert them; if they are right, pass --as-is {flag}"
                )

    def notes(self, least_share: float = 0.0) -> list[str]:
        """A column is named only if more than `least_share` of a task's values are far."""
        found = [
            (rows.far[at] / rows.filled[at], task, at)
            for task, rows in self._far.items()
            for at in np.flatnonzero(rows.far > least_share * rows.filled).tolist()
        ]
        found.sort(key=lambda entry: -entry[0])
        notes = [
            f"{self._describe(task, at)}; check the units" for _, task, at in found[:_MOST_NOTES]
        ]
        if len(found) > _MOST_NOTES:
            notes.append(f"{len(found) - _MOST_NOTES:,} more columns or tasks have such values")
        return self._codes.notes() + notes

    def _by_task(self, tasks: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """The positions of each task's rows, under the model's spelling of its name."""
        names, codes = number_texts(tasks)
        for code, rows in positions_by(codes):
            if (name := names[code]) not in self._spellings:
                at = match_value(name, self._tasks)
                self._spellings[name] = name if at is None else self._tasks[at]
            yield self._spellings[name], rows

    def _codes_in(self, X: np.ndarray, ranges: Ranges) -> Iterator[tuple[int, float]]:
        is_low = np.minimum(ranges.low, 0) > X
        for at in (
            self._columns.keys() & np.flatnonzero(is_low.any(axis=0)).tolist() | self._with_codes
        ):
            column, values, training = self._columns[at], X[:, at], ranges.at(at)
            is_suspect = (values < min(training.low, 0)) | np.isin(values, column.codes)
            for value in np.unique(values[is_suspect]).tolist():
                if value in column.codes or missing_codes.is_new_code(
                    value, column.name, training, self._known_codes
                ):
                    yield at, value

    def _stop_at_ceiling(
        self, X: np.ndarray, ranges: Ranges, rows: np.ndarray, locate: Locate
    ) -> None:
        is_high = 2 * ranges.high - ranges.low < X
        for at in sorted(self._columns.keys() & np.flatnonzero(is_high.any(axis=0)).tolist()):
            column, values = self._columns[at], X[:, at]
            high = np.unique(values[is_high[:, at]])
            # Among other high values, 99 is a temperature in Fahrenheit.
            for value in high.tolist() if len(high) == 1 else high[high > 100].tolist():
                if missing_codes.is_new_ceiling(value, ranges.at(at)):
                    row = int(rows[np.argmax(values == value)])
                    raise _ceiling_error(value, locate(row, column.name), column)

    def _count_far(self, task: str, X: np.ndarray, ranges: Ranges) -> None:
        values, is_far = X[:, self._compared], ranges.are_far(X)[:, self._compared]
        if task not in self._far:
            zeros = np.zeros(len(self._compared), int)
            self._far[task] = _FarRows(filled=zeros, far=zeros.copy(), example=1.0 * zeros)
        rows = self._far[task]
        rows.filled += np.count_nonzero(~np.isnan(values), axis=0)
        rows.far += is_far.sum(axis=0)
        found = np.flatnonzero(is_far.any(axis=0))
        rows.example[found] = values[is_far[:, found].argmax(axis=0), found]

    def _describe(self, task: str, position: int) -> str:
        rows, at = self._far[task], self._compared[position]
        training = self._ranges.of_task(task).at(at)
        return (
            f"in task {quote(task)}, {rows.far[position]:,} of "
            f"{count(int(rows.filled[position]), 'value')} of {quote(self._columns[at].name)}, "
            f"such as {rows.example[position]:.6g}, lie far outside the training range of "
            f"{training.low:.4g} to {training.high:.4g}"
        )


def _checked_columns(schema: Schema) -> Iterator[tuple[int, Column]]:
    """The columns of numbers that are not taken as written, by their feature's position."""
    as_is = set(schema.as_is)
    for at, column in zip(schema.starts, schema.columns, strict=True):
        if column.is_number and column.name not in as_is:
            yield at, column


def _is_time(name: str, training: Range) -> bool:
    """Time moves on, so that new rows lie past the training range as a matter of course."""
    is_whole = training.low.is_integer() and training.high.is_integer()
    spans = (_YEARS, _UNIX_SECONDS)
    looks_so = is_whole and any(low <= training.low <= training.high <= high for low, high in spans)
    return looks_so or names_a_time(name)


def _ceiling_error(value: float, where: str, column: Column) -> InputError:
    text = cell_text(value)
    return InputError(
        f"{where}: {text} lies far above the column's other values. If it means 'no value', pass "
        f"--missing {text}; if it is a real value or a ceiling, pass --as-is {quote(column.name)}"
    )
