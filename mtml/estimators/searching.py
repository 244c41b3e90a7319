"""Embed rows under a learned metric, and find their nearest training rows."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mtml.data.neighbors import no_neighbors
from mtml.decisions.typicality import Typicality
from mtml.ensemble.gallery import Gallery
from mtml.estimators.pairs import Embedder
from mtml.exceptions import InputError
from mtml.metrics.embeddings import TaskEmbedding
from mtml.numerics.linalg import Array

NEEDS_REFIT = (
    "This model keeps no held-out outputs to decide by, so it needs a refit with the default "
    "method (`mtml fit` without --method, or MultiTaskClassifier). Other methods, exports and "
    "models from earlier releases have none."
)


class Searcher(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Embedder):
    """A classifier or regressor that keeps its training rows."""

    # Where a subclass lacks this parameter, this value applies.
    n_votes: int = 1
    #: Only the default estimators keep this.
    typicality_: Typicality

    @abstractmethod
    def _gallery(self, asked: Array | None = None) -> Gallery:
        """The training rows, once it is sure that the tasks `asked` have some."""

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
        features, tasks = self._read_queries(X, common)
        return TaskEmbedding(self._embed)(features, tasks)

    def typicality(self, X: Any) -> Array:
        """Say how much each row is like the training rows of its task.

        About 5% of rows like the training rows have a typicality below 0.05. Only the default
        estimators keep the held-out distances that this needs.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows,)
            The share of the held-out rows that lay at least as far from their nearest training
            rows. It is 0 for a row that is unlike all of them.
        """
        features, tasks = self._read_queries(X)
        if not hasattr(self, "typicality_"):
            raise InputError(NEEDS_REFIT)
        distances = self.typicality_.measure(self._gallery(tasks).examples, features, tasks)
        return self.typicality_.shares(distances, tasks)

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
            How many neighbours to find. The default is `n_votes`, or 1 in a model without it.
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
        check_is_fitted(self)
        k = self.n_votes if n_neighbors is None else n_neighbors
        known = self._gallery().examples
        no_neighbors(0, k)
        most = len(known.counted) - 1 if X is None else len(known.counted)
        if (common or X is None) and k > most:
            raise InputError(
                f"n_neighbors={k} is more than the {most:,} training rows that a query can find. "
                "Lower it."
            )
        if X is not None:
            features, tasks = self._read_queries(X, common)
            return self._gallery(tasks).nearest(features, tasks, k)
        tasks = np.full_like(known.tasks, self._one_task(None, True)) if common else known.tasks
        distances, found = self._gallery().nearest(known.rows, tasks, k + 1)
        # Behind enough copies of it, a row is not among its own nearest.
        others = np.argsort(found == np.arange(len(found))[:, None], axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(found, others, 1)
