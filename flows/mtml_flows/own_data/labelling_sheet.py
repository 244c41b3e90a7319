"""Lays the suggested rows out as they were read, with an empty column for their labels."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mtml_flows.own_data.suggesting import Candidates
from mtml_storage.tables.cells import is_text, read_numbers
from mtml_storage.tables.labelled import Part, joint_header
from mtml_storage.tables.names import match_columns
from mtml_storage.tables.new_rows import task_column


def labelling_sheet(found: Candidates, chosen: np.ndarray, *, typed: bool) -> pa.RecordBatch:
    """The rows in the order of `chosen`. `typed` makes numbers of the features' texts."""
    sources = list({id(part.source): part.source for part in found.parts}.values())
    header, schema = joint_header(sources), found.schema
    is_chosen = np.isin(np.arange(len(found.rows)), chosen)
    ends = np.cumsum([len(part.batch) for part in found.parts])
    parts = [
        replace(part, batch=part.batch.filter(own))
        for part, own in zip(found.parts, np.split(is_chosen, ends[:-1]), strict=True)
        if own.any()
    ]
    task = task_column(schema) if found.has_tasks else None
    numbers = [column.name for column in schema.columns if column.is_number and typed]
    places = match_columns([schema.label, *filter(None, [task]), *numbers], header, sources[0])
    spelled = {name: header[at] for name, at in places.items()}
    are_numbers = {spelled.get(name) for name in numbers}
    order = np.argsort(np.argsort(chosen))
    columns = {name: _cells(parts, name, name in are_numbers).take(order) for name in header}
    # A file's name, or --task-name, would not tell the tasks of this file's rows.
    if task and (found.names_tasks or not all(spelled.get(task) in p.positions for p in parts)):
        columns[spelled.get(task, task)] = pa.array(found.tasks[chosen], pa.string())
    columns[spelled.get(schema.label, schema.label)] = pa.nulls(len(chosen), pa.string())
    return pa.record_batch(list(columns.values()), names=list(columns))


def _cells(parts: list[Part], column: str, as_numbers: bool) -> pa.Array:
    if all(column in part.positions for part in parts):
        cells = [part.cells(column) for part in parts]
        if as_numbers and any(map(is_text, cells)):
            read = [read_numbers(part.cells(column), part.source) for part in parts]
            # As a number, a cell such as `75 kg` or `<4.5` would lose a part.
            if not any(own.unit or len(own.at_limit) or len(own.text) for own in read):
                return pa.array(np.concatenate([own.values for own in read]), from_pandas=True)
        if len({own.type for own in cells}) == 1:
            return pa.concat_arrays(cells)
    return pa.array(np.concatenate([part.texts(column) for part in parts]), pa.string())
