"""Choose the parameters that a named method leaves open, and build it as `mtml fit` does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from mtml.examples import codes
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method, Stage
from mtml.experiments.methods import LOSS_SEARCH, QUICK_LOSS_SEARCH, get_method
from mtml.experiments.preparation import Rows, prepare
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import Split, cross_validation
from mtml.tuning.scores import row_weights
from mtml.tuning.search import Fold, best_point, score_grid


@dataclass
class Choice:
    """The tuned values, and for each stage its `axes` and the validation `error` over them."""

    params: dict[str, Any] = field(default_factory=dict)
    stages: list[dict[str, Any]] = field(default_factory=list)

    def add(self, method: Method, axes: Mapping[str, Any], scores: np.ndarray) -> None:
        errors = (1 - scores).round(12).clip(0, 1).tolist()
        self.stages.append({"method": method.name, "axes": axes, "error": errors})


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
        estimator = method.build({**method.while_tuning, **choice.params, **given}, seed=self.seed)
        scores = score_grid(estimator, grid, self._folds(method))
        best = zip(grid, best_point(scores), strict=True)
        choice.params |= {name: grid[name][at] for name, at in best}
        choice.add(method, grid, scores.sum(axis=0))

    def _values(self, candidates: Any) -> list[Any]:
        if callable(candidates):
            rows = self._prepared[0][0]
            candidates = candidates(rows.features, rows.y, rows.task)
        return [value.item() if isinstance(value, np.generic) else value for value in candidates]

    @cached_property
    def _prepared(self) -> list[tuple[Rows, Rows]]:
        return [prepare(self.dataset, self.protocol, split) for split in self.splits]

    def _folds(self, method: Method) -> list[Fold]:
        """Whose scores add up to that of all their predictions together."""
        tested = np.concatenate([split.test for split in self.splits])
        weights = row_weights(
            self.dataset.task_codes[tested],
            self.dataset.label_codes[tested],
            balanced=self.protocol.scoring == "balanced_accuracy",
        )
        shares = np.split(weights, np.cumsum([len(split.test) for split in self.splits]))
        return [
            Fold((train.for_method(method), train.y), (test.for_method(method), test.y), share)
            for (train, test), share in zip(self._prepared, shares, strict=False)
        ]


@dataclass(frozen=True)
class Recipe:
    """What `mtml fit` builds: a method, the parameters that are given, and how to tune the rest."""

    method: Method
    params: Mapping[str, Any] = field(default_factory=dict)
    scoring: str | None = None
    seed: int = 0

    def configure(self, rows: Rows, groups: Any = None) -> tuple[Any, Choice]:
        """An unfitted estimator, tuned on these rows or tuning itself in `fit`."""
        method, params = self.method, dict(self.params)
        method.check(params)
        tuned = {name for stage in method.search for name in stage}
        if method.tunes_itself and not tuned <= params.keys():
            estimator, fixed = method.tunes_itself
            params |= {f"{name}s": [params.pop(name)] for name in tuned & params.keys()}
            params.pop("warm_start", None)
            method = replace(method, estimator=estimator, fixed={**method.fixed, **fixed})
            # Seed 0 deals the rows in their order, as the estimator does by default.
            params |= {"scoring": self.scoring, "random_state": self.seed or None}
            return method.build(params), Choice()
        choice = self._validation(rows, groups).choose(method, params) if tuned else Choice()
        return method.build(params | choice.params, seed=self.seed), choice

    def _validation(self, rows: Rows, groups: Any) -> Validation:
        # Only the order of the names may count, so that a part of a table tunes like a table.
        columns = (None if c is None else _sortable(c) for c in (rows.y, rows.task, groups))
        dataset = Dataset(self.method.name, rows.features, *columns)  # type: ignore[arg-type]
        protocol = Protocol(seed=self.seed, tuning="cv", scoring=self.scoring)
        everyone = np.arange(len(rows.y))
        splits = cross_validation(dataset, everyone, protocol.tuning_folds, self.seed)
        return Validation(dataset, protocol, splits, self.seed)


def fit_arguments(estimator: Any, groups: Any) -> dict[str, Any]:
    """`groups`, if there are any and the estimator takes them."""
    return (
        {"groups": groups} if groups is not None and has_fit_parameter(estimator, "groups") else {}
    )


def _sortable(column: np.ndarray) -> np.ndarray:
    return np.char.zfill(codes(column).astype(str), len(str(len(column))))
