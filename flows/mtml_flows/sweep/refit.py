"""Fits a sample of a run's cells again, from the same warm starts, and compares."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import load_experiment
from mtml_flows.own_estimators import OwnMethod, shipment
from mtml_flows.sweep.compute import compute, ready_for
from mtml_flows.sweep.data import load_data, stored_data
from mtml_flows.sweep.describe import name_cell
from mtml_flows.sweep.jobs import Cell, Job, Result, Step, Workload
from mtml_flows.sweep.record import protocols_of
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Location, Target, locate

# Another processor rounds otherwise, so an objective may move within its proven gap.
_ROUNDING = 1e-6


class Refitted(NamedTuple):
    """How many cells were fitted again, how each differs that does, and the methods left out."""

    cells: int
    differences: list[str]
    skipped: list[str]


def refit(
    target: Target, count: int, data: Sequence[str] | None = None, experiment: str | None = None
) -> Refitted:
    """Users' estimators are taken from the `experiment` file, and never from the store."""
    location = locate(target)
    run = read_run(location)
    if run.attributes["solver_version"] != SOLVER_VERSION:
        raise InputError(
            f"{location} was made with solver version {run.attributes['solver_version']}, and this "
            f"is {SOLVER_VERSION}; refit it with mtml {run.attributes['mtml_version']}"
        )
    methods = run.attributes["settings"]["methods"]
    own = _same_estimators(methods, experiment) if experiment else {}
    skipped = [name for name in methods if "estimator" in methods[name] and name not in own]
    if len(skipped) == len(methods):
        raise InputError(
            f"{location} has only estimators of its author's, and a store's code is never run; "
            "give the experiment's file with --experiment"
        )
    fixed = {name: rules["fixed"] for name, rules in methods.items() if name not in skipped}
    protocols = protocols_of(run.attributes)
    workload = Workload(_same_data(run, location, data), protocols, fixed, shipment(own))
    cells = run.cells()
    is_able = (cells.status.values == OK) & ~np.isin(cells.method.values, skipped)
    cells = cells.isel(cell=is_able).swap_dims(cell="key")
    sample = sorted(cells.key.values)[:count]  # Keys are hashes, so this is a random sample.
    with ready_for(workload):
        found = [_difference(run, cells, key, workload) for key in sample]
    return Refitted(len(sample), [difference for difference in found if difference], skipped)


def _same_estimators(methods: Mapping[str, Any], experiment: str) -> dict[str, OwnMethod]:
    own = load_experiment(experiment).own_methods
    own = {name: own[name] for name in own if "estimator" in methods.get(name, ())}
    for name, each in own.items():
        for key, then in methods[name]["estimator"].items():
            if each.record[key] != then:
                raise InputError(
                    f"{experiment} has another {name} than the run: its {key} was {then}, and is "
                    f"{each.record[key]}. Give the file and the code as they were"
                )
    return own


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
    compute(Job(cell.key, *split, tuple(steps)), workload, events.append)
    (result,) = (event for event in events if isinstance(event, Result))
    stored = stored.sel(task=run.datasets[cell.dataset]["tasks"])
    problem = result.failure or _compare(stored, result, workload.protocols[cell.dataset].scores)
    return f"{name_cell(cell)}: {problem}" if problem else None


def _compare(stored: xr.Dataset, result: Result, scores: Sequence[str]) -> str | None:
    values = defaultdict(lambda: np.nan, result.values)
    for name in ("error", *scores):
        then, now = stored[name].values, values[name]
        if not np.allclose(
            then, now, rtol=_ROUNDING * (name != "error"), atol=1e-12, equal_nan=True
        ):
            return f"{name} {np.round(then, 4)} in the store, {np.round(now, 4)} now"
    then, now = stored.objective.item(), values["objective"]
    gaps = np.nansum([stored.duality_gap.item(), values["duality_gap"], _ROUNDING])
    if not np.isclose(then, now, rtol=gaps, equal_nan=True):
        return f"objective {then:.8g} in the store, {now:.8g} now"
    return None
