"""Multi-task metric learning that also learns how the tasks relate."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from mtml.estimators.constrained import fit_constraints
from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings
from mtml.metrics import Metrics
from mtml.metrics.learners.base import Learned
from mtml.metrics.learners.joint import JointLearner, Model, tied_by
from mtml.metrics.learners.supervision import Pairs, Task
from mtml.numerics.linalg import Array, gram
from mtml.solver.couplings.relationship import Relationship


@with_parameters
class TaskRelationshipMetric(SolverSettings, SolvedClassifier):
    """Zhang and Yeung's model: metrics and a task covariance, solved to a proven duality gap.

    Minimises ``sum_t loss_t(A_t) + lambda1 sum_t |A_t|^2 / 2 + lambda2 tr(A~ Omega^-1 A~') / 2``
    over the metrics, which are the columns of A~, and over Omega with trace 1. The loss is that of
    `ConstrainedMetric`, on pairs drawn from the labels or given to `fit`.

    Parameters
    ----------
    lambda1, lambda2 : float, default=1.0
        The weights of the metrics' size and of their disagreement.
    upper, lower, max_pairs, mu, task_column, tol, ...
        As in `ConstrainedMetric`.

    Attributes
    ----------
    task_covariance_ : ndarray of shape (T, T)
        Omega, in the order of `tasks_`.
    common_metric_ : ndarray of shape (d, d)
        The mean of the metrics. The other attributes are those of `MultiTaskLMNN`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TaskRelationshipMetric(task_column=0).fit(np.c_[np.arange(150) % 3, X], y)
    >>> model.task_covariance_.shape, model.duality_gap_ <= 1e-3
    ((3, 3), True)
    """

    lambda1: float = 1.0
    lambda2: float = 1.0
    upper: float = 1.0
    lower: float = 2.0
    max_pairs: int = 5000
    warm_start: bool = False

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        *,
        triplets: Any = None,
        similar: Any = None,
        dissimilar: Any = None,
    ) -> Self:
        """Learn from constraints between rows of X, or from labels, as `ConstrainedMetric` does."""
        fit_constraints(self, X, y, triplets=triplets, similar=similar, dissimilar=dissimilar)
        return self

    def _learner(self) -> JointLearner:
        pairs = Pairs(self.mu, self.upper, self.lower, self.max_pairs)
        model = Model("relationship", _couple, has_prior=False)
        return JointLearner(pairs, model, self.lambda1, self.lambda2, self.tol, self.max_iter)

    def _learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        """Tie the new metric to the mean of the others, with the penalty's own curvature."""
        gamma = (self.lambda1 + self.lambda2) / 2
        learner = replace(self._learner(), model=tied_by("frobenius"), gamma=gamma)
        return learner.learn_beside(task, fitted)

    def _adopt(self, learned: Learned) -> None:
        self.task_covariance_ = _task_covariance(learned.metrics)
        super()._adopt(learned)

    def _merge(self, *new: Any) -> None:
        super()._merge(*new)
        self.task_covariance_ = _task_covariance(self.metric_set_)


def _couple(losses: Any, lambda1: float, lambda2: float, prior: Array) -> Relationship:
    return Relationship(losses, lambda1, lambda2)


def _task_covariance(metrics: Metrics) -> Array:
    """Omega: the square root of A~ A~', over its trace."""
    left, sizes, _ = np.linalg.svd(gram(metrics.maps).reshape(len(metrics), -1), False)
    if not sizes.any():
        return np.eye(len(metrics)) / len(metrics)
    return (left * (sizes / sizes.sum())) @ left.T
