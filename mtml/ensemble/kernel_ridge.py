"""Kernel ridge regression on the classes, with a kernel that knows each row's task.

With r^2 = kernel_scale x squared distance / its median, the base kernel k is exp(-r^2) (Gaussian)
or exp(-r) (Laplace). The linear kernel is 1 + 2 x.y, in the same units.

Two rows of one task have the kernel k + 0.1, and two rows of different tasks
sharing x k. A task's function is thus a part that all tasks share, a part of its own, and an
intercept. The coefficients solve (K + ridge / row weights) a = class indicators - class shares.

The logistic loss takes a few such solves with one factorisation. Past MOST_EXACT rows, the function
is expanded over a sample of landmarks only (the Nystroem method), which keeps the memory linear.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from mtml.data.examples import Examples, positions_by_model
from mtml.data.neighbors import Points, squared_distances
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.member import Lookup
from mtml.numerics.caching import Caching
from mtml.numerics.linalg import Array, blocks

#: Beyond this many rows in one system, it is solved on LANDMARKS of at most MOST_ROWS.
MOST_EXACT, LANDMARKS, MOST_ROWS = 4000, 1500, 30_000
#: What the kernel adds within a task, which gives each task an intercept.
INTERCEPT = 0.1
LOGISTIC_STEPS = 15
BLOCK_CELLS = 1 << 21

#: From targets to coefficients and fitted values.
_RidgeSolver = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Expansion:
    """Scores of some classes: their intercepts, plus a weighted sum of kernels at some rows."""

    positions: Array
    tasks: Array
    classes: Array
    coefficients: Array
    intercepts: Array
    #: The score of every other class.
    floor: float


class _TaskRows(NamedTuple):
    rows: Array
    tasks: Array


class _Anchors(NamedTuple):
    """The rows that a kernel is taken with, in its units. A linear kernel needs no distances."""

    rows: Array | Points
    tasks: Array


@dataclass(frozen=True, eq=False)
class KernelRidge(Caching):
    """A rule. Without `sharing`, each task has a system of its own."""

    #: "gaussian", "laplace" or "linear".
    kernel: str
    ridge: float
    sharing: float
    #: A larger one gives a narrower kernel.
    kernel_scale: float = 1.0
    #: Whether the loss is logistic, and not squared.
    logistic: bool = False

    centre: Array | None = None
    median_squared_distance: float = 1.0
    n_classes: int = 0
    #: One for all tasks, or with `per_task` one for each task; None for a task without rows.
    expansions: tuple[Expansion | None, ...] = ()

    @property
    def per_task(self) -> bool:
        return not self.sharing

    @property
    def title(self) -> str:
        kernel = self.kernel if self.kernel_scale == 1 else f"{self.kernel} {self.kernel_scale:g}"
        loss = "logistic" if self.logistic else "ridge"
        return f"{kernel} {loss} {self.ridge:g}, {'own' if self.per_task else 'partly pooled'}"

    def fit(
        self, examples: Examples, start: Array | None = None, landmarks: int | None = None
    ) -> Self:
        """With `start`, the logistic scores (n, n_classes) to which it learns what to add.

        With `landmarks`, a system of more rows than that is solved on so many.
        """
        fitted = replace(
            self,
            centre=examples.rows.mean(axis=0),
            median_squared_distance=self._median_squared_distance(examples),
            n_classes=examples.n_classes,
        )
        parts = dict(positions_by_model(examples.tasks, self.per_task))
        expansions = (
            fitted._expand(examples, parts[part], start, landmarks) if part in parts else None
            for part in range(examples.n_tasks if self.per_task else 1)
        )
        return replace(fitted, expansions=tuple(expansions))

    def unfitted(self) -> Self:
        return replace(self, centre=None, expansions=())

    def scores(self, queries: Array, tasks: Array, training_rows: Lookup) -> Array:
        scores = np.zeros((len(queries), self.n_classes))
        for part, asked in positions_by_model(tasks, self.per_task):
            if part == UNKNOWN or (found := self.expansions[part]) is None:
                continue
            if part not in self._anchors_by_part:
                rows = _TaskRows(training_rows(found.positions), found.tasks)
                self._anchors_by_part[part] = self._anchors(rows)
            scores[asked] = found.floor
            for block in blocks(len(asked), BLOCK_CELLS // len(found.tasks) + 1):
                own = asked[block]
                kernel = self._kernel(
                    _TaskRows(queries[own], tasks[own]), self._anchors_by_part[part]
                )
                scores[own[:, None], found.classes] = found.intercepts + kernel @ found.coefficients
        return scores

    @cached_property
    def _anchors_by_part(self) -> dict[int, _Anchors]:
        """Those of each expansion that has been asked so far."""
        return {}

    def _anchors(self, points: _TaskRows) -> _Anchors:
        rows = self._in_kernel_units(points.rows)
        return _Anchors(rows if self.kernel == "linear" else Points(rows), points.tasks)

    def _in_kernel_units(self, rows: Array) -> Array:
        return (rows - self.centre) * math.sqrt(self.kernel_scale / self.median_squared_distance)

    def _median_squared_distance(self, examples: Examples) -> float:
        """Among the rows that the kernel compares."""
        sample = examples[examples.sample(400)]
        distances = squared_distances(sample.rows, sample.rows)
        compared = distances > 1e-9 * distances.max()
        if self.per_task:
            compared &= sample.tasks[:, None] == sample.tasks
        return float(np.median(distances[compared])) if compared.any() else 1.0

    def _kernel(self, first: _TaskRows, second: _Anchors) -> Array:
        rows = self._in_kernel_units(first.rows)
        if isinstance(second.rows, Points):
            kernel = second.rows.squared_distances(rows)
            kernel = np.sqrt(kernel, out=kernel) if self.kernel == "laplace" else kernel
            np.exp(np.negative(kernel, out=kernel), out=kernel)
        else:
            kernel = 1 + 2 * rows @ second.rows.T
        if self.per_task:
            return np.add(kernel, INTERCEPT, out=kernel)
        same = first.tasks[:, None] == second.tasks
        within = kernel[same] + INTERCEPT
        kernel *= self.sharing
        kernel[same] = within
        return kernel

    def _expand(
        self, examples: Examples, positions: Array, start: Array | None, landmarks: int | None
    ) -> Expansion:
        n_centres = len(positions)
        if n_centres > (landmarks or MOST_EXACT):
            positions = np.random.default_rng(0).permutation(positions)[:MOST_ROWS]
            n_centres = landmarks or LANDMARKS
        points = _TaskRows(examples.rows[positions], examples.tasks[positions])
        labels, weights = examples.labels[positions], examples.row_weights[positions]
        classes = np.unique(labels) if start is None else np.arange(examples.n_classes)
        truth = (labels[:, None] == classes).astype(float)
        shares = (weights @ truth + 1) / (weights.sum() + len(classes))
        solve = self._ridge_solver(points, weights, n_centres)
        if not self.logistic:
            intercepts, floor = shares, 0.0
            coefficients, _ = solve(truth - shares)
        elif start is None:
            intercepts, floor = np.log(shares), np.log(shares.min() / 4)
            coefficients = _logistic(solve, truth, intercepts)
        else:
            intercepts, floor = np.zeros_like(shares), 0.0
            coefficients = _logistic(solve, truth, start[positions])
        return Expansion(
            positions=positions[:n_centres],
            tasks=points.tasks[:n_centres],
            classes=classes,
            coefficients=coefficients,
            intercepts=intercepts,
            floor=floor,
        )

    def _ridge_solver(self, points: _TaskRows, weights: Array, n_centres: int) -> _RidgeSolver:
        """Only the first `n_centres` rows get a coefficient."""
        if len(weights) == n_centres:
            slack, system = (
                self.ridge / weights[:, None],
                self._kernel(points, self._anchors(points)),
            )
            system.flat[:: len(system) + 1] += slack[:, 0] + 1e-12 * system.max()
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)

            def exact(targets: Array) -> tuple[Array, Array]:
                coefficients = cho_solve(factor, targets, check_finite=False)
                return coefficients, targets - slack * coefficients

            return exact
        centres = _TaskRows(points.rows[:n_centres], points.tasks[:n_centres])
        kernel = self._kernel(points, self._anchors(centres))
        system, roots = self.ridge * kernel[:n_centres], np.sqrt(weights)[:, None]
        kernel *= roots
        system += kernel.T @ kernel
        system.flat[:: n_centres + 1] += 1e-13 * np.trace(system)
        factor = cho_factor(system, check_finite=False)

        def on_landmarks(targets: Array) -> tuple[Array, Array]:
            coefficients = cho_solve(factor, kernel.T @ (roots * targets), check_finite=False)
            return coefficients, kernel @ coefficients / roots

        return on_landmarks


def _logistic(solve: _RidgeSolver, truth: Array, start: Array) -> Array:
    """The coefficients to add to the scores `start`, by majorisation with Nesterov's momentum.

    The loss's curvature is at most 1/2 (Boehning's bound), so each step is a ridge fit.
    """
    fitted = ahead = np.zeros_like(truth)
    for step in range(LOGISTIC_STEPS):
        coefficients, new = solve(ahead + 2 * (truth - softmax(start + ahead, axis=1)))
        fitted, ahead = new, new + step / (step + 3) * (new - fitted)
    return coefficients
