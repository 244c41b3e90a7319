"""One task and no regulariser: plain LMNN, in coordinates where the pull matrix is I.

There, a slope G = I - sum_c alpha_c Z_c becomes positive semidefinite once the multipliers are
divided by 1 - min(0, least eigenvalue of G), and their sum is then a lower bound.
"""

import numpy as np

from mtml.numerics.linalg import Array, compose, gram
from mtml.solver.coupling import Coupling, Surveys
from mtml.solver.couplings.base import smoothed_loss
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.preconditioner import Preconditioner
from mtml.solver.vectors import Objective, Point

# The kernels pad rows to 16 numbers anyway.
FIRST_RANK, RANK_STEP, SPARE_RANK = 64, 16, 4
# A direction has died once its weight is below this share of the mean.
DEAD = 1e-3


class SingleTask(Coupling):
    """The point is (1, r, d). The optimum has low rank, so r follows the rank in use.

    `scatter` is the mean of x x' over the differences x between any two rows.
    """

    def __init__(self, losses: Losses, scatter: Array) -> None:
        super().__init__(losses)
        self._scatter = scatter

    def start(self) -> Point:
        """Stress the directions in which targets are nearer than rows at large."""
        d = len(self.typical)
        near = np.trace(self.typical) / d or 1.0
        spreads, axes = np.linalg.eigh(self._scatter)
        weights = np.maximum(1 - near / np.maximum(spreads, near), 0.02) ** 2
        return Point((axes * np.sqrt(weights / (near * weights.sum()))).T[None, -FIRST_RANK:])

    def factors(self, point: Point) -> PerLoss[Array]:
        """The one factor."""
        return self.losses.put(list(point.shared))

    def accuracy(self, tol: float) -> float:
        """With no regulariser, the bound is off by the gradient's size, not its square."""
        return 10 * tol**2

    def penalty(self, point: Point) -> float:
        """There is none."""
        return 0.0

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Seed the directions in which the loss falls, and drop those that have died."""
        [survey] = self.losses.fetch(surveys.each)
        d = point.shared.shape[2]
        metric = gram(point.shared[0])
        slopes, axes = np.linalg.eigh(survey.slope)
        falling = np.minimum(slopes, 0) / min(slopes[0], -1e-9)
        gap = min(excess / max(survey.value, 1e-300), 0.1)
        # A metric that has collapsed has no size of its own to scale the seed by.
        size = max(np.trace(metric) / d, 1 / (np.trace(self._scatter) or 1.0))
        sizes, axes = np.linalg.eigh(metric + compose(0.1 * gap * size * falling, axes))
        alive = np.count_nonzero(sizes > DEAD * size * min(1e3 * gap, 1))
        rank = -(-(alive + SPARE_RANK) // RANK_STEP) * RANK_STEP
        factor = (axes * np.sqrt(np.maximum(sizes, 1e-12 * size))).T[-rank:]
        invert = Preconditioner(
            factor, slope=survey.slope, pull=np.eye(d), curvature=survey.curvature
        )
        return Objective(
            start=Point(factor[None].copy()),
            evaluate=self._smoothed,
            precondition=lambda gradient: Point(invert(gradient.shared[0])[None]),
        )

    def lower_bound(
        self, point: Point, surveys: Surveys, slack: float, goal: float | None
    ) -> float:
        """Shrink the multipliers until the slope is positive semidefinite."""
        [survey] = self.losses.fetch(surveys.each)
        return float(survey.offset / (1 - min(np.linalg.eigvalsh(survey.slope)[0], 0)))

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        [(value, gradient)] = self.losses.collect(smoothed_loss, self.factors(point))
        return value, Point(gradient[None])
