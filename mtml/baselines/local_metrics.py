"""The two convex problems of PLML: each row's weights on the anchors, then the basis metrics.

The weights W, with each row on the simplex, reconstruct the rows X from the anchors U:

    minimise  |X - W U|^2 + locality sum W_ib |x_i - u_b|^2 + smoothness tr(W' Laplacian W)

Projecting on the simplex is cheap, so accelerated projected gradient steps (FISTA) solve it.

The basis metrics M_b >= 0 then minimise

    ridge sum_b |M_b|^2 + pull sum d_i(i, j) + sum [1 + d_i(i, j) - d_i(i, l)]_+

where d_i is the squared distance under sum_b W_ib M_b. This is solved in the dual, whose only
constraint is that each triplet's multiplier lies between 0 and 1. The metrics follow from the
multipliers by one eigendecomposition each, and the dual value is the lower bound.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from mtml.baselines.triplets import Triplets
from mtml.data.neighbors import nearest
from mtml.numerics.linalg import Array, compose

_GRAPH_NEIGHBORS = 6
_WEIGHT_STEPS = 3000


def graph_laplacian(rows: Array) -> sparse.csr_array:
    """The Laplacian of the 6-nearest-neighbour graph, with Gaussian weights at each row's scale."""
    distances, found = nearest(rows, rows, _GRAPH_NEIGHBORS, exclude_self=True)
    scales = distances[:, -1:] * distances[found, -1]
    # Among many equal rows the scale is zero, and only equal rows are alike.
    similarity = np.exp(-(distances**2) / np.maximum(scales, 1e-100))
    starts = np.arange(len(rows) + 1) * found.shape[1]
    graph = sparse.csr_array((similarity.ravel(), found.ravel(), starts), shape=(len(rows),) * 2)
    graph = graph.maximum(graph.T)
    return sparse.csr_array(sparse.diags_array(graph.sum(axis=1)) - graph)


def project_on_simplex(points: Array) -> Array:
    """For each row, the nearest vector that is not negative and sums to 1."""
    excess = np.cumsum(-np.sort(-points, axis=1), axis=1) - 1
    return (points - (excess / np.arange(1, points.shape[1] + 1)).max(axis=1)[:, None]).clip(min=0)


class WeightProblem:
    """The first problem: each row's weights on the anchors."""

    def __init__(self, rows: Array, anchors: Array, locality: float, smoothness: float) -> None:
        self._distances = cdist(rows, anchors, "sqeuclidean")
        self._linear = locality * self._distances - 2 * rows @ anchors.T
        self._constant = np.vdot(rows, rows)
        self._gram = anchors @ anchors.T
        self._laplacian = smoothness * graph_laplacian(rows)

    def evaluate(self, weights: Array) -> tuple[float, Array]:
        """The value and the gradient."""
        quadratic = weights @ self._gram + self._laplacian @ weights
        value = self._constant + np.vdot(weights, quadratic + self._linear)
        return value, 2 * quadratic + self._linear

    def solve(self, tol: float) -> Array:
        """FISTA over rows on the simplex, until the Frank-Wolfe gap is `tol` of the value."""
        # Twice a row's degree bounds its part of the Laplacian, so each row has its own step.
        curvature = np.linalg.eigvalsh(self._gram)[-1] + 2 * self._laplacian.diagonal()
        steps = 0.5 / np.maximum(curvature, 1e-12)[:, None]
        weights = ahead = np.eye(len(self._gram))[self._distances.argmin(axis=1)]
        for count in range(_WEIGHT_STEPS):
            moved = project_on_simplex(ahead - steps * self.evaluate(ahead)[1])
            weights, ahead = moved, moved + count / (count + 3) * (moved - weights)
            if count % 10 == 0:
                value, gradient = self.evaluate(weights)
                if np.vdot(gradient, weights) - gradient.min(axis=1).sum() <= tol * value:
                    break
        return weights


class BasisProblem:
    """The second problem, as the negative of its dual.

    A point holds each triplet's multiplier. If G_b is the Lagrangian's slope in M_b, the point's
    metrics are the positive parts of -G_b / (2 ridge).
    """

    def __init__(
        self, rows: Array, weights: Array, triplets: Triplets, ridge: float, pull: float
    ) -> None:
        self.triplets, self.ridge, self.pull = triplets, ridge, pull
        self.exists = triplets.exists
        self._differences = (rows[triplets.partners] - rows[:, None]).reshape(-1, rows.shape[1])
        self._weights = np.repeat(weights, triplets.partners.shape[1], axis=0).T
        # Most rows have no weight on most anchors.
        self._supports = [np.flatnonzero(column) for column in self._weights]

    def evaluate(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient. `metrics` are this point's afterwards."""
        multipliers = np.zeros(self.exists.shape)
        multipliers[self.exists] = point
        slopes = self.triplets.slopes(multipliers, self.pull).ravel()
        distances, metrics = np.zeros(len(slopes)), []
        for column, support in zip(self._weights, self._supports, strict=True):
            differences, weights = self._differences[support], column[support]
            values, vectors = np.linalg.eigh(
                (differences.T * (weights * slopes[support])) @ differences
            )
            values, vectors = -values[values < 0] / (2 * self.ridge), vectors[:, values < 0]
            distances[support] += weights * (np.square(differences @ vectors) @ values)
            metrics.append(compose(values, vectors))
        self.metrics = np.array(metrics)
        self._distances = distances.reshape(len(self.exists), -1)
        self._penalty = self.ridge * np.vdot(self.metrics, self.metrics)
        self._dual = point.sum() - self._penalty
        return -self._dual, -self.triplets.violations(self._distances)[self.exists]

    def bounds(self) -> tuple[float, float]:
        """The primal objective of the metrics, and the dual value."""
        return self._penalty + self.triplets.loss(self._distances, self.pull, 1.0), self._dual
