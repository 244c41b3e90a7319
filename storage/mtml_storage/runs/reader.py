"""Reads a run as of its last commit, also while it is being written."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mtml.exceptions import InputError, suggestion
from mtml.experiments.evaluation import SET_ASIDE
from mtml.experiments.splits import Split
from mtml.selection.held_out import HeldOut
from mtml.selection.scores import get_score, score_tasks
from mtml_storage.runs import predictions, schema, sources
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
    """A stored run, as `read_run` returns it.

    Attributes
    ----------
    config : dict
        The experiment as it was last run, with every default filled in.
    attributes : dict
        The whole record: the experiment, the checksums of its data, and the versions of its
        software.
    """

    def __init__(self, files: CheckedFiles) -> None:
        self._files = files
        self._cells = Table(files, "cells")
        self._splits = Table(files, "splits")
        kept = enumerate(self.datasets if self.keeps_predictions else ())
        self._predictions = {name: Table(files, f"{schema.PREDICTIONS}/{at}") for at, name in kept}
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

    @property
    def keeps_predictions(self) -> bool:
        """If so, the run holds its test rows' labels."""
        return self.attributes["settings"]["protocol"].get("keep_predictions", False)

    @property
    def has_set_aside(self) -> bool:
        """Whether its cells were also scored on rows that no split used."""
        return bool(self.attributes["settings"]["protocol"].get("set_aside"))

    @property
    def scores(self) -> list[str]:
        """The scores beside the errors: those stored, and any that the experiment added later."""
        protocols = (self.attributes["settings"]["protocol"], self.config["protocol"])
        return list(dict.fromkeys(name for p in protocols for name in p.get("scores", ())))

    @property
    def column_names(self) -> list[str]:
        """What is stored of each cell. A run that an earlier format began has fewer."""
        return list(self._cells.layout.columns)

    def sources(self) -> dict[str, bytes]:
        """The zip archives of code and experiment files that its executions name."""
        return sources.read(self._files)

    def title(self, dataset: str) -> str:
        """What to call a data set: a table goes by the name of its file."""
        files = (self.config.get("data") or {}).get("table")
        return self.datasets[dataset].get("title") or (files_title(files) if files else dataset)

    def cells(self, details: bool = False, scores: Sequence[str] = ()) -> "xr.Dataset":
        """List the results, with one row for each cell.

        Parameters
        ----------
        details : bool, default=False
            Whether to add the variable "details", with what each fit reported as JSON.
        scores : sequence of str, optional
            The names of further scores, to compute from the predictions that the run has kept.

        Returns
        -------
        xarray.Dataset
            Over the dimensions "cell" and "task", in an order that does not depend on scheduling.
        """
        import xarray as xr

        columns = self._cells.layout.columns
        rows = self.columns(*(name for name in columns if details or name != "details"))
        wanted = dict.fromkeys([*self.scores, *([scores] if isinstance(scores, str) else scores)])
        if added := [name for name in wanted if name not in columns]:
            self._add_scores(rows, added, set_aside=False)
            if self.has_set_aside:
                self._add_scores(rows, added, set_aside=True)
            columns = dict.fromkeys(rows, columns["error"]) | columns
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

    def predictions(self, **labels: Any) -> pd.DataFrame:
        """List the predictions that the run has kept.

        Parameters
        ----------
        **labels
            Which cells to take, as in ``predictions(method="forest", repeat=0)``. By default all.

        Returns
        -------
        pandas.DataFrame
            One row for each cell and test row. The column "row" counts the rows of the data from 0.
        """
        self._require_predictions("to read")
        cells = self.cells()
        cells = pd.DataFrame({name: cells[name].values for name in schema.CELL_LABELS})
        for name, value in labels.items():
            if name not in cells:
                raise InputError(f"cells have no label {name!r}: {suggestion(name, cells)}")
            cells = cells[cells[name] == value]
        frames = [
            predictions.as_frame(rows, self.datasets[name]).assign(key=key)
            for name, table in self._predictions.items()
            for key, rows in predictions.read_cells(table, set(cells["key"])).items()
        ]
        return cells.merge(pd.concat(frames or [cells[["key"]][:0]]), on="key")

    def held_out(
        self, dataset: str, keys: Collection[str], *, set_aside: bool = False
    ) -> dict[str, HeldOut]:
        """The kept predictions of a data set's cells: of their test rows, or of those set aside."""
        cells = {predictions.set_aside_key(key) if set_aside else key: key for key in keys}
        found = predictions.read_cells(self._predictions[dataset], cells)
        about = self.datasets[dataset]
        return {cells[name]: predictions.as_held_out(rows, about) for name, rows in found.items()}

    def without_predictions(self) -> set[str]:
        """The keys of the cells that have lost some of theirs to damage."""
        if not self.keeps_predictions:
            return set()
        keys, missing, cells = self.columns("key")["key"], {}, {}
        for prefix in ("", SET_ASIDE) if self.has_set_aside else ("",):
            counts, errors = self.columns(f"{prefix}n_test", f"{prefix}error").values()
            tested = np.where(np.isnan(errors), 0, counts).sum(axis=1)
            for key, count in zip(keys, tested, strict=True):
                name = predictions.set_aside_key(key) if prefix else key
                missing[name], cells[name] = count, key
        for table in self._predictions.values():
            for name, rows in predictions.read_cells(table, missing, ()).items():
                missing[name] -= len(rows["row"])
        return {cells[name] for name, count in missing.items() if count > 0}

    def _add_scores(self, rows: Rows, names: list[str], *, set_aside: bool) -> None:
        if any(get_score(name).needs_the_model for name in names):
            raise InputError(f"predictions do not suffice for {names}; run the experiment with it")
        self._require_predictions(f"to compute {names[0]} from")
        prefix = SET_ASIDE if set_aside else ""
        rows |= {prefix + name: np.full(rows["error"].shape, np.nan) for name in names}
        place = {key: at for at, key in enumerate(rows["key"]) if rows["status"][at] == schema.OK}
        for dataset, about in self.datasets.items():
            own = [self.tasks.index(task) for task in about["tasks"]]
            for key, held in self.held_out(dataset, place, set_aside=set_aside).items():
                scores, notes = score_tasks(names, held, len(own))
                for name, values in scores.items():
                    rows[prefix + name][place[key], own] = values
                if notes and "details" in rows:
                    details = json.loads(rows["details"][place[key]])
                    details["notes"] = details.get("notes", {}) | notes
                    rows["details"][place[key]] = json.dumps(details)

    def _require_predictions(self, purpose: str) -> None:
        if not self.keeps_predictions:
            raise InputError(
                f"{self._files.location} has no predictions {purpose}; run the experiment into "
                "another store, with keep_predictions = true under [protocol]"
            )

    def split(self, dataset: str, ratio: float, repeat: int) -> Split:
        """Give the rows that one split trained and tested on.

        Parameters
        ----------
        dataset : str
            The name of the data set. A table of your own is called "table".
        ratio : float
            The training size, as the experiment gave it: a share of the rows, or their number.
        repeat : int
            The repeat, counted from 0.

        Returns
        -------
        train, test : ndarray of int
            The positions of the rows, as a named tuple.
        """
        roles = self.roles(dataset, ratio, repeat)
        return Split(np.flatnonzero(roles == schema.TRAIN), np.flatnonzero(roles == schema.TEST))

    def set_aside(self, dataset: str, ratio: float, repeat: int) -> np.ndarray:
        """The numbers of the rows set aside on which that split's cells are scored."""
        return np.flatnonzero(self.roles(dataset, ratio, repeat) == schema.SET_ASIDE)

    def roles(self, dataset: str, ratio: float, repeat: int) -> np.ndarray:
        """What each row of the data set is in that split, by the codes of `schema`."""
        name = (dataset, float(ratio), int(repeat))
        if name not in self._split_places:
            raise InputError(f"the run has no split of {dataset} at {ratio:g}, repeat {repeat}")
        block, row = self._split_places[name]
        if self._roles is None or self._roles[0] != block:
            self._roles = (block, self._splits.read_chunk("role", block))
        return self._roles[1][row, : self.datasets[dataset]["rows"]]

    @property
    def split_names(self) -> list[SplitName]:
        """The data set, ratio and repeat of each stored split."""
        return list(self._split_places)

    @cached_property
    def _split_places(self) -> dict[SplitName, tuple[int, int]]:
        places: dict[SplitName, tuple[int, int]] = {}
        for block in range(len(self._splits.layout.blocks)):
            labels = (self._splits.read_chunk(c, block) for c in ("dataset", "ratio", "repeat"))
            names = zip(*(label.tolist() for label in labels), strict=True)
            places |= {name: (block, row) for row, name in enumerate(names)}
        return places


def datasets_of(plan: Mapping[str, Any], record: Mapping[str, Any]) -> list[str]:
    """The data sets of a stored plan. Before a run could gain some, a plan had all."""
    return plan.get("datasets") or list(record["datasets"])


def ratios_of(plan: Mapping[str, Any], dataset: str) -> list[float]:
    """The training sizes that a stored plan has for a data set."""
    return plan.get("own_ratios", {}).get(dataset, plan["ratios"])


def files_title(files: Sequence[str]) -> str:
    more = f" and {len(files) - 1} more" if len(files) > 1 else ""
    return PurePosixPath(files[0]).name + more


def read_run(target: Target) -> Run:
    """Open a run as a flat table of cells, with its splits and its record.

    The run may still be going on. Its files are checked against their checksums.

    Parameters
    ----------
    target : str or Path
        A folder, an ``s3://`` address or a packed zip file.

    Returns
    -------
    Run
        The run as of its last commit.
    """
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
