"""Choose the parameters that a named method leaves open, and build it as `mtml fit` does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from mtml.data.examples import codes
from mtml.exceptions import InputError
from mtml.experiments.calibration import Refits
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method, Stage
from mtml.experiments.methods import LOSS_SEARCH, QUICK_LOSS_SEARCH, get_method
from mtml.experiments.preparation import Rows, prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import Split, tuning_splits
from mtml.selection import is_search_score
from mtml.selection.folds import Layout
from mtml.selection.grid_search import Fold, best_point, score_grid
from mtml.selection.retrieval_folds import fold_scorer, require_classes_to_hold_out
from mtml.selection.scores import ACCURACIES, Scorer, get_score, row_weights


@dataclass
class Choice:
    """The tuned values, and for each stage its `axes` and the validation `error` over them.

    A stage that was tuned for another `scoring` than an accuracy has that `score` instead.
    """

    params: dict[str, Any] = field(default_factory=dict)
    stages: list[dict[str, Any]] = field(default_factory=list)

    def add(self, method: Method, axes: Any, scores: np.ndarray, scoring: str | None) -> None:
        found: dict[str, Any] = {"error": (1 - scores).round(12).clip(0, 1).tolist()}
        if scoring not in (None, *ACCURACIES):
            found = {"scoring": scoring, "score": scores.round(12).tolist()}
        self.stages.append({"method": method.name, "axes": axes, **found})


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

    def _search(
        self, method: Method, stage: Stage, given: Mapping[str, Any], choice: Choice
    ) -> None:
        grid = {name: self._values(stage[name]) for name in stage if name not in given}
        if not grid:
            return
        params, scoring = {**method.while_tuning, **choice.params, **given}, self.protocol.scoring
        estimator = method.build(params, seed=self.seed, scoring=scoring)
        paths = {method.path(name): values for name, values in grid.items()}
        scores = score_grid(estimator, paths, self._folds(method))
        if scoring not in ACCURACIES:
            scores = scores[~np.isnan(scores).reshape(len(scores), -1).all(axis=1)]
            if not len(scores):
                return
            scores = np.where(np.isnan(scores), -np.inf, scores) / len(scores)
        best = zip(grid, best_point(scores), strict=True)
        choice.params |= {name: grid[name][at] for name, at in best}
        choice.add(method, grid, scores.sum(axis=0), scoring)

    def _values(self, candidates: Any) -> list[Any]:
        if callable(candidates):
            rows = self._prepared[0][0]
            candidates = candidates(rows.features, rows.y, rows.task)
        return [value.item() if isinstance(value, np.generic) else value for value in candidates]

    @cached_property
    def _prepared(self) -> list[tuple[Rows, Rows]]:
        return [prepare(self.dataset, self.protocol, split) for split in self.splits]

    def _folds(self, method: Method) -> list[Fold]:
        """Whose accuracies add up to that of all their predictions together."""
        tested = np.concatenate([split.test for split in self.splits])
        weights = row_weights(
            self.dataset.task_codes[tested],
            self.dataset.label_codes[tested],
            balanced=self.protocol.scoring == "balanced_accuracy",
        )
        shares = np.split(weights, np.cumsum([len(split.test) for split in self.splits]))
        return [
            Fold(
                (train.for_method(method), train.y),
                (test.for_method(method), test.y),
                share,
                self._scorer(split.test),
            )
            for (train, test), share, split in zip(
                self._prepared, shares, self.splits, strict=False
            )
        ]

    def _scorer(self, tested: np.ndarray) -> Scorer | None:
        data, name = self.dataset, str(self.protocol.scoring)
        if name in ACCURACIES:
            return None
        if is_search_score(name) and self.protocol.tuning == "cv":
            return fold_scorer(name, data.layout, tested)
        return Scorer(
            name, data.label_compatible, data.task_codes[tested], data.group_codes[tested]
        )


@dataclass(frozen=True)
class Recipe:
    """What `mtml fit` builds: a method, the parameters that are given, and how to tune the rest."""

    method: Method
    params: Mapping[str, Any] = field(default_factory=dict)
    scoring: str | None = None
    seed: int = 0
    unseen_classes: bool = False

    def configure(self, rows: Rows, groups: Any = None) -> tuple[Any, Choice]:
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
            params |= {"scoring": self._scorer(rows), "random_state": self.seed or None}
            return method.build(params), Choice()
        choice = self._validation(rows, groups).choose(method, params) if tuned else Choice()
        return self.build(choice.params), choice

    def build(self, chosen: Mapping[str, Any]) -> Any:
        """An unfitted estimator with the values that tuning has chosen."""
        aim: dict[str, Any] = {"scoring": self.scoring, "unseen_classes": self.unseen_classes}
        return self.method.build({**chosen, **self.params}, seed=self.seed, **aim)

    def check_scoring(self, rows: Rows, groups: Any = None) -> None:
        """Refuse a score that the method or the labels cannot have."""
        if self.unseen_classes:
            require_classes_to_hold_out(Layout.of(rows.task, rows.y))
        if self.scoring is None:
            return
        score = get_score(self.scoring)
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
        score.check_labels(rows.y, rows.task, groups)

    def refits(self, fitted: Any, rows: Rows, groups: Any = None) -> Refits:
        """Rough refits of what was fitted on these rows, with the values that it has chosen."""
        if self.method.tunes_itself and hasattr(fitted, "gamma0_"):
            chosen = {"gamma": fitted.gamma_, "gamma0": fitted.gamma0_}
            fitted = self.method.build({**self.params, **chosen}, seed=self.seed)
        if self.method.tunes_for_search:
            fitted = clone(fitted).set_params(**fitted.best_params_)
        return Refits(fitted, _as_table(rows.for_method(self.method), rows, groups), self.seed)

    def _scorer(self, rows: Rows) -> Scorer | str | None:
        if self.scoring is None or self.scoring in ACCURACIES:
            return self.scoring
        return Scorer(self.scoring, _as_table(rows.features, rows, None).label_compatible)

    def _validation(self, rows: Rows, groups: Any) -> Validation:
        dataset = _as_table(rows.features, rows, groups)
        protocol = Protocol(
            seed=self.seed, tuning="cv", scoring=self.scoring, unseen_classes=self.unseen_classes
        )
        splits = tuning_splits(dataset, protocol, np.arange(len(rows.y)), self.seed)
        return Validation(dataset, protocol, splits, self.seed)


def _as_table(X: np.ndarray, rows: Rows, groups: Any) -> Dataset:
    """Only the order of the names may count, so that a part of a table tunes like a table."""
    columns = (None if c is None else _sortable(c) for c in (rows.y, rows.task, groups))
    return Dataset("table", X, *columns)  # type: ignore[arg-type]


def _sortable(column: np.ndarray) -> np.ndarray:
    return np.char.zfill(codes(column).astype(str), len(str(len(column))))
