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
    """One LMNN metric per task, all tied to a common metric, solved to a proven duality gap.

    Minimises ``sum_t [LMNN_t(A_t) + gamma D(A_t, B)] + gamma0 D(prior, B)``. Good weights depend
    on the data's scale. The defaults follow that scale, and `MultiTaskLMNNCV` tunes them.

    Parameters
    ----------
    divergence : {"von_neumann", "frobenius"} or Divergence, default="von_neumann"
    gamma : float or "auto", default="auto"
        How strongly each task's metric is tied to the common one.
    gamma0 : float or "auto", default="auto"
        How strongly the common metric is tied to the prior. For both weights, "auto" is a multiple
        of the size of the pull term per dimension, at the prior.
    prior : array of shape (d, d), float, "within_class" or None, default=None
        A positive definite matrix. None is the identity, a number that multiple of it, and
        "within_class" the inverse of the shrunk covariance within classes.
    n_neighbors, mu, task_column, tol, max_iter, n_votes, pooled, unknown_task, n_components, \
rule, class_weight, n_refreshes, warm_start, n_jobs, verbose
        As in `LMNN`. With `warm_start`, change gamma or gamma0 and fit again to follow a path.

    Attributes
    ----------
    tasks_ : ndarray of shape (T,)
        The sorted task labels.
    metrics_ : ndarray of shape (T, d, d)
        The metrics A_t, in the units of X.
    common_metric_ : ndarray of shape (d, d)
        B.
    gamma_, gamma0_ : float
        The weights that the fit used.
    components_, objective_, lower_bound_, duality_gap_, history_, n_iter_
        As in `LMNN`.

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
