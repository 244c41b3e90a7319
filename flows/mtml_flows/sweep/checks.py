"""The mistakes in an experiment that show only beside its data and its estimators."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.data.examples import count_rows
from mtml.estimators.base import Estimator
from mtml.exceptions import InputError, suggestion
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import PER_TASK, SCALARS
from mtml.experiments.limits import check_limits, prepared_width
from mtml.experiments.method import Method
from mtml.experiments.protocol import PER_CLASS, SHARE, Protocol
from mtml.experiments.splits import make_split, reporting_rows, tuning_draws
from mtml.experiments.unlabelled import lent_rows
from mtml.selection import is_search_score
from mtml.selection.scores import check_kind, get_score
from mtml_flows.experiment import Experiment
from mtml_storage.runs.schema import BOOKKEEPING, CELL_LABELS, POSITION

MOST_CELLS = 10_000_000
MOST_SETTINGS = 1_000_000
MOST_KEPT = 20_000_000  # rows times classes
_TOO_FEW_TESTED = (
    ". Only a split's test rows are searched: use fewer folds or training rows, or unseen classes"
)
_TAKEN = {*CELL_LABELS, *BOOKKEEPING, *PER_TASK, *SCALARS, POSITION, "task", "seconds"}


def check_experiment(experiment: Experiment, datasets: Sequence[Dataset]) -> None:
    names = [dataset.name for dataset in datasets]
    for name in (name for name in experiment.by_dataset if name not in names):
        raise InputError(f"by_dataset: there is no data set {name!r}: {suggestion(name, names)}")
    for name in _TAKEN.intersection([*experiment.grid, *experiment.distributions]):
        raise InputError(
            f"results have a {name!r} of their own, so it cannot vary; give one estimator for "
            "each value"
        )
    _check_size(experiment, sum(len(experiment.sizes_for(name)) for name in names))
    methods = [experiment.method(name) for name in experiment.methods]
    for method in methods:
        for parameters in _values_to_try(experiment, method):
            _check_method(experiment, method, parameters)
    if experiment.protocol.unlabelled and not any(m.learns_from_unlabelled for m in methods):
        raise InputError(
            "none of the methods learns from unlabelled rows; add auto to them, or leave "
            "`unlabelled` out"
        )
    for dataset in datasets:
        protocol = experiment.protocol_for(dataset.name)
        _check_labels(dataset, protocol, methods)
        for size in experiment.sizes_for(dataset.name):
            _check_split(dataset, protocol, size)
            _check_limits(experiment, methods, dataset, size)
        _check_unlabelled(dataset, protocol, min(experiment.sizes_for(dataset.name)))


def can_keep_predictions(dataset: Dataset) -> bool:
    return len(dataset.X) * max(len(dataset.classes), 1) <= MOST_KEPT


def search_problem(dataset: Dataset, test: np.ndarray, name: str) -> str:
    """Why these test rows cannot have a score of search, if so."""
    score, layout = get_score(name), dataset.layout
    for rows, fix in (layout, ""), (layout.part(test), _TOO_FEW_TESTED):
        try:
            score.check_labels(rows.classes, rows.tasks, rows.groups)
        except InputError as error:
            return f"{error}{fix}"
    return ""


def _check_labels(dataset: Dataset, protocol: Protocol, methods: list[Method]) -> None:
    for name in (protocol.scoring or "accuracy", *protocol.scores):
        check_kind(name, is_numeric=dataset.is_numeric)
    for method in methods:
        if method.pooled and not (method.tasks or dataset.label_compatible):
            raise InputError(
                f"{method.name} lets other tasks' rows vote, but the tasks of {dataset.name} "
                f"have different labels; use {method.fit_key}"
            )
    if protocol.scoring:
        get_score(protocol.scoring).check_labels(dataset.label_codes, dataset.task_codes)
    if protocol.keep_predictions and not can_keep_predictions(dataset):
        raise InputError(
            f"{dataset.name} has more than {MOST_KEPT:,} rows times classes; leave "
            "keep_predictions out, and name every score beforehand"
        )


def _check_split(dataset: Dataset, protocol: Protocol, size: float) -> None:
    train, test = split = make_split(dataset, protocol, size, 0)
    set_aside = reporting_rows(dataset, protocol, split)
    if protocol.set_aside and not len(set_aside):
        raise InputError(
            f"{dataset.name} has too few rows or groups of each class to set some aside, so the "
            "best of several settings cannot be scored; let `tuning` choose the values instead"
        )
    for name in filter(is_search_score, protocol.scores):
        if problem := search_problem(dataset, test, name):
            raise InputError(problem)
        if len(set_aside) and search_problem(dataset, set_aside, name):
            raise InputError(
                f"{name} cannot be measured on the {len(set_aside)} rows of {dataset.name} that "
                "are set aside; give a larger set_aside, or let `tuning` choose the values"
            )
    if protocol.tuning == "holdout":
        tuning_draws(dataset, protocol, size)
    if not size and not dataset.label_compatible:
        raise InputError(
            f"the tasks of {dataset.name} have different labels, so one that is left out needs "
            f"rows of its own; give {protocol.unit} without 0"
        )
    if protocol.unit != SHARE:
        if protocol.unseen_classes:  # Their rows are drawn too, and then dropped.
            train = make_split(dataset, replace(protocol, unseen_classes=False), size, 0).train
        shape = dataset.class_sizes.shape
        drawn = count_rows(dataset.task_codes[train], dataset.label_codes[train], shape)
        if (most := np.max(drawn if protocol.unit == PER_CLASS else drawn.sum(axis=1))) < size:
            raise InputError(
                f"{protocol.unit} is {size:g}, but {dataset.name} can spare at most {most:g} for "
                "training; give fewer"
            )


def _check_unlabelled(dataset: Dataset, protocol: Protocol, smallest_size: float) -> None:
    if protocol.unlabelled is None or dataset.unlabelled:
        return
    if not lent_rows(dataset, protocol, make_split(dataset, protocol, smallest_size, 0)):
        raise InputError(
            f'unlabelled = "{protocol.unlabelled}" finds no row in {dataset.name}; name a table '
            'as `unlabelled` under [data], use "spare" with a test_share that leaves rows over, '
            'or use "untrained"'
        )


def _check_limits(
    experiment: Experiment, methods: list[Method], dataset: Dataset, size: float
) -> None:
    protocol = experiment.protocol_for(dataset.name)
    training = dataset.examples[make_split(dataset, protocol, size, 0).train]
    width = prepared_width(training, protocol)
    for method in methods:
        try:
            check_limits(method.build(next(_values_to_try(experiment, method))), training, width)
        except InputError as error:
            raise InputError(f"{method.name} cannot learn from {dataset.name}: {error}") from None


def _check_size(experiment: Experiment, sizes: int) -> None:
    settings = math.prod(len(values) for values in experiment.grid.values())
    settings *= len(experiment.methods) * (experiment.random.draws if experiment.random else 1)
    cells = settings * sizes * experiment.repeats
    if experiment.optimize and (experiment.optimize.fits or 0) > MOST_SETTINGS:
        raise InputError(f"optimize.fits: the limit is {MOST_SETTINGS:,}; give fewer")
    if settings > MOST_SETTINGS or cells > MOST_CELLS:
        raise InputError(
            f"the experiment has up to {cells:,} cells, {settings:,} on each split, and the limits "
            f"are {MOST_CELLS:,} and {MOST_SETTINGS:,}; use random draws in place of a grid, "
            "or fewer of them"
        )


def _values_to_try(experiment: Experiment, method: Method) -> Iterator[dict[str, Any]]:
    """The fixed values, then with them each value of the grid and each end of a distribution."""
    own = experiment.method_parameters.get(method.name, {})
    takes = set(method.parameter_names()) - own.keys()
    fixed = {name: value for name, value in experiment.parameters.items() if name in takes} | own
    yield fixed
    varied = dict(experiment.grid)
    for name, drawn in experiment.distributions.items():
        ends = [int(end or 0) if drawn.integer else end for end in (drawn.low, drawn.high)]
        varied[name] = drawn.choices or ends
    for name in takes.intersection(varied):
        yield from (fixed | {name: value} for value in varied[name])


def _check_method(experiment: Experiment, method: Method, parameters: dict[str, Any]) -> None:
    built = method.build(parameters)
    if isinstance(inner := getattr(built, "estimator", built), Estimator):
        try:
            inner._check_parameters()
        except InputError as error:
            raise InputError(f"{method.name}: {error}") from None
    aims = {experiment.protocol_for(name).scoring for name in ("", *experiment.by_dataset)}
    for score in map(get_score, experiment.protocol.scores):
        if not score.suits(built) and score.name in aims:
            fix = "leave the method out, or choose another scoring"
        elif not score.suits(built) and method.name not in experiment.partly_scored:
            fix = f"leave out one of them, or accept NaN with partly_scored = [{method.name!r}]"
        else:
            continue
        key = "scoring" if score.name in aims else "scores"
        raise InputError(
            f"{key}: {score.name} needs {score.needs.words}, and {method.name} gives none; {fix}"
        )
