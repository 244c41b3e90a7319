"""How good the winner of `[optimize]` is on fresh splits, beside random search's and Optuna's.

    python benchmarks/orchestration/search_quality.py --data-dir DIR

All three search five parameters of the von Neumann model on the same nine splits. Random search
fits every draw on all of them, with 1, 3 and 5 times the budget. Optuna has the same budget, with
TPE and its Wilcoxon pruner. Each seed has splits and draws of its own.
"""

import argparse
import json
import shelve
import warnings
from collections.abc import MutableMapping
from contextlib import nullcontext
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import optuna
import pandas as pd

from mtml import MultiTaskLMNN
from mtml.data.examples import Examples
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.settings import draw_values
from mtml.experiments.splits import make_split
from mtml.experiments.statistics import mean_interval
from mtml.selection.scores import row_weights
from mtml_flows.benchmarks.few_rows import PROBLEMS
from mtml_flows.sections import Distribution
from mtml_flows.sweep.race import Budget, Race
from mtml_storage.datasets import load_dataset

CHEAPEST = ("penguins", "heart", "vowel-speakers", "landmine")
REPEATS, FRESH_SPLITS = 9, 15
RANGES: dict[str, dict[str, Any]] = {
    "gamma": {"low": 0.1, "high": 1e5, "log": True},
    "gamma0": {"low": 0.1, "high": 1e5, "log": True},
    "mu": {"low": 0.1, "high": 0.9},
    "n_neighbors": {"low": 1, "high": 5, "integer": True},
    "n_votes": {"low": 1, "high": 15, "integer": True},
}
DISTRIBUTIONS = {name: Distribution(**keys).model_dump() for name, keys in RANGES.items()}
OURS = "[optimize]"


class Problem:
    """One data set under one seed. No setting is fitted twice on a split."""

    def __init__(
        self, name: str, seed: int, data_dir: str | None, errors: MutableMapping[str, float]
    ) -> None:
        keys = dict(PROBLEMS[name])
        self._rows, self._dataset = keys.pop("rows_per_task"), load_dataset(name, data_dir)
        self._protocol = Protocol(seed=seed, unit="rows_per_task", **keys)
        self._split, self._errors, self._name = cache(self._prepared), errors, f"{name} {seed}"

    def error(self, parameters: str, repeat: int) -> float:
        if (key := f"{self._name} {repeat} {parameters}") not in self._errors:
            self._errors[key] = self._error(parameters, repeat)
        return self._errors[key]

    def mean_error(self, parameters: str, repeats: range = range(REPEATS)) -> float:
        return fmean(self.error(parameters, repeat) for repeat in repeats)

    def _prepared(self, repeat: int) -> tuple[Examples, Examples]:
        train, test = make_split(self._dataset, self._protocol, self._rows, repeat)
        return prepare(self._dataset.examples[train], self._dataset.examples[test], self._protocol)

    def _error(self, parameters: str, repeat: int) -> float:
        train, test = self._split(repeat)
        model = MultiTaskLMNN(task_column=-1, **json.loads(parameters))
        predicted = model.fit(train.with_task_column, train.labels).predict(test.with_task_column)
        is_balanced = self._protocol.scoring == "balanced_accuracy"
        weights = row_weights(test.tasks, test.labels, balanced=is_balanced)
        return float(weights @ (predicted != test.labels))


def race(problem: Problem, fits: int, seed: int) -> str:
    search, repeats = Race(DISTRIBUTIONS, REPEATS, Budget(fits=fits), seed), dict[str, int]()
    while fit := search.ask():
        search.tell(fit.position, problem.error(fit.parameters, fit.repeat), 0.0)
        repeats[fit.parameters] = repeats.get(fit.parameters, 0) + 1
    return min((each for each in repeats if repeats[each] == REPEATS), key=problem.mean_error)


def random_search(problem: Problem, fits: int, seed: int) -> str:
    draws = (draw_values(DISTRIBUTIONS, seed, draw) for draw in range(fits // REPEATS))
    return min((json.dumps(values, sort_keys=True) for values in draws), key=problem.mean_error)


def plain_optuna(problem: Problem, fits: int, seed: int) -> str:
    """As Optuna's tutorial of the Wilcoxon pruner has it, with the splits in random order."""
    pruner, rng = optuna.pruners.WilcoxonPruner(p_threshold=0.1), np.random.default_rng(seed)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    complete = []
    while fits:
        trial, errors = study.ask(), []
        values = {name: _suggest(trial, name, **keys) for name, keys in RANGES.items()}
        parameters = json.dumps(values, sort_keys=True)
        for repeat in rng.permutation(REPEATS)[:fits].tolist():
            errors.append(problem.error(parameters, repeat))
            trial.report(errors[-1], repeat)
            if trial.should_prune():
                break
        study.tell(trial, fmean(errors))  # The tutorial returns the mean so far of a pruned trial.
        fits -= len(errors)
        if len(errors) == REPEATS:
            complete.append(parameters)
    return min(complete, key=problem.mean_error)


def _suggest(
    trial: optuna.Trial, name: str, low: Any, high: Any, log: bool = False, integer: bool = False
) -> float:
    return (trial.suggest_int if integer else trial.suggest_float)(name, low, high, log=log)


def fresh_errors(problem: Problem, fits: int, seed: int) -> dict[str, float]:
    winners = {OURS: race(problem, fits, seed), "Optuna": plain_optuna(problem, fits, seed)}
    winners |= {f"random x{k}": random_search(problem, k * fits, seed) for k in (1, 3, 5)}
    fresh = range(REPEATS, REPEATS + FRESH_SPLITS)
    return {name: 100 * problem.mean_error(winner, fresh) for name, winner in winners.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir")
    parser.add_argument("--problems", nargs="+", default=CHEAPEST, choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--fits", type=int, default=100)
    parser.add_argument(
        "--keep", metavar="FILE", help="keep each fit's error here, for a later run"
    )
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    warnings.simplefilter("ignore")
    found = {}
    with shelve.open(args.keep) if args.keep else nullcontext({}) as errors:
        for seed in range(args.seeds):
            for name in args.problems:
                problem = Problem(name, seed, args.data_dir, errors)
                found[name, seed] = fresh_errors(problem, args.fits, seed)
                print(name, seed, json.dumps(found[name, seed]), flush=True)
    table = pd.DataFrame(found).T
    print(f"Error in % on {FRESH_SPLITS} fresh splits\n{table.groupby(level=0).mean().round(2)}")
    for rival in table.columns.drop(OURS):
        mean, half_width = mean_interval(table[OURS] - table[rival])
        print(f"{OURS} minus {rival}: {mean:+.2f} ± {half_width:.2f} points")


if __name__ == "__main__":
    main()
