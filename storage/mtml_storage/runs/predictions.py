"""Cells' predictions of their test rows, to and from the rows of a table."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mtml.selection.held_out import HeldOut
from mtml_storage.runs.table import Rows, Table

_FIELDS = {"task_code": "tasks", "label": "labels", "prediction": "predicted"}
_GRADED = {"probability": "probabilities", "decision": "decisions"}


def set_aside_key(key: str) -> str:
    """What a cell's predictions of the rows set aside are kept under."""
    return f"{key}/set_aside"


def of_cell(record: Mapping[str, Any]) -> Iterator[Rows]:
    """The rows to keep of a cell's record, which has each kind as its lines and their `HeldOut`."""
    if "predictions" in record:
        yield as_rows(record["key"], *record["predictions"])
    if "set_aside_predictions" in record:
        yield as_rows(set_aside_key(record["key"]), *record["set_aside_predictions"])


def as_rows(key: str, lines: np.ndarray, held: HeldOut) -> Rows:
    absent = np.full((len(lines), held.n_classes), np.nan)
    fields = _FIELDS | _GRADED if held.n_classes else _FIELDS
    found = {column: getattr(held, name) for column, name in fields.items()}
    rows = {column: absent if values is None else values for column, values in found.items()}
    return {"key": np.full(len(lines), key, object), "row": lines, **rows}


def as_held_out(rows: Rows, dataset: Mapping[str, Any]) -> HeldOut:
    """`dataset` is what the run's record says of it."""
    known: dict[str, Any] = {name: rows[column] for column, name in _FIELDS.items()}
    known |= {name: rows[c] for c, name in _GRADED.items() if _has(rows, c)}
    shared = dataset["label_compatible"]
    return HeldOut(n_classes=len(dataset["classes"]), shares_labels=shared, **known)


def as_frame(rows: Rows, dataset: Mapping[str, Any]) -> pd.DataFrame:
    """With the names of tasks and classes."""
    tasks, classes = (np.array(dataset[name], dtype=object) for name in ("tasks", "classes"))
    columns = {"row": rows["row"], "task": tasks[rows["task_code"]]}
    for name in ("label", "prediction"):
        columns[name] = classes[rows[name]] if len(classes) else rows[name]
    for kind in (kind for kind in _GRADED if _has(rows, kind)):
        columns |= {f"{kind}_{name}": rows[kind][:, at] for at, name in enumerate(classes)}
    return pd.DataFrame(columns)


def read_cells(
    table: Table, keys: Collection[str], columns: Iterable[str] = (*_FIELDS, *_GRADED)
) -> dict[str, Rows]:
    """The rows of each of these cells that has some.

    They are committed before their cell, so after a crash some are there twice.
    """
    columns = [name for name in columns if name in table.layout.columns]
    pieces: dict[str, list[Rows]] = defaultdict(list)
    for block in range(len(table.layout.blocks)):
        stored = pd.Series(table.read_chunk("key", block))
        places = {key: own for key, own in stored.groupby(stored).indices.items() if key in keys}
        rows = {name: table.read_chunk(name, block) for name in ("row", *columns) if places}
        for key, own in places.items():
            pieces[key].append({name: values[own] for name, values in rows.items()})
    return {key: _latest(joined(parts)) for key, parts in pieces.items()}


def joined(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _has(rows: Rows, column: str) -> bool:
    return column in rows and not np.isnan(rows[column]).any()


def _latest(rows: Rows) -> Rows:
    from_the_end = np.unique(rows["row"][::-1], return_index=True)[1]
    return {name: values[::-1][from_the_end] for name, values in rows.items()}
