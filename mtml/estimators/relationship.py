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
    """Learn a metric for each task, and how the tasks relate to each other.

    This is the model of Zhang and Yeung. It minimises
    ``sum_t loss_t(A_t) + lambda1 sum_t |A_t|^2 / 2 + lambda2 tr(M Omega^-1 M') / 2``, where the
    columns of M are the flattened metrics A_t, and Omega is a covariance of the tasks with trace 1.
    The loss is that of `ConstrainedMetric`, on pairs that are given to `fit` or drawn from the
    labels. The fit proves how near the optimum it is.

    Parameters
    ----------
    lambda1 : float, default=1.0
        The weight of the metrics' size.
    lambda2 : float, default=1.0
        The weight of the metrics' disagreement.
    task_column, upper, lower, max_pairs
    mu : float, default=0.5
        The weight of a violated constraint, between 0 and 1. Pulling the near rows of a triplet
        together has the weight ``1 - mu``.
    tol, max_iter, n_votes, pooled, unknown_task, n_components, warm_start, n_jobs, verbose

    Attributes
    ----------
    task_covariance_ : ndarray of shape (n_tasks, n_tasks)
        Omega, in the order of `tasks_`.
    classes_, tasks_, metrics_, metric_, common_metric_, components_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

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
        """Learn from constraints between the rows of X or, without any, from the labels y.

        The rows of a constraint must all belong to one task.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,), optional
            Each row's class. If constraints are given, the classes only serve `predict`.
        triplets : array-like of int of shape (n_triplets, 3), optional
            Positions (i, j, l) of rows: i should be nearer to j than to l.
        similar, dissimilar : array-like of int of shape (n_pairs, 2), optional
            Positions of rows that should be nearer than `upper`, and further apart than `lower`.

        Returns
        -------
        self
            The fitted estimator.
        """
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
