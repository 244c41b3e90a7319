"""Adds to a table's labelled rows those without a label: its own, and those of further tables.

The labelled rows alone decide the columns, so the others are read like rows to predict.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.data.copies import are_copies_of
from mtml.data.unlabelled_rows import UNTIED, UnlabelledRows
from mtml_storage.options import ReadOptions
from mtml_storage.tables.cells import read_numbers
from mtml_storage.tables.groups import group_names, read_ids
from mtml_storage.tables.labelled import Part, are_labels
from mtml_storage.tables.names import (
    count,
    listing,
    match_value,
    number_texts,
    quote,
    respellings,
    value_key,
)
from mtml_storage.tables.new_rows import Rows, RowStream
from mtml_storage.tables.ranges import Ranges, TrainingRanges
from mtml_storage.tables.schema import Encoder, Schema, TableData
from mtml_storage.tables.source import check_size
from mtml_storage.tables.time_blocks import nearest_in_time
from mtml_storage.tables.values import NewValues

#: A few labelled rows span a narrow range, which some of many other rows are bound to leave.
_USUAL_FAR_SHARE = 0.1


def with_unlabelled(
    data: TableData,
    labelled: Sequence[Part],
    blanks: Sequence[Part],
    tables: Any,
    options: ReadOptions,
    *,
    ranges: TrainingRanges | None = None,
    task_name: str | None = None,
) -> TableData:
    """The same data with its unlabelled rows, if any of them can be used.

    Parameters
    ----------
    data : TableData
    labelled : list of Part
        The rows of `data` as they were read.
    blanks : list of Part
        The rows of the same tables that have no label.
    tables : list of paths or DataFrames
        Further tables, all of whose rows count as unlabelled.
    options : ReadOptions
    ranges : TrainingRanges, optional
        Those of the model, if the rows are added to one. By default, those of the labelled rows.
    task_name : str, optional
        The task of all rows, in place of a column.
    """
    if not (blanks or tables):
        return data
    ranges = ranges or TrainingRanges(
        fitted=Ranges.of(data.X), added={}, exempts_new_tasks=True, scales_rows=False
    )
    tasks, notes = sorted(set(data.tasks.tolist())), list[str]()
    parts = _read_blanks(blanks, data.schema, ranges, tasks, notes)
    named = sorted({*tasks, *(task for part in parts for task in set(part.tasks.tolist()))})
    # Files are opened together, since their names are told apart together.
    paths = [table for table in tables if not hasattr(table, "columns")]
    for given in [paths] * bool(paths) + [table for table in tables if hasattr(table, "columns")]:
        own = replace(options, labels=(), as_is=())  # The schema has those columns by name.
        stream = RowStream(given, data.schema, named, own, ranges=ranges, task_name=task_name)
        parts += _read_further(stream, data.schema, notes)
    notes = [*(note for part in blanks for note in part.source.notes), *notes]
    rows = None
    if parts:
        rows = _usable(_gathered(parts, data, labelled, tasks), data, notes)
    return replace(data, unlabelled=rows or None, notes=list(dict.fromkeys([*data.notes, *notes])))


def _read_blanks(
    blanks: Sequence[Part],
    schema: Schema,
    ranges: TrainingRanges,
    tasks: Sequence[str],
    notes: list[str],
) -> list[Rows]:
    """A remark or a line of totals has no label either, and must not stop the command."""
    encoder, values = Encoder(schema.columns, learning=False), NewValues(schema, ranges, tasks)
    parts = []
    for part in blanks:
        part.drop_rows(part.texts(schema.task, part.task_name) == "", "without a label or a task")
        part.drop_rows(
            _has_text_for_numbers(part, schema), "without a label, with text for numbers"
        )
        if part.batch:
            own = part.texts(schema.task, part.task_name)
            parts.append(rows := Rows(part.source, part.batch, encoder.encode(part), own))
            values.clean(rows.X, rows.tasks, rows.locate)
    found = encoder.notes() + values.notes(_USUAL_FAR_SHARE)
    notes += [f"among the unlabelled rows, {note}" for note in found]
    return parts


def _has_text_for_numbers(part: Part, schema: Schema) -> np.ndarray:
    found = np.zeros(len(part.batch), bool)
    for column in schema.columns if part.batch else ():
        if column.is_number and column.name in part.positions:
            found[read_numbers(part.cells(column.name), part.source, column.unit).text] = True
    return found


def _read_further(stream: RowStream, schema: Schema, notes: list[str]) -> Iterator[Rows]:
    n_rows, n_labels = 0, Counter[str]()
    for rows in stream:
        n_rows += len(rows.X)
        check_size(rows.source, n_rows, rows.X.shape[1])
        if schema.label in rows.positions:
            n_labels[rows.source.name] += int(are_labels(rows.values(schema.label), ()).sum())
        yield rows
    notes += [note for source in stream.sources for note in source.notes]
    notes += [f"among the unlabelled rows, {note}" for note in stream.value_notes(_USUAL_FAR_SHARE)]
    notes += [
        f"{name}: ignored the labels of {count(number, 'row')}, since the table was given as "
        "unlabelled; to learn from them, name it beside the other tables instead"
        for name, number in n_labels.items()
        if number
    ]


def _gathered(
    parts: list[Rows], data: TableData, labelled: Sequence[Part], known: list[str]
) -> UnlabelledRows:
    schema = data.schema
    tasks = _in_one_spelling(np.concatenate([part.tasks for part in parts]), known)
    # An id that the labelled rows do not repeat is no group yet, but these rows may repeat it.
    column = schema.group or schema.identifier
    ids = read_ids([*labelled, *parts], column) if column else np.full(0, "")
    if len(ids):
        ids = np.array(list(map(value_key, ids)), dtype=object)
        within = np.concatenate([data.tasks, tasks]) if schema.group_within_task else None
        people = number_texts(group_names(ids, within))[1]
    else:
        people = np.arange(len(data.X) + len(tasks))
    theirs, own = np.split(people, [len(data.X)])
    row_of = np.full(people.max() + 1, UNTIED)
    row_of[theirs] = np.arange(len(theirs))
    ties = row_of[own]
    if data.time_column is not None:
        nearest = nearest_in_time(labelled, parts, data.time_column, data.tasks, tasks)
        ties = np.where(ties == UNTIED, nearest, ties)
    return UnlabelledRows(np.concatenate([part.X for part in parts]), tasks, ties, own)


def _in_one_spelling(tasks: np.ndarray, known: list[str]) -> np.ndarray:
    """That of the labelled rows, or else the most frequent."""
    names, positions = number_texts(tasks)
    usual = respellings(Counter(tasks.tolist()))
    found = (match_value(name, known) for name in names)
    spelled = [
        usual.get(name, name) if at is None else known[at]
        for name, at in zip(names, found, strict=True)
    ]
    return np.array(spelled, dtype=object)[positions]


def _usable(rows: UnlabelledRows, data: TableData, notes: list[str]) -> UnlabelledRows:
    def without(is_left_out: np.ndarray, reason: str) -> UnlabelledRows:
        if not is_left_out.any():
            return rows
        notes.append(f"left out {count(int(is_left_out.sum()), 'unlabelled row')} {reason}")
        return rows[~is_left_out]

    rows = without(np.all(np.isnan(rows.X), axis=1), "without any measurement")
    # A copy would show a held-out row to the model, and says nothing that its original does not.
    is_copy = are_copies_of(rows.X, data.X, data.labels, data.tasks)
    rows = without(is_copy, "with a labelled copy")
    sizes = Counter(rows.tasks.tolist())
    lone = [task for task in rows.other_tasks(data.tasks.tolist()) if sizes[task] == 1]
    where = quote(data.schema.task or "task")
    return without(np.isin(rows.tasks, lone), f"whose {where} no other row has: {listing(lone)}")
