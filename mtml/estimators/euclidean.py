"""Nearest neighbours with nothing learned."""

from mtml.estimators.metric import MetricClassifier
from mtml.examples import Examples
from mtml.learners.base import Learned
from mtml.metrics import DenseMetrics
from mtml.tasks import TaskColumn


class EuclideanNeighbors(MetricClassifier):
    """Nearest neighbours by Euclidean distance. The parameters are those of `MultiTaskLMNN`."""

    def __init__(
        self,
        *,
        task_column: TaskColumn = None,
        n_votes: int = 1,
        pooled: bool = False,
        unknown_task: str = "error",
    ) -> None:
        self.task_column = task_column
        self.n_votes = n_votes
        self.pooled = pooled
        self.unknown_task = unknown_task

    def _learn(self, examples: Examples) -> Learned:
        return Learned(DenseMetrics.euclidean(examples.n_tasks, examples.rows.shape[1]))
