"""What the solver needs from a task's loss.

A loss is <pull, A> + sum_c weight * [b_c - <Z_c, A>]_+. Each hinge has a multiplier alpha_c
between 0 and its weight, which both smooths it and proves a lower bound.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mtml.numerics.linalg import Array

Snapshot = dict[str, Array]
# Where nearly all margins are met, stretching the metric a little removes the last violations
# long before the multipliers would.
STRETCHES = 1 + np.array([0, 1e-7, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3])


@dataclass(frozen=True)
class Survey:
    """A loss at one metric, in float64 over all constraints.

    For every metric A, the loss is at least `offset + <slope, A>`.
    """

    #: The loss at A times each of STRETCHES; infinity where it is not known.
    values: Array
    offset: float
    slope: Array
    #: M such that the Hessian of the smoothed loss in L is roughly (L M L') kron M.
    curvature: Array
    #: Whether `values` cover all constraints. If they do not, `Loss.confirm` gives such values.
    complete: bool = True
    #: False if `offset` and `slope` are estimates from a sample.
    proves: bool = True
    #: Whether the smoothed loss is in float32 until the next survey.
    single_precision: bool = False

    @property
    def value(self) -> float:
        """The loss."""
        return float(self.values[0])


@dataclass(frozen=True)
class Smoothing:
    """How closely the smoothed loss follows the true one until the next survey."""

    #: The augmented Lagrangian's penalty, for distances of the size of the margin.
    penalty: float
    #: The relative duality gap that the fit is after.
    tol: float
    #: Whether float32 will do between surveys.
    single_precision: bool
    #: Whether a loss with too many violated constraints to keep must still sum them all.
    exact: bool
    #: Whether to look at all constraints even if the last look found little new.
    complete: bool


class Loss(Protocol):
    """One task's rows and constraints, as functions of a factor L with A = L'L.

    A loss may hold a *stack* of small tasks, to spare the interpreter's time. Its matrices, the
    factor among them, then have one more leading axis, and its numbers are sums over the tasks.
    """

    pull: Array
    #: A positive semidefinite matrix of the size of the slopes; the pull, if there is one.
    slope_scale: Array
    #: The mean of x x' over differences x whose squared length should be about the margin.
    typical: Array
    #: The most that a multiplier can be, and about how many may be positive at the optimum.
    weight: float
    size: int
    #: Multiplications in one call of `smoothed`, roughly.
    work: float

    def survey(self, factor: Array, smoothing: Smoothing) -> Survey:
        """Update the multipliers, look at every constraint, and keep those that matter."""

    def confirm(self, factor: Array, smoothing: Smoothing) -> Array:
        """`Survey.values` over all constraints, with no update of the multipliers."""

    def smoothed(self, factor: Array) -> tuple[float, Array]:
        """The augmented Lagrangian over the kept constraints, and its gradient in L."""

    def snapshot(self) -> Snapshot:
        """All that the next survey depends on."""

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot of a loss over the same data."""
