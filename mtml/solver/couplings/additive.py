"""Each metric as a common one plus a part of its own: the mtLMNN model."""

from collections.abc import Sequence

import numpy as np

from mtml.numerics.linalg import Array, gram, positive_part, summed
from mtml.numerics.parallel import each
from mtml.solver.coupling import Precondition
from mtml.solver.couplings.base import Regularised, refactor, smoothed_loss, tamed
from mtml.solver.executor import Executor
from mtml.solver.losses.base import Loss, Survey
from mtml.solver.preconditioner import Preconditioner


class Additive(Regularised):
    """A_t = B + M_t, with the penalty gamma0 |B - prior|^2 + gamma sum_t |M_t|^2.

    The point is (T + 1, d, d): a factor of B, then one of each M_t.
    """

    def __init__(self, losses: Sequence[Loss], gamma: float, gamma0: float, prior: Array) -> None:
        super().__init__(losses, prior)
        self._weights = np.array([gamma0] + [gamma] * len(losses))

    def common_factor(self, point: Array) -> Array:
        """A factor of B."""
        return point[0]

    def start(self) -> Array:
        """B near the prior, and small parts of the tasks' own."""
        common = self.shrunk_prior(self._weights[0])
        share = 0.1 * min(np.sqrt(self._weights[0] / self._weights[1]), 1)
        return np.stack([common] + [share * common] * len(self.pulls))

    def factors(self, point: Array) -> list[Array]:
        """The two factors, one above the other."""
        return [np.vstack([point[0], own]) for own in point[1:]]

    def penalty(self, point: Array) -> float:
        """The squared norms."""
        return self._penalty(point)[0]

    def smoothed(self, point: Array, executor: Executor) -> tuple[float, Array]:
        """The smoothed objective and its gradient."""
        value, slopes = self._penalty(point)
        gradient, d = 2 * point @ slopes, point.shape[1]
        for task, (loss, both) in enumerate(executor.step(smoothed_loss, self.factors(point))):
            value += loss
            gradient[0] += both[:d]
            gradient[task + 1] += both[d:]
        return value, gradient

    def prepare(
        self, point: Array, surveys: Sequence[Survey], excess: float
    ) -> tuple[Array, Precondition]:
        """Precondition B by all the losses, and each M_t by its own."""
        identity, count = np.eye(point.shape[1]), len(surveys)
        slopes = self._penalty(point)[1] + [
            sum(s.slope for s in surveys),
            *(s.slope for s in surveys),
        ]
        curvatures = [
            sum(s.curvature for s in surveys) / np.sqrt(count),
            *(s.curvature for s in surveys),
        ]
        pulls = [summed(self.pulls), *self.pulls]

        def block(index: int) -> tuple[Array, Preconditioner]:
            weight = self._weights[index]
            hold = np.sqrt(weight * excess / len(point)) * identity
            factor = refactor(point[index], self.ridge(pulls[0] + hold, excess / 2))
            own = 8 * weight * factor @ factor.T, identity
            return factor, Preconditioner(
                factor, slopes[index], pulls[index], curvatures[index], hold / len(hold) ** 0.5, own
            )

        factors, inverses = zip(*each(block, range(len(point)), self.work), strict=True)

        def precondition(gradient: Array) -> Array:
            return np.stack([invert(part) for invert, part in zip(inverses, gradient, strict=True)])

        return np.stack(factors), precondition

    def linear_bound(self, point: Array, slopes: list[Array], slack: float) -> float:
        """Exact: B = P(prior - sum_t G_t / 2 gamma0) and M_t = P(-G_t / 2 gamma)."""
        return self._least(summed(slopes), slopes)

    def tamed_bound(self, point: Array, slopes: list[Array], slack: float, unit: float) -> float:
        """The sum comes first: huge slopes whose directions differ a little add up to more."""
        return self._least(tamed(summed(slopes), unit), [tamed(slope, unit) for slope in slopes])

    def _least(self, total: Array, slopes: list[Array]) -> float:
        gamma0, gamma = self._weights[:2]
        # Subtracting a positive part, not taking a negative one, is sound however eigh rounds.
        rest = total - positive_part(total - 2 * gamma0 * self.prior)
        own = np.stack(slopes) - positive_part(np.stack(slopes))
        common = np.vdot(rest, self.prior - rest / (4 * gamma0))
        return float(common - np.vdot(own, own) / (4 * gamma))

    def _penalty(self, point: Array) -> tuple[float, Array]:
        offsets = gram(point)
        offsets[0] -= self.prior
        weighted = self._weights[:, None, None] * offsets
        return float(np.vdot(weighted, offsets)), 2 * weighted
