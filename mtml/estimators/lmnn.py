"""Large-margin nearest neighbour, one task at a time."""

from typing import Any

from mtml.estimators.parameters import with_parameters
from mtml.estimators.solved import SolvedClassifier, SolverSettings
from mtml.metrics.learners.base import Learner
from mtml.metrics.learners.separate import SeparateLearner
from mtml.metrics.learners.supervision import Targets


@with_parameters
class LMNN(SolverSettings, SolvedClassifier):
    """Learn a large-margin nearest-neighbour (LMNN) metric, to a proven optimum.

    The metric pulls each row's target neighbours close, and pushes the rows of other classes beyond
    them by a margin. With a task column, each task gets a metric of its own and nothing is shared.

    There is no regulariser. With few rows for the number of features, use `MultiTaskLMNNCV`, even
    for one task.

    Parameters
    ----------
    task_column, n_neighbors, mu
    tol, max_iter, rule, class_weight, n_votes, pooled, unknown_task, n_components
    n_refreshes, warm_start, n_jobs, verbose

    Attributes
    ----------
    classes_, tasks_, metrics_, metric_, common_metric_, components_
    objective_, lower_bound_, duality_gap_, n_iter_, history_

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
