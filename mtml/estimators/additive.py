"""Multi-task LMNN with additive metrics (Parameswaran and Weinberger's mtLMNN)."""

from typing import Any

from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolverSettings
from mtml.estimators.tied import TiedClassifier
from mtml.metrics.learners.auto_weights import Weight
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.joint import JointLearner, tied_by
from mtml.metrics.learners.supervision import Targets


@with_parameters
class AdditiveLMNN(SolverSettings, TiedClassifier):
    """Learn each task's LMNN metric as the sum of a common metric and one of its own.

    This is mtLMNN, by Parameswaran and Weinberger. It minimises
    ``sum_t [LMNN_t(B + M_t) + gamma |M_t|^2] + gamma0 |B - prior|^2`` over positive semidefinite B
    and M_t, so a task can stretch the common metric but never shrink it. The fit proves how near
    the optimum it is. ``MultiTaskLMNNCV(divergence="additive")`` tunes the weights.

    Parameters
    ----------
    task_column, gamma, gamma0, prior, n_neighbors, mu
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
    >>> model = AdditiveLMNN(task_column=0).fit(np.column_stack([np.arange(150) % 3, X]), y)
    >>> bool(np.linalg.eigvalsh(model.metrics_ - model.common_metric_).min() > -1e-9)
    True
    """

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
            tied_by("additive"),
            self.gamma,
            self.gamma0,
            self.tol,
            self.max_iter,
            self.prior,
        )
