"""Reads a run as of its last commit, also while it is being written."""

import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mtml.exceptions import InputError
from mtml.experiments.splits import Split
from mtml_storage.runs import schema
from mtml_storage.runs.table import Rows, Table
from mtml_storage.store import lease
from mtml_storage.store.locations import Location, Target, locate
from mtml_storage.store.manifest import CheckedFiles, DamagedStoreError
from mtml_storage.store.whole import read_header

if TYPE_CHECKING:
    import xarray as xr

SplitName = tuple[str, float, int]
_FIRST_COMMIT_SECONDS = 2.0


class Run:
    """A stored run: its cells as a flat table, their splits, and how they were made."""

    def __init__(self, files: CheckedFiles) -> None:
        self._files = files
        self._cells = Table(files, "cells")
        self._splits = Table(files, "splits")
        self._roles: tuple[int, np.ndarray] | None = None

    @property
    def attributes(self) -> dict[str, Any]:
        """The whole record: config, data, settings, plans, versions."""
        return self._files.manifest.state["attributes"]

    @property
    def config(self) -> dict[str, Any]:
        """The experiment as it was last run, with every default filled in."""
        return self.attributes["config"]

    @property
    def datasets(self) -> dict[str, dict[str, Any]]:
        """The checksum, size and tasks of each data set."""
        return self.attributes["datasets"]

    @property
    def tasks(self) -> list[str]:
        return self.attributes["tasks"]

    @property
    def methods(self) -> list[str]:
        """Every method that was ever planned, in the order given."""
        return list(self.attributes["settings"]["methods"])

    def cells(self, details: bool = False) -> "xr.Dataset":
        """One row for each cell, over (cell, task), in an order that scheduling cannot change."""
        import xarray as xr

        columns = self._cells.layout.columns
        rows = self.columns(*(name for name in columns if details or name != "details"))
        position = {name: at for at, name in enumerate([*self.methods, *self.datasets])}
        ranks = [np.array([position[n] for n in rows[column]]) for column in ("method", "dataset")]
        within = (rows["parameters"].astype(str), rows["draw"], rows["repeat"], rows["ratio"])
        order = np.lexsort((*within, *ranks))
        variables = {name: (("cell", *columns[name].axes), rows[name][order]) for name in rows}
        table = xr.Dataset(variables, coords={"task": self.tasks})
        return table.set_coords(list(schema.CELL_LABELS))

    def columns(self, *names: str) -> Rows:
        """These columns, with one row for each cell: a retry replaces the failure before it."""
        rows = self._cells.read({"key", "status", *names})
        successes_last = np.argsort(rows["status"] == schema.OK, kind="stable")
        latest = dict(zip(rows["key"][successes_last], successes_last, strict=True))
        kept = np.sort(np.fromiter(latest.values(), int, len(latest)))
        return {name: rows[name][kept] for name in names}

    def split(self, dataset: str, ratio: float, repeat: int) -> Split:
        """The numbers of the training and the test rows."""
        name = (dataset, float(ratio), int(repeat))
        if name not in self._split_places:
            raise InputError(f"the run has no split of {dataset} at {ratio:g}, repeat {repeat}")
        block, row = self._split_places[name]
        if self._roles is None or self._roles[0] != block:
            self._roles = (block, self._splits.read_chunk("role", block))
        roles = self._roles[1][row]
        return Split(np.flatnonzero(roles == schema.TRAIN), np.flatnonzero(roles == schema.TEST))

    @cached_property
    def _split_places(self) -> dict[SplitName, tuple[int, int]]:
        places: dict[SplitName, tuple[int, int]] = {}
        for block in range(len(self._splits.layout.blocks)):
            labels = (self._splits.read_chunk(c, block) for c in ("dataset", "ratio", "repeat"))
            names = zip(*(label.tolist() for label in labels), strict=True)
            places |= {name: (block, row) for row, name in enumerate(names)}
        return places


def read_run(target: Target) -> Run:
    """Open a run from a folder, an `s3://` address or a packed file, and check its files."""
    location = locate(target)
    try:
        return _read(location)
    except DamagedStoreError:
        if not lease.current_writer(location):
            raise
    time.sleep(_FIRST_COMMIT_SECONDS)  # The writer is just creating or repairing it.
    return _read(location)


def _read(location: Location) -> Run:
    read_header(location, schema.KIND)
    files = CheckedFiles(location)
    if damage := files.damage():
        repairable = bool(files.manifest.files)
        raise DamagedStoreError(location, list(damage.values()), repairable)
    return Run(files)
