"""How a table's columns become features: what a model remembers in order to read new tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from mtml.data.copies import count_copies
from mtml.data.examples import group_codes
from mtml.data.indicators import indicator_names, one_hot
from mtml.data.tasks import LARGEST_VALUE
from mtml.data.unlabelled_rows import UnlabelledRows, with_blanks
from mtml.exceptions import InputError
from mtml.text.network import EncoderWeights
from mtml_storage.tables.cells import (
    MISSING_MARKS,
    cell_text,
    explain_text,
    read_numbers,
    read_plain_row,
)
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import count, listing, match_value, number_texts, quote


@dataclass(frozen=True)
class Column:
    """A column that gives features: one number, an indicator for each level, or an embedding."""

    name: str
    levels: tuple[str, ...] = ()
    unit: str = ""
    optional: bool = False  # one of the training tasks had no value in it
    codes: tuple[float, ...] = ()  # numbers such as -999 that meant "no value" in training
    encoder: EncoderWeights | None = None  # of a column of free text

    @property
    def is_number(self) -> bool:
        return not self.levels and self.encoder is None

    @property
    def indicated(self) -> tuple[str, ...]:
        """Of two levels, one indicator says all."""
        return self.levels[1:] if len(self.levels) == 2 else self.levels

    @property
    def feature_names(self) -> list[str]:
        if self.encoder:
            return self.encoder.feature_names(self.name)
        return indicator_names(self.name, self.indicated)


@dataclass(frozen=True)
class Schema:
    """The role of each column that is used."""

    label: str
    task: str | None
    group: str | None
    identifier: str | None
    columns: tuple[Column, ...]
    missing: tuple[str, ...] = ()
    numbered_columns: int = 0  # how many there were, if the training table had no header
    single_quotes: bool = True  # whether they enclose a cell, or else belong to its text
    as_is: tuple[str, ...] = ()  # the columns that are taken as written
    group_within_task: bool = False  # whether each task numbers its groups afresh
    outcome: Column | None = None  # the label, if it is a number to predict

    @property
    def is_numeric(self) -> bool:
        return self.outcome is not None

    @property
    def codes(self) -> set[float]:
        """The numbers that meant "no value" in any training column."""
        return {code for column in self.columns for code in column.codes}

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def starts(self) -> list[int]:
        """The position of each column's first feature."""
        return [0, *accumulate(len(column.feature_names) for column in self.columns[:-1])]


@dataclass(frozen=True)
class Origins:
    """Where each row came from: the file's name, the row's number in it, and its id if any."""

    files: np.ndarray
    rows: np.ndarray
    ids: np.ndarray
    texts: np.ndarray | None = None  # what its columns of free text hold

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}


