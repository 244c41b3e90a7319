"""Joins runs into a new one: shards of one experiment, or other methods, data sets and repeats."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml.experiments.evaluation import SCALARS, SET_ASIDE, per_task_names
from mtml.experiments.protocol import SHARE, Protocol
from mtml_flows.sweep.data import moved_config
from mtml_flows.sweep.describe import name_cell
from mtml_flows.sweep.jobs import Cell
from mtml_flows.sweep.plan import Plan
from mtml_flows.sweep.record import Record, conflicts, joined
from mtml_flows.sweep.releases import results_version
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK, POSITION
from mtml_storage.runs.writer import write_run
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.locations import Location, Target, locate
from mtml_storage.store.output import PathLike, check_apart
from mtml_storage.store.whole import FORMAT_VERSION

# Another processor rounds otherwise. That moves an iterative fit within its proven gap, which may
# give another class to a few rows that lie near a border.
_ROUNDING = 1e-6
_MOVED_SHARE, _MOVED_SHARE_WITHIN_A_GAP = 0.005, 0.02
_SCORE_TOLERANCE = 0.02
#: Until all cells are copied, this key of the record names the runs that they come from.
_UNFINISHED = "merging"


@dataclass(frozen=True)
class Merged:
    """How many cells the new run has, and how many of them were in more than one input."""

    cells: int
    shared: int


class _Input:
    """A run to merge, with its cells by their keys."""

    def __init__(self, target: Target) -> None:
        self.location = locate(target)
        self.run: Run = read_run(self.location)
        self.columns = self.run.columns(*set(self.run.column_names) - {"details"})
        self.rows = {key: row for row, key in enumerate(self.columns["key"])}

    def is_finished(self, key: str) -> bool:
        return self.columns["status"][self.rows[key]] == OK

    def cell(self, key: str) -> Cell:
        return Cell(*(self.columns[name][self.rows[key]] for name in Cell._fields))

    def value(self, key: str, name: str) -> np.ndarray:
        """A number of the cell, or one for each task of its data set."""
        value = self.columns[name][self.rows[key]]
        if not np.ndim(value):
            return value
        tasks = self.run.datasets[self.cell(key).dataset]["tasks"]
        return value[np.searchsorted(self.run.tasks, tasks)]


@remembering_inputs()
def merge_runs(runs: Sequence[PathLike], out: PathLike) -> Merged:
    """Write the union of runs as a new run. No input is changed.

    Parameters
    ----------
    runs : sequence of str or Path
        Folders, ``s3://`` addresses or packed files. Of a cell that several have, the first
        finished one is taken.
    out : str or Path
        The new run. It must not exist, unless the same merge was interrupted there.

    Returns
    -------
    Merged

    Raises
    ------
    InputError
        If the runs have other data under one name, other protocols, or cells of one key that
        differ by more than another processor explains. Nothing is written then.
    """
    if len(runs) < 2:
        raise InputError("give at least two runs to merge")
    check_apart(out, runs)
    inputs, location = [_Input(target) for target in runs], locate(out)
    for first, second in combinations(inputs, 2):
        for difference in _differences(first, second):
            raise InputError(
                f"{first.location} and {second.location} cannot be merged: {difference}"
            )
    owners = _owners(inputs)
    record = _merged_record(inputs, location)
    per_task = per_task_names(Protocol(**record["settings"]["protocol"]))
    has_search = any(POSITION in each.columns for each in inputs)
    scalars = (*SCALARS, POSITION) if has_search else SCALARS
    with write_run(location, partial(_unless_taken, record, location), per_task, scalars) as writer:
        copied = set(writer.columns("key")["key"]) - writer.without_predictions()
        writer.reserve(len(owners) - len(copied))
        for each in inputs:
            writer.keep_sources(each.run.sources())
            writer.copy_cells(each.run, {key for key in each.rows if owners[key] is each} - copied)
        writer.finish()
        writer.set_attributes({k: v for k, v in writer.attributes.items() if k != _UNFINISHED})
    holders = np.unique([key for each in inputs for key in each.rows], return_counts=True)[1]
    return Merged(len(owners), int(np.count_nonzero(holders > 1)))


def _unless_taken(record: Record, location: Location, stored: Record | None) -> Record:
    if stored is not None and stored.get(_UNFINISHED) != record[_UNFINISHED]:
        raise InputError(f"{location} exists, and merge writes a new run: give another --out")
    return stored or record


def _owners(inputs: Sequence[_Input]) -> dict[str, _Input]:
    """The input from which each cell is taken, once its finished copies are seen to agree."""
    owners: dict[str, _Input] = {}
    for each in inputs:
        for key in each.rows:
            owner = owners.setdefault(key, each)
            if owner is each or not each.is_finished(key):
                continue
            if not owner.is_finished(key):
                owners[key] = each
                continue
            for difference in _cell_differences(owner, each, key):
                raise InputError(
                    f"{owner.location} and {each.location} cannot be merged: the cell "
                    f"{name_cell(each.cell(key))} has {difference}, which another processor does "
                    "not explain. Compute one of the runs again"
                )
    return owners


def _differences(first: _Input, second: _Input) -> Iterator[str]:
    """What keeps two runs apart, other than the results of their cells."""
    one, other = first.run.attributes, second.run.attributes
    if results_version(one) != results_version(other):
        yield (
            f"they are of releases that compute otherwise (formats {results_version(one)} and "
            f"{results_version(other)}), and old and new numbers are never mixed"
        )
    for conflict in conflicts(one, other):
        fix = "Give both the same set_aside under [protocol]" if "(set_aside " in conflict else ""
        yield f"the first was made with {conflict}. {fix or 'Results are never mixed'}"
    for key, kind in {"scores": set, "keep_predictions": bool}.items():
        then, now = (record["settings"]["protocol"].get(key) or () for record in (one, other))
        if kind(then) != kind(now):
            yield f"they differ in `{key}` under [protocol]; give both the same"
    for split in sorted(set(first.run.split_names) & set(second.run.split_names)):
        if not np.array_equal(first.run.roles(*split), second.run.roles(*split)):
            yield "their splits of {} at {:g}, repeat {} have other rows".format(*split)
    ours, theirs = _searched_cells(first), _searched_cells(second)
    for place in sorted(ours.keys() & theirs.keys()):
        if ours[place] != theirs[place]:
            yield (
                "each has a search of its own for {2} on {0} at {1:g}; go on with one of them, "
                "under a larger budget".format(*place)
            )


def _searched_cells(source: _Input) -> dict[tuple[Any, ...], str]:
    """The key of the cell at each position of each search."""
    if POSITION not in source.columns:
        return {}
    labels = (source.columns[name] for name in ("dataset", "ratio", "method", POSITION))
    places = zip(zip(*labels, strict=True), source.columns["key"], strict=True)
    return {place: key for place, key in places if not np.isnan(place[-1])}


def _cell_differences(first: _Input, second: _Input, key: str) -> Iterator[str]:
    def both(name: str) -> tuple[np.ndarray, np.ndarray]:
        return first.value(key, name), second.value(key, name)

    def in_words(name: str) -> str:
        then, now = (np.round(value, 4) for value in both(name))
        return f"{name} {then} in the first and {now} in the second"

    gaps = np.nansum(both("duality_gap"))
    if gaps and not np.isclose(*both("objective"), rtol=gaps + _ROUNDING, equal_nan=True):
        yield in_words("objective")
    for prefix in ("", SET_ASIDE) if first.run.has_set_aside else ("",):
        rows, (errors, other_errors) = first.value(key, f"{prefix}n_test"), both(f"{prefix}error")
        moved = np.nansum(np.abs(errors - other_errors) * rows).round()
        share = _MOVED_SHARE_WITHIN_A_GAP if gaps else _MOVED_SHARE
        if moved > max(1, share * np.nansum(rows)):
            yield in_words(f"{prefix}error")
        if moved:  # On few rows, one that moved explains any change in another score.
            continue
        for score in first.run.attributes["settings"]["protocol"].get("scores", ()):
            if not np.allclose(*both(prefix + score), _SCORE_TOLERANCE, _SCORE_TOLERANCE, True):
                yield in_words(prefix + score)


def _merged_record(inputs: Sequence[_Input], location: Location) -> Record:
    records = [each.run.attributes for each in inputs]
    plan = _covering_plan([Plan.current(record) for record in records])
    merged = reduce(partial(joined, plan=plan), records)
    configs = [moved_config(each.run.config, each.location, location) for each in inputs]
    executions = [execution for record in records for execution in record["executions"]]
    return merged | {
        "id": uuid.uuid4().hex,
        "format_version": FORMAT_VERSION,
        "results_version": results_version(merged),
        "config": _covering_config(configs, plan, merged["settings"]["methods"]),
        "shard": None,
        "executions": executions,
        _UNFINISHED: [record["id"] for record in records],
    }


def _covering_plan(plans: Sequence[Plan]) -> Plan:
    """The smallest plan that has the cells of all."""
    datasets = _union(plan.datasets for plan in plans)
    ratios = _union(plan.ratios for plan in plans)
    sizes = {
        name: _union(plan.ratios_of(name) for plan in plans if name in plan.datasets)
        for name in datasets
    }
    searches = [plan.optimize for plan in plans if plan.optimize]
    optimize = {}
    if searches:
        distributions = _joined_tables(search["distributions"] for search in searches)
        optimize = {"budget": searches[0]["budget"], "distributions": distributions}
    return Plan(
        methods=_union(plan.methods for plan in plans),
        ratios=ratios,
        repeats=max(plan.repeats for plan in plans),
        grid={
            name: _union(plan.grid.get(name, ()) for plan in plans)
            for name in _union(plan.grid for plan in plans)
        },
        draws=max(plan.draws for plan in plans),
        own_ratios={name: own for name, own in sizes.items() if own != ratios},
        datasets=datasets,
        optimize=optimize,
    )


def _covering_config(configs: Sequence[Record], plan: Plan, methods: Record) -> Record:
    """The keys of an experiment with that plan."""
    config = dict(configs[0])
    for key in ("estimators", "by_dataset", "method_parameters", "random", "optimize"):
        config[key] = _joined_tables(each.get(key) or {} for each in configs) or config.get(key)
    if any(each["parameters"] != config["parameters"] for each in configs):
        config["parameters"] = {}
        config["method_parameters"] = {name: methods[name]["fixed"] for name in plan.methods}
    if config["random"]:
        config["random"] = config["random"] | {"draws": plan.draws}
    data = [each["data"] for each in configs]
    if all(each and each["names"] for each in data):
        config["data"] = data[0] | {"names": _union(each["names"] for each in data)}
    elif not all(each and each["table"] for each in data):
        config["data"] = None  # No one [data] section can name all of them.
    unit = config["protocol"].get("unit", SHARE)
    return config | {
        "methods": plan.methods,
        "partly_scored": _union(each.get("partly_scored", ()) for each in configs),
        unit: _union(each[unit] for each in configs),
        "repeats": plan.repeats,
        "grid": plan.grid,
    }


def _union(lists: Any) -> list[Any]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _joined_tables(tables: Any) -> dict[str, Any]:
    """Where two have a key, the first one's value stands."""
    entries: dict[str, Any] = {}
    for table in tables:
        entries |= {key: value for key, value in table.items() if key not in entries}
    return entries
