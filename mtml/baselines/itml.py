"""Information-theoretic metric learning (Davis and others, 2007), solved to a proven gap.

With the LogDet divergence D(A, B) = tr(A B^-1) - log det(A B^-1) - d, the problem is

    minimise  D(A, I) + slack * sum_c D(xi_c, bound_c)

where pair c's squared distance is at most xi_c if the pair is similar, and at least xi_c if not.
The best xi_c is the bound where that is met, and otherwise the distance itself. What remains is a
smooth function of a factor of A, so L-BFGS takes the place of the paper's Bregman projections. The
slopes of the pairs' terms are dual multipliers, and give the lower bound.
"""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from mtml.baselines.descent import descend
from mtml.data.examples import Examples
from mtml.estimators.checks import require_classes
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.metrics import DenseMetrics
from mtml.metrics.learners.base import Learned
from mtml.numerics.linalg import Array, gram

_PAIRS_PER_SQUARED_CLASS = 20
_MOST_PAIRS_BY_DEFAULT = 20_000
_PERCENTILES = (5, 95)
_ROUNDING = 1e-9
_PAIRS_FOR_PERCENTILES = 10_000


class ITMLProblem:
    """D(A, I) + slack * sum D(xi, bound) over a factor of A, with each xi at its best value.

    D is the LogDet divergence. `differences` are divided by the root of their pair's bound, so a
    similar pair wants a squared length of at most 1, and a dissimilar one of at least 1.
    """

    def __init__(self, differences: Array, similar: Array, slack: float) -> None:
        self.similar, self.slack = similar, slack
        # A = basis L'L basis'. In L, the terms linear in A are about |L|^2, also on raw columns.
        stacked = np.vstack([np.eye(differences.shape[1]), np.sqrt(slack) * differences])
        triangle = np.linalg.qr(stacked).R
        self.basis = np.linalg.inv(triangle)
        self.differences = differences @ self.basis
        self._identity = gram(self.basis)
        self._offset = 2 * np.log(abs(triangle.diagonal())).sum()

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        factor = point.reshape(self.basis.shape)
        embedded = self.differences @ factor.T
        lengths = np.einsum("ij,ij->i", embedded, embedded)
        is_violated = np.where(self.similar, lengths > 1, lengths <= 1)
        self._ratios = np.where(is_violated, lengths, 1.0)
        slopes = self.slack * (1 - 1 / self._ratios)
        self._inverse = self._identity + (self.differences.T * slopes) @ self.differences
        self._value = (
            np.vdot(factor @ self._identity, factor)
            - (2 * np.linalg.slogdet(factor)[1] - self._offset)
            - len(factor)
            + self.slack * (self._ratios - np.log(self._ratios) - 1).sum()
        )
        return self._value, 2 * (factor @ self._inverse - np.linalg.inv(factor).T).ravel()

    def bounds(self) -> tuple[float, float]:
        """The slopes are multipliers, whose dual value is finite if the A they imply exists."""
        if self._value < _ROUNDING:
            return 0.0, 0.0
        values = np.linalg.eigvalsh(self._inverse)
        if values[0] <= 0:
            return self._value, 0.0
        dual = np.log(values).sum() + self._offset - self.slack * np.log(self._ratios).sum()
        return self._value, dual


@with_parameters
class ITML(MetricClassifier):
    """Learn one metric by information-theoretic metric learning (Davis and others, 2007).

    It finds the metric nearest to the Euclidean one that meets bounds on random pairs. A pair of
    one class should be closer than the 5th percentile of all squared distances, and a pair of two
    classes further apart than the 95th. The LogDet divergence measures both the distance from the
    identity and the slack in the bounds. The model has one task, and classifies by nearest
    neighbours.

    Parameters
    ----------
    slack : float, default=1.0
        The price of missing a bound, which the paper calls gamma.
    n_pairs : int or None, default=None
        The number of pairs to draw. None is 20 times the squared number of classes, up to 20,000.
    tol, max_iter, n_votes, n_components
    random_state : int, RandomState or None, default=0
        Seeds the pairs.

    Attributes
    ----------
    pairs_ : ndarray of shape (n_pairs, 2)
        The positions of the pairs' training rows.
    bounds_ : ndarray of shape (2,)
        The upper bound for similar pairs, and the lower bound for dissimilar ones.
    classes_, metric_, components_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> ITML().fit(*load_iris(return_X_y=True)).pairs_.shape
    (180, 2)
    """

    slack: float = 1.0
    n_pairs: int | None = None
    tol: float = 1e-3
    max_iter: int = 2000
    n_votes: int = 1
    n_components: int | None = None
    random_state: Any = 0

    def _learn(self, examples: Examples) -> Learned:
        rows, labels = examples.rows, examples.labels
        require_classes(self, labels, rows)
        random = check_random_state(self.random_state)
        usual = min(_PAIRS_PER_SQUARED_CLASS * len(self.classes_) ** 2, _MOST_PAIRS_BY_DEFAULT)
        self.pairs_ = _unequal_pairs(rows, self.n_pairs or usual, random)
        first, second = _unequal_pairs(rows, _PAIRS_FOR_PERCENTILES, random).T
        squared = np.square(rows[first] - rows[second]).sum(axis=1)
        self.bounds_ = np.percentile(squared, _PERCENTILES)

        first, second = self.pairs_.T
        similar = labels[first] == labels[second]
        limits = np.where(similar, *self.bounds_)
        differences = (rows[first] - rows[second]) / np.sqrt(limits)[:, None]
        problem = ITMLProblem(differences, similar, self.slack)
        start = np.linalg.inv(problem.basis).T
        point, certificate = descend(problem, start.ravel(), tol=self.tol, max_iter=self.max_iter)
        factor = point.reshape(start.shape) @ problem.basis.T
        return Learned(DenseMetrics.of_factors([factor]), certificate)


def _unequal_pairs(rows: Array, count: int, random: np.random.RandomState) -> Array:
    """Random pairs (count, 2) of rows that differ: no metric can part equal ones."""
    _, kinds, sizes = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    order, ends = np.argsort(kinds, kind="stable"), np.cumsum(sizes)
    first = random.randint(len(rows), size=count)
    kind = kinds[first]
    return np.column_stack(
        [first, order[(ends[kind] + random.randint(len(rows) - sizes[kind])) % len(rows)]]
    )
