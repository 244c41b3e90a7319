"""Bring the outcome to a standard unit, or to a logarithmic scale if it is skewed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml.data.examples import Examples, means_by, positions_by
from mtml.numerics.linalg import Array

#: Beyond this skewness within the tasks, the logarithm of the outcome is worth a member.
SKEWED = 1.0
#: How far below the smallest outcome the logarithm's origin may lie, in mean distances from it.
ORIGINS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
#: A task may have this many times the usual variance before it counts as being on another scale.
USUAL_VARIANCE_RATIO = 4.0
#: An outcome counts as constant in a task if chance would repeat it so often less than this.
LEAST_CHANCE = 1e-3
#: Standard outcomes are multiples of this, so that a change of unit leaves them exactly the same.
RESOLUTION = 2.0**-20


@dataclass(frozen=True)
class OutcomeScale:
    """Maps an outcome to a standard one, whose spread is about 1 within the quieter tasks."""

    centre: float = 0.0
    unit: float = 1.0
    #: With an origin, log(direction * outcome - origin) is what is standardised.
    origin: float | None = None
    #: -1 if the long tail is on the left.
    direction: float = 1.0
    #: The range of the logarithm's argument in training.
    least: float = 0.0
    most: float = np.inf

    @classmethod
    def linear(cls, examples: Examples) -> Self:
        means = means_by(examples.labels, examples.tasks)[np.unique(examples.tasks)]
        spreads = np.sqrt(task_variances(examples))
        spreads = spreads[spreads > 1e-9 * examples.labels.std()]
        unit = np.quantile(spreads, 0.25, method="lower") if len(spreads) else examples.labels.std()
        return cls(centre=float(np.median(means)), unit=float(unit) or 1.0)

    @classmethod
    def logarithmic(cls, examples: Examples) -> Self | None:
        """The logarithm that makes the outcome most nearly symmetric, or None if it is so now."""
        skewness = _skewness(examples.labels, examples.tasks)
        if abs(skewness) < SKEWED:
            return None
        direction = float(np.sign(skewness))
        values = direction * examples.labels
        origins = values.min() - (values.mean() - values.min()) * np.array(ORIGINS)
        origin = min(origins, key=lambda o: abs(_skewness(np.log(values - o), examples.tasks)))
        return replace(
            cls.linear(replace(examples, labels=np.log(values - origin))),
            origin=float(origin),
            direction=direction,
            least=float(values.min() - origin),
            most=float(values.max() - origin),
        )

    def standardised(self, examples: Examples) -> Examples:
        values = examples.labels
        if self.origin is not None:
            values = np.log(np.maximum(self.direction * values - self.origin, self.least))
        steps = np.rint((values - self.centre) / self.unit / RESOLUTION)
        return replace(examples, labels=steps * RESOLUTION)

    def restored(self, standard: Array, noise: float = 0.0) -> Array:
        """The mean outcome, given the mean of the standard outcome and its variance `noise`."""
        values = self.centre + self.unit * standard
        if self.origin is None:
            return values
        # An exponential must not extrapolate far: one such row would decide the squared error.
        logs = np.minimum(values + noise * self.unit**2 / 2, np.log(2 * self.most))
        return self.direction * (np.exp(logs) + self.origin)


def task_variances(examples: Examples) -> Array:
    """The variance of each task's outcome, which is 0 without two rows."""
    squares = np.square(_within_tasks(examples.labels, examples.tasks))
    sizes = np.bincount(examples.tasks, minlength=examples.n_tasks)
    return np.bincount(examples.tasks, squares, examples.n_tasks) / np.maximum(sizes - 1, 1)


def variance_factors(examples: Examples) -> Array:
    """By how much each task's standard outcome varies more than is usual, beyond chance.

    It is 1 for most tasks. A task on a far larger scale would otherwise drown the others.
    """
    freedom = np.maximum(np.bincount(examples.tasks, minlength=examples.n_tasks) - 1, 1)
    by_chance = np.exp(2 * np.sqrt(2 / freedom))
    return 1 + np.maximum(task_variances(examples) - USUAL_VARIANCE_RATIO * by_chance, 0)


def constant_outcomes(examples: Examples) -> Array:
    """The outcome of each task in which it is constant beyond chance, and NaN for other tasks."""
    constants, outcomes = np.full(examples.n_tasks, np.nan), examples.labels
    for task, own in positions_by(examples.tasks):
        if len(own) < 3 or np.ptp(outcomes[own]):
            continue
        elsewhere = np.count_nonzero(outcomes == outcomes[own[0]]) - len(own)
        share = (elsewhere + 1) / (len(outcomes) - len(own) + 2)
        if share ** (len(own) - 1) < LEAST_CHANCE:
            constants[task] = outcomes[own[0]]
    # The members need some rows to learn from.
    has_rest = np.count_nonzero(np.isnan(constants[examples.tasks])) >= 10
    return constants if has_rest else np.full_like(constants, np.nan)


def _within_tasks(values: Array, tasks: Array) -> Array:
    return values - means_by(values, tasks)[tasks]


def _skewness(values: Array, tasks: Array) -> float:
    deviations = _within_tasks(values, tasks)
    return float(np.mean(deviations**3) / (deviations.std() ** 3 + 1e-30))
