"""Creates a run store, or takes one up again: under its lease, and after repairing any damage."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from mtml.exceptions import InputError
from mtml_storage.runs import predictions, schema, sources
from mtml_storage.runs.reader import Run, SplitName
from mtml_storage.runs.table import Column, Layout, Table
from mtml_storage.store import lease
from mtml_storage.store.arrays import METADATA, group_attributes, group_metadata
from mtml_storage.store.checkpoints import Checkpoints
from mtml_storage.store.drafts import is_draft
from mtml_storage.store.locations import Location, Target, locate
from mtml_storage.store.manifest import CheckedFiles, DamagedStoreError, is_key
from mtml_storage.store.whole import encode_store, header, is_vacant, read_header

Attributes = dict[str, Any]
# Takes the stored record, or None for a new store. Returns the record to store, or refuses.
Describe = Callable[[Attributes | None], Attributes]


class RunWriter(Run):
    """A run that this process alone may add to."""

    def __init__(self, files: CheckedFiles) -> None:
        super().__init__(files)
        self._checkpoints = files.location.child(schema.CHECKPOINTS)
        self._checkpointed = {key.split("/")[0] for key in self._checkpoints.find()} - {METADATA}
        self.damage: list[str] = []
        self.cells_lost = 0

    def set_attributes(self, attributes: Attributes) -> None:
        state = {**self._files.manifest.state, "attributes": attributes}
        self._files.commit(_fixed_files(attributes), state)

    def keep_sources(self, archives: Mapping[str, bytes]) -> None:
        """Store those that are not stored yet. Their names stand for their contents."""
        sources.keep(self._files, archives)

    def add_splits(self, names: Iterable[SplitName], make: Callable[..., np.ndarray]) -> None:
        """Store those of the splits that are not stored yet. `make` gives the roles of one."""
        layout, stored = self._splits.layout, self._split_places
        missing = (name for name in names if name not in stored)
        while batch := list(islice(missing, layout.block_rows)):
            rows = {column: layout.blank(column, len(batch)) for column in layout.columns}
            for row, name in enumerate(batch):
                rows["dataset"][row], rows["ratio"][row], rows["repeat"][row] = name
                roles = make(*name)
                rows["role"][row, : len(roles)] = roles
            self._splits.append(rows)
        del self._split_places
        self._roles = None

    def reserve(self, cells: int) -> None:
        self._cells.reserve(cells)

    def add_cells(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Commit cells. A value per task comes in the order of its data set's tasks.

        "predictions" are a cell's test lines and their `HeldOut`, and "set_aside_predictions"
        are the same for the lines set aside.
        """
        for name, table in self._predictions.items():
            own_cells = (record for record in records if record["dataset"] == name)
            if parts := [part for record in own_cells for part in predictions.of_cell(record)]:
                table.append(predictions.joined(parts))
        layout = self._cells.layout
        position = {task: at for at, task in enumerate(self.tasks)}
        own = {name: [position[t] for t in data["tasks"]] for name, data in self.datasets.items()}
        rows = {name: layout.blank(name, len(records)) for name in layout.columns}
        for row, record in enumerate(records):
            for name in record.keys() & rows.keys():
                at = (row, own[record["dataset"]]) if layout.columns[name].axes else row
                rows[name][at] = record[name]
        self._cells.append(rows)

    def copy_cells(self, source: Run, keys: Collection[str]) -> None:
        """Commit these cells of another run, with their splits and kept predictions."""
        self.add_splits(source.split_names, source.roles)
        names = {*keys, *map(predictions.set_aside_key, keys)}
        for dataset, table in source._predictions.items():
            for rows in table.blocks():
                is_wanted = pd.Index(rows["key"]).isin(names)
                self._predictions[dataset].append({c: v[is_wanted] for c, v in rows.items()})
        rows = source.columns(*source.column_names)
        is_wanted = pd.Index(rows["key"]).isin(keys)
        rows = {name: values[is_wanted] for name, values in rows.items()}
        self._cells.append(self._cells.layout.fitted(rows, _places(source.tasks, self.tasks)))

    def load_checkpoints(self, job: str) -> dict[str, dict[str, np.ndarray]]:
        return self._checkpoints_of(job).load_all() if job in self._checkpointed else {}

    def save_checkpoint(self, job: str, key: str, snapshot: Mapping[str, np.ndarray]) -> None:
        if job not in self._checkpointed:
            self._checkpoints.put(dict.fromkeys((METADATA, f"{job}/{METADATA}"), group_metadata()))
            self._checkpointed.add(job)
        self._checkpoints_of(job).save(key, snapshot)

    def discard_checkpoints(self, jobs: Iterable[str]) -> None:
        for job in self._checkpointed.intersection(jobs):
            self._checkpoints_of(job).discard()
            self._checkpointed.remove(job)
            if not self._checkpointed:
                self._checkpoints.delete([METADATA])

    def finish(self) -> None:
        """Cut the arrays to the rows that they hold, and drop the last checkpoints."""
        self.reserve(0)
        self.discard_checkpoints(self._checkpointed)

    def _checkpoints_of(self, job: str) -> Checkpoints:
        return Checkpoints(self._checkpoints.child(job))

    def _repair(self) -> None:
        files, location = self._files, self._files.location
        damage = files.damage()
        if damage or files.interrupted:
            files.settle(damage)
            self.set_attributes(self.attributes)
            sources.drop_damaged(files, damage)
            self._splits.repair(damage)
            for table in self._predictions.values():
                table.repair(damage)
            self.cells_lost = self._cells.repair(damage) + len(self.without_predictions())
            self.damage = list(damage.values())
        layouts = [
            table.layout for table in (self._cells, self._splits, *self._predictions.values())
        ]
        chunks = tuple(
            f"{t.path(name)}/c{mark}" for t in layouts for name in t.columns for mark in "/."
        )
        unlisted = set(location.find()) - files.manifest.files.keys()
        strays = (
            key for key in unlisted if (key.startswith(chunks) and is_key(key)) or is_draft(key)
        )
        location.delete(key for key in strays if not key.startswith(f"{lease.FOLDER}/"))


