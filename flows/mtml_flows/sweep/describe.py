"""Runs and plans in a few lines of text."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from mtml.experiments.protocol import SHARE
from mtml_flows.experiment import Experiment
from mtml_flows.report.formats import one_line
from mtml_flows.sweep.agenda import Agenda, Summary
from mtml_flows.sweep.jobs import Cell
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import FAILED, OK
from mtml_storage.store import lease
from mtml_storage.store.locations import Target, locate

_REASONS_SHOWN = 5


def describe_plan(experiment: Experiment, found: Summary, tuning_fits: int) -> str:
    lines = {"methods": ", ".join(experiment.methods), **_extent(experiment.model_dump())}
    if experiment.estimators:
        lines["own"] = _own({n: own.record for n, own in experiment.own_methods.items()})
    text = f"{experiment.name}: {found.planned} fits\n{_aligned(lines)}"
    if experiment.optimize and experiment.optimize.seconds:
        text += "\nA search goes on until its seconds are spent, so its fits are only a guess."
    if found.kept or found.failed:
        text += f"\nThe store has {found.kept}, and {found.failed} that failed."
    if tuning_fits:
        total = found.missing + tuning_fits
        text += f"\nTuning takes {tuning_fits} further fits, which makes {total} in all."
    return f"{text}\nTo compute: {found.missing}. Nothing was written."


def describe_run(target: Target) -> str:
    from mtml_flows.report import summary_text

    location = locate(target)
    writer, run = lease.current_writer(location), read_run(location)
    status = dict(zip(*run.columns("key", "status").values(), strict=True))
    found = _progress(run)
    state = "stopped; the same command resumes it" if found.missing else "finished"
    cells = f"{found.kept} of {found.planned} done, {found.failed} failed, {found.missing} pending"
    if others := len(status) - found.kept - found.failed:
        cells += f"; {others} more from other grids"
    own = {n: r for n, r in run.attributes["settings"]["methods"].items() if "estimator" in r}
    lines = {
        "state": f"running, in {writer}" if writer else state,
        "cells": cells,
        "shard": "{} of {}".format(*run.attributes["shard"]) if run.attributes.get("shard") else "",
        "data": "; ".join(_data(run.title(name), data) for name, data in run.datasets.items()),
        "methods": ", ".join(run.methods),
        "own": _own({name: rules["estimator"] for name, rules in own.items()}),
        **_extent(run.config),
        "holds": "each test row's label, prediction and probabilities" * run.keeps_predictions,
        **_versions(run.attributes),
    }
    parts = [f"Run {run.config['name']} in {location}\n{_aligned(lines)}"]
    if OK in status.values():
        parts.append(summary_text(str(location)))
    if FAILED in status.values():
        parts.append(_failures(run))
    return "\n\n".join(parts)


def unfinished_note(run: Run) -> list[str]:
    """A sentence, if further cells may still change the run's results."""
    if shard := run.attributes.get("shard"):
        return ["This is only shard {} of {}. Join all of them with mtml merge.".format(*shard)]
    if missing := _progress(run).missing:
        return [f"The run is not finished: {missing} of its cells have no result yet."]
    return []


def describe_failures(target: Target) -> str:
    return _failures(read_run(target))


def name_cell(cell: Cell) -> str:
    values = "".join(f", {name}={value}" for name, value in json.loads(cell.parameters).items())
    return f"{cell.method}{values} on {cell.dataset}, ratio {cell.ratio:g}, repeat {cell.repeat}"


def _progress(run: Run) -> Summary:
    return Agenda(run.attributes, run).summary


def _failures(run: Run) -> str:
    by_reason = defaultdict(list)
    columns = run.columns("status", "message", *Cell._fields)
    for status, message, *cell in zip(*columns.values(), strict=True):
        if status == FAILED:
            by_reason[message].append(Cell(*cell))
    lines = ["Failed cells:"]
    for reason in sorted(by_reason, key=lambda r: -len(by_reason[r]))[:_REASONS_SHOWN]:
        cells = by_reason[reason]
        more = f" (and {len(cells) - 1} more)" if len(cells) > 1 else ""
        lines.append(f"  {name_cell(min(cells))}{more}: {reason}")
    if len(by_reason) > _REASONS_SHOWN:
        lines.append(f"  {len(by_reason) - _REASONS_SHOWN} other reasons are in `message`.")
    return "\n".join(lines)


def _data(name: str, data: Mapping[str, Any]) -> str:
    size = f"{data['rows']} rows, {data['features']} features, {len(data['tasks'])} tasks"
    return f"{name} ({size}, sha256 {data['checksum'][:12]})"


def _own(records: Mapping[str, Mapping[str, Any]]) -> str:
    return "; ".join(
        f"{name} is {r['class']} ({r['checksum'][:12]})" for name, r in records.items()
    )


def _extent(config: Mapping[str, Any]) -> dict[str, str]:
    drawn = dict(config["random"] or {})
    draws = drawn.pop("draws", 0)
    unit = config["protocol"].get("unit", SHARE)
    sizes = ", ".join(f"{size:g}" for size in config[unit])
    special = [name for name, keys in config.get("by_dataset", {}).items() if keys[unit]]
    sizes += unit.removeprefix("rows").replace("_", " ") * (unit != SHARE)
    return {
        "ratios" if unit == SHARE else "rows": sizes
        + f"; others for {', '.join(special)}" * bool(special),
        "left out": "each task in turn" * bool(config["protocol"].get("leave_out")),
        "unseen": "a third of the classes" * bool(config["protocol"].get("unseen_classes")),
        "scores": ", ".join(config["protocol"].get("scores", ())),
        "repeats": f"{config['repeats']}, from seed {config['protocol']['seed']}",
        "grid": " x ".join(f"{name} ({len(values)})" for name, values in config["grid"].items()),
        "draws": f"{draws} of {', '.join(drawn)}" if draws else "",
        "search": _search(config.get("optimize")),
        "aside": "rows that score the winners" if config["protocol"].get("set_aside") else "",
    }


def _search(keys: Mapping[str, Any] | None) -> str:
    if not keys:
        return ""
    names = ", ".join(name for name, value in keys.items() if isinstance(value, dict))
    budget = f"{keys['fits']} fits" if keys["fits"] else f"{keys['seconds']:g} seconds of fitting"
    return f"{names}, with {budget} for each method, data set and size"


def _versions(record: Mapping[str, Any]) -> dict[str, str]:
    versions = f"mtml {record['mtml_version']}, solver {record['solver_version']}"
    lines = {"versions": f"{versions}, format {record['format_version']}"}
    if executions := record["executions"]:
        code = executions[-1]["code"]
        commit = f"commit {code['commit'][:12]}, " if code["commit"] else ""
        lines["code"] = f"{commit}source sha256 {code['sha256'][:12]}"
        again = f", last taken up {executions[-1]['started']}" if executions[1:] else ""
        lines["started"] = executions[0]["started"] + again
    return lines


def _aligned(lines: Mapping[str, str]) -> str:
    return "\n".join(f"  {name:<9}{one_line(text)}" for name, text in lines.items() if text)
