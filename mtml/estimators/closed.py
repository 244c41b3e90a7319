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
    """Relevant component analysis (Bar-Hillel and others, 2005): whitening within chunklets.

    A chunklet is the rows of one task with one label. Chunklets need not be different classes, and
    a row with a label of its own counts as unlabelled.

    Parameters
    ----------
    shrinkage : float or None, default=None
        From 0 to 1: how far the covariance moves to a multiple of the identity. None is the
        choice of Ledoit and Wolf.
    n_components : int or None, default=None
        Keep the directions in which all rows vary most beside the chunklets.
    task_column, n_votes, pooled, unknown_task
        As in `LMNN`.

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
    """Local Fisher discriminant analysis (Sugiyama, 2007): LDA for classes of several clusters.

    It learns from the rows of all tasks, and weighs each direction by its Fisher ratio.

    Parameters
    ----------
    n_neighbors : int, default=7
        A row's distance to this neighbour in its class says what is near.
    n_components : int or None, default=None
        Keep the directions with the highest ratios.
    shrinkage, task_column, n_votes, pooled, unknown_task
        As in `RCA`.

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
