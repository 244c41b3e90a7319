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
        """Embed the rows, so that their Euclidean distance is the learned distance.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        common : bool, default=False
            Whether to embed all rows by the common metric, which puts them in one space whatever
            their task. By default each row is embedded by its own task's metric.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            The embedded rows.
        """
        return self._model().transform(self._queries(X), common=common)

    def predict(self, X: Any) -> Array:
        """Predict the class with most votes. A tie goes to the class of the nearest row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted classes.
        """
        return self._model().predict(self._queries(X))

    def predict_proba(self, X: Any) -> Array:
        """Give each class's share of the `n_votes` nearest training rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._model().predict_proba(self._queries(X))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, *, common: bool = False
    ) -> tuple[Array, Array]:
        """Find each row's nearest training rows under the learned metric.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns), optional
            The rows to search for, with their task column. Without X, each training row is searched
            for among the others.
        n_neighbors : int, optional
            How many neighbours to find. The default is `n_votes`.
        common : bool, default=False
            Whether to search the rows of all tasks, by the common metric.

        Returns
        -------
        distances : ndarray of shape (n_rows, n_neighbors)
            The distances, nearest first. Where there are too few training rows, the rest are
            infinite.
        positions : ndarray of shape (n_rows, n_neighbors)
            The neighbours' positions among the training rows, or -1 where there is none.
        """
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
