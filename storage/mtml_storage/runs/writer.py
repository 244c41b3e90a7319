"""Creates a run store, or takes one up again: under its lease, and after repairing any damage."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import islice
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml.experiments.splits import Split
from mtml_storage.runs import predictions, schema, sources
from mtml_storage.runs.reader import Run, SplitName
from mtml_storage.runs.table import Layout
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

    def add_splits(self, names: Iterable[SplitName], make: Callable[..., Split]) -> None:
        """Store those of the splits that are not stored yet."""
        layout, stored = self._splits.layout, self._split_places
        missing = (name for name in names if name not in stored)
        while batch := list(islice(missing, layout.block_rows)):
            rows = {column: layout.blank(column, len(batch)) for column in layout.columns}
            for row, name in enumerate(batch):
                rows["dataset"][row], rows["ratio"][row], rows["repeat"][row] = name
                train, test = make(*name)
                rows["role"][row, train], rows["role"][row, test] = schema.TRAIN, schema.TEST
            self._splits.append(rows)
        del self._split_places
        self._roles = None

    def reserve(self, cells: int) -> None:
        self._cells.reserve(cells)

    def add_cells(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Commit cells. A value per task comes in the order of its data set's tasks.

        "predictions" are a cell's test lines and their `HeldOut`.
        """
        for name, table in self._predictions.items():
            own_cells = (r for r in records if r["dataset"] == name and "predictions" in r)
            if parts := [predictions.as_rows(r["key"], *r["predictions"]) for r in own_cells]:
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
        chunks = tuple(f"{t.path(name)}/c/" for t in layouts for name in t.columns)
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
