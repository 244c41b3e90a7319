"""The mistakes in an experiment that show only beside its data and its estimators."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.experiments.splits import make_split, tuning_draws
from mtml_flows.experiment import Experiment

MOST_CELLS = 10_000_000
MOST_SETTINGS = 1_000_000


def check_experiment(experiment: Experiment, datasets: Sequence[Dataset]) -> None:
    _check_size(experiment, len(datasets))
    for method in experiment.methods:
        for parameters in _values_to_try(experiment, method):
            _check_values(method, parameters)
    for dataset in datasets:
        for method in experiment.methods:
            if (
                get_method(method).pooled
                and not get_method(method).tasks
                and not dataset.label_compatible
            ):
                raise InputError(
                    f"{method} lets other tasks' rows vote, but the tasks of {dataset.name} "
                    f"have different labels; use {get_method(method).fit_key}"
                )
        for ratio in experiment.ratios:
            make_split(dataset, experiment.protocol, ratio, 0)
            if experiment.protocol.tuning == "holdout":
                tuning_draws(dataset, experiment.protocol, ratio)


def _check_size(experiment: Experiment, datasets: int) -> None:
    settings = math.prod(len(values) for values in experiment.grid.values())
    settings *= len(experiment.methods) * (experiment.random.draws if experiment.random else 1)
    cells = settings * datasets * len(experiment.ratios) * experiment.repeats
    if settings > MOST_SETTINGS or cells > MOST_CELLS:
        raise InputError(
            f"the experiment has up to {cells:,} cells, {settings:,} on each split, and the limits "
            f"are {MOST_CELLS:,} and {MOST_SETTINGS:,}; use random draws in place of a grid, "
            "or fewer of them"
        )


def _values_to_try(experiment: Experiment, method: str) -> Iterator[dict[str, Any]]:
    """The fixed values, then with them each value of the grid and each end of a distribution."""
    own = experiment.method_parameters.get(method, {})
    takes = set(get_method(method).parameter_names()) - own.keys()
    fixed = {name: value for name, value in experiment.parameters.items() if name in takes} | own
    yield fixed
    varied = dict(experiment.grid)
    for name, drawn in experiment.distributions.items():
        ends = [int(end or 0) if drawn.integer else end for end in (drawn.low, drawn.high)]
        varied[name] = drawn.choices or ends
    for name in takes.intersection(varied):
        yield from (fixed | {name: value} for value in varied[name])


def _check_values(method: str, parameters: dict[str, Any]) -> None:
    try:
        built = get_method(method).build(parameters)
        getattr(built, "estimator", built)._check_parameters()
    except InputError as error:
        raise InputError(f"{method}: {error}") from None
