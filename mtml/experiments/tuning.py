"""Choose the parameters that a named method leaves open, and build it as `mtml fit` does."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np
from sklearn.base import clone

from mtml.data.examples import Examples, codes
from mtml.estimators.default import MultiTaskClassifier, SameChoices
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Drawn, Method, Stage
from mtml.experiments.methods import LOSS_SEARCH, QUICK_LOSS_SEARCH, get_method
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.refits import RawTable, Refits
from mtml.experiments.settings import draw_values
from mtml.experiments.splits import Split, tuning_splits
from mtml.selection import is_search_score
from mtml.selection.folds import Layout
from mtml.selection.refitting import prediction_parameters
from mtml.selection.retrieval_folds import MOST_QUERIES, require_classes_to_hold_out
from mtml.selection.scores import ACCURACIES, Scorer, check_kind, get_score, row_weights
from mtml.selection.tuner import (
    FoldInputs,
    FoldScore,
    Grid,
    ScorerOnFold,
    Tuner,
    WeightedAccuracy,
    setting_at,
    with_task_column,
)


@dataclass
class Choice:
    """The tuned values, and for each stage its `axes` and the validation `error` over them.

    A stage that was tuned for another `scoring` than an accuracy has that `score` instead. Random
    settings lie along an axis "draw", and the stage's `drawn` has each parameter's values along it.
    """

    params: dict[str, Any] = field(default_factory=dict)
    stages: list[dict[str, Any]] = field(default_factory=list)

    def add(self, method: Method, axes: Any, scores: np.ndarray, scoring: str | None) -> None:
        found: dict[str, Any] = {"error": (1 - scores).round(12).clip(0, 1).tolist()}
        if scoring not in (None, *ACCURACIES):
            found = {"scoring": scoring, "score": scores.round(12).tolist()}
        named = {axis: values for axis, values in axes.items() if isinstance(axis, str)}
        for names in axes.keys() - named.keys():
            found["drawn"] = dict(zip(names, zip(*axes[names], strict=True), strict=True))
            named["draw"] = list(range(len(axes[names])))
        self.stages.append({"method": method.name, "axes": named, **found})


@dataclass
class Validation:
    """A protocol's splits of a data set, on which the stages of methods are searched."""

    dataset: Dataset
    protocol: Protocol
    splits: Sequence[Split]
    seed: int

    def choose(self, method: Method, given: Mapping[str, Any]) -> Choice:
        """Tune what `given` leaves open. Without a usable split, the defaults stay."""
        choice = Choice()
        if not self.splits:
            return choice
        if self.protocol.tune_loss and LOSS_SEARCH.keys() <= set(method.parameter_names()):
            stage = QUICK_LOSS_SEARCH if self.protocol.quick else LOSS_SEARCH
            shared = {name: given[name] for name in stage if name in given}
            self._search(get_method("single_task"), stage, shared, choice)
        if method.inherits and (names := set(method.inherits[1]) - given.keys()):
            theirs = self.choose(get_method(method.inherits[0]), {}).params
            choice.params |= {name: theirs[name] for name in sorted(names) if name in theirs}
        for stage in method.stages(self.protocol.quick):
            self._search(method, stage, given, choice)
        return choice

    def count_fits(self, method: Method, given: Collection[str]) -> int:
        """How many fits `choose` makes, if it remembers none."""
        if not self.splits:
            return 0
        stages, inherited = list(method.stages(self.protocol.quick)), 0
        if self.protocol.tune_loss and LOSS_SEARCH.keys() <= set(method.parameter_names()):
            stages.append(QUICK_LOSS_SEARCH if self.protocol.quick else LOSS_SEARCH)
        if method.inherits and set(method.inherits[1]) - set(given):
            inherited = self.count_fits(get_method(method.inherits[0]), ())
        free = prediction_parameters(method.build())
        grids = filter(None, (self._grid(stage, given) for stage in stages))
        points = (prod(len(grid[axis]) for axis in grid if axis not in free) for grid in grids)
        return inherited + sum(points) * len(self.splits)

    def _search(
        self, method: Method, stage: Stage, given: Mapping[str, Any], choice: Choice
    ) -> None:
        if not (grid := self._grid(stage, given)):
            return
        params, scoring = {**method.while_tuning, **choice.params, **given}, self.protocol.scoring
        estimator = method.build(params, seed=self.seed, scoring=scoring)
        paths = {
            tuple(map(method.path, axis)) if isinstance(axis, tuple) else method.path(axis): values
            for axis, values in grid.items()
        }
        if (tuned := self._tuner(method).tune(estimator, paths, rule="best")) is not None:
            choice.params |= setting_at(grid, tuned.point)
            choice.add(method, grid, tuned.scores.mean(axis=0), scoring)

    def _grid(self, stage: Stage, given: Collection[str]) -> Grid:
        """An axis for each list, and one for all the parameters that are drawn."""
        open_ = {name: candidates for name, candidates in stage.items() if name not in given}
        drawn = {name: each for name, each in open_.items() if isinstance(each, Drawn)}
        grid: dict[Any, list[Any]] = {
            name: self._values(open_[name]) for name in open_ if name not in drawn
        }
        if drawn:
            distributions = {name: each.distribution for name, each in drawn.items()}
            numbers = range(max(each.draws for each in drawn.values()))
            draws = (draw_values(distributions, self.protocol.seed, draw) for draw in numbers)
            grid[tuple(drawn)] = list(dict.fromkeys(tuple(draw.values()) for draw in draws))
        return grid

    def _values(self, candidates: Any) -> list[Any]:
        if callable(candidates):
            rows = self._first_training_rows
            candidates = candidates(rows.rows, rows.labels, rows.tasks)
        return [value.item() if isinstance(value, np.generic) else value for value in candidates]

    @cached_property
    def _first_training_rows(self) -> Examples:
        examples, (train, test) = self.dataset.examples, self.splits[0]
        return prepare(examples[train], examples[test], self.protocol)[0]

    def _tuner(self, method: Method) -> Tuner:
        inputs = partial(_fold_inputs, self.protocol, method.multi_task)
        return Tuner(self.dataset.examples, self.splits, self._score(), inputs)

    def _score(self) -> FoldScore:
        data, name = self.dataset, str(self.protocol.scoring)
        if name not in ACCURACIES:
            is_sampled = is_search_score(name) and self.protocol.tuning == "cv"
            most_queries = MOST_QUERIES if is_sampled else None
            return ScorerOnFold(Scorer(name, data.label_compatible), most_queries)
        # The folds' predictions are scored together, since one fold may lack a class.
        tested, weights = np.concatenate([test for _, test in self.splits]), np.zeros(len(data.X))
        weights[tested] = row_weights(
            data.task_codes[tested], data.label_codes[tested], balanced=name == "balanced_accuracy"
        )
        return WeightedAccuracy.over(self.splits, weights)


