"""Reads the rows of tasks that are to be added to a model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.options import ReadOptions
from mtml_storage.tables.folders import task_names
from mtml_storage.tables.groups import USUAL_FOLDS, GroupSearch
from mtml_storage.tables.labelled import Part, load, no_label_error, split_by_label
from mtml_storage.tables.names import count, listing, match_value, quote, suggestion
from mtml_storage.tables.new_rows import open_for, require_columns, task_column, with_as_is
from mtml_storage.tables.outcomes import with_outcomes
from mtml_storage.tables.ranges import TrainingRanges
from mtml_storage.tables.reading import gather
from mtml_storage.tables.schema import Origins, Schema, TableData
from mtml_storage.tables.source import Source
from mtml_storage.tables.time_blocks import with_time_blocks
from mtml_storage.tables.unlabelled import with_unlabelled
from mtml_storage.tables.values import NewValues

_FEWEST_NEW_GROUPS = 3  # A new task has few rows, and its folds shrink to fit them.


def read_new_tasks(
    tables: Any,
    *,
    schema: Schema,
    tasks: Sequence[str],
    classes: Collection[str],
    ranges: TrainingRanges,
    options: ReadOptions,
    task_name: str | None = None,
    unlabelled: Sequence[Any] | None = None,
) -> TableData:
    """Rows of further tasks, which may lack up to half of the model's columns.

    The arguments are those of `RowStream`, and the model's `classes`. The rows are grouped by the
    model's group column, or else by an id that repeats, and by time as in `read_table`.

    Rows without a label are left out, unless `unlabelled` is a list of further tables of such rows,
    which may be empty. Then no row needs a label.
    """
    schema = replace(schema, task=None if task_name else task_column(schema))
    sources, keeps = open_for(tables, schema, options), unlabelled is not None
    names = [column.name for column in schema.columns]
    for source in sources:
        has_few = 2 * len(source.positions.keys() & names) < len(names)
        require_columns(source, [schema.label] * (not keeps) + names * has_few)
        if schema.label not in source.positions:
            spare = set(source.header) - {source.header[at] for at in source.positions.values()}
            source.note(
                f"there is no column {quote(schema.label)}, so all its rows count as unlabelled"
                + suggestion(schema.label, spare)
            )
    schema = with_as_is(schema, options, sources)
    file_tasks = [task_name] * len(sources) if task_name else task_names(sources)
    known_classes = None if schema.is_numeric or schema.label in schema.as_is else classes
    parts = load(sources, file_tasks)
    parts, blanks = split_by_label(parts, schema.label, known_classes, keep_unlabelled=keeps)
    if not (parts or keeps):
        raise no_label_error(schema.label)
    data = _labelled_rows(sources, parts, schema, ranges) if parts else _no_rows(schema)
    values = NewValues(data.schema, ranges, tasks)
    if parts:
        values.count_far(data.X, data.tasks)
        values.stop_if_far()
    if not ranges.exempts_new_tasks:
        data.notes.extend(values.notes())
    data = with_unlabelled(
        data, parts, blanks, unlabelled or (), options, ranges=ranges, task_name=task_name
    )
    asked = {task for part in parts or blanks for task in part.texts(schema.task, part.task_name)}
    data = _without_other_known_tasks(data, tasks, sorted(asked))
    if rows := data.unlabelled:
        is_label_free = np.isin(rows.tasks, rows.other_tasks(data.tasks.tolist()))
        if is_label_free.any():  # No labelled row has vouched for their units.
            values.count_far(rows.X[is_label_free], rows.tasks[is_label_free])
            values.stop_if_far()
    elif not parts:
        reasons = "; ".join(note for note in data.notes if "left out" in note)
        raise InputError(f"{sources[0]} has no row to learn from ({reasons}); give more rows")
    return data


def _labelled_rows(
    sources: list[Source], parts: list[Part], schema: Schema, ranges: TrainingRanges
) -> TableData:
    if schema.outcome:
        parts = with_outcomes(parts, schema.outcome, schema.as_is)
    notes: list[str] = []
    unknown = [name for source in sources for name in _place_other_columns(source)]
    settled = {*(c.name for c in schema.columns), schema.label, schema.task, *schema.as_is}
    others = [
        name
        for name in dict.fromkeys([schema.identifier, *unknown])
        if name and name not in settled and any(name in part.positions for part in parts)
    ]
    if not all(schema.group in source.positions for source in sources):
        ungrouped = replace(schema, group=None, group_within_task=False)
        search = GroupSearch(parts, ungrouped, _FEWEST_NEW_GROUPS, notes)
        schema = search.apply(dict.fromkeys(others))
    data = gather(sources, parts, schema, notes, ranges.fitted)
    return with_time_blocks(data, parts, others, USUAL_FOLDS, keep_groups=True)


def _no_rows(schema: Schema) -> TableData:
    X, texts = np.empty((0, len(schema.feature_names))), np.empty(0, object)
    has_texts = any(column.encoder for column in schema.columns)
    origins = Origins(texts, np.empty(0, int), texts, texts if has_texts else None)
    return TableData(X, texts, texts, None, schema, origins, [])


def _without_other_known_tasks(
    data: TableData, known: Sequence[str], asked: Sequence[str]
) -> TableData:
    """A few rows without a label must not replace a task that the model has learned."""
    if (rows := data.unlabelled) is None:
        return data
    others = [
        task
        for task in rows.other_tasks(asked)
        if match_value(task, known) is not None and match_value(task, asked) is None
    ]
    if not (is_other := np.isin(rows.tasks, others)).any():
        return data
    note = (
        f"left out {count(int(is_other.sum()), 'unlabelled row')} of {listing(others)}, which the "
        "model has already"
    )
    return replace(data, unlabelled=rows[~is_other] or None, notes=[*data.notes, note])


def _place_other_columns(source: Source) -> list[str]:
    """Add the columns that the model does not know to the table's positions, and name them."""
    taken = set(source.positions.values())
    others = {name: at for at, name in enumerate(source.header) if at not in taken}
    source.positions = others | source.positions
    return list(others)
