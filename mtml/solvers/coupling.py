"""What the solver needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from mtml.linalg import Array, summed
from mtml.losses.base import Loss, Survey
from mtml.solvers.executor import Executor

Precondition = Callable[[Array], Array]


class Coupling(ABC):
    """A model as a *point*, an array from which each task's factor L_t follows, and a penalty.

    The objective is the sum of the losses at A_t = L_t' L_t, plus the penalty.
    """

    def __init__(self, losses: Sequence[Loss]) -> None:
        self.pulls = [loss.pull for loss in losses]
        self.typical = summed(loss.typical for loss in losses) / len(losses)
        #: Per task, the usual size of the loss's slope.
        self.slope_scales = [loss.slope_scale for loss in losses]
        self.weight = max(loss.weight for loss in losses)
        self.size = max(sum(loss.size for loss in losses), 1)

    @abstractmethod
    def start(self) -> Array:
        """A point to start from."""

    def factors(self, point: Array) -> list[Array]:
        """Each task's L_t."""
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

    def lower_bound(
        self, point: Array, surveys: Sequence[Survey], slack: float, goal: float | None
    ) -> float:
        """A proven bound on the optimum; NaN for a model that has none.

        It may give away `slack`. Given a `goal`, more effort to reach it is worthwhile.
        """
        return float("nan")
