"""Geometry preserving multi-task metric learning."""

from typing import Any

from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolverSettings
from mtml.estimators.tied import TiedClassifier
from mtml.metrics.learners.auto_weights import Weight
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.joint import JointLearner, tied_by
from mtml.metrics.learners.supervision import Targets
from mtml.solver.divergences import Divergence


@with_parameters
class MultiTaskLMNN(SolverSettings, TiedClassifier):
    """Learn one LMNN metric for each task, all tied to a common metric.

    This is the model of Yang, Huang and Liu. It minimises
    ``sum_t [LMNN_t(A_t) + gamma D(A_t, B)] + gamma0 D(prior, B)`` over the tasks' metrics A_t and
    the common metric B, where D is the divergence. The fit proves how near the optimum it is.

    The default weights follow the scale of the data. `MultiTaskLMNNCV` tunes them.

    Parameters
    ----------
    task_column, divergence, gamma, gamma0, prior, n_neighbors, mu
    tol, max_iter, rule, class_weight, n_votes, pooled, unknown_task, n_components
    n_refreshes, warm_start, n_jobs, verbose

    Attributes
    ----------
    classes_, tasks_, metrics_, metric_, common_metric_, components_, gamma_, gamma0_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> X = np.column_stack([np.arange(150) % 3, X])
    >>> model = MultiTaskLMNN(gamma=100, task_column=0).fit(X, y)
    >>> model.metrics_.shape, model.duality_gap_ <= 1e-3
    ((3, 4, 4), True)
    """

    divergence: str | Divergence = "von_neumann"
    gamma: Weight = "auto"
    gamma0: Weight = "auto"
    n_neighbors: int = 3
    prior: Any = None
    rule: str = "votes"
    class_weight: Any = None
    n_refreshes: int = 0
    warm_start: bool = False

    def _learner(self) -> Learner:
        return JointLearner(
            Targets(self.n_neighbors, self.mu),
            tied_by(self.divergence),
            self.gamma,
            self.gamma0,
            self.tol,
            self.max_iter,
            self.prior,
        )
