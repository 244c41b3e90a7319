"""Kernel ridge on the classes, with a kernel that knows each row's task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax
from sklearn.utils import gen_batches

from mtml.data.examples import Examples, positions_by
from mtml.data.neighbors import squared_distances
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.base import Lookup
from mtml.numerics.linalg import Array

#: Beyond this many rows in one system, it is solved on LANDMARKS of at most MOST_ROWS.
MOST_EXACT, LANDMARKS, MOST_ROWS = 4000, 1500, 30_000
#: What the kernel adds within a task, which gives each task an intercept.
INTERCEPT = 0.1
LOGISTIC_STEPS = 15
BLOCK_CELLS = 1 << 21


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


class Points(NamedTuple):
    rows: Array
    tasks: Array


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """The kernel is k within a task, and `sharing` times k between tasks."""

    #: "laplace" or "gaussian".
    kernel: str
    ridge: float
    sharing: float
    #: The median squared distance times this is the kernel's argument.
    sharpness: float = 1.0
    #: Whether the loss is logistic, and not squared.
    logistic: bool = False

    centre: Array | None = None
    unit: float = 1.0
    n_classes: int = 0
    #: One for all tasks, or with `alone` one for each task; None for a task without rows.
    expansions: tuple[Expansion | None, ...] = ()

    @property
    def alone(self) -> bool:
        return not self.sharing

    @property
    def title(self) -> str:
        kernel = self.kernel + f" {self.sharpness:g}" * (self.sharpness != 1)
        loss = "logistic" if self.logistic else "ridge"
        return f"{kernel} {loss} {self.ridge:g}, {'own' if self.alone else 'partly pooled'}"

    def fit(self, known: Examples, start: Array | None = None) -> Self:
        """With `start`, the logistic scores (n, n_classes) to which it learns what to add."""
        fitted = replace(
            self, centre=known.rows.mean(axis=0), unit=self._unit(known), n_classes=known.n_classes
        )
        parts = dict(positions_by(known.tasks * self.alone))
        expansions = (
            fitted._expand(known, parts[part], start) if part in parts else None
            for part in range(known.n_tasks if self.alone else 1)
        )
        return replace(fitted, expansions=tuple(expansions))

    def unfitted(self) -> Self:
        return replace(self, centre=None, expansions=())

    def scores(self, queries: Array, tasks: Array, known: Lookup) -> Array:
        scores = np.zeros((len(queries), self.n_classes))
        for part, asked in positions_by(tasks * self.alone):
            if part == UNKNOWN or (found := self.expansions[part]) is None:
                continue
            anchors, scores[asked] = Points(known(found.positions), found.tasks), found.floor
            for block in gen_batches(len(asked), BLOCK_CELLS // len(found.tasks) + 1):
                kernel = self._kernel(Points(queries[asked[block]], tasks[asked[block]]), anchors)
                scores[asked[block, None], found.classes] = (
                    found.intercepts + kernel @ found.coefficients
                )
        return scores

    def _unit(self, known: Examples) -> float:
        """The median squared distance between rows that the kernel compares."""
        sample = known[known.sample(400)]
        distances = squared_distances(sample.rows, sample.rows)
        compared = distances > 1e-9 * distances.max()
        if self.alone:
            compared &= sample.tasks[:, None] == sample.tasks
        return float(np.median(distances[compared])) if compared.any() else 1.0

    def _kernel(self, first: Points, second: Points) -> Array:
        scale = np.sqrt(self.sharpness / self.unit)
        left, right = ((points.rows - self.centre) * scale for points in (first, second))
        kernel = squared_distances(left, right)
        kernel = np.sqrt(kernel, out=kernel) if self.kernel == "laplace" else kernel
        np.exp(np.negative(kernel, out=kernel), out=kernel)
        if self.alone:
            return np.add(kernel, INTERCEPT, out=kernel)
        same = first.tasks[:, None] == second.tasks
        within = kernel[same] + INTERCEPT
        kernel *= self.sharing
        kernel[same] = within
        return kernel

    def _expand(self, known: Examples, positions: Array, start: Array | None) -> Expansion:
        order = np.random.default_rng(0).permutation(len(positions))
        positions = positions[order[:MOST_ROWS]] if len(order) > MOST_EXACT else positions
        points = Points(known.rows[positions], known.tasks[positions])
        labels, weights = known.labels[positions], known.row_weights[positions]
        classes = np.unique(labels) if start is None else np.arange(known.n_classes)
        truth = 1.0 * (labels[:, None] == classes)
        priors = (weights @ truth + 1) / (weights.sum() + len(classes))
        smooth, count = self._smoother(points, weights)
        if not self.logistic:
            found = smooth(truth - priors)[0], priors, 0.0
        elif start is None:
            found = (
                _logistic(smooth, truth, np.log(priors)),
                np.log(priors),
                np.log(priors.min() / 4),
            )
        else:
            found = _logistic(smooth, truth, start[positions]), 0 * priors, 0.0
        return Expansion(positions[:count], points.tasks[:count], classes, *found)

    def _smoother(self, points: Points, weights: Array) -> tuple[Callable[[Array], tuple], int]:
        """From targets to coefficients and fitted values; and how many rows have a coefficient."""
        if len(weights) <= MOST_EXACT:
            slack, system = self.ridge / weights[:, None], self._kernel(points, points)
            system.flat[:: len(system) + 1] += slack[:, 0] + 1e-12 * system.max()
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)

            def exact(targets: Array) -> tuple[Array, Array]:
                coefficients = cho_solve(factor, targets, check_finite=False)
                return coefficients, targets - slack * coefficients

            return exact, len(weights)
        kernel = self._kernel(points, Points(points.rows[:LANDMARKS], points.tasks[:LANDMARKS]))
        system, roots = self.ridge * kernel[:LANDMARKS], np.sqrt(weights)[:, None]
        kernel *= roots
        system += kernel.T @ kernel
        system.flat[:: LANDMARKS + 1] += 1e-13 * np.trace(system)
        factor = cho_factor(system, check_finite=False)

        def on_landmarks(targets: Array) -> tuple[Array, Array]:
            coefficients = cho_solve(factor, kernel.T @ (roots * targets), check_finite=False)
            return coefficients, kernel @ coefficients / roots

        return on_landmarks, LANDMARKS


def _logistic(smooth: Callable[[Array], tuple], truth: Array, start: Array) -> Array:
    """The loss's curvature is at most 1/2 (Boehning), so each step is a ridge fit."""
    fitted = ahead = np.zeros_like(truth)
    for step in range(LOGISTIC_STEPS):
        coefficients, new = smooth(ahead + 2 * (truth - softmax(start + ahead, axis=1)))
        fitted, ahead = new, new + step / (step + 3) * (new - fitted)
    return coefficients
