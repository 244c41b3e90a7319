"""Gradient-boosted LMNN (Kedem, Tyree, Sha, Lanckriet and Weinberger, 2012).

The embedding phi(x) = L x + sum_t a_t h_t(x) starts from the linear LMNN map L. The LMNN loss is a
function of the embedded training rows, and each regression tree h_t is fitted to its negative
gradient in those rows. That gradient is the product of a graph Laplacian and the embedding, so it
needs no array of all pairs. Only each row's nearest impostors enter the loss, and they are found
again as the embedding moves.
"""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import check_random_state

from mtml.baselines.triplets import Triplets, nearest_impostors
from mtml.data.neighbors import target_neighbors
from mtml.estimators.checks import require_classes
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.estimators.lmnn import LMNN
from mtml.estimators.mapped import MappedNeighbors
from mtml.estimators.parameters import with_parameters
from mtml.numerics import trees
from mtml.numerics.linalg import Array

_TREES_PER_SEARCH = 10
_HALVINGS = 12


class EmbeddingLoss:
    """The LMNN loss over fixed triplets, as a function of the embedded rows."""

    def __init__(self, triplets: Triplets, mu: float) -> None:
        self.triplets, self.mu = triplets, mu
        self._partners = triplets.partners

    def value(self, embedded: Array) -> float:
        """(1 - mu) times the target distances, plus mu times the hinges."""
        return self.triplets.loss(self._distances(embedded), 1 - self.mu, self.mu)

    def gradient(self, embedded: Array) -> Array:
        """One row for each embedded row."""
        violated = self.triplets.violations(self._distances(embedded)) > 0
        slopes = self.triplets.slopes(np.where(violated, self.mu, 0.0), 1 - self.mu)
        count, width = slopes.shape
        starts = np.arange(count + 1) * width
        graph = sparse.csr_array((slopes.ravel(), self._partners.ravel(), starts), (count, count))
        degrees = graph.sum(axis=0) + graph.sum(axis=1)
        return 2 * (degrees[:, None] * embedded - graph @ embedded - graph.T @ embedded)

    def _distances(self, embedded: Array) -> Array:
        gaps = (embedded[column] - embedded for column in self._partners.T)
        return np.column_stack([np.einsum("ij,ij->i", gap, gap) for gap in gaps])


@with_parameters
class GBLMNN(MappedNeighbors):
    """Classify by nearest neighbours after gradient-boosted LMNN (Kedem and others, 2012).

    The embedding is ``phi(x) = L x + sum_t a_t h_t(x)``. L comes from `LMNN`, and each h_t is a
    regression tree fitted to the negative gradient of the LMNN loss at the rows. The problem is not
    convex, so nothing is proven. The model has one task.

    Parameters
    ----------
    n_estimators : int, default=100
        The most trees. The fit ends sooner if a tree cannot lower the loss.
    max_depth : int, default=6
        The depth of each tree.
    learning_rate : float, default=0.01
        The step a_t. It is halved for a tree that would otherwise raise the loss.
    n_impostors : int, default=50
        How many of each row's nearest rows of other classes enter the loss. They are found again
        every ten trees.
    n_neighbors, mu, n_votes, n_components
    random_state : int, RandomState or None, default=0
        Breaks ties between a tree's splits.

    Attributes
    ----------
    linear_ : ndarray of shape (n_components, n_features)
        L, which applies to ``x - mean_``.
    forest_ : dict of ndarray
        The nodes of all trees, which apply to ``(x - mean_) / scale_``.
    mean_, scale_ : ndarray of shape (n_features,)
        The mean and the range of each feature.
    losses_ : ndarray
        The training loss before each tree.
    classes_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GBLMNN(n_estimators=10, n_components=2).fit(X, y).transform(X).shape
    (150, 2)
    """

    n_estimators: int = 100
    max_depth: int = 6
    learning_rate: float = 0.01
    n_neighbors: int = 3
    mu: float = 0.5
    n_impostors: int = 50
    n_votes: int = 1
    n_components: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Fit LMNN, and then the trees.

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
        rows, labels, tasks = self._read_training(X, y)
        codes = np.unique(labels, return_inverse=True)[1]
        require_classes(self, codes, rows)
        start = LMNN(n_neighbors=self.n_neighbors, mu=self.mu, n_components=self.n_components)
        self.linear_, self.mean_ = start.fit(rows, codes).components_, rows.mean(axis=0)
        self.scale_ = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1.0)
        self._boost(rows, codes)
        self._fit_model(EuclideanNeighbors(), rows, labels, tasks)
        return self

    def _boost(self, rows: Array, labels: Array) -> None:
        random = check_random_state(self.random_state)
        targets = target_neighbors(rows, labels, self.n_neighbors)
        embedded, inputs = (rows - self.mean_) @ self.linear_.T, self._tree_inputs(rows)
        grown, steps, losses = [], [], []
        for count in range(self.n_estimators):
            if count % _TREES_PER_SEARCH == 0:
                impostors = nearest_impostors(embedded, labels, self.n_impostors)
                loss = EmbeddingLoss(Triplets(targets, impostors), self.mu)
                value = loss.value(embedded)
            losses.append(value)
            tree = DecisionTreeRegressor(max_depth=self.max_depth, random_state=random)
            move = tree.fit(inputs, -loss.gradient(embedded)).predict(inputs).reshape(len(rows), -1)
            for step in self.learning_rate * 0.5 ** np.arange(_HALVINGS):
                if (value := loss.value(embedded + step * move)) < losses[-1]:
                    break
            else:
                break
            embedded += step * move
            grown.append(tree)
            steps.append(step)
        self.forest_ = trees.flatten(grown, steps, len(self.linear_))
        self.losses_ = np.array(losses)

    def _tree_inputs(self, rows: Array) -> Array:
        # scikit-learn's trees compare in float32, and never split values closer than 1e-7.
        largest = np.finfo(np.float32).max
        return ((rows - self.mean_) / self.scale_).clip(-largest, largest).astype(np.float32)

    def _map(self, rows: Array) -> Array:
        boost = trees.predict(self.forest_, self._tree_inputs(rows))
        return (rows - self.mean_) @ self.linear_.T + boost
