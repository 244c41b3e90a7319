"""What a run records about how it was made, and when a store may not be added to."""

import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import left_out_tasks
from mtml.selection.scores import get_score
from mtml.solver import SOLVER_VERSION
from mtml_flows.experiment import Experiment
from mtml_flows.provenance.estimators import compared_keys, with_mended_methods
from mtml_flows.sweep.data import portable_config
from mtml_flows.sweep.plan import Plan
from mtml_flows.sweep.releases import RESULTS_VERSION, changes_since, has_copies
from mtml_storage.store.locations import Location
from mtml_storage.store.whole import FORMAT_VERSION

Record = dict[str, Any]


def new_record(
    experiment: Experiment, datasets: Mapping[str, Dataset], location: Location | None
) -> Record:
    draws = experiment.random.draws if experiment.random else 0
    own = {name: keys.sizes for name, keys in experiment.by_dataset.items() if keys.sizes}
    plan = Plan(
        experiment.methods, experiment.sizes, experiment.repeats, experiment.grid, draws, own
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
        "executions": [],
    }
    return json.loads(json.dumps(record))


def continued(stored: Record | None, new: Record, location: Location) -> Record:
    """The record of a store once the new experiment is added to it, or a refusal."""
    if stored is None:
        return new
    stored = with_mended_methods(stored, new, location)
    for change in changes_since(stored, new):
        raise InputError(
            f"{location} was begun by an earlier mtml, {change}. It still opens and reports, but "
            "old and new numbers are never mixed: give another --out"
        )
    for difference in differences(stored, new):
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
    plan, known = Plan(**new["plans"][0]), [Plan(**plan) for plan in stored["plans"]]
    titles = {name: {"title": data["title"]} for name, data in new["datasets"].items()}
    methods = stored["settings"]["methods"] | new["settings"]["methods"]
    return stored | {
        # Its cells are as today's. From here on the release that began it can add none.
        "format_version": FORMAT_VERSION,
        "results_version": RESULTS_VERSION,
        "config": new["config"]
        | {"protocol": new["config"]["protocol"] | {"keep_predictions": kept}},
        "datasets": {name: data | titles[name] for name, data in stored["datasets"].items()},
        "settings": stored["settings"] | {"methods": methods},
        "plans": stored["plans"] + new["plans"] * (plan not in known),
        "plan": [*known, plan].index(plan),
    }


def protocols_of(record: Record) -> dict[str, Protocol]:
    """The protocol that a stored run goes on by, for each data set."""
    shared, own = record["settings"]["protocol"], record["settings"].get("by_dataset", {})
    return {name: Protocol(**shared | own.get(name, {})) for name in record["datasets"]}


def differences(first: Record, second: Record) -> Iterator[str]:
    """What would make one cell come out differently in two runs, as "other X (then, now)"."""
    if first["solver_version"] != second["solver_version"]:
        yield f"another solver version ({first['solver_version']}, not {second['solver_version']})"
    data, other_data = first["datasets"], second["datasets"]
    if data.keys() != other_data.keys():
        yield f"other data ({', '.join(data)}, not {', '.join(other_data)})"
    for name in filter(other_data.__contains__, data):
        then, now = data[name]["checksum"], other_data[name]["checksum"]
        if then != now:
            yield f"other data ({name} had the checksum {then[:12]}, not {now[:12]})"
    methods = [
        name for name in first["settings"]["methods"] if name in second["settings"]["methods"]
    ]
    settings = _flat_settings(first["settings"], methods, second["settings"])
    other_settings = _flat_settings(second["settings"], methods, first["settings"])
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
    }
    if protocol.leave_out:
        about["left_out"] = [dataset.tasks[task] for task in left_out_tasks(dataset, protocol)]
    return about | ({"classes": dataset.classes} if protocol.keep_predictions else {})


def _method_settings(experiment: Experiment, method: str) -> Record:
    own = experiment.method_parameters.get(method, {})
    takes = set(experiment.method(method).parameter_names()) - own.keys()
    estimator = experiment.own_methods.get(method)
    return {
        **({"estimator": estimator.record} if estimator else {}),
        "fixed": {name: v for name, v in experiment.parameters.items() if name in takes} | own,
        "grid": sorted(takes.intersection(experiment.grid)),
        "random": {n: d.model_dump() for n, d in experiment.distributions.items() if n in takes},
    }


def _flat_settings(settings: Record, methods: list[str], other: Record) -> Record:
    # A store from before a protocol key existed was made with that key's default.
    flat = asdict(Protocol()) | settings["protocol"] | {"warm_start": settings["warm_start"]}
    del flat["scores"], flat["keep_predictions"]  # They change no result.
    for dataset, keys in settings.get("by_dataset", {}).items():
        flat |= {f"{name} of {dataset}": value for name, value in keys.items()}
    for method in methods:
        rules = settings["methods"][method]
        drawn = {n: {k: v for k, v in d.items() if v} for n, d in rules["random"].items()}
        values = rules["fixed"] | dict.fromkeys(rules["grid"], "on the grid")
        values |= {name: f"drawn from {json.dumps(d)}" for name, d in drawn.items()}
        flat |= {f"{name} of {method}": value for name, value in values.items()}
        own = compared_keys(
            rules.get("estimator", {}), other["methods"][method].get("estimator", {})
        )
        flat |= {f"the {key} of {method}": value for key, value in own.items()}
    return flat