def _fold_inputs(
    protocol: Protocol, takes_tasks: bool, training: Examples, held_out: Examples
) -> FoldInputs:
    training, held_out = prepare(training, held_out, protocol)
    if takes_tasks:
        return with_task_column(training, held_out)
    return FoldInputs(training.rows, training.labels, held_out.rows, held_out.labels)


@dataclass(frozen=True)
class Recipe:
    """What `mtml fit` builds: a method, the parameters that are given, and how to tune the rest."""

    method: Method
    params: Mapping[str, Any] = field(default_factory=dict)
    scoring: str | None = None
    seed: int = 0
    unseen_classes: bool = False

    def configure(self, examples: Examples) -> tuple[Any, Choice]:
        """An unfitted estimator, tuned on these rows or tuning itself in `fit`."""
        method, params = self.method, dict(self.params)
        method.check(params)
        tuned = {name for stage in method.search for name in stage}
        # The folds of an estimator that tunes itself are made for classifying.
        if method.tunes_itself and not (tuned <= params.keys() or is_search_score(self.scoring)):
            estimator, fixed = method.tunes_itself
            params |= {f"{name}s": [params.pop(name)] for name in tuned & params.keys()}
            params.pop("warm_start", None)
            method = replace(method, estimator=estimator, fixed={**method.fixed, **fixed})
            # Seed 0 deals the rows in their order, as the estimator does by default.
            params |= {"scoring": self._scorer(examples), "random_state": self.seed or None}
            return method.build(params), Choice()
        choice = self._validation(examples).choose(method, params) if tuned else Choice()
        return self.build(choice.params), choice

    def build(self, chosen: Mapping[str, Any]) -> Any:
        """An unfitted estimator with the values that tuning has chosen."""
        aim: dict[str, Any] = {"scoring": self.scoring, "unseen_classes": self.unseen_classes}
        return self.method.build({**chosen, **self.params}, seed=self.seed, **aim)

    def check_scoring(self, examples: Examples) -> None:
        """Refuse a score that the method or the labels cannot have."""
        if self.unseen_classes:
            require_classes_to_hold_out(Layout.of_examples(examples))
        if self.scoring is None:
            return
        score = get_score(self.scoring)
        check_kind(score.name, is_numeric=not examples.n_classes)
        if not score.suits(self.method.build(self.params)):
            raise InputError(
                f"{score.name} needs {score.needs.words}, and {self.method.name} gives none; "
                "choose another method or scoring"
            )
        if self.method.tunes_for_search and not is_search_score(self.scoring):
            raise InputError(
                f"{self.method.name} is tuned for search, not for {score.name}; choose another "
                "method, or a scoring such as map"
            )
        score.check_labels(examples.labels, examples.tasks, examples.groups)

    def refits(self, fitted: Any, examples: Examples, table: RawTable | None = None) -> Refits:
        """Rough refits of what was fitted on these rows, with the values that it has chosen."""
        if isinstance(fitted, MultiTaskClassifier):
            fitted = SameChoices.of(fitted)
        elif self.method.tunes_itself and hasattr(fitted, "cv_results_"):
            chosen = {"gamma": fitted.gamma_, "gamma0": fitted.gamma0_}
            fitted = self.method.build({**self.params, **chosen}, seed=self.seed)
        elif self.method.tunes_for_search:
            fitted = clone(fitted).set_params(**fitted.best_params_)
        return Refits(self.method, fitted, _as_dataset(examples), self.seed, table)

    def _scorer(self, examples: Examples) -> Scorer | str | None:
        if self.scoring is None or self.scoring in ACCURACIES:
            return self.scoring
        return Scorer(self.scoring, examples.shares_labels)

    def _validation(self, examples: Examples) -> Validation:
        dataset = _as_dataset(examples)
        protocol = Protocol(
            seed=self.seed, tuning="cv", scoring=self.scoring, unseen_classes=self.unseen_classes
        )
        splits = tuning_splits(dataset, protocol, np.arange(len(examples)), self.seed)
        return Validation(dataset, protocol, splits, self.seed)


def _as_dataset(examples: Examples) -> Dataset:
    """Only the order of the codes may count, so that a part of a table tunes like a table."""
    return Dataset(
        "table",
        examples.rows,
        y=_sortable(examples.labels) if examples.n_classes else examples.labels,
        task=_sortable(examples.tasks),
        groups=None if examples.groups is None else _sortable(examples.groups),
        is_numeric=not examples.n_classes,
    )


def _sortable(column: np.ndarray) -> np.ndarray:
    return np.char.zfill(codes(column).astype(str), len(str(len(column))))
