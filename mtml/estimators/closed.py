"""Estimators with one metric for all tasks, in closed form."""

from mtml.data.examples import Examples
from mtml.data.tasks import TaskColumn
from mtml.estimators.checks import require_classes
from mtml.estimators.metric import MetricClassifier
from mtml.estimators.parameters import with_parameters
from mtml.metrics import ChainedMetrics
from mtml.metrics.closed_forms import local_fisher, whitening
from mtml.metrics.learners.base import Learned


@with_parameters
class _ClosedForm(MetricClassifier):
    _mends_corrupt_values = True

    shrinkage: float | None = None
    n_components: int | None = None
    task_column: TaskColumn = None
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"


@with_parameters
class RCA(_ClosedForm):
    """Learn one metric by relevant component analysis (Bar-Hillel and others, 2005).

    The metric whitens the variation within chunklets. A chunklet is the set of rows of one task
    that have one label. Two chunklets need not be different classes, and a row whose label no other
    row has counts as unlabelled.

    Parameters
    ----------
    task_column, shrinkage, n_components, n_votes, pooled, unknown_task

    Attributes
    ----------
    classes_, tasks_, metrics_, metric_, common_metric_, components_

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> RCA(n_components=2).fit(*load_wine(return_X_y=True)).components_.shape
    (2, 13)
    """

    def _learn(self, examples: Examples) -> Learned:
        require_classes(self, examples.strata, examples.rows)
        root = whitening(examples.rows, examples.strata, self.shrinkage)
        return Learned(ChainedMetrics.of(root, examples.n_tasks))


@with_parameters
class LFDA(_ClosedForm):
    """Learn one metric by local Fisher discriminant analysis (Sugiyama, 2007).

    This is linear discriminant analysis for classes that may consist of several clusters. It learns
    from the rows of all tasks, and weights each direction by its Fisher ratio: the variation
    between classes over that within them.

    Parameters
    ----------
    n_neighbors : int, default=7
        A row's distance to this neighbour in its own class sets what counts as near to it.
    n_components : int or None, default=None
        The number of directions to keep: those with the highest ratios. None keeps all.
    task_column, shrinkage, n_votes, pooled, unknown_task

    Attributes
    ----------
    classes_, tasks_, metrics_, metric_, common_metric_, components_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> LFDA(n_components=2).fit_transform(*load_iris(return_X_y=True)).shape
    (150, 2)
    """

    n_neighbors: int = 7

    def _learn(self, examples: Examples) -> Learned:
        require_classes(self, examples.labels, examples.rows)
        axes = local_fisher(examples.rows, examples.labels, self.shrinkage, self.n_neighbors)
        return Learned(ChainedMetrics.of(axes[: self.n_components].copy(), examples.n_tasks))
