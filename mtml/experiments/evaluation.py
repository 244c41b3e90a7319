"""What one cell of an experiment computes: a method tuned, fitted and tested on one split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method
from mtml.experiments.methods import get_method
from mtml.experiments.preparation import fit_arguments, prepare, tally
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import (
    Split,
    cross_validation,
    estimator_seed,
    make_split,
    tuning_draws,
)
from mtml.experiments.tuning import Choice, Recipe, Validation
from mtml.geometry import geometry_preserving_probability
from mtml.tuning.refitting import Refitter
from mtml.tuning.scores import task_errors
from mtml.tuning.search import remembering

PER_TASK = ("error", "balanced_error", "n_train", "n_test", "geometry")
SCALARS = ("fit_seconds", "objective", "duality_gap", "n_iter")
HISTORY_POINTS = 30
GEOMETRY_PAIRS = 3000


@dataclass(frozen=True)
class Outcome:
    """A cell's results, NaN where a method has none.

    Attributes
    ----------
    per_task : dict of ndarray
        The `PER_TASK` values in the order of the data set's tasks. "geometry" is the geometry
        preserving probability between a task's metric and the common one, on its training rows.
    scalars : dict of float
        The `SCALARS`.
    details : dict
        For JSON, each only if there is one: the "chosen" parameters, the "tuning" errors behind
        them, the "history" of the duality gap, and in k-fold the "classes": for each class that a
        task has, task by task, how many rows were "tested" and how many were "wrong".
    """

    per_task: dict[str, np.ndarray]
    scalars: dict[str, float]
    details: dict[str, Any]


class Trial:
    """One split of a data set, on which methods are evaluated one after another.

    A method and its pooled variant share their fits. When only `gamma` and `gamma0` differ from
    the previous call, the fit starts from the previous one.
    """

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        ratio: float,
        repeat: int,
        split: Split | None = None,
    ) -> None:
        self.dataset, self.protocol, self.ratio = dataset, protocol, ratio
        self.split = Split(*split) if split else make_split(dataset, protocol, ratio, repeat)
        self._seed = estimator_seed(protocol, ratio, repeat)
        self._train, self._test = prepare(dataset, protocol, self.split)
        self._refitter = Refitter()

    def evaluate(self, method_name: str, params: Mapping[str, Any] | None = None) -> Outcome:
        """Tune what `params` leaves open, fit on the training rows, and test."""
        method, given = get_method(method_name), dict(params or {})
        method.check(given)
        with remembering(pooled_too=self.dataset.label_compatible and len(self.dataset.tasks) > 1):
            estimator, choice = self._fit(method, given)

        missed = estimator.predict(self._test.for_method(method)) != self._test.y
        wrong, tested = tally(self.dataset, self._test, missed), tally(self.dataset, self._test)
        per_task = {
            "error": task_errors(wrong, tested, balanced=False),
            "balanced_error": self._balanced_errors(wrong, tested),
            "n_train": tally(self.dataset, self._train).sum(axis=1),
            "n_test": tested.sum(axis=1),
            "geometry": self._geometry(estimator),
        }
        scalars = {"fit_seconds": self._refitter.seconds}
        scalars |= {name: _number(getattr(estimator, f"{name}_", None)) for name in SCALARS[1:]}
        details: dict[str, Any] = {"chosen": choice.params, "tuning": choice.stages}
        details |= {"history": _history(estimator), "classes": self._class_counts(wrong, tested)}
        return Outcome(per_task, scalars, {key: value for key, value in details.items() if value})

    def _fit(self, method: Method, given: dict[str, Any]) -> tuple[Any, Choice]:
        protocol, train, groups = self.protocol, self._train, self.dataset.groups
        groups = None if groups is None else groups[self.split.train]
        if protocol.tuning == "fit":
            recipe = Recipe(method, given, protocol.scoring, protocol.seed)
            fresh, choice = recipe.configure(train, groups)
        else:
            choice = self._validation.choose(method, given)
            fresh = method.build(choice.params | given, seed=self._seed, scoring=protocol.scoring)
        # A tuned fit starts cold, so that it does not depend on which other methods are run.
        is_cold = bool(choice.params) or protocol.tuning == "fit"
        X, extra = train.for_method(method), fit_arguments(fresh, groups)
        estimator = self._refitter.fit(fresh, X, train.y, warm=not is_cold, **extra)
        if method.tunes_itself and hasattr(estimator, "cv_results_"):
            choice = _own_choice(method, estimator, protocol.scoring)
        return estimator, choice

    @cached_property
    def _validation(self) -> Validation:
        dataset, protocol, seed, splits = self.dataset, self.protocol, self._seed, []
        if protocol.tuning == "cv":
            splits = cross_validation(dataset, self.split.train, protocol.tuning_folds, seed)
        elif protocol.tuning != "none":
            seed = estimator_seed(protocol, self.ratio, 0)
            splits = tuning_draws(dataset, protocol, self.ratio)
        return Validation(dataset, protocol, splits, seed)

    def _balanced_errors(self, wrong: np.ndarray, tested: np.ndarray) -> np.ndarray:
        if not (self.protocol.folds and self.protocol.store_format == 1):
            return task_errors(wrong, tested, balanced=True)
        expected = self.dataset.class_sizes / self.protocol.folds
        return np.where(tested.any(axis=1), task_errors(wrong, expected, balanced=True), np.nan)

    def _class_counts(self, wrong: np.ndarray, tested: np.ndarray) -> dict[str, Any]:
        if not self.protocol.folds or self.protocol.store_format == 1:
            return {}
        has = self.dataset.class_sizes > 0
        return {
            name: [row[own].astype(int).tolist() for row, own in zip(counts, has, strict=True)]
            for name, counts in {"tested": tested, "wrong": wrong}.items()
        }

    def _geometry(self, estimator: Any) -> np.ndarray:
        values = np.full(len(self.dataset.tasks), np.nan)
        is_coupled = hasattr(estimator, "gamma") or hasattr(estimator, "gamma_")
        common = getattr(estimator, "common_metric_", None) if is_coupled else None
        features = self._train.features
        if common is None or len(values) < 2 or len(common) != features.shape[1]:
            return values
        for task in estimator.tasks_:
            metric = estimator.get_mahalanobis_matrix(task)
            rows = features[self._train.task == int(task)]
            if len(rows) > 2:
                values[int(task)] = geometry_preserving_probability(
                    metric, common, rows, max_pairs=GEOMETRY_PAIRS
                )
        return values


def _own_choice(method: Method, estimator: Any, scoring: str | None) -> Choice:
    """What `MultiTaskLMNNCV` found, in the form of a stage."""
    results = estimator.cv_results_
    choice = Choice({"gamma": estimator.gamma_, "gamma0": estimator.gamma0_})
    axes = {name: list(dict.fromkeys(results[name].tolist())) for name in choice.params}
    scores = results["mean_test_score"].reshape(len(axes["gamma0"]), -1).T
    choice.add(method, axes, scores, scoring)
    return choice


def _number(value: Any) -> float:
    return float(value) if np.isscalar(value) else np.nan  # type: ignore[arg-type]


def _history(estimator: Any) -> dict[str, list[Any]]:
    history = getattr(estimator, "history_", None)
    gaps = np.asarray(history.get("gap", ()) if isinstance(history, dict) else (), dtype=float)
    rounds = np.flatnonzero(np.isfinite(gaps))
    if not len(rounds):
        return {}
    rounds = np.unique(rounds[np.linspace(0, len(rounds) - 1, HISTORY_POINTS).round().astype(int)])
    return {"round": (rounds + 1).tolist(), "gap": [float(f"{gap:.4g}") for gap in gaps[rounds]]}
