"""Nearest-neighbour classification after a nonlinear map, handed on to a linear model."""

from copy import copy
from typing import Any

from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mtml.data.tasks import with_tasks
from mtml.estimators.pairs import Embedder
from mtml.numerics.linalg import Array

_FROM_THE_MODEL = ("classes_", "tasks_", "train_labels_", "train_tasks_")


class MappedNeighbors(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Embedder):
    """A map of the features, then `model_`: a `MetricClassifier` on the mapped rows.

    A subclass implements `_map`. Its `fit` starts with `_read_training` and ends with `_fit_model`.
    """

    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"

    def transform(self, X: Any, *, common: bool = False) -> Array:
        """Embed the rows, so that Euclidean distance is the learned one."""
        return self._model().transform(self._queries(X), common=common)

    def predict(self, X: Any) -> Array:
        """The class with most votes; a tie goes to the one with the nearest row."""
        return self._model().predict(self._queries(X))

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the `n_votes` nearest training rows."""
        return self._model().predict_proba(self._queries(X))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, *, common: bool = False
    ) -> tuple[Array, Array]:
        """Distances to, and indices of, the nearest training rows, as in `MultiTaskLMNN`."""
        model = self._model()
        return model.kneighbors(X if X is None else self._queries(X), n_neighbors, common=common)

    def _embed(self, rows: Array, task: int) -> Array:
        return self.model_._embed(self._map(rows), task)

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
