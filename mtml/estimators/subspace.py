"""Multi-task LMNN in one learned subspace."""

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
    """Yang, Huang and Liu's 2011 model: every task's LMNN metric lives in one learned subspace.

    Minimises ``sum_t LMNN_t(L0' R_t' R_t L0)``, starting from the principal axes. The problem is
    not convex, so `duality_gap_` is NaN and the fit stops when the objective settles to `tol`.

    Parameters
    ----------
    rank : int or None, default=None
        The subspace's dimension. None is half the features, rounded up, and at most 20.
    n_neighbors, mu, task_column, tol, ...
        As in `LMNN`.

    Attributes
    ----------
    subspace_ : ndarray of shape (rank, d)
        Orthonormal rows that span L0.
    common_metric_ : ndarray of shape (d, d)
        The mean of the metrics. The other attributes are those of `MultiTaskLMNN`.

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
        n_features = self.n_features_in_ - (self.task_column is not None)
        return int(self.rank or min(-(-n_features // 2), LARGEST_DEFAULT_RANK))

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
