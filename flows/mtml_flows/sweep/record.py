"""What a run records about how it was made, and when a store may not be added to."""

import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from mtml.data.examples import positions_by
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import left_out_tasks
from mtml.selection.scores import get_score
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import Experiment
from mtml_flows.provenance.estimators import compared_keys, with_mended_methods
from mtml_flows.sweep.class_facts import class_facts
from mtml_flows.sweep.data import portable_config
from mtml_flows.sweep.plan import Plan, Shard
from mtml_flows.sweep.releases import (
    RESULTS_VERSION,
    changes_since,
    has_copies,
    is_scaled_otherwise,
)
from mtml_storage.store.locations import Location
from mtml_storage.store.whole import FORMAT_VERSION

Record = dict[str, Any]


def new_record(
    experiment: Experiment,
    datasets: Mapping[str, Dataset],
    location: Location | None,
    shard: Shard | None = None,
) -> Record:
    plan = Plan(
        methods=experiment.methods,
        ratios=experiment.sizes,
        repeats=experiment.repeats,
        grid=experiment.grid,
        draws=experiment.random.draws if experiment.random else 0,
        own_ratios={name: keys.sizes for name, keys in experiment.by_dataset.items() if keys.sizes},
        datasets=list(datasets),
        optimize=experiment.optimize.for_the_plan() if experiment.optimize else {},
    )
    record = {
        "id": uuid.uuid4().hex,
        "solver_version": SOLVER_VERSION,
        "results_version": RESULTS_VERSION,
        "config": portable_config(experiment, location),
        "datasets": {n: _describe_data(data, experiment.protocol) for n, data in datasets.items()},
        "tasks": sorted({task for dataset in datasets.values() for task in dataset.tasks}),
        "settings": {
            "protocol": asdict(experiment.protocol),
            "by_dataset": {n: keys.protocol_keys for n, keys in experiment.by_dataset.items()},
            "warm_start": experiment.warm_start,
            "methods": {name: _method_settings(experiment, name) for name in experiment.methods},
        },
        "plans": [asdict(plan)],
        "plan": 0,
        "shard": shard,
        "executions": [],
    }
    return json.loads(json.dumps(record))


def continued(stored: Record | None, new: Record, location: Location) -> Record:
    """The record of a store once the new experiment is added to it, or a refusal."""
    if stored is None:
        return _naming_classes_only_with_predictions(new)
    stored = with_mended_methods(stored, new, location)
    for change in changes_since(stored, new):
        raise InputError(
            f"{location} was begun by an earlier mtml, {change}. It still opens and reports, but "
            "old and new numbers are never mixed: give another --out"
        )
    if stored["datasets"].keys().isdisjoint(new["datasets"]):
        raise InputError(
            f"{location} was made with other data ({', '.join(stored['datasets'])}, not "
            f"{', '.join(new['datasets'])}). To add a data set, list it beside one that the run "
            "has; or give another --out"
        )
    new = _with_the_runs_own_choices(new, stored, location)
    for difference in conflicts(stored, new):
        raise InputError(
            f"{location} was made with {difference}. Results are never mixed: undo the change, "
            "or give another --out"
        )
    kept = stored["settings"]["protocol"].get("keep_predictions", False)
    for name in new["config"]["protocol"]["scores"]:
        is_stored = name in stored["settings"]["protocol"].get("scores", ())
        if not is_stored and (not kept or get_score(name).needs_the_model):
            raise InputError(
                f"{location} was made without the score {name}, and has no predictions to compute "
                "it from: leave the score out, or give another --out"
            )
    return joined(stored, _naming_classes_only_with_predictions(new), Plan.current(new)) | {
        # Its cells are as today's. From here on the release that began it can add none.
        "format_version": FORMAT_VERSION,
        "results_version": RESULTS_VERSION,
        "config": new["config"],
        "shard": new["shard"],
    }


def joined(first: Record, second: Record, plan: Plan) -> Record:
    """The first record with the data sets, methods and plans of both, and `plan` as current."""
    plans: list[Plan] = []
    for each in (*Plan.all_of(first), *Plan.all_of(second), plan):
        if each not in plans:
            plans.append(each)
    settings = {
        key: first["settings"].get(key, {}) | second["settings"].get(key, {})
        for key in ("methods", "by_dataset")
    }
    return first | {
        "datasets": first["datasets"] | second["datasets"],
        "tasks": sorted({*first["tasks"], *second["tasks"]}),
        "settings": first["settings"] | settings,
        "plans": [asdict(each) for each in plans],
        "plan": plans.index(plan),
    }


def _with_the_runs_own_choices(new: Record, stored: Record, location: Location) -> Record:
    """A run goes on keeping its predictions or not, and its rows stay set aside."""
    then, now = stored["settings"]["protocol"], new["settings"]["protocol"]
    if now["set_aside"] and not then.get("set_aside"):
        raise InputError(
            f"{location} has used all its rows, so none are left to score the best of several "
            "settings: give another --out"
        )
    kept = {"keep_predictions": then.get("keep_predictions", False)}
    if now["set_aside"] is None:
        kept["set_aside"] = then.get("set_aside")
    config = new["config"] | {"protocol": new["config"]["protocol"] | kept}
    if config["data"] and config["data"]["names"]:  # To refit a cell, its data set must be named.
        earlier = (stored["config"]["data"] or {}).get("names", ())
        names = list(dict.fromkeys([*earlier, *config["data"]["names"]]))
        config["data"] = config["data"] | {"names": names}
    return new | {"config": config, "settings": new["settings"] | {"protocol": now | kept}}


