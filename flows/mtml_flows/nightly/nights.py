"""Reads a folder's runs, each into one error and one time for every method and size."""

import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mtml.exceptions import InputError
from mtml_flows.report.results import read_results
from mtml_flows.sweep.changes import Conditions
from mtml_flows.sweep.compare import cell_work
from mtml_flows.sweep.plan import Schedule
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.store import lease
from mtml_storage.store.locations import Target, locate

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NIGHTS_AT_ONCE = 4  # On S3, one night's requests are answered while another is summarised.


class Series(NamedTuple):
    """What one line of the page follows. `size` is in words, such as "10% training"."""

    dataset: str
    method: str
    size: str


class Point(NamedTuple):
    """`work` is a cell's mean CPU time, in units of the fixed work."""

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
                    left_out[name] = str(error).replace(str(stores[name]), name)
        finally:
            pool.shutdown(cancel_futures=True)
    return History(sorted(nights.values(), key=lambda night: (night.moment, night.name)), left_out)


def _read_night(name: str, store: Target) -> Night:
    location = locate(store)
    if lease.current_writer(location):
        raise InputError("unfinished: it is still being written")
    run = read_run(location)
    all_results, failed = read_results(run)
    finished = {key for results in all_results for key in results.cells["key"]}
    _check_finished(run, finished | set(failed["key"]))
    if not all_results:
        raise InputError("no cell has a result")
    # A mean over fewer splits would look like a step.
    spoiled = set(failed[["dataset", "method", "ratio"]].itertuples(index=False, name=None))
    points, references = {}, list[float]()
    for results in all_results:
        cells = results.cells.assign(work=cell_work(results.cells))
        references += list(cells.get("reference_seconds", ()))
        for (method, ratio), work in (
            cells.groupby(["method", "ratio"], sort=False)["work"].mean().items()
        ):
            if (results.dataset, method, ratio) not in spoiled:
                series = Series(results.dataset, method, results.training(ratio))
                points[series] = Point(results.scores(method, ratio, "error").mean(), work)
    return Night(
        name=name.removesuffix(".zip").removesuffix(".zarr"),
        conditions=Conditions.of(run),
        points=points,
        reference_seconds=float(np.median(references)) if references else np.nan,
        failed=list(failed["method"].unique()),
    )


def _check_finished(run: Run, settled: set[str]) -> None:
    planned = [cell.key for cell in Schedule(run.attributes).cells()]
    if pending := sum(key not in settled for key in planned):
        raise InputError(f"unfinished: {pending} of its {len(planned)} cells were never computed")
