"""What rough refits on part of a model's rows tell: how sure it may be, and what it leans on.

Leaving one row out of the fitted model is no substitute, since the model was shaped by that row.
One cross-fit gives the held-out predictions, the distances that calibrate a single voter, and the
permutation importance of each column.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import sem
from sklearn.base import clone
from sklearn.utils import gen_batches

from mtml.data.examples import Examples, positions_by
from mtml.ensemble.calibration import class_distances, fit_distance_power, graded_votes
from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method
from mtml.experiments.preparation import fit_arguments
from mtml.experiments.splits import cross_validation
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Split
from mtml.selection.held_out import by_class
from mtml.solver import solving

FOLDS = 3
#: The distance power is one number, so the first folds with this many rows are enough for it.
ENOUGH_HELD_OUT = 150
#: Of more rows than both of these allow, a sample is refitted.
MOST_ROWS, MOST_ROWS_PER_TASK = 1500, 60
ROUGH = {"tol": 0.1, "max_iter": 5}
# In a wider table, other features stand in for any one, and shuffling it shows nothing.
MOST_SHUFFLED_FEATURES = 100
SHUFFLED_ROWS, MOST_SHUFFLES = 20_000, 4


class RawTable(NamedTuple):
    """The table's own columns and then the task's code, and the fitted step that prepares them."""

    columns: Array
    preprocessor: Any


class Predictions(NamedTuple):
    """The positions of the held-out rows, and the codes of the classes that they were given."""

    positions: Array
    classes: Array


@dataclass(frozen=True)
class Refits:
    """Of a method's estimator that tunes nothing, on a data set of preprocessed rows.

    Nothing is fitted until a result is asked for.
    """

    method: Method
    estimator: Any
    dataset: Dataset
    seed: int
    #: Needed for `importance`.
    table: RawTable | None = None

    @cached_property
    def distance_power(self) -> float | None:
        """That of `graded_votes`, or None if the estimator grades its own answers."""
        if not _has_one_voter(self.estimator):
            return None
        before = np.cumsum([0, *(len(test) for _, test in self._splits)])[:-1]
        needed = int(np.count_nonzero(before < ENOUGH_HELD_OUT))
        if self.table is None:
            found = self._cross_fit(self._splits[:needed])
        else:
            found = self._all_folds[:needed]
        distances = [np.empty((0, len(self.dataset.classes))), *(f["distances"] for f in found)]
        return fit_distance_power(np.vstack(distances), self.dataset.label_codes[_positions(found)])

    @property
    def predictions(self) -> Predictions:
        """A fold whose rows were too few to learn from is left out."""
        classes = [np.empty(0, int), *(fold["predicted"] for fold in self._all_folds)]
        return Predictions(_positions(self._all_folds), np.concatenate(classes))

    @property
    def importance(self) -> Array | None:
        """By how much the held-out Brier score rises when a column is shuffled within each task.

        The result (2, tasks, columns) has the mean rise and its standard error.
        """
        if self._shuffler is None or not self._all_folds:
            return None
        rises = np.vstack([fold["rises"] for fold in self._all_folds])
        found = np.full((2, len(self.dataset.tasks), rises.shape[1]), np.nan)
        for task, own in positions_by(self.dataset.task_codes[_positions(self._all_folds)]):
            if len(own) > 1:
                found[:, task] = rises[own].mean(axis=0), sem(rises[own], axis=0)
        return found

    @cached_property
    def _splits(self) -> list[Split]:
        most = max(MOST_ROWS, MOST_ROWS_PER_TASK * len(self.dataset.tasks))
        sample = np.random.default_rng(self.seed).permutation(len(self.dataset.X))[:most]
        return cross_validation(self.dataset, np.sort(sample), FOLDS, self.seed)

    @cached_property
    def _shuffler(self) -> "_Shuffler | None":
        if (
            self.table is None
            or (width := self.table.columns.shape[1] - 1) > MOST_SHUFFLED_FEATURES
        ):
            return None
        held_out = sum(len(test) for _, test in self._splits)
        count = np.clip(SHUFFLED_ROWS // max(held_out * width, 1), 1, MOST_SHUFFLES)
        rng, donors = np.random.default_rng(self.seed), np.empty((count, len(self.dataset.X)), int)
        for _, own in positions_by(self.dataset.task_codes):
            donors[:, own] = rng.permuted(np.tile(own, (count, 1)), axis=1)
        return _Shuffler(self.table, donors)

    @cached_property
    def _all_folds(self) -> list[Outputs]:
        return self._cross_fit(self._splits)

    def _cross_fit(self, splits: list[Split]) -> list[Outputs]:
        refit = _Refit(self.estimator, self.method.multi_task, self._shuffler)
        with solving(checkpoint=None, on_round=None):  # They are too short for either.
            found = cross_fit(self.dataset.examples, [refit], splits, stage="checking")
        return [outputs for outputs in found.outputs[0] if outputs]


def _positions(folds: list[Outputs]) -> Array:
    return np.concatenate([np.empty(0, int), *(fold["positions"] for fold in folds)])


def _has_one_voter(estimator: Any) -> bool:
    usual = {"rule": "votes", "n_votes": 1, "class_weight": None}
    is_lone_vote = all(getattr(estimator, name, value) == value for name, value in usual.items())
    return is_lone_vote and hasattr(estimator, "kneighbors")


class _Shuffler(NamedTuple):
    table: RawTable
    #: For each shuffle and row, the row of the same task whose value it gets.
    donors: Array

    def shuffled(self, positions: Array, columns: Array) -> Array:
        """Those rows once for each column and shuffle, prepared, with their task last."""
        table, donors = self.table.columns, self.donors[:, positions].ravel()
        copies = np.tile(table[positions], (len(columns), len(self.donors), 1))
        for rows, column in zip(copies, columns, strict=True):
            rows[:, column] = table[donors, column]
        return self.table.preprocessor.transform(copies.reshape(-1, table.shape[1]))


@dataclass(frozen=True)
class _Refit:
    """A candidate for `cross_fit`. It has no outputs if the fold's rows are too few."""

    estimator: Any
    takes_tasks: bool
    shuffler: _Shuffler | None

    def __call__(self, training: Examples, held_out: Examples) -> Outputs:
        if (model := self._fit(training)) is None:
            return {}
        X, classes = self._columns(held_out.with_task_column), np.arange(held_out.n_classes)
        outputs = {"positions": held_out.positions, "predicted": model.predict(X)}

        def distances(X: Array) -> Array:
            return by_class(class_distances(model, X), model.classes_, classes, np.inf)

        def probabilities(X: Array) -> Array:
            if "distances" in outputs:
                return graded_votes(distances(X), power)
            if hasattr(model, "predict_proba"):
                return by_class(model.predict_proba(X), model.classes_, classes, 0.0)
            return np.eye(len(classes))[model.predict(X)]

        if _has_one_voter(model):
            outputs["distances"] = distances(X)
            power = fit_distance_power(outputs["distances"], held_out.labels)
        if self.shuffler is not None:
            outputs["rises"] = self._rises(self.shuffler, probabilities, held_out)
        return outputs

    def _fit(self, training: Examples) -> Any:
        model = clone(self.estimator)
        if isinstance(model, SolvedClassifier) and ROUGH.keys() <= model.get_params().keys():
            model.set_params(**ROUGH)
        X, extra = self._columns(training.with_task_column), fit_arguments(model, training.groups)
        with warnings.catch_warnings(action="ignore"):
            try:
                return model.fit(X, training.labels, **extra)
            except InputError:
                return None

    def _rises(
        self, shuffler: _Shuffler, probabilities: Callable[[Array], Array], held_out: Examples
    ) -> Array:
        """The rise of each row's Brier score (rows, columns), as the mean over the shuffles."""
        truth = np.eye(held_out.n_classes)[held_out.labels]

        def losses(rows: Array, n_columns: int) -> Array:
            answers = probabilities(self._columns(rows)).reshape(n_columns, -1, *truth.shape)
            return np.square(answers - truth).sum(axis=3).mean(axis=1) / 2

        # Each call of a model has a fixed cost, so several columns are shuffled for one call.
        columns = np.arange(shuffler.table.columns.shape[1] - 1)
        per_call = SHUFFLED_ROWS // (len(held_out) * len(shuffler.donors) * FOLDS) + 1
        blocks = [columns[block] for block in gen_batches(len(columns), per_call)]
        after = [losses(shuffler.shuffled(held_out.positions, own), len(own)) for own in blocks]
        return (np.vstack(after) - losses(held_out.with_task_column, 1)).T

    def _columns(self, with_task_column: Array) -> Array:
        return with_task_column if self.takes_tasks else with_task_column[:, :-1]
