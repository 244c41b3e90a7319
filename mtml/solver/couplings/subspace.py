"""Metrics that all live in one learned subspace (Yang, Huang and Liu, 2011).

    minimise  sum_t loss_t(L0' R_t' R_t L0)   over L0 of a few rows, and square R_t

This is not convex, so there is no bound, and the fit stops when the objective settles.
"""

import numpy as np

from mtml.numerics.linalg import Array, gram, summed
from mtml.solver.coupling import Surveys, pull_of
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.preconditioner import Preconditioner, whitener
from mtml.solver.vectors import Objective, Point


class Subspace(Regularised):
    """The point is (T + 1, r, d), on the driver: L0, then each R_t in its first r columns."""

    def __init__(self, losses: Losses, rank: int) -> None:
        self._pulls = losses.collect(pull_of)
        super().__init__(losses, np.eye(len(self._pulls[0])))
        self._rank = min(rank, len(self.prior))

    def start(self) -> Point:
        """The leading coordinates, which are principal axes, at the size of the margin."""
        axes = self.prior[: self._rank]
        size = np.vdot(gram(axes), self.typical) or 1.0
        return Point(np.stack([axes / np.sqrt(size)] + [axes] * self.n_tasks))

    def factors(self, point: Point) -> PerLoss[Array]:
        """R_t L0."""
        common, own = self._split(point)
        return self.losses.put(list(own @ common))

    def stretch(self, point: Point, stretch: float) -> Point:
        """The metrics times `stretch`."""
        return Point(stretch**0.25 * point.shared)

    def penalty(self, point: Point) -> float:
        """There is none: the rank is the only tie."""
        return 0.0

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Rescale so that the R_t'R_t average I, which lets L0 stand in for every L_t."""
        found, pull = self.losses.fetch(surveys.each), summed(self._pulls)
        common, own = self._split(point)
        # Without a regulariser, only this keeps steps finite where nothing pulls.
        floor = 1e-3 * np.diag(np.diag(pull))
        ridge = self.ridge(common @ (pull + floor) @ common.T, excess)
        own = np.stack([refactor(factor, ridge) for factor in own])
        balance = whitener(gram(own).mean(axis=0))
        common, own = np.linalg.solve(balance, common), own @ balance

        def projected(matrix: Array) -> Array:
            return common @ matrix @ common.T

        inverses = [
            Preconditioner(
                factor,
                slope=projected(survey.slope),
                pull=projected(own_pull),
                curvature=projected(survey.curvature),
                flat=projected(floor),
            )
            for factor, survey, own_pull in zip(own, found, self._pulls, strict=True)
        ]
        together = Preconditioner(
            common,
            slope=summed(survey.slope for survey in found),
            pull=pull,
            curvature=sum(survey.curvature for survey in found) / np.sqrt(self.n_tasks),
            flat=floor,
        )

        def precondition(gradient: Point) -> Point:
            in_common, in_own = self._split(gradient)
            steps = [invert(part) for invert, part in zip(inverses, in_own, strict=True)]
            return self._joined(together(in_common), np.stack(steps))

        return Objective(self._joined(common, own), self._smoothed, precondition)

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        common, own = self._split(point)
        values, parts = zip(*self.losses.collect(smoothed_loss, self.factors(point)), strict=True)
        gradients = np.stack(parts)
        return sum(values), self._joined((own.mT @ gradients).sum(axis=0), gradients @ common.T)

    def _split(self, point: Point) -> tuple[Array, Array]:
        """L0, and the stack of the R_t."""
        return point.shared[0], point.shared[1:, :, : self._rank]

    def _joined(self, common: Array, own: Array) -> Point:
        blocks = np.zeros((1 + len(own), *common.shape))
        blocks[0], blocks[1:, :, : self._rank] = common, own
        return Point(blocks)
