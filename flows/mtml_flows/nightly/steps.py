"""Finds the nights on which a method's error or time moved to another level."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from mtml_flows.nightly.nights import Night, Series
from mtml_flows.sweep.changes import Change, changes
from mtml_flows.sweep.compare import NEGLIGIBLE_SECONDS

ERROR, TIME = "error", "time"
#: The smallest steps: a difference of two errors, and a ratio of two times.
LEAST_ERROR_STEP = 0.0001
LEAST_TIME_STEP = 1.5
# The median difference of two noisy values is about their standard deviation.
_TIMES_THE_NOISE = 4
_LEAST_PAIRS_FOR_NOISE = 5


@dataclass(frozen=True)
class Step:
    """`night` is a position. `before` and `after` are the medians of the two levels."""

    night: int
    series: Series
    measure: str
    before: float
    after: float
    changes: list[Change]


class Trend:
    """Each series over the nights, with NaN where it has no point."""

    def __init__(self, nights: Sequence[Night]) -> None:
        self.nights = nights
        self.series = list(dict.fromkeys(s for night in reversed(nights) for s in night.points))
        self.changes = cache(self._changes)
        references = [night.reference_seconds for night in nights]
        self._speed = next(filter(np.isfinite, reversed(references)), np.nan)
        found = (step for s in self.series for m in (ERROR, TIME) for step in self._steps(s, m))
        self.steps = sorted(found, key=lambda step: step.night)

    def values(self, series: Series, measure: str) -> np.ndarray:
        """Errors as shares, or a cell's CPU seconds at the speed of the last night's machine."""
        values = np.full(len(self.nights), np.nan)
        for at, night in enumerate(self.nights):
            if point := night.points.get(series):
                values[at] = point.error if measure == ERROR else point.work * self._speed
        return values

    def _changes(self, first: int, second: int) -> list[Change]:
        return changes(self.nights[first].conditions, self.nights[second].conditions)

    def _steps(self, series: Series, measure: str) -> Iterator[Step]:
        """A level lasts until a night lies too far from the median of its nights."""
        values = self.values(series, measure)
        present = np.flatnonzero(np.isfinite(values)).tolist()
        scaled = values if measure == ERROR else np.log(np.maximum(values, 1e-6))
        least = LEAST_ERROR_STEP if measure == ERROR else np.log(LEAST_TIME_STEP)
        threshold = max(least, _TIMES_THE_NOISE * self._noise(scaled, present))
        levels = [present[:1]]
        for night in present[1:]:
            level = statistics.median(scaled[levels[-1]].tolist())
            is_negligible = (
                measure == TIME and abs(values[night] - np.exp(level)) <= NEGLIGIBLE_SECONDS
            )
            if abs(scaled[night] - level) > threshold and not is_negligible:
                levels.append([])
            levels[-1].append(night)
        for before, after in pairwise(levels):
            yield Step(
                night=after[0],
                series=series,
                measure=measure,
                before=float(np.median(values[before])),
                after=float(np.median(values[after])),
                changes=self.changes(before[-1], after[0]),
            )

    def _noise(self, values: np.ndarray, present: list[int]) -> float:
        """How much a value moves between two nights on which nothing has changed."""
        pairs = (pair for pair in pairwise(present) if not self.changes(*pair))
        moves = [abs(values[second] - values[first]) for first, second in pairs]
        return statistics.median_low(moves) if len(moves) >= _LEAST_PAIRS_FOR_NOISE else 0.0
