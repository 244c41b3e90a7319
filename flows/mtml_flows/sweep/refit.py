"""Fits a sample of a run's cells again, from the same warm starts, and compares."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mtml.exceptions import InputError, suggestion
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.own_estimators import OwnMethod, shipment
from mtml_flows.provenance.environment import software_id
from mtml_flows.provenance.estimators import compared_keys
from mtml_flows.report import formats
from mtml_flows.report.measures import Measure
from mtml_flows.report.results import read_results
from mtml_flows.sweep.compute import compute, ready_for
from mtml_flows.sweep.describe import name_cell
from mtml_flows.sweep.finding_data import archived_tables, find_dataset
from mtml_flows.sweep.jobs import Cell, Job, Result, Step, Workload
from mtml_flows.sweep.record import protocols_of
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Location, Target, locate

# Another processor rounds otherwise, so an objective may move within its proven gap.
_ROUNDING = 1e-6
# The first moves with the metric, and the second follows from the predictions that `error` checks.
_NOT_COMPARED = ("geometry", "balanced_error")


@dataclass(frozen=True)
class Refitted:
    """What came of fitting cells again.

    Attributes
    ----------
    cells : int
        How many were fitted.
    table : DataFrame
        The stored and the new result of each method and size, over those cells.
    differences : list of str
        How each cell differs that does.
    skipped : list of str
        The users' methods whose code was not given.
    by_other_software : bool
        Whether some of the cells were computed with another mtml or numerical package.
    """

    cells: int
    table: pd.DataFrame
    differences: list[str]
    skipped: list[str]
    by_other_software: bool


def refit(
    target: Target,
    count: int | None,
    *,
    data: Sequence[str] | None = None,
    experiment: str | None = None,
    methods: Sequence[str] = (),
    datasets: Sequence[str] = (),
) -> Refitted:
    """Fit `count` finished cells again, or all, of these methods and data sets, or of any.

    Users' estimators are taken from the `experiment` file, and never from the store. `data` says
    where the data is now. If no cell can be fitted, it raises `InputError`.
    """
    location = locate(target)
    run = read_run(location)
    _check_solver(run, location)
    finished = run.cells(details=True)
    finished = finished.isel(cell=finished.status.values == OK).swap_dims(cell="key")
    asked = _asked_for(run, finished, methods, datasets)
    if asked.empty:
        which = " of those that were asked for" if methods or datasets else ""
        raise InputError(f"{location} has no finished cell{which}, so nothing can be refitted")

    given = load_experiment(experiment) if experiment else None
    rules = {name: run.attributes["settings"]["methods"][name] for name in asked["method"].unique()}
    own = same_estimators(rules, given, str(experiment)) if given else {}
    skipped = [name for name in rules if "estimator" in rules[name] and name not in own]
    if skipped and (methods or len(skipped) == len(rules)):
        raise InputError(
            f"cannot refit {formats.one_line(', '.join(skipped))}: it is the author's own code, "
            "and a store's code is never run. Give the file that names it with --experiment; "
            "mtml pack puts it into the zip's folder reproduce/"
        )
    sample = _sample(asked[~asked["method"].isin(skipped)], count)

    with archived_tables(location) as archived:
        described = given.data if given else archived
        found = {
            name: find_dataset(run, location, name, paths=data, described=described).dataset
            for name in sample["dataset"].unique()
        }
    fixed = {name: rules[name]["fixed"] for name in rules if name not in skipped}
    workload = Workload(found, protocols_of(run.attributes), fixed, shipment(own))
    with ready_for(workload):
        results = [_fit_again(run, finished, key, workload) for key in sample["key"]]
    problems = ((result.cell, _difference(run, finished, result)) for result in results)
    return Refitted(
        cells=len(results),
        table=_table(run, asked, [result for result in results if not result.failure]),
        differences=[f"{name_cell(cell)}: {problem}" for cell, problem in problems if problem],
        skipped=skipped,
        by_other_software=bool(sample["by_other_software"].any()),
    )


def _check_solver(run: Run, location: Location) -> None:
    if (stored := run.attributes["solver_version"]) != SOLVER_VERSION:
        raise InputError(
            f"{location} was made with solver version {stored}, and this is {SOLVER_VERSION}. "
            "Refit it with the mtml that made it: see reproduce/README.md in the zip of mtml pack"
        )


def _asked_for(
    run: Run, finished: xr.Dataset, methods: Sequence[str], datasets: Sequence[str]
) -> pd.DataFrame:
    cells = pd.DataFrame({n: finished[n].values for n in ("key", "dataset", "method", "ratio")})
    software = finished["software"].values if "software" in finished else ""
    cells["by_other_software"] = software != software_id()
    names = {run.title(name): name for name in run.datasets} | {n: n for n in run.datasets}
    for flag, wanted, known in (("--method", methods, run.methods), ("--dataset", datasets, names)):
        for name in wanted:
            if name not in known:
                raise InputError(f"{flag}: the run has no {name!r}: {suggestion(name, known)}")
    if methods:
        cells = cells[cells["method"].isin(methods)]
    if datasets:
        cells = cells[cells["dataset"].isin([names[name] for name in datasets])]
    return cells


def _sample(cells: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """Each method and data set in turn gives a cell, first those that this software computed."""
    cells = cells.sort_values(["by_other_software", "key"])  # Keys are hashes, so this shuffles.
    turn = cells.groupby(["dataset", "method"]).cumcount()
    return cells.assign(turn=turn).sort_values(["turn", "by_other_software", "key"])[:count]


def same_estimators(rules: Mapping[str, Any], given: Experiment, file: str) -> dict[str, OwnMethod]:
    own = {n: each for n, each in given.own_methods.items() if "estimator" in rules.get(n, ())}
    for name, each in own.items():
        stored = rules[name]["estimator"]
        then, now = compared_keys(stored, each.record), compared_keys(each.record, stored)
        if stored.get("syntax_checksum") == each.record["syntax_checksum"]:
            # It is the same object, however the file spells it.
            then = {"tasks": then["tasks"]} | then["packages"]
            now = then | {"tasks": now["tasks"]} | now["packages"]
        for key in then:
            if then[key] != now.get(key):
                raise InputError(
                    f"{file} has another {name} than the run: its {key} was {then[key]}, and is "
                    f"{now.get(key)}. Give the file and the code as they were"
                )
    return own


def _fit_again(run: Run, finished: xr.Dataset, key: str, workload: Workload) -> Result:
    """Fit the cells that this one started from, and then itself."""
    steps: list[Step] = []
    while key:
        if key not in finished.indexes["key"]:
            return Result(steps[-1].cell, "", {}, "a cell that it started from is not in the store")
        row = finished.sel(key=key)
        cell = Cell(**{name: row[name].item() for name in Cell._fields})
        steps.insert(0, Step(cell, is_stored=bool(steps)))
        key = row.parent.item()
    events = list[object]()
    compute(Job.of(run, tuple(steps)), workload, events.append)
    (result,) = (event for event in events if isinstance(event, Result))
    return result


def _difference(run: Run, finished: xr.Dataset, result: Result) -> str | None:
    if result.failure:
        return result.failure
    stored = finished.sel(key=result.cell.key, task=run.datasets[result.cell.dataset]["tasks"])
    for name in map(str, stored.data_vars):
        if stored[name].dims == ("task",) and not name.endswith(_NOT_COMPARED):
            then, now = stored[name].values, result.values.get(name, np.nan)
            is_stored = name in run.column_names  # Or else it comes from kept predictions.
            if is_stored and not np.allclose(then, now, _ROUNDING, 1e-12, equal_nan=True):
                return f"{name} {np.round(then, 4)} in the store, {np.round(now, 4)} now"
    then, now = stored.objective.item(), result.values.get("objective", np.nan)
    gaps = [stored.duality_gap.item(), result.values.get("duality_gap", np.nan), _ROUNDING]
    if not np.isclose(then, now, rtol=np.nansum(gaps), equal_nan=True):
        return f"objective {then:.8g} in the store, {now:.8g} now"
    return None


class _RefittedRun(Run):
    """A run that reads as if the new results were stored, so that one summary serves both."""

    def __init__(self, run: Run, results: Sequence[Result]) -> None:
        vars(self).update(vars(run))
        self._results = {result.cell.key: result for result in results}

    def columns(self, *names: str) -> dict[str, np.ndarray]:
        rows = super().columns("key", *names)
        for at in np.flatnonzero(pd.Index(rows["key"]).isin(self._results)):
            result = self._results[rows["key"][at]]
            tasks = [self.tasks.index(task) for task in self.datasets[result.cell.dataset]["tasks"]]
            for name in result.values.keys() & rows.keys():
                rows[name][(at, tasks) if rows[name].ndim > 1 else at] = result.values[name]
        return {name: rows[name] for name in names}


def _table(run: Run, asked: pd.DataFrame, results: Sequence[Result]) -> pd.DataFrame:
    columns = ["Data", "Method", "Cells", "Measure", "Stored", "Refitted"]
    return pd.DataFrame(_table_rows(run, asked, results), columns=columns)


def _table_rows(run: Run, asked: pd.DataFrame, results: Sequence[Result]) -> Iterator[list[str]]:
    keys = [result.cell.key for result in results]
    in_all = asked.groupby(["dataset", "method", "ratio"]).size()
    stored, _ = read_results(run, keys=keys)
    new, _ = read_results(_RefittedRun(run, results), keys=keys)
    for then, now in zip(stored, new, strict=True):
        scores = [name for name in run.scores if name in run.column_names]
        for (method, ratio), cells in then.cells.groupby(["method", "ratio"], sort=False):
            counted = f"{len(cells)} of {in_all[then.dataset, method, ratio]}"
            for measure in dict.fromkeys([then.error_measure, then.measure, *scores]):
                means = [each.scores(method, ratio, measure).mean() for each in (then, now)]
                values = [_shown(mean, measure) for mean in means]
                yield [then.where(ratio), method, counted, measure, *values]


def _shown(value: float, measure: str) -> str:
    if Measure(measure).is_share and not np.isnan(value):
        return f"{formats.percent(value)}%"
    return formats.number(value, digits=4)
