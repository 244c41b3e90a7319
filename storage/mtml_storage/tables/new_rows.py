"""Reads further tables the way a model's training table was read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.options import ReadOptions
from mtml_storage.tables.folders import TASK_OF_FILES, task_names
from mtml_storage.tables.formats import open_sources
from mtml_storage.tables.label_files import attach_labels
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import (
    column_key,
    listing,
    match_columns,
    match_value,
    select_columns,
    suggestion,
)
from mtml_storage.tables.ranges import TrainingRanges
from mtml_storage.tables.schema import Encoder, Schema
from mtml_storage.tables.source import Source
from mtml_storage.tables.typed import spread_vectors
from mtml_storage.tables.values import NewValues


@dataclass
class Rows(Part):
    """A batch of a table, with its features and the names of its rows' tasks."""

    X: np.ndarray
    tasks: np.ndarray

    def locate(self, position: int, column: str) -> str:
        return self.source.cell(self.batch.rows[position], column)


class RowStream:
    """The rows of some tables in batches, read and checked for a model.

    Parameters
    ----------
    tables : path, list of paths or DataFrame
    schema, tasks
        The model's.
    options : ReadOptions
    ranges : TrainingRanges, optional
        What the values are checked against.
    task_name : str, optional
        The task of all rows, in place of a column.
    """

    def __init__(
        self,
        tables: Any,
        schema: Schema,
        tasks: Sequence[str],
        options: ReadOptions,
        *,
        ranges: TrainingRanges | None = None,
        task_name: str | None = None,
    ) -> None:
        self.sources = open_for(tables, schema, options)
        for source in self.sources:
            require_columns(
                source, [column.name for column in schema.columns if not column.optional]
            )
        self._schema = with_as_is(schema, options, self.sources)
        self._tasks, self._task_name = tasks, task_name
        self._encoder = Encoder(schema.columns, learning=False)
        self._values = NewValues(
            self._schema, ranges or TrainingRanges.unknown(len(schema.feature_names)), tasks
        )

    def __iter__(self) -> Iterator[Rows]:
        # The last batch waits for the verdict on all, so that a short table gives no output.
        batches = self._batches()
        held = next(batches)
        for rows in batches:
            yield held
            held = rows
        self._values.stop_if_far()
        yield held

    def notes(self) -> list[str]:
        """The rules that applied to the rows read so far."""
        return [note for source in self.sources for note in source.notes] + self.value_notes()

    def value_notes(self, least_share: float = 0.0) -> list[str]:
        """Those of the notes that are about missing and unusual values."""
        return self._encoder.notes() + self._values.notes(least_share)

    def _batches(self) -> Iterator[Rows]:
        for source, name in zip(self.sources, task_names(self.sources), strict=True):
            part = None
            for part in (Part(source, batch) for batch in source.batches):
                rows = Rows(
                    source, part.batch, self._encoder.encode(part), self._tasks_of(part, name)
                )
                self._values.clean(rows.X, rows.tasks, rows.locate)
                yield rows
            if part is None:
                raise InputError(f"{source} has a header but no rows")

    def _tasks_of(self, part: Part, file_name: str) -> np.ndarray:
        column = task_column(self._schema)
        is_single = self._schema.task is None and len(self._tasks) == 1
        if self._task_name is not None:
            name = self._task_name
        elif column and column in part.positions and not is_single:
            return part.texts(column, role="task")
        elif len(self._tasks) == 1:
            name = self._tasks[0]
        else:
            path = part.source.path  # A data frame and a stream have no folder.
            folder = path.resolve().parent.name if path.exists() else ""
            names = [part.source.sheet or "", file_name, folder]
            known = [name for name in names if match_value(name, self._tasks) is not None]
            if not known and self._schema.task:
                raise InputError(
                    f"{part.source} has no column {column!r} to tell each row's task; add it, or "
                    f"give --task-name with one of {listing(self._tasks)}"
                )
            name = known[0] if known else file_name
            part.source.note(f"its name makes it task {name!r} (--task-name chooses another)")
        return part.texts(None, name)


def with_as_is(schema: Schema, options: ReadOptions, sources: Sequence[Source]) -> Schema:
    """Add the columns that the options take as written, under the model's names for them."""
    header = list(dict.fromkeys(name for source in sources for name in source.header))
    given = select_columns(options.as_is, header, sources[0], "--as-is", header)
    named = list(schema.as_is)
    for source in sources:
        places = set(match_columns(given, source.header, source).values())
        named += [name for name, at in source.positions.items() if at in places]
    return replace(schema, as_is=tuple(dict.fromkeys([*named, *given])))


def open_for(tables: Any, schema: Schema, options: ReadOptions) -> list[Source]:
    """Open the tables, and find the schema's columns in each."""
    options = replace(
        options, missing=(*schema.missing, *options.missing), as_is=(*schema.as_is, *options.as_is)
    )
    roles = filter(None, [schema.label, task_column(schema), schema.identifier])
    names = list(dict.fromkeys([*(column.name for column in schema.columns), *roles]))
    wanted = [] if schema.numbered_columns else list(names)
    if schema.group and schema.group not in names:
        names.append(schema.group)
    levels = {column.name: column.levels for column in schema.columns}
    sources = open_sources(
        tables, wanted, options, single_quotes=schema.single_quotes, known_levels=levels
    )
    for source in sources:
        if source.numbered and schema.numbered_columns:
            _renumber(source, schema)
    attach_labels(sources, schema.label)
    matrices = [name.removesuffix("_1") for name in names if name.endswith("_1")]
    for source in sources:
        source.positions = match_columns(matrices, source.header, source)
        spread_vectors(source, source.positions.keys() - names)
        source.positions = match_columns(names, source.header, source)
    return sources


def task_column(schema: Schema) -> str | None:
    used = {column_key(name) for name in [schema.label, *(c.name for c in schema.columns)]}
    return schema.task or (None if TASK_OF_FILES in used else TASK_OF_FILES)


def _renumber(source: Source, schema: Schema) -> None:
    """Without a header, only the number of columns can tell that the label is left out."""
    names = [str(position + 1) for position in range(schema.numbered_columns)]
    others = [name for name in names if name != schema.label]
    if not source.numbered <= len(names) or len(source.header) < len(others):
        raise InputError(
            f"{source} has no header and {source.numbered} columns; give it the {len(names)} "
            "columns of the training table, or all but the label"
        )
    if len(source.header) < len(names):
        source.note(f"one column fewer than in training, taken to be the label, {schema.label}")
    elif source.numbered < len(names) and schema.label in names[:-1]:
        raise InputError(
            f"{source} has no header, and its rows end in a separator: remove that if the label's "
            "column is left out, or write ? after it for a missing value"
        )
    source.header = names if len(source.header) >= len(names) else others


def require_columns(source: Source, names: Sequence[str]) -> None:
    absent = [name for name in names if name not in source.positions]
    if absent and source.numbered:
        raise InputError(f"{source} has no header; add a row that names {listing(absent)}")
    if absent:
        taken = set(source.positions.values())
        spare = [name for at, name in enumerate(source.header) if at not in taken]
        raise InputError(
            f"{source} lacks the column {listing(absent)}{suggestion(absent[0], spare) or '.'} "
            "Rename or add it; an empty column counts as missing values"
        )
