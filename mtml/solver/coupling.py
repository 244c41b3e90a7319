"""What the solver needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, stack_sum
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.losses.base import Loss, Smoothing, Survey
from mtml.solver.vectors import Objective, Point


@dataclass(frozen=True)
class SurveyTotals:
    """What the driver needs of the losses' surveys. See `Survey` for the fields."""

    values: Array
    offset: float
    #: The sum of <slope, A> at the metrics that were surveyed.
    linear: float
    #: Each of these holds if it holds for every loss.
    complete: bool
    proves: bool
    single_precision: bool

    def __add__(self, other: "SurveyTotals") -> "SurveyTotals":
        return SurveyTotals(
            values=self.values + other.values,
            offset=self.offset + other.offset,
            linear=self.linear + other.linear,
            complete=self.complete and other.complete,
            proves=self.proves and other.proves,
            single_precision=self.single_precision and other.single_precision,
        )


class Surveys(NamedTuple):
    """All losses at one point."""

    each: PerLoss[Survey]
    total: SurveyTotals


class Candidate(NamedTuple):
    """A point with its objective, a bound on the optimum, and the surveys behind them."""

    point: Point
    objective: float
    bound: float
    surveys: Surveys


class LossSummary(NamedTuple):
    """What the driver knows of one loss."""

    n_tasks: int
    #: The number of coordinates that the loss works in.
    width: int
    weight: float
    size: int
    largest_pull: float


class Coupling(ABC):
    """A model as a `Point`, from which each task's factor L_t follows, and a penalty.

    The objective is the sum of the losses at A_t = L_t' L_t, plus the penalty. A coupling lasts as
    long as its `losses`: after a restart, the solver makes a new one.
    """

    #: Whether `penalty` is only that of a relaxation, which `certify` makes good.
    relaxed = False

    def __init__(self, losses: Losses) -> None:
        self.losses = losses
        self.summaries = losses.collect(_summary)
        self.n_tasks = sum(summary.n_tasks for summary in self.summaries)
        #: The most that a multiplier can be, and about how many may be positive at the optimum.
        self.weight = max(summary.weight for summary in self.summaries)
        self.size = max(sum(summary.size for summary in self.summaries), 1)

    @staticmethod
    def over_tasks(loss: Any, matrices: Array) -> Array:
        """The sum of a matrix for each task of one loss, in the coordinates of the prior."""
        return stack_sum(matrices)

    def total(self, matrix_of: Callable[[Loss], Array]) -> Array:
        """The sum over all tasks of a matrix that each loss has."""
        return self.losses.sum(_summed_matrix, matrix_of, self.over_tasks)

    @cached_property
    def typical(self) -> Array:
        """The mean of the tasks' `Loss.typical`."""
        return self.total(typical_of) / self.n_tasks

    @abstractmethod
    def start(self) -> Point:
        """A point to start from."""

    def warm(self, point: Point) -> Point:
        """A point to start from, given the one at which a fit with other weights ended."""
        return point

    @abstractmethod
    def factors(self, point: Point) -> PerLoss[Array]:
        """Each loss's factor."""

    def accuracy(self, tol: float) -> float:
        """How near its minimum, relatively, descent must get for the bound to prove `tol`."""
        return tol

    def stretch(self, point: Point, stretch: float) -> Point:
        """The point whose metrics are these times `stretch`."""
        root = np.sqrt(stretch)
        own = None if point.own is None else self.losses.map(_scaled, point.own, root)
        return Point(root * point.shared, own)

    @abstractmethod
    def penalty(self, point: Point) -> float:
        """The part of the objective that is not a loss."""

    @abstractmethod
    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """The smoothed losses plus the penalty, to descend on from about this point.

        A factor cannot regrow a direction it has lost, so this may nudge the point, at a cost
        well below `excess`, the objective's estimated distance from the optimum.
        """

    def finish(self, point: Point) -> Point:
        """The point for the next survey, from the one at which descent ended."""
        return point

    def certify(self, found: Candidate, smoothing: Smoothing, last: bool) -> Candidate | None:
        """What is proven of the true problem; None if that is not worth finding out yet."""
        return found

    def sketch(self, point: Point) -> Point:
        """The point that `certify` would give, near enough for a fit that proves nothing."""
        return point

    def lower_bound(
        self, point: Point, surveys: Surveys, slack: float, goal: float | None
    ) -> float:
        """A proven bound on the optimum; NaN for a model that has none.

        It may give away `slack`. Given a `goal`, more effort to reach it is worthwhile.
        """
        return float("nan")


def pull_of(loss: Loss) -> Array:
    return loss.pull


def slope_scale_of(loss: Loss) -> Array:
    return loss.slope_scale


def typical_of(loss: Loss) -> Array:
    return loss.typical


def _summary(loss: Loss) -> LossSummary:
    return LossSummary(
        n_tasks=prod(loss.pull.shape[:-2]),
        width=loss.pull.shape[-1],
        weight=loss.weight,
        size=loss.size,
        largest_pull=loss.pull.max(),
    )


def _summed_matrix(
    loss: Loss, matrix_of: Callable[[Loss], Array], over_tasks: Callable[[Loss, Array], Array]
) -> Array:
    return over_tasks(loss, matrix_of(loss))


def _scaled(_: Loss, own: Array, factor: float) -> Array:
    return factor * own