def stored_run(target: Target, describe: Describe) -> Run | None:
    """The run to add to, if there is one, unless `describe` refuses it. Writes nothing."""
    files = _accepted_files(locate(target), describe)
    return None if files.is_new else Run(files)


@contextmanager
def write_run(
    target: Target, describe: Describe, per_task: Sequence[str], scalars: Sequence[str]
) -> Iterator[RunWriter]:
    """Hold the run's lease. A store that is refused stays exactly as it was."""
    location = locate(target)
    _accepted_files(location, describe)
    with lease.hold(location) as held:
        files = _accepted_files(held.fenced, describe)
        stored = files.manifest.state.get("attributes")
        attributes = {**header(schema.KIND), **describe(stored)}
        if files.is_new:
            _create(files, attributes, per_task, scalars)
        writer = RunWriter(files)
        writer._repair()
        if _needs_room(writer, attributes, scalars):
            _enlarge(files, attributes, scalars)
            repaired, writer = writer, RunWriter(files)
            writer.damage, writer.cells_lost = repaired.damage, repaired.cells_lost
        if attributes != writer.attributes:
            writer.set_attributes(attributes)
        yield writer


def _accepted_files(location: Location, describe: Describe) -> CheckedFiles:
    files = CheckedFiles(location)
    stored = files.manifest.state.get("attributes")
    if stored is None and is_vacant(location):
        return files
    # A lost or torn root is written again from the manifest. One that was edited is not.
    if stored is None or (not files.is_new and group_attributes(location.get(METADATA))):
        if stored is None and (writer := lease.current_writer(location)):
            raise InputError(f"{location} is being written by {writer}; write elsewhere")
        read_header(location, schema.KIND)
        if stored is None:
            raise DamagedStoreError(location, list(files.damage().values()))
        files.get(METADATA)
    describe(stored)
    return files


def _create(
    files: CheckedFiles, attributes: Attributes, per_task: Sequence[str], scalars: Sequence[str]
) -> None:
    cells = schema.cell_layout(len(attributes["tasks"]), per_task, scalars)
    splits = schema.split_layout(max(data["rows"] for data in attributes["datasets"].values()))
    layouts = {"cells": cells, "splits": splits} | _prediction_layouts(attributes)
    tables, contents = {}, _fixed_files(attributes)
    for name, layout in layouts.items():
        tables[name], contents = asdict(layout), contents | layout.metadata()
    files.commit(contents, {"attributes": attributes, "tables": tables})


def _needs_room(run: Run, attributes: Attributes, scalars: Sequence[str]) -> bool:
    has_new_data = attributes["datasets"].keys() != run.datasets.keys()
    return has_new_data or not set(scalars) <= set(run.column_names)


def _enlarge(files: CheckedFiles, attributes: Attributes, scalars: Sequence[str]) -> None:
    """In one commit, make room for the tasks and rows of new data sets, and for new columns."""
    state, tasks = files.manifest.state, attributes["tasks"]
    cells, splits = Table(files, "cells"), Table(files, "splits")
    columns = dict.fromkeys(scalars, Column("float64")) | {
        name: replace(column, axes={"task": len(tasks)}) if column.axes else column
        for name, column in cells.layout.columns.items()
    }
    wider = schema.split_layout(max(data["rows"] for data in attributes["datasets"].values()))
    rewritten = {
        "cells": cells.rewritten(
            replace(cells.layout, columns=columns), _places(state["attributes"]["tasks"], tasks)
        ),
        "splits": splits.rewritten(wider, np.arange(splits.layout.columns["role"].axes["row"])),
    }
    for name, layout in _prediction_layouts(attributes).items():
        if name not in state["tables"]:
            rewritten[name] = (layout, layout.metadata())
    tables, contents = dict(state["tables"]), _fixed_files(attributes)
    for name, (layout, table_files) in rewritten.items():
        tables[name], contents = asdict(layout), contents | table_files
    obsolete = [*cells.layout.chunk_keys(), *splits.layout.chunk_keys()]
    files.commit(contents, {**state, "attributes": attributes, "tables": tables}, obsolete)


def _places(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    return pd.Index(among).get_indexer(names)


def _fixed_files(attributes: Attributes) -> dict[str, bytes]:
    tasks = {"task": (("task",), np.array(attributes["tasks"], dtype=object))}
    kept = list(_prediction_layouts(attributes))
    groups = ["splits", *kept, *[schema.PREDICTIONS] * bool(kept)]
    root = {f"{group}/{METADATA}": group_metadata() for group in groups}
    return encode_store(schema.KIND, tasks, {}) | {METADATA: group_metadata(attributes)} | root


def _prediction_layouts(attributes: Attributes) -> dict[str, Layout]:
    if not attributes["settings"]["protocol"].get("keep_predictions"):
        return {}
    return {
        f"{schema.PREDICTIONS}/{at}": schema.prediction_layout(at, len(data["classes"]))
        for at, data in enumerate(attributes["datasets"].values())
    }
