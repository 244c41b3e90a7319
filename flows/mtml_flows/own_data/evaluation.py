"""Runs the evaluation of a table, for the command and for Python alike."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.selection import REGRESSION
from mtml_flows.experiment import Data
from mtml_flows.own_data import comparison
from mtml_flows.own_data.classes import one_class_fact
from mtml_flows.own_data.options import EvaluationOptions
from mtml_flows.own_data.unlabelled import keeps_unlabelled
from mtml_flows.report import verdict
from mtml_flows.report.results import Results, read_results
from mtml_flows.report.summary import UNSEEN_CLASSES
from mtml_flows.sweep.class_facts import positive_class
from mtml_flows.sweep.flow import Sweep
from mtml_flows.sweep.plan import Schedule
from mtml_storage import read_run
from mtml_storage.options import TableOptions
from mtml_storage.tables import TableData
from mtml_storage.tables.names import count, quote


@dataclass(frozen=True)
class Findings:
    """`curve` is that of a new task. `stores` are those that were asked for."""

    run: Any
    results: Results
    curve: Results | None
    facts: dict[str, str]
    notes: list[str]
    failures: list[str]
    stores: list[str]


def reads_unlabelled(options: TableOptions, request: EvaluationOptions) -> bool:
    unable = ""
    if request.is_regression or request.searches:
        unable = "a regressor" if request.is_regression else "a model for search"
    elif request.methods and not comparison.any_learns_from_unlabelled(request):
        unable = "the methods that were named"
    return keeps_unlabelled(options.unlabelled, request.labelled_only, unable)


def data_section(tables: Sequence[str], options: TableOptions) -> Data:
    """What an experiment's file would say to read these tables in this way."""
    keys = {
        key: list(dict.fromkeys(value)) if isinstance(value, tuple) else value
        for key, value in asdict(options).items()
    }
    keys["goal"] = options.goal if options.goal == REGRESSION else None  # The others are scores.
    return Data.model_validate({"table": tables, **keys})


@contextmanager
def evaluating(
    data: TableData,
    title: str,
    request: EvaluationOptions,
    *,
    out: str | Path | None,
    workers: int | None,
    scheduler: str | None,
    progress: bool,
    source: Data | None = None,
) -> Iterator[Findings]:
    """Without `out`, the run can be read only within the block.

    `source` names the files that `data` was read from, so that the run can be packed and refitted.
    """
    dataset = Dataset(
        "table",
        data.X,
        data.labels,
        data.tasks,
        data.groups,
        title=title,
        is_numeric=data.schema.is_numeric,
        unlabelled=data.unlabelled,
    )
    if source is not None and not data.unlabelled:  # None of those tables' rows could be used.
        source = source.model_copy(update={"unlabelled": []})
    plans = [comparison.comparison, *[comparison.new_task] * request.leave_one_task_out]
    experiments = [plan(dataset, request).model_copy(update={"data": source}) for plan in plans]
    sweeps = [Sweep(experiment, [dataset], progress) for experiment in experiments]
    workers = workers if workers or scheduler else 0
    with tempfile.TemporaryDirectory(prefix="mtml-") as scratch:
        first = str(out or Path(scratch, "run.zarr")).rstrip("/")
        stores = [first, f"{first.removesuffix('.zarr')}-new-task.zarr"][: len(sweeps)]
        for sweep, store in zip(sweeps[1:], stores[1:], strict=True):
            sweep.count(store)  # A refusal should come before the work.
        failures: list[str] = []

        def finished(sweep: Sweep, store: str) -> tuple[Any, Results]:
            sweep.run(store, workers=workers, scheduler=scheduler, retry_failed=True)
            return _read(store, sweep.experiment.methods, failures, is_asked=bool(request.methods))

        run, results = finished(sweeps[0], first)
        curve = finished(sweeps[1], stores[1])[1] if sweeps[1:] else None
        facts = _facts(run, dataset, data)
        yield Findings(run, results, curve, facts, data.notes, failures, stores * bool(out))


def _read(
    store: str, methods: list[str], failures: list[str], is_asked: bool
) -> tuple[Any, Results]:
    run = read_run(store)
    wanted = [cell.key for cell in Schedule(run.attributes).cells()]
    all_results, failed = read_results(run, details=True, keys=wanted)
    reasons = dict(failed.drop_duplicates("method")[["method", "message"]].to_numpy())
    is_curve = bool(run.config["protocol"]["leave_out"])
    if methods[0] in reasons and not (is_asked or is_curve):
        problem = reasons[methods[0]]
        raise InputError(f"the multi-task model fails on a split's training rows: {problem}")
    if len(reasons) == len(methods):
        raise InputError(f"every method fails, {methods[0]} with: {reasons[methods[0]]}")
    where = " of the curve" * is_curve
    failures += [f"{name} failed and is left out{where}: {why}" for name, why in reasons.items()]
    return run, verdict.judged(run, all_results[0].without(reasons))


def _facts(run: Any, dataset: Dataset, data: TableData) -> dict[str, str]:
    rows, features = dataset.X.shape
    sizes = {"row": rows, "feature": features, "task": len(dataset.tasks)}
    if not dataset.is_numeric:
        sizes["class"] = len(dataset.classes)
    folds = run.config["protocol"]["folds"]
    splits = f"{folds} folds, {count(run.config['repeats'] // folds, 'repeat')}"
    if data.time_column is not None:
        splits += f", each testing a contiguous block of the time in {data.time_column!r}"
    if data.people is not None:
        people = len(set(data.people))
        splits += f", each of the {people:,} groups of {data.schema.group!r} kept whole"
    if run.config["protocol"]["unseen_classes"]:
        splits += f"; {UNSEEN_CLASSES}"
    facts = {
        "Data": ", ".join(count(size, noun) for noun, size in sizes.items()),
        "Splits": f"{splits}; preprocessing and tuning see training rows only",
    }
    if data.unlabelled:
        facts["Unlabelled rows"] = (
            f"{len(data.unlabelled):,}, which are never scored; the default classifier learns from "
            "those outside the tested groups"
        )
    if len(dataset.classes) == 2 and len(dataset.tasks) > 1:
        facts["Positive class"] = quote(dataset.classes[positive_class(dataset.classes)])
    one_class = {} if dataset.is_numeric else one_class_fact(data.tasks, data.labels)
    return facts | {name.capitalize(): text for name, text in one_class.items()}
