"""Parametric local metric learning of Wang, Woznica and Kalousis (2012)."""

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
    """Nearest neighbours under a metric that varies smoothly from row to row.

    Row i has the metric ``sum_b W_ib M_b`` over k-means anchors. The weights W come first, from
    the rows alone. The basis metrics M_b then minimise a large-margin loss, to a proven gap.
    A query takes the weights of its nearest training row. All lengths are in units of the
    training rows' root mean squared distance from their mean.

    Parameters
    ----------
    n_anchors : int, default=20
    n_neighbors : int, default=3
        Each row's triplets join this many nearest rows of its class with as many of the others.
    alpha1 : float, default=1.0
        The weight of ``sum_b |M_b|_F^2``.
    alpha2 : float, default=1.0
        The weight of the distances to target neighbours. The hinges have weight 1.
    locality, smoothness : float, default=1.0 and 100.0
        For W, the weights of the distances to the anchors and of the graph Laplacian, beside
        ``|X - W U|^2``.
    tol : float, default=1e-3
        The relative duality gap to stop at.
    max_iter : int, default=2000
    n_votes : int, default=1
        The nearest training rows that vote.
    random_state : int, RandomState or None, default=0
        Seeds the k-means.

    Attributes
    ----------
    anchors_ : ndarray of shape (m, d)
    weights_ : ndarray of shape (n, m)
    basis_metrics_ : ndarray of shape (m, d, d)
        In the units of X.
    objective_, lower_bound_, duality_gap_ : float
        Of the basis metrics, given the weights.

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
        """Learn the weights, then the basis metrics."""
        examples = self._read_examples(X, y)
        rows, labels = examples.rows, examples.labels
        require_classes(self, labels, rows)
        self.train_rows_, self.train_labels_, self.train_tasks_ = (
            rows.copy(),
            labels,
            examples.tasks,
        )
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
        """Distances to, and indices of, the nearest training rows under each query's metric.

        Beyond the number of training rows, they are filled with infinity and -1.
        """
        queries, _ = self._read_queries(X)
        k = self.n_votes if n_neighbors is None else n_neighbors
        distances, indices = no_neighbors(len(queries), k)
        lenders = nearest(queries, self.train_rows_, 1)[1][:, 0]
        for lender in np.unique(lenders):
            metric = np.tensordot(self.weights_[lender], self.basis_metrics_, axes=1)
            # Under a zero metric all rows tie, and Euclidean distance breaks the tie.
            root = square_root(metric) if metric.any() else np.eye(len(metric))
            own = lenders == lender
            near, found = nearest(queries[own] @ root, self.train_rows_ @ root, k)
            distances[own, : found.shape[1]] = near * metric.any()
            indices[own, : found.shape[1]] = found
        return distances, indices

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the `n_votes` nearest training rows."""
        return vote_shares(self.kneighbors(X)[1], self.train_labels_, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """The class with most votes; a tie goes to the one with the nearest row."""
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
