"""MMC (Xing, Ng, Jordan and Russell, 2002), solved to a proven gap.

    minimise  sum_same d(i, j)^2    with  sum_different d(i, j) >= 1

Both sums are homogeneous in the factor L of the metric. So the constraint can be dropped by
minimising the ratio sum_same d^2 / (sum_different d)^2, and scaling L afterwards. The rows are
first whitened by the scatter of the same-class pairs, which turns the numerator into |L|^2 and
makes L-BFGS indifferent to the columns' units. The Cauchy-Schwarz inequality gives the bound.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

from mtml.baselines.descent import descend
from mtml.data.examples import Examples
from mtml.data.neighbors import BLOCK_CELLS
from mtml.estimators.checks import require_classes
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics
from mtml.metrics.closed_forms import centre
from mtml.metrics.learners.base import Learned
from mtml.numerics.linalg import Array
from mtml.solver.certificate import Certificate
from mtml.splines.scatter import pair_scatters, whitener

MOST_ROWS = 10_000
# A direction with less than this share of its scatter inside the classes has none.
_NO_SCATTER = 1e-12
# Pairs nearer than this share of the rows' radius weigh as if they were that far apart.
_NEAREST = 1e-9


def spread(rows: Array, embedded: Array, labels: Array) -> tuple[float, Array]:
    """Over pairs of different classes: the sum of distances d, and of x_ij x_ij' / d."""
    total, scatter = 0.0, np.zeros((rows.shape[1],) * 2)
    floor = _NEAREST * np.linalg.norm(embedded) / np.sqrt(len(rows))
    for label in np.unique(labels)[:-1]:
        own, later = np.flatnonzero(labels == label), labels > label
        others, their_weights = rows[later], np.zeros(later.sum())
        for block in gen_batches(len(own), max(BLOCK_CELLS // len(others), 1)):
            distances = cdist(embedded[own[block]], embedded[later])
            total += distances.sum()
            weights, mine = 1 / distances.clip(min=floor), rows[own[block]]
            across = mine.T @ (weights @ others)
            scatter += (mine.T * weights.sum(axis=1)) @ mine - across - across.T
            their_weights += weights.sum(axis=0)
        scatter += (others.T * their_weights) @ others
    return total, scatter


class MMCProblem:
    """log(|L|^2 / (sum of distances)^2), for rows whose same-class scatter is the identity."""

    def __init__(self, rows: Array, labels: Array) -> None:
        self.rows, self.labels = rows, labels

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        factor = point.reshape(-1, self.rows.shape[1])
        self._size = point @ point
        self._total, self._scatter = spread(self.rows, self.rows @ factor.T, self.labels)
        gradient = 2 * (factor / self._size - factor @ self._scatter / self._total)
        return np.log(self._size / self._total**2), gradient.ravel()

    def bounds(self) -> tuple[float, float]:
        """By Cauchy-Schwarz, any metric M has (sum of distances)^2 <= total <scatter, M>."""
        largest = np.linalg.eigvalsh(self._scatter)[-1]
        return self._size / self._total**2, 1 / (self._total * largest)


@with_parameters
class MMC(MetricClassifier):
    """Learn one metric that draws each class together (Xing and others, 2002).

    It minimises the squared distances of all pairs of one class, while the plain distances of all
    other pairs sum to at least 1. The optimum often has a low rank. If some directions collapse
    every class to a point, the optimum is 0 and the metric keeps exactly those directions.

    Each step visits all pairs, so it takes at most 10,000 rows. The model has one task, and
    classifies by nearest neighbours.

    Parameters
    ----------
    tol, max_iter, n_votes, n_components

    Attributes
    ----------
    classes_, metric_, components_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> MMC().fit(*load_iris(return_X_y=True)).duality_gap_ < 1e-3
    True
    """

    tol: float = 1e-3
    max_iter: int = 1000
    n_votes: int = 1
    n_components: int | None = None

    def _learn(self, examples: Examples) -> Learned:
        rows, labels = examples.rows, examples.labels
        require_classes(self, labels, rows)
        if len(rows) > MOST_ROWS:
            raise InputError(
                f"MMC visits all pairs of rows in every step, and takes at most {MOST_ROWS} rows, "
                f"not {len(rows)}. Fit it on a sample, or use LMNN."
            )
        centred = centre(rows)
        factor, certificate = self._solve(centred, labels)
        factor /= spread(centred, centred @ factor.T, labels)[0]
        square = np.zeros((rows.shape[1],) * 2)
        square[: len(factor)] = factor
        return Learned(DenseMetrics.of_factors([square]), certificate)

    def _solve(self, centred: Array, labels: Array) -> tuple[Array, Certificate]:
        """An optimal factor, up to its scale."""
        whiten = whitener(centred) / np.sqrt(len(centred))
        within, axes = np.linalg.eigh(pair_scatters(centred @ whiten, labels)[0])
        if within[0] < _NO_SCATTER:
            return (whiten @ axes[:, within < _NO_SCATTER]).T, Certificate(0.0, 0.0, 0.0, 1)
        whiten = whiten @ axes / np.sqrt(within)
        start = np.eye(len(within)) / np.sqrt(len(within))
        problem = MMCProblem(centred @ whiten, labels)
        point, certificate = descend(problem, start.ravel(), tol=self.tol, max_iter=self.max_iter)
        return point.reshape(start.shape) @ whiten.T, certificate
