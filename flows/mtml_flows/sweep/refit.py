"""Fits a sample of a run's cells again, from the same warm starts, and compares."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.solvers import SOLVER_VERSION
from mtml_flows.sweep.compute import compute, one_thread
from mtml_flows.sweep.data import load_data, stored_data
from mtml_flows.sweep.describe import name_cell
from mtml_flows.sweep.jobs import Cell, Job, Result, Step, Workload
from mtml_flows.sweep.record import protocol_of
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Location, Target, locate

# Another processor rounds otherwise, so an objective may move within its proven gap.
_ROUNDING = 1e-6


def refit(target: Target, count: int, data: Sequence[str] | None = None) -> tuple[int, list[str]]:
    """How many cells were fitted again, and how each one differs that does."""
    location = locate(target)
    run = read_run(location)
    if run.attributes["solver_version"] != SOLVER_VERSION:
        raise InputError(
            f"{location} was made with solver version {run.attributes['solver_version']}, and this "
            f"is {SOLVER_VERSION}; refit it with mtml {run.attributes['mtml_version']}"
        )
    settings = run.attributes["settings"]
    fixed = {method: rules["fixed"] for method, rules in settings["methods"].items()}
    workload = Workload(_same_data(run, location, data), protocol_of(run.attributes), fixed)
    cells = run.cells()
    cells = cells.isel(cell=cells.status.values == OK).swap_dims(cell="key")
    sample = sorted(cells.key.values)[:count]  # Keys are hashes, so this is a random sample.
    with one_thread(workload):
        found = [_difference(run, cells, key, workload) for key in sample]
    return len(sample), [difference for difference in found if difference]


def _same_data(run: Run, location: Location, paths: Sequence[str] | None) -> dict[str, Dataset]:
    if run.config["data"] is None:
        raise InputError(
            f"{location} was made from arrays, which it does not name or hold; "
            "run the experiment again into another store, and use mtml compare"
        )
    data = stored_data(run.config, location)
    if paths:
        data = data.model_copy(update={"table": paths} if data.table else {"dir": paths[0]})
    try:
        datasets = {dataset.name: dataset for dataset in load_data(data, lambda note: None)}
    except (InputError, OSError) as error:
        raise InputError(f"{error} (if the run's data has moved, give --data)") from None
    for name, dataset in datasets.items():
        if dataset.checksum != run.datasets[name]["checksum"]:
            raise InputError(
                f"{', '.join(data.table) or name} is not the data that {location} was made from: "
                "its checksum differs. Give the original with --data"
            )
    return datasets


def _difference(run: Run, cells: xr.Dataset, key: str, workload: Workload) -> str | None:
    stored, steps = cells.sel(key=key), list[Step]()
    while key:
        if key not in cells.indexes["key"]:
            return f"{name_cell(steps[-1].cell)}: a cell that it started from is not in the store"
        row = cells.sel(key=key)
        steps.insert(0, Step(Cell(*(row[name].item() for name in Cell._fields)), bool(steps)))
        key = row.parent.item()
    cell, events = steps[-1].cell, list[object]()
    split = run.split(cell.dataset, cell.ratio, cell.repeat)
    compute(Job(cell.key, split, tuple(steps)), workload, events.append)
    (result,) = (event for event in events if isinstance(event, Result))
    problem = result.failure or _compare(
        stored.sel(task=run.datasets[cell.dataset]["tasks"]), result
    )
    return f"{name_cell(cell)}: {problem}" if problem else None


def _compare(stored: xr.Dataset, result: Result) -> str | None:
    then, now = stored.error.values, result.values["error"]
    if not np.allclose(then, now, rtol=0, atol=1e-12, equal_nan=True):
        return f"error {np.round(then, 4)} in the store, {np.round(now, 4)} now"
    then, now = stored.objective.item(), result.values["objective"]
    gaps = np.nansum([stored.duality_gap.item(), result.values["duality_gap"], _ROUNDING])
    if not np.isclose(then, now, rtol=gaps, equal_nan=True):
        return f"objective {then:.8g} in the store, {now:.8g} now"
    return None