@dataclass(frozen=True)
class TableData:
    """Labelled rows as arrays.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
        NaN where a value is missing.
    labels, tasks : ndarray of str
        With the goal regression, the labels are floats.
    groups : ndarray of str or None
        Rows with one value must stay on one side of a split: a patient's, or a block of time.
    schema : Schema
    origins : Origins
    notes : list of str
        The rules that were used.
    people : ndarray of str or None
        The groups that the schema's group column gives, whether or not blocks of time join them.
    time_column : str or None
        The column by whose dates the groups were cut, if they are blocks of time.
    unlabelled : UnlabelledRows or None
        The features `X` and the `tasks` of the rows without a label, if they were asked for.
    """

    X: np.ndarray
    labels: np.ndarray
    tasks: np.ndarray
    groups: np.ndarray | None
    schema: Schema
    origins: Origins
    notes: list[str]
    people: np.ndarray | None = None
    time_column: str | None = None
    unlabelled: UnlabelledRows | None = None

    def with_copies_noted(self) -> "TableData":
        """For rows that will be split. The search is slow on a large table, so reading skips it."""
        if not (copies := count_copies(self.X, self.labels, self.tasks)):
            return self
        note = (
            f"{copies:,} of the {len(self.X):,} rows are copies of an earlier row; each stays on "
            "its original's side of every split"
        )
        return replace(self, notes=[*self.notes, note])

    def with_unlabelled_rows(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """Put the labelled and the unlabelled rows together, as the default classifier takes them.

        Returns
        -------
        X, labels, tasks, groups : ndarray
            The labelled rows come first, and the others have the label None. `groups` may be None.
        """
        if not (rows := self.unlabelled):
            return self.X, self.labels, self.tasks, self.groups
        groups = group_codes(self.groups, self.X)
        return (
            np.concatenate([self.X, rows.X]),
            with_blanks(self.labels, len(self.X) + len(rows)),
            np.concatenate([self.tasks, rows.tasks]),
            None if groups is None else np.concatenate([groups, rows.groups(groups)]),
        )

    @property
    def feature_names(self) -> list[str]:
        return self.schema.feature_names


class Encoder:
    """Turns batches into feature matrices, and counts what it had to leave missing."""

    def __init__(self, columns: Sequence[Column], *, learning: bool) -> None:
        self._columns, self._learning = columns, learning
        self._gaps: Counter[str] = Counter()
        self._text_problems: Counter[tuple[str, str]] = Counter()
        self._unseen: dict[str, set[str]] = defaultdict(set)

    def encode(self, part: Part) -> np.ndarray:
        """The features of some rows, NaN where a cell or a whole column is missing."""
        plain = self._plain_numbers(part) if len(part.batch) == 1 else {}
        blocks = [
            plain[column.name] if column.name in plain else self._features(part, column)
            for column in self._columns
        ]
        X = np.hstack(blocks)
        self.count_gaps(X[:, [0, *accumulate(block.shape[1] for block in blocks[:-1])]])
        return X

    def count_gaps(self, first_features: np.ndarray) -> None:
        """Count the missing values, given the first feature of each column."""
        gaps = np.isnan(first_features).sum(axis=0)
        for at in np.flatnonzero(gaps).tolist():
            self._gaps[self._columns[at].name] += int(gaps[at])

    def notes(self) -> list[str]:
        notes = [
            f"{quote(name)} has values that training did not have, which count as missing: "
            + listing(sorted(values))
            for name, values in self._unseen.items()
        ]
        notes += [
            f"{quote(name)} has {count(number, 'text')} {problem}"
            for (name, problem), number in self._text_problems.items()
        ]
        if self._gaps:
            worst = [f"{gaps:,} in {quote(name)}" for name, gaps in self._gaps.most_common(6)]
            others = len(self._gaps) - len(worst)
            notes.append(
                f"filled {count(self._gaps.total(), 'missing value')} with the column's training "
                f"mean: {', '.join(worst)}" + (f" and {others:,} more columns" if others else "")
            )
        return notes

    def _features(self, part: Part, column: Column) -> np.ndarray:
        if column.name not in part.positions:
            return np.full((len(part.batch), len(column.feature_names)), np.nan)
        if column.encoder:
            return self._embeddings(part, column, column.encoder)
        return (self._indicators if column.levels else self._numbers)(part, column)

    def _plain_numbers(self, part: Part) -> dict[str, np.ndarray]:
        """The numbers of a single row, read all at once, unless one of them needs a closer look."""
        names = [c.name for c in self._columns if c.is_number and c.name in part.positions]
        values = read_plain_row([part.cells(name) for name in names], part.source)
        if values is None or (abs(values) > LARGEST_VALUE).any():
            return {}
        return dict(zip(names, values.reshape(-1, 1, 1), strict=True))

    def _embeddings(self, part: Part, column: Column, encoder: EncoderWeights) -> np.ndarray:
        texts = part.values(column.name)
        is_filled = texts != ""
        embedded = encoder.embed(texts[is_filled].tolist(), part.source.options.encoder)
        for problem, number in embedded.problems().items():
            self._text_problems[column.name, problem] += number
        block = np.full((len(texts), encoder.width), np.nan)
        block[is_filled] = embedded.vectors
        return block

    def _indicators(self, part: Part, column: Column) -> np.ndarray:
        values, inverse = number_texts(part.values(column.name))
        positions = [match_value(value, column.levels) for value in values]
        for value, position in zip(values, positions, strict=True):
            if value in MISSING_MARKS and not part.source.marks_missing:
                self._note_missing_mark(part, column, value, is_kept=position is not None)
            elif value and position is None and len(self._unseen[column.name]) < 100:
                self._unseen[column.name].add(value)
        rows = one_hot(positions, len(column.levels))
        return rows[inverse, -len(column.indicated) :]

    def _note_missing_mark(self, part: Part, column: Column, mark: str, is_kept: bool) -> None:
        where = f"{quote(mark)} in {quote(column.name)}"
        if not is_kept:
            flag = " (--categorical keeps it as a category)" if self._learning else ""
            part.source.note(f"read {where} as missing{flag}")
        elif self._learning:
            part.source.note(f"{where} is a category; if it means no value, pass --missing {mark}")

    def _numbers(self, part: Part, column: Column) -> np.ndarray:
        source, cells = part.source, part.cells(column.name)
        name = source.header[part.positions[column.name]]
        numbers = read_numbers(cells, source, column.unit)

        def refuse(index: Any, problem: str) -> InputError:
            value = quote(cell_text(cells[int(index)].as_py()))
            return InputError(f"{source.cell(part.batch.rows[index], name)}: {value} {problem}")

        if len(numbers.text):
            first, others = int(numbers.text[0]), len(numbers.text) - 1
            problem = explain_text(cells[first].as_py(), column.unit)
            problem += ". If it means no value, empty it or declare it with --missing"
            if self._learning:
                problem += ". To keep it as it is, use --categorical or --ignore on the column"
            if others:
                problem += f" ({count(others, 'more cell')} there cannot be read either)"
            raise refuse(first, problem)
        if self._learning and numbers.without_unit is not None:
            raise refuse(
                numbers.without_unit, f"has no unit, but the column is in {column.unit!r}; add it"
            )
        if numbers.ambiguous is not None:
            raise refuse(
                numbers.ambiguous,
                "may have a decimal mark or a thousands separator; name the decimal mark with "
                "--decimal . or --decimal ,",
            )
        if (too_large := abs(numbers.values) > LARGEST_VALUE).any():
            raise refuse(too_large.argmax(), "is infinite or too large; correct or empty the cell")
        if numbers.thousands:
            source.note(f"read {quote(name)} as having thousands separators (--decimal decides)")
        if len(numbers.at_limit):
            example = quote(cells[int(numbers.at_limit[0])].as_py())
            if not any(f"{quote(name)} at their limit" in note for note in source.notes):
                source.note(f"read cells like {example} in {quote(name)} at their limit")
        return numbers.values[:, None]
