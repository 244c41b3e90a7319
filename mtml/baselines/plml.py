"""Parametric local metric learning (Wang, Woznica and Kalousis, 2012).

Row i is measured by its own metric, sum_b W_ib M_b. The fit places the anchors by k-means, and then
solves the two convex problems of `mtml.baselines.local_metrics`: first for the weights W, and then
for the basis metrics M_b.
"""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import Bounds
from sklearn.base import ClassifierMixin
from sklearn.cluster import KMeans

from mtml.baselines.descent import descend
from mtml.baselines.local_metrics import BasisProblem, WeightProblem
from mtml.baselines.triplets import Triplets, nearest_impostors
from mtml.data.neighbors import nearest, no_neighbors, target_neighbors, vote_shares
from mtml.estimators.base import Estimator
from mtml.estimators.checks import require_classes
from mtml.estimators.parameters import COUNT, with_parameters
from mtml.metrics.closed_forms import centre
from mtml.numerics.linalg import Array, square_root
from mtml.splines.bases import radius

_WEIGHT_TOLERANCE = 1e-3


@with_parameters
class PLML(ClassifierMixin, Estimator):
    """Learn a metric that varies smoothly from row to row (Wang and others, 2012).

    Row i has the metric ``sum_b W_ib M_b``, with one basis metric M_b for each k-means anchor. The
    weights W come first, from the rows alone. The basis metrics then minimise a large-margin loss,
    and the fit proves how near that optimum they are. A new row takes the weights of its nearest
    training row. There is no single embedding, and so no `transform`.

    All lengths are in units of the training rows' root mean squared distance from their mean.

    Parameters
    ----------
    n_anchors : int, default=20
        The number of anchors, and so of basis metrics.
    n_neighbors : int, default=3
        A row's triplets join this many nearest rows of its class with as many of other classes.
    alpha1 : float, default=1.0
        The weight of the basis metrics' size, ``sum_b |M_b|_F^2``.
    alpha2 : float, default=1.0
        The weight of the distances to target neighbours. Margin violations have the weight 1.
    locality : float, default=1.0
        How strongly a row's weights favour the anchors near it.
    smoothness : float, default=100.0
        How strongly neighbouring rows are held to similar weights.
    tol, max_iter, n_votes
    random_state : int, RandomState or None, default=0
        Seeds the k-means.

    Attributes
    ----------
    anchors_ : ndarray of shape (n_anchors, n_features)
        The anchors.
    weights_ : ndarray of shape (n_rows, n_anchors)
        W, for the training rows.
    basis_metrics_ : ndarray of shape (n_anchors, n_features, n_features)
        The basis metrics, in the units of X.
    classes_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> PLML(n_anchors=5).fit(*load_iris(return_X_y=True)).basis_metrics_.shape
    (5, 4, 4)
    """

    _allowed: ClassVar = {"n_anchors": COUNT}

    n_anchors: int = 20
    n_neighbors: int = 3
    alpha1: float = 1.0
    alpha2: float = 1.0
    locality: float = 1.0
    smoothness: float = 100.0
    tol: float = 1e-3
    max_iter: int = 2000
    n_votes: int = 1
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the weights, and then the basis metrics.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,)
            Each row's class.

        Returns
        -------
        self
            The fitted estimator.
        """
        examples = self._read_examples(X, y)
        rows, labels = examples.rows, examples.labels
        require_classes(self, labels, rows)
        self.train_rows_ = rows.copy()
        self.train_labels_, self.train_tasks_ = labels, examples.tasks
        unit = radius(rows)
        scaled = centre(rows) / unit
        count = min(self.n_anchors, len(np.unique(scaled, axis=0)))
        anchors = KMeans(count, random_state=self.random_state).fit(scaled).cluster_centers_
        self.anchors_ = anchors * unit + rows.mean(axis=0)
        weighting = WeightProblem(scaled, anchors, self.locality, self.smoothness)
        self.weights_ = weighting.solve(_WEIGHT_TOLERANCE)
        self.basis_metrics_ = self._learn_metrics(scaled, labels) / unit**2
        return self

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[Array, Array]:
        """Find each row's nearest training rows, under that row's own metric.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.
        n_neighbors : int, optional
            How many neighbours to find. The default is `n_votes`.

        Returns
        -------
        distances : ndarray of shape (n_rows, n_neighbors)
            The distances, nearest first. Where there are too few training rows, the rest are
            infinite.
        positions : ndarray of shape (n_rows, n_neighbors)
            The neighbours' positions among the training rows, or -1 where there is none.
        """
        queries, _ = self._read_queries(X)
        k = self.n_votes if n_neighbors is None else n_neighbors
        distances, indices = no_neighbors(len(queries), k)
        closest_rows = nearest(queries, self.train_rows_, 1)[1][:, 0]
        for closest in np.unique(closest_rows):
            metric = np.tensordot(self.weights_[closest], self.basis_metrics_, axes=1)
            # Under a zero metric all rows tie, and Euclidean distance breaks the tie.
            root = square_root(metric) if metric.any() else np.eye(len(metric))
            own = closest_rows == closest
            near, found = nearest(queries[own] @ root, self.train_rows_ @ root, k)
            distances[own, : found.shape[1]] = near if metric.any() else 0.0
            indices[own, : found.shape[1]] = found
        return distances, indices

    def predict_proba(self, X: Any) -> Array:
        """Give each class's share of the `n_votes` nearest training rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return vote_shares(self.kneighbors(X)[1], self.train_labels_, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Predict the class with most votes. A tie goes to the class of the nearest row.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted classes.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _learn_metrics(self, rows: Array, labels: Array) -> Array:
        k = self.n_neighbors
        triplets = Triplets(target_neighbors(rows, labels, k), nearest_impostors(rows, labels, k))
        problem = BasisProblem(rows, self.weights_, triplets, self.alpha1, self.alpha2)
        start = np.zeros(problem.exists.sum())
        point, certificate = descend(
            problem, start, tol=self.tol, max_iter=self.max_iter, box=Bounds(0, 1)
        )
        self._certify(certificate)
        problem.evaluate(point)
        if not problem.metrics.any():
            warnings.warn(
                f"PLML learned no metric: with alpha2={self.alpha2:g} the pull outweighs every "
                "margin, so Euclidean distance decides. Lower alpha2.",
                stacklevel=3,
            )
        return problem.metrics
