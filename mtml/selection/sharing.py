"""A grid of gamma and gamma0 that follows the data's scale."""

import numpy as np

from mtml.metrics.learners.auto_weights import PullScale
from mtml.metrics.learners.supervision import Targets, Task
from mtml.numerics.linalg import Array


def gamma_grid(
    tasks: list[Task], mu: float, prior: Array | None, *, quadratic: bool
) -> tuple[Array, Array]:
    """Five values each of gamma and gamma0, for a linear (von Neumann) or a quadratic penalty.

    A weight matters when it matches the slope of the losses, which is about `pull` at the prior.
    Distances far from the unit margin add a second scale, at which the metric has shrunk or grown
    to meet the margin. The grid runs from below both scales to far above both.
    """
    scale = PullScale.of(tasks, Targets(mu=mu), prior, quadratic=quadratic)
    distance, pull = scale.distance, scale.pull
    # Inside the margin, every row of another class pushes.
    crowd = max(len(task.rows) for task in tasks) ** (distance < 1)
    low = min(distance, 1 / distance)
    gamma0s = pull * np.append(np.geomspace(min(0.3 * low, 0.01), 3, 4), 1e3 * crowd)
    steps = np.array([1e-2, 0.1, 1, 10, 1e3])
    if quadratic:
        steps *= np.geomspace(min(distance, 1), max(distance, 1), 5)
    steps[-1] *= crowd
    return _rounded(pull / len(tasks) * steps), _rounded(gamma0s)


def _rounded(values: Array) -> Array:
    return np.array([float(f"{value:.2g}") for value in values])
