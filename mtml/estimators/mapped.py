"""Nearest-neighbour classification after a nonlinear map, handed on to a linear model."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mtml.estimators.base import Estimator
from mtml.linalg import Array
from mtml.tasks import read_pairs, with_tasks

_FROM_THE_MODEL = ("classes_", "tasks_", "train_labels_", "train_tasks_")


class MappedNeighbors(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Estimator
):
    """A map of the features, then `model_`: a `MetricClassifier` on the mapped rows.

    A subclass implements `_map`. Its `fit` starts with `_read_training` and ends with `_fit_model`.
    """

    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"

    def transform(self, X: Any) -> Array:
        """Embed the rows, so that Euclidean distance is the learned one."""
        return self._model().transform(self._queries(X))

    def predict(self, X: Any) -> Array:
        """The class with most votes; a tie goes to the one with the nearest row."""
        return self._model().predict(self._queries(X))

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the `n_votes` nearest training rows."""
        return self._model().predict_proba(self._queries(X))

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """Distances to, and indices of, the nearest training rows (by default `n_votes`)."""
        return self._model().kneighbors(self._queries(X), n_neighbors)

    def pair_distance(self, pairs: Any, task: Any = None) -> Array:
        """The learned distance, not squared, within each pair (n, 2, d) of feature vectors."""
        model = self._model()
        sides = [self._map(side) for side in read_pairs(pairs, self.train_rows_.shape[1])]
        return model.pair_distance(np.stack(sides, axis=1), task=task)

    def _map(self, rows: Array) -> Array:
        raise NotImplementedError

    def _read_training(self, X: Any, y: Any) -> tuple[Array, Array, Array]:
        """Check everything; return the rows, their labels and their tasks."""
        rows, tasks = self._read(X, reset=True)
        return rows, self._read_labels(rows, y), tasks

    def _fit_model(self, model: Any, rows: Array, labels: Array, tasks: Array) -> None:
        model.set_params(task_column=None if self.task_column is None else -1)
        self._adopt(model.fit(self._table(rows, tasks), labels), rows.copy())

    def _adopt(self, model: Any, rows: Array) -> None:
        self.model_, self.train_rows_ = model, rows
        for name in _FROM_THE_MODEL:
            setattr(self, name, getattr(model, name))

    def _model(self) -> Any:
        check_is_fitted(self, "model_")
        model = copy(self.model_)
        for name in self._read_when_predicting:
            setattr(model, name, getattr(self, name))
        # This estimator makes the data frames, if they are asked for.
        return model.set_output(transform="default")

    def _queries(self, X: Any) -> Array:
        return self._table(*self._read(X, reset=False))

    def _table(self, rows: Array, tasks: Array) -> Array:
        mapped = self._map(rows)
        return mapped if self.task_column is None else with_tasks(mapped, tasks)

    @property
    def _n_features_out(self) -> int:
        return int(self.model_.metric_set_.width)
