"""The von Neumann model with nothing to tune, on rescaled columns and their leading axes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.data.examples import Examples
from mtml.metrics import DenseMetrics
from mtml.metrics.closed_forms import centre, principal_axes
from mtml.metrics.learners.base import Learned
from mtml.metrics.learners.joint import JointLearner, tied_by
from mtml.metrics.learners.supervision import Targets, Task, labelled_tasks
from mtml.metrics.projected import ProjectedMetrics
from mtml.numerics.linalg import Array
from mtml.solver.certificate import Certificate

MOST_AXES = 64
#: The rows are scaled so that this is the mean squared distance to a target.
TARGET_DISTANCE = 3.0
#: The ties of all tasks to the common metric together, in units of the pull along one axis.
SHARING = 30.0


def reduced_learner(gamma: float, gamma0: float, **stop: Any) -> JointLearner:
    return JointLearner(Targets(), tied_by("von_neumann"), gamma, gamma0, **stop)


def learn_reduced(
    examples: Examples,
    scales: Array,
    prior: float,
    make_tasks: Callable[[Examples], list[Task]] | None = None,
    **stop: Any,
) -> tuple[Learned, float, float]:
    """The fit on columns divided by `scales`, and its gamma and gamma0.

    `prior` is gamma0 in the units of SHARING. Tasks without a row are left out.
    """
    rows = centre(examples.rows) / scales
    axes = np.eye(len(scales))
    if len(scales) > MOST_AXES and rows.any():
        axes = np.ascontiguousarray(principal_axes(rows)[1][:, :MOST_AXES])
    examples = replace(examples, rows=rows @ axes)
    tasks = make_tasks(examples) if make_tasks else labelled_tasks(examples, Targets())
    distances = np.concatenate(
        [np.square(t.rows[:, None] - t.rows[t.targets]).sum(axis=2)[t.targets >= 0] for t in tasks]
    )
    is_learnable = distances.sum() > 1e-12 * len(distances)
    unit = np.sqrt(distances.mean() / TARGET_DISTANCE) if is_learnable else 1.0
    pull = TARGET_DISTANCE / 2 * max(len(distances) / axes.shape[1], 1)
    gamma, gamma0 = SHARING * pull / len(tasks), prior * pull
    if len(distances):
        tasks = [task._replace(rows=task.rows / unit) for task in tasks]
        learned = reduced_learner(gamma, gamma0, **stop).learn(tasks, examples)
    else:  # Without a target there is no loss, and the prior is the optimum.
        identities = DenseMetrics.of_roots([np.eye(axes.shape[1])] * len(tasks))
        learned = Learned(identities, Certificate(0.0, 0.0, 0.0, 0))
    outside = float(np.sqrt(np.median(np.linalg.eigvalsh(learned.metrics.common))))
    metrics = ProjectedMetrics(unit * scales, axes, learned.metrics, outside)
    return replace(learned, metrics=metrics, resume=None), gamma, gamma0
