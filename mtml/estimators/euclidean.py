"""Nearest neighbours with nothing learned."""

from mtml.data.examples import Examples
from mtml.data.tasks import TaskColumn
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.metrics import LowRankMetrics
from mtml.metrics.learners.base import Learned


@with_parameters
class EuclideanNeighbors(MetricClassifier):
    """Nearest neighbours by Euclidean distance. The parameters are those of `MultiTaskLMNN`."""

    task_column: TaskColumn = None
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"

    def _learn(self, examples: Examples) -> Learned:
        return Learned(LowRankMetrics.euclidean(examples.n_tasks, examples.rows.shape[1]))
