"""The ranges of a model's training columns, and which new values lie far outside them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Without the extremes, values are taken to lie within this many standard deviations of the mean.
_USUAL_DEVIATIONS = 3


class Range(NamedTuple):
    """The statistics of one column's values."""

    low: float
    high: float
    mean: float
    std: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        return cls(values.min(), values.max(), values.mean(), values.std())

    @property
    def width(self) -> float:
        return self.high - self.low


class Ranges(NamedTuple):
    """The statistics of each feature, NaN for one without values. A store holds them stacked."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Ranges":
        """Measure rows that are NaN where a value is missing."""
        present = (column[~np.isnan(column)] for column in X.T)
        unknown = Range(np.nan, np.nan, np.nan, np.nan)
        return cls(*np.array([Range.of(own) if len(own) else unknown for own in present]).T)

    @classmethod
    def estimated(cls, means: np.ndarray, std: np.ndarray) -> "Ranges":
        """Guess the extremes from a row of means for each task, as an export requires."""
        reach = _USUAL_DEVIATIONS * std
        return cls(means.min(axis=0) - reach, means.max(axis=0) + reach, means.mean(axis=0), std)

    def at(self, feature: int) -> Range:
        return Range(*(float(statistic[feature]) for statistic in self))

    def including(self, X: np.ndarray, *, recenter: bool) -> "Ranges":
        """Widen the ranges to hold further rows. `recenter` first moves them to the rows' mean."""
        own = Ranges.of(X)
        shift = np.nan_to_num(own.mean - self.mean) if recenter else 0.0
        return Ranges(
            low=np.fmin(self.low + shift, own.low),
            high=np.fmax(self.high + shift, own.high),
            mean=self.mean + shift,
            std=np.fmax(self.std, own.std),
        )

    def are_far(self, X: np.ndarray) -> np.ndarray:
        """Which values lie twice as far from the mean as the training extreme on their side.

        A skewed column so gets a wide margin in its tail, and a narrow one at its other end, where
        grams for kilograms would land. The margin is at least one standard deviation. A constant
        column has no scale to judge by.
        """
        lowest = self.low - np.maximum(self.mean - self.low, self.std)
        highest = self.high + np.maximum(self.high - self.mean, self.std)
        return ((lowest > X) | (highest < X)) & (self.high > self.low)


@dataclass(frozen=True)
class TrainingRanges:
    """What a model knows of its training values.

    Attributes
    ----------
    fitted : Ranges
        Of the rows that the model was fitted on.
    added : mapping of str to Ranges
        For each task that was added later, widened by its own rows.
    exempts_new_tasks : bool
        Whether a new task may lie anywhere, as it may if each task's mean is subtracted.
    scales_rows : bool
        Whether rows are scaled to length 1, so that their size does not matter.
    """

    fitted: Ranges
    added: Mapping[str, Ranges]
    exempts_new_tasks: bool
    scales_rows: bool

    @classmethod
    def unknown(cls, n_features: int) -> "TrainingRanges":
        """Ranges by which no value is unusual."""
        fitted = Ranges(*np.full((len(Ranges._fields), n_features), np.nan))
        return cls(fitted=fitted, added={}, exempts_new_tasks=False, scales_rows=False)

    def of_task(self, task: str) -> Ranges:
        return self.added.get(task, self.fitted)
