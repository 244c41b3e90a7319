"""What the solver needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mtml.numerics.linalg import Array, stack_sum, summed
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Smoothing, Survey

Precondition = Callable[[Array], Array]


class Candidate(NamedTuple):
    """A point with its objective, a bound on the optimum, and the surveys behind them."""

    point: Array
    objective: float
    bound: float
    surveys: Sequence[Survey]


class Coupling(ABC):
    """A model as a *point*, an array from which each task's factor L_t follows, and a penalty.

    The objective is the sum of the losses at A_t = L_t' L_t, plus the penalty.
    """

    #: Whether `penalty` is only that of a relaxation, which `certify` makes good.
    relaxed = False

    def __init__(self, losses: Sequence[Loss]) -> None:
        self.pulls = [loss.pull for loss in losses]
        #: The number of tasks.
        self.count = sum(len(pull) if pull.ndim == 3 else 1 for pull in self.pulls)
        self.typical = self.total([loss.typical for loss in losses]) / self.count
        #: Per task, the usual size of the loss's slope.
        self.slope_scales = [loss.slope_scale for loss in losses]
        self.weight = max(loss.weight for loss in losses)
        self.size = max(sum(loss.size for loss in losses), 1)

    def total(self, matrices: Iterable[Array]) -> Array:
        """The sum over all tasks of a matrix from each loss."""
        return summed(map(stack_sum, matrices))

    def bind(self, executor: Executor) -> None:  # noqa: B027
        """Note that this executor has just been started with the losses."""

    @abstractmethod
    def start(self) -> Array:
        """A point to start from."""

    def warm(self, point: Array) -> Array:
        """A point to start from, given the one at which a fit with other weights ended."""
        return point

    def factors(self, point: Array) -> list[Array]:
        """Each loss's factor."""
        return list(point)

    def accuracy(self, tol: float) -> float:
        """How near its minimum, relatively, descent must get for the bound to prove `tol`."""
        return tol

    def stretch(self, point: Array, stretch: float) -> Array:
        """The point whose metrics are these times `stretch`."""
        return np.sqrt(stretch) * point

    @abstractmethod
    def penalty(self, point: Array) -> float:
        """The part of the objective that is not a loss."""

    @abstractmethod
    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """The smoothed losses plus the penalty, and the gradient, shaped like the point."""

    @abstractmethod
    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """The point to descend from, and a preconditioner there.

        A factor cannot regrow a direction it has lost, so this may nudge the point, at a cost
        well below `excess`, the objective's estimated distance from the optimum.
        """

    def finish(self, point: Array) -> Array:
        """The point for the next survey, from the one at which descent ended."""
        return point

    def certify(self, found: Candidate, smoothing: Smoothing, last: bool) -> Candidate | None:
        """What is proven of the true problem; None if that is not worth finding out yet."""
        return found

    def sketch(self, point: Array) -> Array:
        """The point that `certify` would give, near enough for a fit that proves nothing."""
        return point

    def lower_bound(
        self, point: Array, surveys: Sequence[Survey], slack: float, goal: float | None
    ) -> float:
        """A proven bound on the optimum; NaN for a model that has none.

        It may give away `slack`. Given a `goal`, more effort to reach it is worthwhile.
        """
        return float("nan")
