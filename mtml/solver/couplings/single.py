"""One task and no regulariser: plain LMNN, in coordinates where the pull matrix is I."""

from collections.abc import Sequence

import numpy as np

from mtml.numerics.linalg import Array, compose, gram
from mtml.solver.coupling import Coupling, Precondition
from mtml.solver.couplings.base import smoothed_loss
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Preconditioner

# The kernels pad rows to 16 numbers anyway.
FIRST_RANK, RANK_STEP, SPARE_RANK = 64, 16, 4
# A direction has died once its weight is below this share of the mean.
DEAD = 1e-3


class SingleTask(Coupling):
    """The point is (1, r, d). The optimum has low rank, so r follows the rank in use.

    `scatter` is the mean of x x' over the differences x between any two rows.
    """

    def __init__(self, loss: Loss, scatter: Array) -> None:
        super().__init__([loss])
        self._scatter = scatter

    def start(self) -> Array:
        """Stress the directions in which targets are nearer than rows at large."""
        d = len(self.typical)
        near = np.trace(self.typical) / d or 1.0
        spreads, axes = np.linalg.eigh(self._scatter)
        weights = np.maximum(1 - near / np.maximum(spreads, near), 0.02) ** 2
        return (axes * np.sqrt(weights / (near * weights.sum()))).T[None, -FIRST_RANK:]

    def accuracy(self, tol: float) -> float:
        """With no regulariser, the bound is off by the gradient's size, not its square."""
        return 10 * tol**2

    def penalty(self, point: Array) -> float:
        """There is none."""
        return 0.0

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """The smoothed loss and its gradient."""
        [(value, gradient)] = executor.step(smoothed_loss, list(point))
        return value, gradient[None]

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Seed the directions in which the loss falls, and drop those that have died."""
        [survey] = surveys
        d = point.shape[2]
        metric = gram(point[0])
        slopes, axes = np.linalg.eigh(survey.slope)
        falling = np.minimum(slopes, 0) / min(slopes[0], -1e-9)
        gap = min(excess / max(survey.value, 1e-300), 0.1)
        # A metric that has collapsed has no size of its own to scale the seed by.
        size = max(np.trace(metric) / d, 1 / (np.trace(self._scatter) or 1.0))
        sizes, axes = np.linalg.eigh(metric + compose(0.1 * gap * size * falling, axes))
        alive = np.count_nonzero(sizes > DEAD * size * min(1e3 * gap, 1))
        rank = -(-(alive + SPARE_RANK) // RANK_STEP) * RANK_STEP
        factor = (axes * np.sqrt(np.maximum(sizes, 1e-12 * size))).T[-rank:]
        invert = Preconditioner(factor, survey.slope, np.eye(d), survey.curvature)
        return factor[None].copy(), lambda gradient: invert(gradient[0])[None]

    def lower_bound(
        self, point: Array, surveys: Sequence[Survey], slack: float, goal: float | None
    ) -> float:
        """Shrink the multipliers until the slope is positive semidefinite."""
        [survey] = surveys
        return float(survey.offset / (1 - min(np.linalg.eigvalsh(survey.slope)[0], 0)))