def _naming_classes_only_with_predictions(record: Record) -> Record:
    """Whether a run keeps them is known only once its store has been read."""
    if record["settings"]["protocol"]["keep_predictions"]:
        return record
    datasets = {
        name: {key: fact for key, fact in data.items() if key != "classes"}
        for name, data in record["datasets"].items()
    }
    return record | {"datasets": datasets}


def protocols_of(record: Record) -> dict[str, Protocol]:
    """The protocol that a stored run goes on by, for each data set."""
    shared, own = record["settings"]["protocol"], record["settings"].get("by_dataset", {})
    return {name: Protocol(**shared | own.get(name, {})) for name in record["datasets"]}


def differences(first: Record, second: Record) -> Iterator[str]:
    """What two runs were made differently with, as "other X (then, now)"."""
    if first["datasets"].keys() != second["datasets"].keys():
        yield f"other data ({', '.join(first['datasets'])}, not {', '.join(second['datasets'])})"
    yield from conflicts(first, second)


def conflicts(first: Record, second: Record) -> Iterator[str]:
    """Those of the `differences` that would make one cell come out differently."""
    if first["solver_version"] != second["solver_version"]:
        yield f"another solver version ({first['solver_version']}, not {second['solver_version']})"
    data, other_data = first["datasets"], second["datasets"]
    for name in filter(other_data.__contains__, data):
        then, now = data[name]["checksum"], other_data[name]["checksum"]
        if then != now:
            yield f"other data ({name} had the checksum {then[:12]}, not {now[:12]})"
    methods = [
        name for name in first["settings"]["methods"] if name in second["settings"]["methods"]
    ]
    settings = _flat_settings(first, methods, second)
    other_settings = _flat_settings(second, methods, first)
    for name in settings | other_settings:
        then, now = settings.get(name, "not set"), other_settings.get(name, "not set")
        if then != now:
            yield f"other settings ({name} was {then}, and is {now})"


def _describe_data(dataset: Dataset, protocol: Protocol) -> Record:
    about = {
        "title": dataset.title,
        "checksum": dataset.checksum,
        "rows": dataset.X.shape[0],
        "features": dataset.X.shape[1],
        "tasks": dataset.tasks,
        "label_compatible": dataset.label_compatible,
        "skewed": dataset.is_skewed,
        "has_copies": has_copies(dataset),
        "is_scaled_otherwise": is_scaled_otherwise(dataset),
        **(_outcome_facts(dataset) if dataset.is_numeric else class_facts(dataset)),
    }
    if protocol.leave_out:
        about["left_out"] = [dataset.tasks[task] for task in left_out_tasks(dataset, protocol)]
    return about | {"classes": dataset.classes}


def _outcome_facts(dataset: Dataset) -> Record:
    """Reports take R² against these, since one fold may hold only a row or two of a task."""
    by_task = (dataset.y[own] for _, own in positions_by(dataset.task_codes))
    return {"variances": [float(own.var()) if np.ptp(own) else 0.0 for own in by_task]}


def _method_settings(experiment: Experiment, method: str) -> Record:
    own = experiment.method_parameters.get(method, {})
    takes = set(experiment.method(method).parameter_names()) - own.keys()
    estimator = experiment.own_methods.get(method)
    drawn = {name: d.model_dump() for name, d in experiment.distributions.items() if name in takes}
    return {
        **({"estimator": estimator.record} if estimator else {}),
        "fixed": {name: v for name, v in experiment.parameters.items() if name in takes} | own,
        "grid": sorted(takes.intersection(experiment.grid)),
        "random": drawn if experiment.random else {},
        # The ranges of a search may change, so they are part of the plan.
        "optimize": sorted(drawn) if experiment.optimize else [],
    }


def _flat_settings(record: Record, methods: list[str], other_record: Record) -> Record:
    """What a run's cells depend on, as far as the other run has the same data sets and methods."""
    settings, other = record["settings"], other_record["settings"]
    # A store from before a protocol key existed was made with that key's default.
    flat = asdict(Protocol()) | settings["protocol"] | {"warm_start": settings["warm_start"]}
    del flat["scores"], flat["keep_predictions"]  # They change no result.
    flat["set_aside"] = flat["set_aside"] or 0
    for dataset, keys in settings.get("by_dataset", {}).items():
        if dataset in other_record["datasets"]:
            flat |= {f"{name} of {dataset}": value for name, value in keys.items()}
    for method in methods:
        rules = settings["methods"][method]
        drawn = {n: {k: v for k, v in d.items() if v} for n, d in rules["random"].items()}
        values = rules["fixed"] | dict.fromkeys(rules["grid"], "on the grid")
        values |= {name: f"drawn from {json.dumps(d)}" for name, d in drawn.items()}
        values |= dict.fromkeys(rules.get("optimize", ()), "optimized")
        flat |= {f"{name} of {method}": value for name, value in values.items()}
        own = compared_keys(
            rules.get("estimator", {}), other["methods"][method].get("estimator", {})
        )
        flat |= {f"the {key} of {method}": value for key, value in own.items()}
    return flat
