"""Multi-task LMNN in one learned subspace."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings
from mtml.metrics import DenseMetrics, Metrics
from mtml.metrics.learners.base import Learned, Learner
from mtml.metrics.learners.joint import JointLearner, Model
from mtml.metrics.learners.separate import SeparateLearner
from mtml.metrics.learners.supervision import Targets, Task
from mtml.solver.couplings.subspace import Subspace

LARGEST_DEFAULT_RANK = 20


@with_parameters
class CommonSubspaceLMNN(SolverSettings, SolvedClassifier):
    """Learn an LMNN metric for each task, inside one subspace that all tasks share.

    This is the 2011 model of Yang, Huang and Liu. It minimises ``sum_t LMNN_t(L0' R_t' R_t L0)``
    over the shared projection L0 and each task's R_t, starting from the principal axes. The problem
    is not convex, so nothing is proven and `duality_gap_` is NaN.

    Parameters
    ----------
    rank : int or None, default=None
        The dimension of the subspace. None is half the features, rounded up, and at most 20.
    tol : float, default=0.001
        The fit stops once three rounds together lower the objective by less than a tenth of this
        share.
    task_column, n_neighbors, mu
    max_iter, rule, class_weight, n_votes, pooled, unknown_task, n_components
    n_refreshes, warm_start, n_jobs, verbose

    Attributes
    ----------
    subspace_ : ndarray of shape (rank, n_features)
        Orthonormal rows that span the subspace.
    classes_, tasks_, metrics_, metric_, common_metric_, components_, objective_, n_iter_

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> CommonSubspaceLMNN(task_column=0).fit(np.c_[np.arange(150) % 3, X], y).subspace_.shape
    (2, 4)
    """

    rank: int | None = None
    n_neighbors: int = 3
    rule: str = "votes"
    class_weight: Any = None
    n_refreshes: int = 0
    warm_start: bool = False

    def _learner(self) -> Learner:
        rank = self._rank()
        model = Model(f"rank {rank}", lambda losses, *_: Subspace(losses, rank), has_prior=False)
        targets = Targets(self.n_neighbors, self.mu)
        return JointLearner(targets, model, 0.0, 0.0, self.tol, self.max_iter)

    def _rank(self) -> int:
        n_features = self.n_features_in_ if self.task_column is None else self.n_features_in_ - 1
        return int(self.rank or min(math.ceil(n_features / 2), LARGEST_DEFAULT_RANK))

    def _adopt(self, learned: Learned) -> None:
        span, last = learned.resume.span, learned.resume.point
        self.subspace_ = np.linalg.qr(span.basis @ last[0].T)[0].T
        super()._adopt(learned)

    def _learn_beside(self, task: Task, fitted: Metrics) -> Learned:
        """Plain LMNN inside the fitted subspace."""
        learner = SeparateLearner(Targets(mu=self.mu), self.tol, self.max_iter)
        learned = learner.learn([task._replace(rows=task.rows @ self.subspace_.T)], None)
        root = self.subspace_.T @ learned.metrics.map(0) @ self.subspace_
        return replace(learned, metrics=DenseMetrics.of_roots([root]))
