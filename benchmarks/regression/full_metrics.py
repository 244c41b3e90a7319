"""The first paper's framework for regression, as two further members of the default.

    minimise  sum_t [ L_t(A_t) + gamma D(A_t, B) ] + gamma0 D(I, B)

L_t is the leave-one-out squared error of kernel regression (Weinberger and Tesauro 2007), and D the
von Neumann divergence. It is not convex, so this finds a local optimum and proves no gap.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import squared_distances
from mtml.metrics.closed_forms import principal_axes
from mtml.solver.divergences import VonNeumann

GAMMA, GAMMA0, ROUNDS, STEPS, MOST_AXES = 1.0, 1.0, 3, 6, 30
#: At the prior, a row's squared distance to the centre is about this, in kernel widths.
PRIOR_SPREAD = 4.0


class KernelRegression:
    """Of the outcome less its task's mean. With `is_pooled`, all tasks' rows are neighbours."""

    def __init__(self, examples: Examples, *, is_pooled: bool) -> None:
        self.axes = np.sqrt(PRIOR_SPREAD) * principal_axes(examples.rows)[1][:, :MOST_AXES]
        self.rows, self.tasks, self.is_pooled = examples.rows @ self.axes, examples.tasks, is_pooled
        self.means = means_by(examples.labels, examples.tasks, examples.n_tasks)
        self.outcomes = examples.labels - self.means[examples.tasks]
        self.common = identity = np.eye(self.axes.shape[1])
        self.factors = dict.fromkeys(np.unique(self.tasks).tolist(), identity)
        for _ in range(ROUNDS):
            anchor = VonNeumann().anchor(self.common)
            for task, factor in self.factors.items():
                settings = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": STEPS}}
                found = minimize(self._objective, factor.ravel(), (task, anchor), **settings)
                self.factors[task] = found.x.reshape(factor.shape)
            total = GAMMA * sum(f.T @ f for f in self.factors.values()) + GAMMA0 * identity
            self.common = np.linalg.cholesky(total / (GAMMA * len(self.factors) + GAMMA0)).T

    def predict(self, rows: np.ndarray, tasks: np.ndarray) -> np.ndarray:
        rows, predicted = rows @ self.axes, self.means[tasks]
        for task, own in positions_by(tasks):
            factor, near = self.factors.get(task, self.common), self._neighbours(task)
            distances = squared_distances(rows[own] @ factor.T, self.rows[near] @ factor.T)
            predicted[own] += softmax(-distances, axis=1) @ self.outcomes[near]
        return predicted

    def _neighbours(self, task: int) -> np.ndarray:
        is_alone = not self.is_pooled and np.count_nonzero(self.tasks == task) > 1
        return np.flatnonzero(self.tasks == task) if is_alone else np.arange(len(self.tasks))

    def _objective(self, flat: np.ndarray, task: int, anchor: object) -> tuple[float, np.ndarray]:
        factor = flat.reshape(self.common.shape)
        own, near = np.flatnonzero(self.tasks == task), self._neighbours(task)
        queries, rows = self.rows[own], self.rows[near]
        distances = squared_distances(queries @ factor.T, rows @ factor.T)
        weights = softmax(np.where(own[:, None] == near, -np.inf, -distances), axis=1)
        predicted = weights @ self.outcomes[near]
        errors = predicted - self.outcomes[own]
        # The loss's slope in each squared distance. Each row of it sums to 0.
        slopes = 2 * errors[:, None] * weights * (predicted[:, None] - self.outcomes[near])
        cross = queries.T @ slopes @ rows
        by_metric = (rows.T * slopes.sum(axis=0)) @ rows - cross - cross.T
        divergence, towards_common = VonNeumann().evaluate(factor, anchor)
        gradient = 2 * factor @ (by_metric + GAMMA * towards_common)
        return errors @ errors + GAMMA * divergence, gradient.ravel()


@dataclass(frozen=True)
class FullMetricRecipe:
    name: str
    is_pooled: bool

    def __call__(self, train: Examples, test: Examples) -> dict[str, np.ndarray]:
        return {"predicted": self.fit(train).predict(test.rows, test.tasks)}

    def settled(self, folds: list) -> Self:
        return self

    def fit(self, examples: Examples) -> KernelRegression:
        return KernelRegression(examples, is_pooled=self.is_pooled)


RECIPES = [FullMetricRecipe("full, own rows", False), FullMetricRecipe("full, pooled", True)]
