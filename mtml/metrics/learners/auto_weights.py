"""The values of gamma and gamma0 that "auto" stands for, from the scale of the data.

A penalty holds a metric in place once its weight matches the slope of the losses. At the prior,
that slope is about the size of the pull term per dimension:

    pull = weight of a pair x sum of the pairs' squared distances / dimensions

It grows with the number of rows and with the square of the features' unit, so no fixed number can
serve as a default. The weights are multiples of it: gamma0 = c0 pull, and gamma = c pull / tasks.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mtml.metrics.learners.supervision import Pairs, Supervision, Task
from mtml.numerics.linalg import Array, multiple_of_identity
from mtml.solver.divergences import Divergence

Weight = float | Literal["auto"]


@dataclass(frozen=True)
class Weights:
    """How strongly the tasks are tied to the common metric, and that to the prior."""

    gamma: float
    gamma0: float


# c and c0. A quadratic penalty needs more, as it lets a direction collapse at a finite cost.
LINEAR_MULTIPLES = Weights(gamma=60.0, gamma0=5.0)
QUADRATIC_MULTIPLES = Weights(gamma=100.0, gamma0=15.0)


@dataclass(frozen=True)
class PullScale:
    """The size of the losses at the prior."""

    #: The mean squared distance of a pair, under the prior. The margin is 1.
    distance: float
    #: The weight at which a penalty's slope matches that of the losses.
    pull: float

    @classmethod
    def of(
        cls, tasks: list[Task], supervision: Supervision, prior: Array | None, *, quadratic: bool
    ) -> "PullScale":
        """Measure it on the pairs of rows that the losses pull together."""
        n_features = tasks[0].rows.shape[1]
        prior_size = 1.0 if prior is None else float(np.trace(prior)) / n_features
        is_isotropic = prior is None or multiple_of_identity(prior)
        total, n_pairs = 0.0, 0
        for task in tasks:
            differences = supervision.differences(task)
            weighted = prior_size * differences if is_isotropic else differences @ prior
            total += float(np.vdot(weighted, differences))
            n_pairs += len(differences)
        n_pairs = max(n_pairs, 1)
        distance = total / n_pairs or 1.0
        pull = supervision.pair_weight * n_pairs * distance / min(n_features, n_pairs)
        return cls(distance, pull / prior_size ** (2 if quadratic else 1))


def auto_weights(
    tasks: list[Task], supervision: Supervision, prior: Array | None, *, quadratic: bool
) -> Weights:
    """Weights under which a fit improves on the prior without fitting the noise of few rows."""
    scale = PullScale.of(tasks, supervision, prior, quadratic=quadratic)
    multiples = QUADRATIC_MULTIPLES if quadratic else LINEAR_MULTIPLES
    pull = scale.pull
    if quadratic or isinstance(supervision, Pairs):
        # Inside the margin the pull is faint, but every row of another class pushes. Only the
        # LMNN loss under a linear penalty grows to the margin without harm, so hold the others.
        pull /= min(scale.distance, 1.0)
    return Weights(gamma=multiples.gamma * pull / len(tasks), gamma0=multiples.gamma0 * pull)


def is_quadratic(divergence: str | Divergence, n_features: int) -> bool:
    """Whether the penalty grows with the square of the metrics, and not in proportion."""
    if isinstance(divergence, str):
        return divergence != "von_neumann"
    value, identity = divergence.value, np.eye(n_features)
    return bool(value(4 * identity, 2 * identity) > 3 * value(2 * identity, identity))
