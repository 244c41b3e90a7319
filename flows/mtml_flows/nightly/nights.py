"""Reads a folder's runs, each into one error and one time for every method and size."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from mtml.exceptions import InputError
from mtml.experiments.evaluation import SET_ASIDE
from mtml.experiments.protocol import SHARE
from mtml.selection import is_regression_score
from mtml_flows.report.formats import share
from mtml_flows.sweep.agenda import Agenda
from mtml_flows.sweep.changes import Conditions
from mtml_flows.sweep.compare import cell_work
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store import lease
from mtml_storage.store.locations import Target, locate

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_COLUMNS = ("status", "dataset", "method", "ratio", "cpu_seconds", "reference_seconds", "machine")
_NIGHTS_AT_ONCE = 4  # On S3, one night's requests are answered while another is summarised.


class Series(NamedTuple):
    """What one line of the page follows. `size` is in words, such as "10% training"."""

    dataset: str
    method: str
    size: str
    #: Whether the error is an RMSE, and not a share of wrong classes.
    is_regression: bool = False


class Point(NamedTuple):
    """Means over the cells of every setting. `work` is CPU time in units of the fixed work."""

    error: float
    work: float


@dataclass(frozen=True)
class Night:
    """A finished run. A method that has `failed` in a cell has no point at that size."""

    name: str
    conditions: Conditions
    points: dict[Series, Point]
    reference_seconds: float
    failed: list[str]

    @property
    def moment(self) -> str:
        """When it was due, if its name says so, and else when it started."""
        started = self.conditions.record["executions"][0]["started"]
        return self.name if _DATE.match(self.name) else started

    @property
    def date(self) -> str:
        return self.moment[:10]


@dataclass(frozen=True)
class History:
    """The nights in their order, and the reason why each of the others is left out."""

    nights: list[Night]
    left_out: dict[str, str]


def read_history(stores: Mapping[str, Target]) -> History:
    with ThreadPoolExecutor(_NIGHTS_AT_ONCE) as pool:
        # The context carries the record of how private the inputs are.
        futures = {n: pool.submit(copy_context().run, _read_night, n, stores[n]) for n in stores}
        nights: dict[str, Night] = {}
        left_out = {}
        try:
            for name, future in futures.items():
                try:
                    night = future.result()
                    nights.setdefault(night.name, night)  # A packed copy is the same night.
                except (InputError, PermissionError) as error:
                    # The page may be published, and the folder's place is no part of it.
                    left_out[name] = str(error).replace(str(stores[name]), "the run")
        finally:
            pool.shutdown(cancel_futures=True)
    return History(sorted(nights.values(), key=lambda night: (night.moment, night.name)), left_out)


def _read_night(name: str, store: Target) -> Night:
    location = locate(store)
    if lease.current_writer(location):
        raise InputError("unfinished: it is still being written")
    run = read_run(location)
    if (counts := Agenda(run.attributes, run).summary).missing:
        raise InputError(f"unfinished: {counts.missing} of its {counts.planned} cells are missing")
    # The summary of a report takes ten times as long, which is too much for a year of nights.
    reported = f"{SET_ASIDE}error" if run.has_set_aside else "error"
    columns = run.columns(reported, *(name for name in _COLUMNS if name in run.column_names))
    error = pd.DataFrame(columns.pop(reported)).mean(axis=1)
    cells = pd.DataFrame(columns)
    cells = cells.assign(error=error, work=cell_work(cells), failed=cells["status"] != OK)
    if cells["failed"].all():
        raise InputError("no cell has a result")
    means = cells.groupby(["dataset", "method", "ratio"])[["error", "work", "failed"]].mean()
    place = {method: at for at, method in enumerate(run.methods)}
    points, is_regression = {}, is_regression_score(run.config["protocol"]["scoring"])
    for row in sorted(means.reset_index().itertuples(), key=lambda row: place[row.method]):
        if not row.failed:  # A mean over fewer splits would look like a step.
            series = Series(row.dataset, row.method, _size(run, row.ratio), is_regression)
            points[series] = Point(row.error, row.work)
    return Night(
        name=name.removesuffix(".zip").removesuffix(".zarr"),
        conditions=Conditions.of(run, columns),
        points=points,
        reference_seconds=cells.reindex(columns=["reference_seconds"]).median().item(),
        failed=sorted(set(cells["method"][cells["failed"]])),
    )


def _size(run: Run, ratio: float) -> str:
    unit = run.config["protocol"].get("unit", SHARE)
    return f"{share(ratio)} training" if unit == SHARE else f"{unit.replace('_', ' ')}: {ratio:g}"
