"""Transformers to nonlinear features, on which a linear metric is a nonlinear one.

Both map a row x to combinations of radial functions of its distances to anchors, which are training
rows; `mtml.splines.bases` has the formulas. The map is learned without labels and shared by all
tasks, so any linear estimator can follow it, and keeps its certificate.
"""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mtml.data.tasks import TaskColumn, task_position, with_tasks
from mtml.estimators.base import Estimator
from mtml.estimators.parameters import with_parameters
from mtml.exceptions import InputError
from mtml.metrics.closed_forms import centre
from mtml.numerics.linalg import Array
from mtml.splines import bases
from mtml.splines.medoids import k_medoids
from mtml.splines.scatter import whitener

MOST_ANCHORS = 5000
_PAPERS_SHARE = 0.3
_FEWEST_BY_DEFAULT, _MOST_BY_DEFAULT = 30, 200
_KERNEL_ROWS = 1000
_BLOCK_ROWS = 4096


class LinearMapWarning(UserWarning):
    """A spline has too few anchors to bend."""


def anchor_count(n_anchors: float | None, n_rows: int) -> int:
    """A count, a share of the rows, or for None the paper's 30% kept between 30 and 200."""
    if n_anchors is None:
        n_anchors = min(max(round(_PAPERS_SHARE * n_rows), _FEWEST_BY_DEFAULT), _MOST_BY_DEFAULT)
    count = n_anchors if isinstance(n_anchors, Integral) else round(n_anchors * n_rows)
    count = min(max(int(count), 1), n_rows)
    if count > MOST_ANCHORS:
        raise InputError(
            f"n_anchors={n_anchors} gives {count} anchors, and the limit is {MOST_ANCHORS}. "
            "Lower it: a few hundred are usually enough."
        )
    return count


