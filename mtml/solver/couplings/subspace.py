"""Metrics that all live in one learned subspace (Yang, Huang and Liu, 2011). Not convex."""

from collections.abc import Sequence

import numpy as np

from mtml.numerics.linalg import Array, gram, summed
from mtml.solver.coupling import Precondition
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Preconditioner, whitener


class Subspace(Regularised):
    """L_t = R_t L0. The point is (T + 1, r, d): L0, then each R_t in its first r columns."""

    def __init__(self, losses: Sequence[Loss], rank: int) -> None:
        super().__init__(losses, np.eye(len(losses[0].pull)))
        self._rank = min(rank, len(self.prior))

    def start(self) -> Array:
        """The leading coordinates, which are principal axes, at the size of the margin."""
        axes = self.prior[: self._rank]
        size = np.vdot(gram(axes), self.typical) or 1.0
        return np.stack([axes / np.sqrt(size)] + [axes] * len(self.pulls))

    def factors(self, point: Array) -> list[Array]:
        """R_t L0."""
        return list(point[1:, :, : self._rank] @ point[0])

    def stretch(self, point: Array, stretch: float) -> Array:
        """The metrics times `stretch`."""
        return stretch**0.25 * point

    def penalty(self, point: Array) -> float:
        """There is none: the rank is the only tie."""
        return 0.0

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """The smoothed losses and their gradient."""
        values, parts = zip(*executor.step(smoothed_loss, self.factors(point)), strict=True)
        gradient = np.zeros_like(point)
        gradient[0] = (point[1:, :, : self._rank].mT @ np.stack(parts)).sum(axis=0)
        gradient[1:, :, : self._rank] = np.stack(parts) @ point[0].T
        return sum(values), gradient

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Rescale so that the R_t'R_t average I, which lets L0 stand in for every L_t."""
        rank, count, pull = self._rank, len(surveys), summed(self.pulls)
        # Without a regulariser, only this keeps steps finite where nothing pulls.
        floor = 1e-3 * np.diag(np.diag(pull))
        ridge = self.ridge(point[0] @ (pull + floor) @ point[0].T, excess)
        own = np.stack([refactor(factor, ridge) for factor in point[1:, :, :rank]])
        balance = whitener(gram(own).mean(axis=0))
        common, own = np.linalg.solve(balance, point[0]), own @ balance
        inverses = [
            Preconditioner(
                factor, *(common @ m @ common.T for m in (s.slope, slope_scale, s.curvature, floor))
            )
            for factor, s, slope_scale in zip(own, surveys, self.pulls, strict=True)
        ]
        curvature = sum(survey.curvature for survey in surveys) / np.sqrt(count)
        together = Preconditioner(common, summed(s.slope for s in surveys), pull, curvature, floor)

        def precondition(gradient: Array) -> Array:
            step = np.zeros_like(gradient)
            step[0] = together(gradient[0])
            for task, invert in enumerate(inverses, start=1):
                step[task, :, :rank] = invert(gradient[task, :, :rank])
            return step

        start = np.zeros_like(point)
        start[0], start[1:, :, :rank] = common, own
        return start, precondition
