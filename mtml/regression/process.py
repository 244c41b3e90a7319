"""A multi-task Gaussian process, whose time and memory grow linearly with the rows.

It is the sum of a function that all tasks share and of one for each task. Both are expanded on
landmarks (Nystrom's method), which is exact while every row is a landmark. Each task's function is
eliminated from the normal equations of the shared one, and then fitted to what that leaves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from mtml.data.examples import Examples, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.numerics.linalg import Array
from mtml.regression.kernel import LEAST_NOISE, Kernel
from mtml.regression.outcome import OutcomeScale, variance_factors

#: The most landmarks of one task's own function.
OWN_LANDMARKS = 500
BATCH_ROWS = 1000
#: A landmark is left out if the others explain its variance up to this share of the noise.
NEGLIGIBLE = 1e-5

Covariance = Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """The posterior mean. The landmarks of the shared function have the task UNKNOWN."""

    kernel: Kernel
    scale: OutcomeScale
    landmarks: Array
    landmark_tasks: Array
    coefficients: Array
    intercepts: Array

    @classmethod
    def fit(cls, examples: Examples, kernel: Kernel, scale: OutcomeScale, landmarks: int) -> Self:
        """With at most so many `landmarks` for the shared function."""
        standard = scale.standardised(examples).with_rows(examples.rows * kernel.scales)
        basis = _Basis(kernel.shared, standard.rows, landmarks, kernel)
        coefficients = basis.whitening @ _shared_weights(standard, basis, kernel)
        tasks = np.full(len(coefficients), UNKNOWN)
        shared = cls(kernel, scale, basis.landmarks, tasks, coefficients, intercepts=np.empty(0))
        return shared.with_tasks(examples, np.empty(0, int))

    def with_tasks(self, new: Examples, codes: Array) -> Self:
        """With the tasks of `new`, and the old ones under their `codes`. The shared part stays."""
        standard = self.scale.standardised(new).with_rows(new.rows * self.kernel.scales)
        factors = variance_factors(standard)
        rest = standard.labels - self._expansion(self.kernel.shared, standard.rows, UNKNOWN)
        standard = replace(standard, labels=rest)
        intercepts = np.zeros(new.n_tasks)
        intercepts[codes] = self.intercepts
        old_tasks = np.append(codes, UNKNOWN)[self.landmark_tasks]
        stays = ~np.isin(old_tasks, new.tasks)
        landmarks, coefficients = [self.landmarks[stays]], [self.coefficients[stays]]
        tasks = [old_tasks[stays]]
        for task, own in positions_by(new.tasks):
            model = _TaskModel(standard[own], self.kernel, factors[task])
            intercepts[task], own_coefficients = model.solve()
            landmarks.append(model.basis.landmarks)
            coefficients.append(own_coefficients)
            tasks.append(np.full(len(own_coefficients), task))
        return replace(
            self,
            landmarks=np.concatenate(landmarks),
            landmark_tasks=np.concatenate(tasks),
            coefficients=np.concatenate(coefficients),
            intercepts=intercepts,
        )

    def predict(self, rows: Array, tasks: Array) -> Array:
        rows = rows * self.kernel.scales
        values = self._expansion(self.kernel.shared, rows, UNKNOWN)
        for task, own in positions_by(tasks):
            if task != UNKNOWN:
                departures = self._expansion(self.kernel.own, rows[own], task)
                values[own] += self.intercepts[task] + departures
        return self.scale.restored(values, self.kernel.variances.noise)

    def _expansion(self, covariance: Covariance, rows: Array, task: int) -> Array:
        own = np.flatnonzero(self.landmark_tasks == task)
        landmarks, coefficients = self.landmarks[own], self.coefficients[own]
        batches = _batches(len(rows))
        return np.concatenate([covariance(rows[b], landmarks) @ coefficients for b in batches])


class _Basis:
    """Features whose inner products are a covariance, as far as the landmarks span it."""

    def __init__(self, covariance: Covariance, rows: Array, most: int, kernel: Kernel) -> None:
        if len(rows) > most:
            rows = rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
        matrix = covariance(rows, rows)
        largest = matrix.diagonal().max()
        tolerance = max(NEGLIGIBLE * (kernel.variances.noise + LEAST_NOISE), 1e-11 * largest)
        self.covariance, self.landmarks, self.whitening = covariance, rows[:0], np.empty((0, 0))
        if largest > tolerance:
            factor, pivots, rank, _ = lapack.dpstrf(matrix.T, tol=tolerance, overwrite_a=True)
            self.landmarks = rows[pivots[:rank] - 1]
            self.whitening = lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]

    def __len__(self) -> int:
        return len(self.landmarks)

    def __call__(self, rows: Array) -> Array:
        covariances = self.covariance(rows, self.landmarks)
        if not len(self):
            return covariances
        return blas.dtrmm(1.0, self.whitening, covariances.T, trans_a=True).T


class _TaskModel:
    """One task's own function, as a ridge regression on its intercept and its basis."""

    def __init__(self, examples: Examples, kernel: Kernel, variance_factor: float) -> None:
        self.examples, self.basis = (
            examples,
            _Basis(kernel.own, examples.rows, OWN_LANDMARKS, kernel),
        )
        variances = kernel.variances
        self.intercept_size, self.basis_size = np.sqrt([variances.intercept, variance_factor])
        noise = (variances.noise + LEAST_NOISE) * variance_factor
        self.precisions = np.sqrt(examples.row_weights / noise)[:, None]

    def batches(self) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with their features in units of the noise."""
        for batch in _batches(len(self.examples)):
            rows = self.examples.rows[batch]
            intercept = np.full(len(rows), self.intercept_size)
            features = np.column_stack([intercept, self.basis_size * self.basis(rows)])
            yield batch, self.precisions[batch] * features

    def solve(self) -> tuple[float, Array]:
        """The intercept, and the coefficients of the landmarks."""
        normal, moments = np.eye(len(self.basis) + 1), np.zeros(len(self.basis) + 1)
        outcomes = self.precisions[:, 0] * self.examples.labels
        for batch, features in self.batches():
            normal += features.T @ features
            moments += outcomes[batch] @ features
        weights, _ = lapack.dpotrs(_root(normal), moments)
        coefficients = self.basis_size * (self.basis.whitening @ weights[1:])
        return self.intercept_size * weights[0], coefficients


def _shared_weights(examples: Examples, basis: _Basis, kernel: Kernel) -> Array:
    """The weights of the shared basis, with every task's own function integrated out."""
    factors = variance_factors(examples)
    # The upper triangle of the normal equations, with their right-hand side as the last column.
    normal = np.eye(len(basis) + 1, order="F")
    for task, own in positions_by(examples.tasks):
        model = _TaskModel(examples[own], kernel, factors[task])
        own_normal = np.eye(len(model.basis) + 1)
        overlap = np.zeros((len(own_normal), len(normal)))
        for batch, features in model.batches():
            shared = basis(model.examples.rows[batch])
            shared = model.precisions[batch] * np.c_[shared, model.examples.labels[batch]]
            normal = blas.dsyrk(1.0, shared.T, beta=1.0, c=normal, overwrite_c=True)
            own_normal += features.T @ features
            overlap += features.T @ shared
        explained, _ = lapack.dtrtrs(_root(own_normal), overlap, trans=True)
        normal = blas.dsyrk(-1.0, explained, trans=True, beta=1.0, c=normal, overwrite_c=True)
    return lapack.dpotrs(_root(normal[:-1, :-1]), normal[:-1, -1])[0]


def _batches(n_rows: int) -> list[slice]:
    return [slice(start, start + BATCH_ROWS) for start in range(0, n_rows, BATCH_ROWS)]


def _root(normal: Array) -> Array:
    """The upper Cholesky factor of normal equations. With many small tasks, SciPy's checks show."""
    # Where there is almost no noise, rounding could outweigh the identity in them.
    np.fill_diagonal(normal, (1 + 1e-12) * normal.diagonal())
    root, failure = lapack.dpotrf(normal)
    if failure:
        raise np.linalg.LinAlgError("The normal equations of a Gaussian process are singular.")
    return root