class _FeatureMap(TransformerMixin, Estimator):
    """A map of the features, shared by all tasks, that leaves the task column as it is."""

    weights_: Array

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the anchors and the new features.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : ignored
            Present so that this can be a step of a Pipeline.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._learn(self._read(X, reset=True)[0])
        return self

    def transform(self, X: Any) -> Array:
        """Map the rows to the new features.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows, n_columns_out)
            The new features. The task column comes first if `task_column` is 0, and otherwise last.
        """
        check_is_fitted(self)
        rows, tasks = self._read(X, reset=False)
        mapped = self._apply(rows)
        if self.task_column is None:
            return mapped
        return with_tasks(mapped, tasks, first=self.task_column == 0)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of X's columns. By default those seen in `fit`, or else "x0", "x1", ...

        Returns
        -------
        ndarray of str of shape (n_columns_out,)
            The names. The task column keeps its own.
        """
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features).tolist()
        if self.task_column is None:
            return np.array(self._names(names), dtype=object)
        position = self.task_column
        if isinstance(position, str):
            position = names.index(position)
        task = names.pop(task_position(np.empty((0, len(names))), position))
        mapped = self._names(names)
        return np.array([task, *mapped] if self.task_column == 0 else [*mapped, task], dtype=object)

    def _apply(self, rows: Array) -> Array:
        """The map of rows already checked: always an array, whatever `set_output` says."""
        starts = range(0, len(rows), _BLOCK_ROWS)
        return np.vstack([self._map(rows[start : start + _BLOCK_ROWS]) for start in starts])

    def _learn(self, rows: Array) -> None:
        raise NotImplementedError

    def _map(self, rows: Array) -> Array:
        raise NotImplementedError

    def _names(self, inputs: list[str]) -> list[str]:
        raise NotImplementedError


@with_parameters
class ThinPlateSpline(_FeatureMap):
    """Make features whose linear maps are thin-plate splines.

    A thin-plate spline is ``f(x) = L x + Psi g(x)``, where ``g_i(x) = r^2 log r`` at the distance r
    from anchor i. The p anchors are k-medoids of the training rows. For d features, the output is x
    followed by p - d - 1 combinations of the g_i, which meet the spline's side conditions
    ``sum(psi_i) = 0`` and ``sum(psi_i a_i) = 0``.

    Parameters
    ----------
    n_anchors
    basis : {"energy", "weights"}, default="energy"
        What the squared norm of the new columns' coefficients measures. With "energy" it is
        proportional to the bending energy, and the new columns are uncorrelated with x. With
        "weights" it equals ``|Psi|_F^2``.
    bend : float, default=1.0
        With the "energy" basis, the total standard deviation of the new columns over that of x.
    task_column : int, str or None, default=None
        The position or name of a column of X that passes through unchanged.
    random_state : int, RandomState or None, default=0
        Seeds the choice of anchors.

    Attributes
    ----------
    anchors_ : ndarray of shape (n_anchors, n_features)
        The anchors, which are training rows.
    radius_ : float
        The unit of r: the root mean squared distance of the training rows from their mean.
    weights_, slopes_, offset_ : ndarray
        The new columns are ``g(x) @ weights_ - x @ slopes_ - offset_``.

    Examples
    --------
    >>> X = [[0, 0, "a"], [1, 0, "a"], [0, 1, "b"], [1, 1, "b"], [3, 2, "b"]]
    >>> ThinPlateSpline(task_column=-1).fit(X).get_feature_names_out().tolist()
    ['x0', 'x1', 'spline0', 'spline1', 'x2']
    """

    n_anchors: float | None = None
    basis: str = "energy"
    bend: float = 1.0
    task_column: TaskColumn = None
    random_state: Any = 0

    def _learn(self, rows: Array) -> None:
        count = anchor_count(self.n_anchors, len(rows))
        self.anchors_ = k_medoids(rows, count, check_random_state(self.random_state))
        self.radius_ = bases.radius(rows)
        if self.basis == "energy":
            self.weights_ = bases.unit_energy_weights(self.anchors_, self.radius_)
        else:
            self.weights_ = bases.admissible_weights(self.anchors_)
        self.slopes_ = np.zeros((rows.shape[1], self.weights_.shape[1]))
        self.offset_ = np.zeros(self.weights_.shape[1])
        if not self.weights_.shape[1]:
            warnings.warn(
                f"The spline map is linear: {len(self.anchors_)} anchors cannot bend a space of "
                f"{rows.shape[1]} features, which takes more anchors than features plus one. "
                "Raise n_anchors, or reduce the features with PCA.",
                LinearMapWarning,
                stacklevel=3,
            )
        elif self.basis == "energy":
            self._balance(rows)

    def _balance(self, rows: Array) -> None:
        """Take the affine part out of the new columns, and scale them against x."""
        bent, centred = self._apply(rows)[:, rows.shape[1] :], centre(rows)
        whiten = whitener(centred)
        slopes = whiten @ ((centred @ whiten).T @ bent)
        bent -= rows @ slopes
        gain = self.bend * self.radius_ / bases.radius(bent)
        self.weights_, self.slopes_ = gain * self.weights_, gain * slopes
        self.offset_ = gain * bent.mean(axis=0)

    def _map(self, rows: Array) -> Array:
        bent = bases.thin_plate(rows, self.anchors_, self.radius_) @ self.weights_
        return np.hstack([rows, bent - rows @ self.slopes_ - self.offset_])

    def _names(self, inputs: list[str]) -> list[str]:
        return [*inputs, *(f"spline{index}" for index in range(self.weights_.shape[1]))]


@with_parameters
class KernelFeatures(_FeatureMap):
    """Map rows to the principal components of a Gaussian kernel.

    Up to 1,000 training rows this is exact kernel PCA. Beyond that, it is the kernel PCA of 1,000
    k-medoids of the rows.

    Parameters
    ----------
    n_components : int or None, default=None
        The most components to keep. None is 30% of the rows, kept between 30 and 200.
    width
    task_column : int, str or None, default=None
        The position or name of a column of X that passes through unchanged.
    random_state : int, RandomState or None, default=0
        Seeds the choice of anchors.

    Attributes
    ----------
    anchors_ : ndarray of shape (n_anchors, n_features)
        The training rows that the kernel is centred on.
    sigma_ : float
        The kernel's sigma, in the units of X.
    weights_, offset_ : ndarray
        The output is ``kernel(x, anchors_) @ weights_ - offset_``.

    Examples
    --------
    >>> KernelFeatures(n_components=2).fit_transform([[0.0], [1.0], [2.0], [4.0]]).shape
    (4, 2)
    """

    n_components: int | None = None
    width: float | None = None
    task_column: TaskColumn = None
    random_state: Any = 0

    def _learn(self, rows: Array) -> None:
        self.anchors_ = rows.copy()
        if len(rows) > _KERNEL_ROWS:
            self.anchors_ = k_medoids(rows, _KERNEL_ROWS, check_random_state(self.random_state))
        self.sigma_ = bases.kernel_sigma(rows, self.width)
        kernel = bases.gaussian(self.anchors_, self.anchors_, self.sigma_)
        count = self.n_components or anchor_count(None, len(rows))
        self.weights_ = bases.principal_weights(kernel, count)
        self.offset_ = kernel.mean(axis=0) @ self.weights_

    def _map(self, rows: Array) -> Array:
        return bases.gaussian(rows, self.anchors_, self.sigma_) @ self.weights_ - self.offset_

    def _names(self, inputs: list[str]) -> list[str]:
        return [f"kernel{index}" for index in range(self.weights_.shape[1])]
