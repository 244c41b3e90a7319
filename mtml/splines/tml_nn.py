"""Nonlinear metrics for nearest neighbours: the multi-task model on spline or kernel features."""

from typing import Any, Self

import numpy as np

from mtml.data.examples import codes, joint_codes
from mtml.data.neighbors import NO_TARGET, target_neighbors
from mtml.data.tasks import TaskColumn
from mtml.estimators.checks import require_classes
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.estimators.mapped import MappedNeighbors
from mtml.estimators.multitask import MultiTaskLMNN
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError
from mtml.metrics.learners.base import MAX_ITER
from mtml.numerics.linalg import Array
from mtml.solver.certificate import Certificate
from mtml.solver.losses.lmnn import pull_scatter
from mtml.splines.bases import radius
from mtml.splines.features import KernelFeatures, ThinPlateSpline
from mtml.splines.scatter import least_ratio

_HANDED_ON = (
    "gamma",
    "gamma0",
    "n_neighbors",
    "mu",
    "tol",
    "max_iter",
    "n_components",
    "warm_start",
)


class _FeatureLMNN(MappedNeighbors):
    """`MultiTaskLMNN` on the output of `features_`, a map that all tasks share."""

    features_: ThinPlateSpline | KernelFeatures
    n_neighbors: int
    warm_start: bool

    def add_task(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn the metrics of new tasks, on the same features and beside the common metric.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows of one or more new tasks, with their task column.
        y : array-like of shape (n_rows,)
            Each row's class.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value, such as one patient's, are held out together.

        Returns
        -------
        self
            The model, with the new tasks.
        """
        model = self._model()
        rows, tasks = self._read(X, reset=False)
        if not hasattr(model, "add_task") or self.task_column is None:
            raise InputError("This model has no tasks to add to. Fit it with a task_column.")
        self._adopt(
            model.add_task(self._table(rows, tasks), y, groups), np.vstack([self.train_rows_, rows])
        )
        return self

    def _fit_metric(self, rows: Array, labels: Array, tasks: Array) -> None:
        self.unit_ = self._margin_unit(self.features_._apply(rows), labels, tasks)
        previous: Any = getattr(self, "model_", None)
        warm = self.warm_start and isinstance(previous, MultiTaskLMNN)
        model = previous if warm else MultiTaskLMNN()
        model.set_params(**{name: getattr(self, name) for name in _HANDED_ON})
        self._fit_model(model, rows, labels, tasks)
        self.certificate_ = model.certificate_

    def _margin_unit(self, features: Array, labels: Array, tasks: Array) -> float:
        """The typical distance to a target neighbour. In this unit, gamma has no units."""
        strata = joint_codes(codes(tasks), codes(labels))
        targets = target_neighbors(features, strata, self.n_neighbors)
        mean = pull_scatter(features, targets).trace() / max((targets != NO_TARGET).sum(), 1)
        return float(np.sqrt(mean)) or radius(features)

    def _map(self, rows: Array) -> Array:
        return self.features_._apply(rows) / self.unit_


@with_parameters
class TMLNN(_FeatureLMNN):
    """Classify by nearest neighbours after a learned thin-plate spline.

    The spline is ``f(x) = L x + Psi g(x)``, as in Shi and Liu's TML-NN. By default it minimises the
    LMNN loss near a prior: this is `MultiTaskLMNN` on the features of `ThinPlateSpline`, and the
    fit proves how near the optimum it is. With a task column, each task has its own spline on the
    same anchors.

    Parameters
    ----------
    loss : {"lmnn", "printed"}, default="lmnn"
        "printed" is the loss as the paper states it: minimise the squared distances within classes
        plus ``bend_penalty * |Psi|_F^2``, while those between classes sum to at least 1. Its exact
        optimum maps all rows onto a line, and often loses to Euclidean distance.
    n_anchors
    bend_penalty : float, default=2.0
        The price of bending, the paper's lambda. With the loss "lmnn" it sets the prior, in which x
        has `bend_penalty` times the variance of the spline features.
    gamma : float, default=100.0
        How strongly each task's metric is tied to the common one. It does not depend on the unit of
        X.
    gamma0 : float, default=2.0
        How strongly the common metric is tied to the prior. It does not depend on the unit of X.
    task_column, n_neighbors, mu, tol, max_iter, n_votes, pooled, unknown_task
    n_components, warm_start
    random_state : int, RandomState or None, default=0
        Seeds the choice of anchors.

    Attributes
    ----------
    features_ : ThinPlateSpline
        The fitted spline features.
    direction_ : ndarray
        With the loss "printed", f is the product of the features and this vector.
    model_ : MultiTaskLMNN
        The linear model, fitted on the new features divided by `unit_`.
    unit_ : float
        The typical distance to a target neighbour, among the new features.
    classes_, tasks_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(24, factor=0.8)
    >>> TMLNN().fit(X, y).score(*make_circles(500, factor=0.8))
    1.0
    """

    loss: str = "lmnn"
    n_anchors: float | None = None
    bend_penalty: float = 2.0
    gamma: float = 100.0
    gamma0: float = 2.0
    n_neighbors: int = 3
    mu: float = 0.5
    task_column: TaskColumn = None
    tol: float = 1e-3
    max_iter: int = MAX_ITER
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"
    n_components: int | None = None
    warm_start: bool = False
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the anchors, and learn the spline.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, labels, tasks = self._read_training(X, y)
        spline = ThinPlateSpline(n_anchors=self.n_anchors, random_state=self.random_state)
        if self.loss == "printed":
            self._fit_as_printed(spline.set_params(basis="weights"), rows, labels, tasks)
        else:
            self.features_ = spline.set_params(bend=self.bend_penalty**-0.5).fit(rows)
            self._fit_metric(rows, labels, tasks)
        return self

    def _fit_as_printed(
        self, spline: ThinPlateSpline, rows: Array, labels: Array, tasks: Array
    ) -> None:
        if self.task_column is not None:
            raise InputError(
                "TML-NN as printed has one task. Drop the task column, or use loss='lmnn'."
            )
        classes = codes(labels)
        require_classes(self, classes, rows)
        self.features_ = spline.fit(rows)
        features = spline._apply(rows)
        penalties = np.zeros(features.shape[1])
        penalties[rows.shape[1] :] = self.bend_penalty  # The linear part is free.
        self.direction_, least = least_ratio(features, classes, penalties)
        self.certificate_ = Certificate(least, least, 0.0, 1)
        self._fit_model(EuclideanNeighbors(), rows, labels, tasks)

    def _map(self, rows: Array) -> Array:
        if self.features_.basis == "weights":
            return self.features_._apply(rows) @ self.direction_[:, None]
        return super()._map(rows)


@with_parameters
class KernelLMNN(_FeatureLMNN):
    """Fit `MultiTaskLMNN` on the principal components of a Gaussian kernel.

    The learned distance is nonlinear in X. The fit proves how near the optimum it is.

    Parameters
    ----------
    n_kernel_components : int or None, default=None
        The most kernel components. None is 30% of the rows, kept between 30 and 200.
    width
    gamma : float, default=100.0
        How strongly each task's metric is tied to the common one. It does not depend on the unit of
        X.
    gamma0 : float, default=2.0
        How strongly the common metric is tied to the prior. It does not depend on the unit of X.
    task_column, n_neighbors, mu, tol, max_iter, n_votes, pooled, unknown_task
    n_components, warm_start
    random_state : int, RandomState or None, default=0
        Seeds the choice of anchors.

    Attributes
    ----------
    features_ : KernelFeatures
        The fitted kernel features.
    model_ : MultiTaskLMNN
        The linear model, fitted on the new features divided by `unit_`.
    unit_ : float
        The typical distance to a target neighbour, among the new features.
    classes_, tasks_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(24, factor=0.8)
    >>> KernelLMNN().fit(X, y).score(*make_circles(500, factor=0.8))
    1.0
    """

    n_kernel_components: int | None = None
    width: float | None = None
    gamma: float = 100.0
    gamma0: float = 2.0
    n_neighbors: int = 3
    mu: float = 0.5
    task_column: TaskColumn = None
    tol: float = 1e-3
    max_iter: int = MAX_ITER
    n_votes: int = 1
    pooled: bool = False
    unknown_task: str = "error"
    n_components: int | None = None
    warm_start: bool = False
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Find the kernel's components, and learn the metrics on them.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's class.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, labels, tasks = self._read_training(X, y)
        self.features_ = KernelFeatures(
            n_components=self.n_kernel_components, width=self.width, random_state=self.random_state
        ).fit(rows)
        self._fit_metric(rows, labels, tasks)
        return self
