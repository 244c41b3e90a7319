"""A grid of gamma and gamma0 that follows the data's scale."""

import numpy as np

from mtml.metrics.learners.supervision import Task
from mtml.numerics.linalg import Array, summed
from mtml.solver.divergences import Divergence
from mtml.solver.losses.lmnn import pull_scatter


def is_quadratic(divergence: str | Divergence, n_features: int) -> bool:
    """Whether the penalty grows with the square of the metrics, and not in proportion."""
    if isinstance(divergence, str):
        return divergence != "von_neumann"
    value, identity = divergence.value, np.eye(n_features)
    return bool(value(4 * identity, 2 * identity) > 3 * value(2 * identity, identity))


def gamma_grid(
    tasks: list[Task], mu: float, prior: Array | None, *, quadratic: bool
) -> tuple[Array, Array]:
    """Five values each of gamma and gamma0, for a linear (von Neumann) or a quadratic penalty.

    A weight matters when it matches the slope of the losses, which is about `pull` at the prior.
    Distances far from the unit margin add a second scale, at which the metric has shrunk or grown
    to meet the margin. The grid runs from below both scales to far above both.
    """
    scatter = summed(pull_scatter(task.rows, task.targets) for task in tasks)
    pairs = sum(np.count_nonzero(task.targets >= 0) for task in tasks)
    d = len(scatter)
    size = 1.0 if prior is None else np.trace(prior) / d
    distance = (np.trace(scatter) if prior is None else np.vdot(scatter, prior)) / pairs or 1.0
    pull = (1 - mu) * pairs * distance / min(d, pairs) / size ** (2 if quadratic else 1)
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
