"""A run as labelled arrays: its flat table of cells laid out along the experiment's axes."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from mtml.experiments.protocol import SHARE
from mtml.experiments.settings import draw_values
from mtml_storage.runs import schema
from mtml_storage.runs.reader import Run, ratios_of, read_run
from mtml_storage.store.locations import Target

_NOT_IN_THE_CUBE = ("message", "parent", "machine", "software")


def open_run(target: Target, scores: Sequence[str] = ()) -> xr.Dataset:
    """Open a run, finished or not, as an xarray Dataset.

    Parameters
    ----------
    target : str or Path
        A folder, an ``s3://`` address or a packed file.
    scores : sequence of str
        Further scorers' names, to compute from the predictions that the run has kept.

    Returns
    -------
    xarray.Dataset
        Over `method`, `ratio`, `repeat` and `task`, then each parameter of the grid, and `draw`
        for random draws or the settings of a search. `dataset` comes first if there are several.
        `error` is the share of test rows that were misclassified; it is NaN unless `status` is
        "ok". A method's result is repeated along the parameters that it does not take. Each score
        is a variable under its name, and `rows_per_task` or `rows_per_class` takes the place of
        `ratio` if it was given. If rows were set aside, `set_aside_error` and the like are theirs.
    """
    run = read_run(target)
    cells = run.cells(scores=scores)
    axes = _axes(run, cells)
    rows = _rows_by_position(cells, axes)
    _fill_repeated_draws(rows, run, axes)
    variables = {
        name: _spread(variable, rows, list(axes))
        for name, variable in cells.data_vars.items()
        if name not in _NOT_IN_THE_CUBE
    }
    _mark_what_a_search_passed_over(variables["status"], run)
    coordinates = {name: _labels(values) for name, values in axes.items()}
    cube = xr.Dataset(variables, {**coordinates, "task": run.tasks}, _attributes(run))
    cube = cube.assign_coords(_drawn_values(run, axes) | _searched_values(run, cells, axes))
    cube = cube.transpose("dataset", "method", "ratio", "repeat", "task", ...)
    if (unit := run.config["protocol"].get("unit", SHARE)) != SHARE:
        cube = cube.assign_coords(ratio=cube.ratio.astype(int)).rename(ratio=unit)
    return cube.squeeze("dataset") if len(run.datasets) == 1 else cube


def _axes(run: Run, cells: xr.Dataset) -> dict[str, list[Any]]:
    """Every value that any plan had, so that only a search changes the shape as cells arrive."""
    plans = run.attributes["plans"]
    axes: dict[str, list[Any]] = {
        "dataset": list(run.datasets),
        "method": run.methods,
        "ratio": sorted(
            {r for plan in plans for name in run.datasets for r in ratios_of(plan, name)}
        ),
        "repeat": list(range(max(plan["repeats"] for plan in plans))),
    }
    for name in dict.fromkeys(name for plan in plans for name in plan["grid"]):
        values = list(dict.fromkeys(v for plan in plans for v in plan["grid"].get(name, ())))
        axes[name] = values if any(isinstance(v, str) for v in values) else sorted(values)
    searched = int(cells.draw.values.max(initial=schema.NO_DRAW)) + 1
    if draws := max(searched, *(plan["draws"] for plan in plans)):
        axes["draw"] = list(range(draws))
    return axes


def _rows_by_position(cells: xr.Dataset, axes: dict[str, list[Any]]) -> np.ndarray:
    """The row of the cell at each position of the cube, and -1 where there is none yet."""
    places = {name: {value: at for at, value in enumerate(axes[name])} for name in axes}
    rows = np.full([len(values) for values in axes.values()], -1)
    labels = {name: cells[name].values.tolist() for name in schema.CELL_LABELS}
    parse = cache(json.loads)
    for row, values in enumerate(zip(*labels.values(), strict=True)):
        cell = dict(zip(labels, values, strict=True))
        cell |= parse(cell["parameters"])
        rows[tuple(places[name].get(cell.get(name), slice(None)) for name in axes)] = row
    return rows


def _spread(variable: xr.DataArray, rows: np.ndarray, axes: list[str]) -> xr.Variable:
    is_text = variable.dtype == object
    absent = np.full((1, *variable.shape[1:]), "pending" if is_text else np.nan)
    values = np.concatenate([variable.values.astype(str if is_text else float), absent])
    return xr.Variable((*axes, *variable.dims[1:]), values[rows])


def _draws(run: Run, method: str, axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """The values that each random draw gives a method."""
    settings = run.attributes["settings"]
    distributions, seed = settings["methods"][method]["random"], settings["protocol"]["seed"]
    return [draw_values(distributions, seed, draw) for draw in axes.get("draw", ())]


def _fill_repeated_draws(rows: np.ndarray, run: Run, axes: dict[str, list[Any]]) -> None:
    """Values that are drawn again are not fitted again: they have their first draw's cells."""
    for at, method in enumerate(run.methods):
        firsts: dict[tuple[Any, ...], int] = {}
        for draw, values in enumerate(_draws(run, method, axes)):
            first = firsts.setdefault(tuple(values.values()), draw) if values else draw
            own = rows[:, at, ..., draw]
            np.copyto(own, rows[:, at, ..., first], where=own < 0)


def _drawn_values(run: Run, axes: dict[str, list[Any]]) -> dict[str, Any]:
    coordinates = {}
    for method in run.methods:
        draws = _draws(run, method, axes)
        for name in run.attributes["settings"]["methods"][method]["random"]:
            coordinates[name] = ("draw", _labels([values[name] for values in draws]))
    return coordinates


def _searched_values(run: Run, cells: xr.Dataset, axes: dict[str, list[Any]]) -> dict[str, Any]:
    """Each search has draws of its own, so their values lie along several dimensions."""
    methods, dimensions = (
        run.attributes["settings"]["methods"],
        ("dataset", "method", "ratio", "draw"),
    )
    names = {name for rules in methods.values() for name in rules.get("optimize", ())} - set(axes)
    if not names or "draw" not in axes:
        return {}
    found = {name: np.full([len(axes[d]) for d in dimensions], np.nan, object) for name in names}
    labels = zip(
        *(cells[name].values.tolist() for name in (*dimensions, "parameters")), strict=True
    )
    for dataset, method, ratio, draw, parameters in set(labels):
        place = (
            axes["dataset"].index(dataset),
            axes["method"].index(method),
            axes["ratio"].index(ratio),
        )
        for name, value in json.loads(parameters).items():
            if name in names and draw != schema.NO_DRAW:
                found[name][*place, draw] = value
    return {
        name: (dimensions, _labels(values.ravel().tolist()).reshape(values.shape))
        for name, values in sorted(found.items())
    }


def _mark_what_a_search_passed_over(status: xr.Variable, run: Run) -> None:
    for at, rules in enumerate(run.attributes["settings"]["methods"].values()):
        if rules.get("optimize"):
            own = status.values[:, at]
            own[own == "pending"] = "unused"


def _labels(values: list[Any]) -> np.ndarray:
    is_mixed = len({isinstance(value, str) for value in values}) > 1
    return np.array(values, dtype=object if is_mixed else None)


def _attributes(run: Run) -> dict[str, Any]:
    """Flat values only, so that the cube can be saved as netCDF."""
    attributes = run.attributes
    return {
        "name": run.config["name"],
        **{key: attributes[key] for key in ("format_version", "mtml_version", "solver_version")},
        **{key: json.dumps(attributes[key]) for key in ("config", "datasets", "executions")},
    }
