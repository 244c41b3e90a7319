"""Large-margin nearest neighbour, one task at a time."""

from typing import Any

from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.separate import SeparateLearner
from mtml.metrics.learners.supervision import Targets


@with_parameters
class LMNN(SolverSettings, SolvedClassifier):
    """Large-margin nearest-neighbour metric learning, solved to a proven duality gap.

    With a task column, each task gets a metric of its own and nothing is shared. There is no
    regulariser: with few rows for the features, prefer `MultiTaskLMNNCV`, also for one task.

    Parameters
    ----------
    n_neighbors : int, default=3
        Target neighbours per row: its nearest rows of the same class and task.
    mu : float, default=0.5
        The weight of pushing other classes away; pulling targets near has 1 - mu.
    task_column : int, str or None, default=None
        Position or name of the column of X that holds the task. None is one task.
    tol : float, default=1e-3
        The fit stops once the objective is proven to be within this share of the optimum.
    max_iter : int, default=100
        The most rounds. A fit that needs more warns, and reports its true gap.
    rule : {"votes", "prototypes", "kernel_ridge"}, default="votes"
        What classifies under the metrics: the nearest training rows, the nearest class mean, or a
        kernel ridge. The last two give graded probabilities, and choose how much to pool.
    class_weight : "balanced", dict or None, default=None
        With `sample_weight`, what a row counts in the loss and in the rule.
    n_votes : int, default=1
        Training rows that vote on a prediction.
    pooled : bool, default=False
        Whether the training rows of all tasks vote, not only those of the query's task.
    unknown_task : {"error", "common"}, default="error"
        With "common", a row of an unseen task gets the common metric and all rows' votes.
    n_components : int or None, default=None
        After the fit, keep the directions in which the embedded training rows vary most.
    n_refreshes : int, default=0
        How often to choose the targets again under the learned metric, and refit.
    warm_start : bool, default=False
        Start from the last fit, if that was on the same data.
    n_jobs : int or None, default=None
        Threads. None is as many as the CPU quota and the BLAS thread limit allow.
    verbose : bool, default=False
        Print each round's objective and gap to stderr.

    Attributes
    ----------
    metric_ : ndarray of shape (d, d)
        With one task. `metrics_` (T, d, d) follows the order of `tasks_`.
    components_ : ndarray of shape (n_components, d), or (T, n_components, d) with a task column
    objective_, lower_bound_, duality_gap_ : float
        The objective over all triplets, a proven bound on its minimum, and their relative gap.
    history_ : dict of ndarray
        `objective`, `lower_bound`, `gap` and `seconds` after each of the `n_iter_` rounds.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> model = LMNN().fit(*load_wine(return_X_y=True))
    >>> model.metric_.shape, model.duality_gap_ <= 1e-3
    ((13, 13), True)
    """

    n_neighbors: int = 3
    rule: str = "votes"
    class_weight: Any = None
    n_refreshes: int = 0
    warm_start: bool = False

    def _learner(self) -> Learner:
        targets = Targets(self.n_neighbors, self.mu)
        return SeparateLearner(targets, self.tol, self.max_iter, self.warm_start)
