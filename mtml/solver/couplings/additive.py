"""Each metric as a common one plus a part of its own: the mtLMNN model.

    minimise  sum_t [loss_t(B + M_t) + gamma |M_t|^2] + gamma0 |B - prior|^2   over B, M_t >= 0

Descent works on factors of B and of each M_t, which keeps them positive semidefinite. B is a
variable here, because the weighted average that serves the other models could break A_t >= B.
"""

import numpy as np

from mtml.numerics.linalg import Array, gram, positive_part, summed
from mtml.numerics.parallel import each
from mtml.solver.coupling import Surveys, pull_of
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss, tamed
from mtml.solver.executor import Losses, PerLoss
from mtml.solver.preconditioner import Kronecker, Preconditioner
from mtml.solver.vectors import Objective, Point


class Additive(Regularised):
    """The point is (T + 1, d, d), on the driver: a factor of B, then one of each M_t."""

    def __init__(self, losses: Losses, gamma: float, gamma0: float, prior: Array) -> None:
        super().__init__(losses, prior)
        self._weights = np.array([gamma0] + [gamma] * self.n_tasks)
        self._pulls = losses.collect(pull_of)

    def common_factor(self, point: Point) -> Array:
        """A factor of B."""
        return point.shared[0]

    def start(self) -> Point:
        """B near the prior, and small parts of the tasks' own."""
        common = self.shrunk_prior(self._weights[0])
        share = 0.1 * min(np.sqrt(self._weights[0] / self._weights[1]), 1)
        return Point(np.stack([common] + [share * common] * self.n_tasks))

    def factors(self, point: Point) -> PerLoss[Array]:
        """The two factors, one above the other."""
        common, *own = point.shared
        return self.losses.put([np.vstack([common, factor]) for factor in own])

    def penalty(self, point: Point) -> float:
        """The squared norms."""
        return self._penalty(point.shared)[0]

    def prepare(self, point: Point, surveys: Surveys, excess: float) -> Objective:
        """Precondition B by all the losses, and each M_t by its own."""
        blocks, found = point.shared, self.losses.fetch(surveys.each)
        identity = np.eye(blocks.shape[1])
        slopes = self._penalty(blocks)[1] + [sum(s.slope for s in found), *(s.slope for s in found)]
        curvatures = [
            sum(s.curvature for s in found) / np.sqrt(self.n_tasks),
            *(s.curvature for s in found),
        ]
        pulls = [summed(self._pulls), *self._pulls]

        def block(index: int) -> tuple[Array, Preconditioner]:
            weight = self._weights[index]
            hold = np.sqrt(weight * excess / len(blocks)) * identity
            factor = refactor(blocks[index], self.ridge(pulls[0] + hold, excess / 2))
            return factor, Preconditioner(
                factor,
                slope=slopes[index],
                pull=pulls[index],
                curvature=curvatures[index],
                flat=hold / len(hold) ** 0.5,
                penalty=Kronecker(8 * weight * factor @ factor.T, identity),
            )

        factors, inverses = zip(*each(block, range(len(blocks)), self.work), strict=True)

        def precondition(gradient: Point) -> Point:
            pairs = zip(inverses, gradient.shared, strict=True)
            return Point(np.stack([invert(part) for invert, part in pairs]))

        return Objective(Point(np.stack(factors)), self._smoothed, precondition)

    def linear_bound(self, point: Point, slopes: PerLoss[Array], slack: float) -> float:
        """Exact: B = P(prior - sum_t G_t / 2 gamma0) and M_t = P(-G_t / 2 gamma)."""
        own = self.losses.fetch(slopes)
        return self._least(summed(own), own)

    def tamed_bound(self, point: Point, slopes: PerLoss[Array], slack: float, unit: float) -> float:
        """The sum comes first: huge slopes whose directions differ a little add up to more."""
        own = self.losses.fetch(slopes)
        return self._least(tamed(summed(own), unit), [tamed(slope, unit) for slope in own])

    def _smoothed(self, point: Point) -> tuple[float, Point]:
        value, slopes = self._penalty(point.shared)
        gradient, d = 2 * point.shared @ slopes, point.shared.shape[1]
        for task, (loss, both) in enumerate(
            self.losses.collect(smoothed_loss, self.factors(point))
        ):
            value += loss
            gradient[0] += both[:d]
            gradient[task + 1] += both[d:]
        return value, Point(gradient)

    def _least(self, total: Array, slopes: list[Array]) -> float:
        gamma0, gamma = self._weights[:2]
        # Subtracting a positive part, not taking a negative one, is sound however eigh rounds.
        rest = total - positive_part(total - 2 * gamma0 * self.prior)
        own = np.stack(slopes) - positive_part(np.stack(slopes))
        common = np.vdot(rest, self.prior - rest / (4 * gamma0))
        return float(common - np.vdot(own, own) / (4 * gamma))

    def _penalty(self, blocks: Array) -> tuple[float, Array]:
        offsets = gram(blocks)
        offsets[0] -= self.prior
        weighted = self._weights[:, None, None] * offsets
        return float(np.vdot(weighted, offsets)), 2 * weighted
