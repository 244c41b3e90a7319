"""What rough refits on part of a model's rows tell: how sure it may be, and what it leans on.

Leaving one row out of the fitted model is no substitute: the model was shaped by that row.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import sem
from sklearn.base import clone

from mtml.data.examples import positions_by
from mtml.ensemble.probabilities import NEIGHBORS, class_distances, fit_sharpness, soft_vote
from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.preparation import fit_arguments
from mtml.experiments.splits import cross_validation
from mtml.numerics.linalg import Array
from mtml.selection.held_out import by_class
from mtml.solver import solving

FOLDS = 3
ENOUGH_HELD_OUT = 150
MOST_ROWS, MOST_ROWS_PER_TASK = 1500, 60  # whichever allows more
ROUGH = {"tol": 0.1, "max_iter": 5}
# In a wider table, other features stand in for any one, and shuffling it shows nothing.
MOST_SHUFFLED_FEATURES = 100
SHUFFLED_ROWS, MOST_SHUFFLES = 20_000, 10


class _Refit(NamedTuple):
    model: Any
    train: Array
    test: Array


@dataclass
class Refits:
    """Of an estimator that tunes nothing. `dataset.X` has the columns that it takes."""

    estimator: Any
    dataset: Dataset
    seed: int
    _models: dict[int, Any] = field(default_factory=dict)

    @cached_property
    def sharpness(self) -> float | None:
        """That of `mtml.ensemble.probabilities`, or None if the estimator grades its own votes."""
        usual = {"rule": "votes", "n_votes": 1, "class_weight": None}
        is_lone_vote = all(getattr(self.estimator, name, v) == v for name, v in usual.items())
        if not (hasattr(self.estimator, "kneighbors") and is_lone_vote):
            return None
        data, nearest, held_out = self.dataset, [], np.empty(0, int)
        for refit in self._refits():
            nearest.append(self._distances(refit, data.X[refit.test]))
            if len(held_out := np.append(held_out, refit.test)) >= ENOUGH_HELD_OUT:
                break
        none = np.empty((0, len(data.classes)))
        return fit_sharpness(np.vstack([none, *nearest]), data.label_codes[held_out])

    def importance(self, coded: Array, prepare: Callable[[Array], Array]) -> Array | None:
        """By how much the held-out Brier score rises when a column is shuffled within each task.

        The result (2, tasks, columns) has the mean rise and its standard error. `coded` has the
        table's own columns and then the task's code; `prepare` makes the estimator's of them.
        """
        data, width = self.dataset, coded.shape[1] - 1
        if width > MOST_SHUFFLED_FEATURES or not (refits := list(self._refits())):
            return None
        tasks = data.task_codes[np.concatenate([refit.test for refit in refits])]
        shuffles = np.clip(SHUFFLED_ROWS // (len(tasks) * width), 1, MOST_SHUFFLES)
        rng, donors = np.random.default_rng(self.seed), np.empty((shuffles, len(coded)), int)
        for _, own in positions_by(data.task_codes):
            donors[:, own] = rng.permuted(np.tile(own, (shuffles, 1)), axis=1)

        def shuffled(refit: _Refit, column: int) -> Array:
            rows = np.tile(coded[refit.test], (shuffles, 1))
            rows[:, column] = coded[donors[:, refit.test].ravel(), column]
            losses = self._losses(
                refit, prepare(rows), np.tile(data.label_codes[refit.test], shuffles)
            )
            return losses.reshape(shuffles, -1).mean(axis=0)

        before = [self._losses(r, data.X[r.test], data.label_codes[r.test]) for r in refits]
        after = np.hstack(
            [[shuffled(refit, column) for column in range(width)] for refit in refits]
        )
        rises, found = after - np.concatenate(before), np.full((2, len(data.tasks), width), np.nan)
        for task, own in (pair for pair in positions_by(tasks) if len(pair[1]) > 1):
            found[:, task] = rises[:, own].mean(axis=1), sem(rises[:, own], axis=1)
        return found

    def _losses(self, refit: _Refit, X: Array, labels: Array) -> Array:
        model, classes = refit.model, np.arange(self.dataset.class_sizes.shape[1])
        if self.sharpness is not None:
            answers = soft_vote(self._distances(refit, X), self.sharpness)
        elif hasattr(model, "predict_proba"):
            answers = by_class(model.predict_proba(X), model.classes_, classes, 0.0)
        else:
            answers = model.predict(X)[:, None] == classes
        return np.square(answers - 1.0 * (labels[:, None] == classes)).sum(axis=1) / 2

    def _distances(self, refit: _Refit, X: Array) -> Array:
        distances, found = refit.model.kneighbors(X, NEIGHBORS)
        labels = self.dataset.label_codes[refit.train][found]
        return class_distances(distances, labels, self.dataset.class_sizes.shape[1])

    def _refits(self) -> Iterator[_Refit]:
        """Each is made when it is first needed."""
        data = self.dataset
        most = max(MOST_ROWS, MOST_ROWS_PER_TASK * len(data.tasks))
        sample = np.sort(np.random.default_rng(self.seed).permutation(len(data.X))[:most])
        for fold, (train, test) in enumerate(cross_validation(data, sample, FOLDS, self.seed)):
            if fold not in self._models:
                self._models[fold] = self._fit(train)
            if self._models[fold] is not None:
                yield _Refit(self._models[fold], train, test)

    def _fit(self, rows: Array) -> Any:
        model, data = clone(self.estimator), self.dataset
        if isinstance(model, SolvedClassifier) and ROUGH.keys() <= model.get_params().keys():
            model.set_params(**ROUGH)
        extra = fit_arguments(model, None if data.groups is None else data.groups[rows])
        with warnings.catch_warnings(action="ignore"), solving(on_round=None, on_progress=None):
            try:
                return model.fit(data.X[rows], data.label_codes[rows], **extra)
            except InputError:  # too few rows in this fold
                return None


def graded_votes(model: Any, X: Array, sharpness: float) -> Array:
    """The probabilities that `mtml predict` gives, in the order of the model's classes."""
    distances, found = model.kneighbors(X, NEIGHBORS)
    nearest = class_distances(distances, model.train_labels_[found], len(model.classes_))
    return soft_vote(nearest, sharpness)
