"""Nearest-neighbour baselines: a whitening metric, and one learned metric for all."""

import warnings

from sklearn.exceptions import ConvergenceWarning

from mtml.data.examples import Examples, positions_by
from mtml.data.tasks import TaskColumn
from mtml.estimators.lmnn import LMNN
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.metrics import DenseMetrics
from mtml.metrics.closed_forms import whitening
from mtml.metrics.learners.base import Learned


@with_parameters
class WhitenedNeighbors(MetricClassifier):
    """Nearest neighbours after within-class whitening.

    Parameters
    ----------
    per_task : bool, default=True
        Whiten each task by its own rows, or all by the rows of all.
    task_column, n_votes, pooled, unknown_task
        As in `MultiTaskLMNN`.
    """

    per_task: bool = True
    task_column: TaskColumn = None
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"

    def _learn(self, examples: Examples) -> Learned:
        if self.per_task:
            parts = (examples[own] for _, own in positions_by(examples.tasks))
            factors = [whitening(part.rows, part.labels) for part in parts]
        else:
            factors = [whitening(examples.rows, examples.labels)] * examples.n_tasks
        return Learned(DenseMetrics.of_factors(factors))


@with_parameters
class UniqueTaskLMNN(MetricClassifier):
    """One LMNN metric from the rows of all tasks mixed: the paper's "Unique Task".

    Neighbours are still sought within a row's task, unless `pooled`. The parameters and the
    certificate are those of `LMNN`.
    """

    n_neighbors: int = 3
    mu: float = 0.5
    tol: float = 1e-3
    task_column: TaskColumn = None
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"
    n_components: int | None = None

    def _learn(self, examples: Examples) -> Learned:
        single = LMNN(n_neighbors=self.n_neighbors, mu=self.mu, tol=self.tol)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            single.fit(examples.rows, examples.labels)
        metrics = DenseMetrics.of_factors([single.components_] * examples.n_tasks)
        return Learned(metrics, single.certificate_)
