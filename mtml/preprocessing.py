"""Fill, scale, centre and project the features, and leave the task column as it is."""

from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from mtml.estimators.base import Estimator
from mtml.linalg import Array
from mtml.parameters import with_parameters
from mtml.tasks import TaskColumn, read_tasks, task_position, task_positions, with_tasks

_ROUNDING = 1e-13


@with_parameters
class Preprocessor(TransformerMixin, Estimator):
    """The steps before a metric is learned, in the order of the parameters.

    NaN is replaced by the column's training mean (its task's, with `center_tasks`).

    Parameters
    ----------
    task_column : int, str or None, default=None
        Position or name of the task column. In the output it is the first column if this is 0,
        and otherwise the last.
    l2_normalize : bool, default=False
        Scale each row to length 1, as is usual for embeddings.
    center_tasks : bool, default=False
        Subtract each task's own mean. A task not seen in `fit` gets the mean of all rows.
    standardize : bool, default=True
        Give each column mean 0 and standard deviation 1.
    pca : int, float or None, default=None
        Keep at most this many principal components, or as many as hold this share of the variance.

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (d,)
    tasks_, task_means_ : ndarray of shape (T,) and (T, d)
        Empty without `center_tasks`.
    axes_ : ndarray of shape (k, d), or None without `pca`

    Examples
    --------
    >>> X = [[1.0, "a"], [3.0, "a"], [11.0, "b"], [13.0, "b"]]
    >>> Preprocessor(task_column=-1, center_tasks=True).fit_transform(X).tolist()
    [[-1.0, 'a'], [1.0, 'a'], [-1.0, 'b'], [1.0, 'b']]
    """

    task_column: TaskColumn = None
    l2_normalize: bool = False
    center_tasks: bool = False
    standardize: bool = True
    pca: int | float | None = None

    def fit(self, X: Any, y: Any = None) -> "Preprocessor":
        """Learn the means, scales and axes."""
        self._check_parameters()
        features, tasks = self._read(X, reset=True)
        self.mean_ = _column_means(features, 0.0)
        self.tasks_, self.task_means_ = tasks[:0], features[:0].copy()
        self.scale_, self.axes_ = np.ones_like(self.mean_), None
        self._learn_task_means(features, tasks)
        deviations = self._deviations(features, tasks)
        if self.standardize:
            spread = np.sqrt(_column_means(deviations**2, 0.0))
            self.scale_ = np.where(spread > _ROUNDING * abs(self.mean_), spread, 1.0)
        if self.pca is not None:
            self.axes_ = _principal_axes(np.nan_to_num(deviations / self.scale_), self.pca)
        return self

    def add_task(self, X: Any) -> "Preprocessor":
        """Learn the means of tasks that `fit` has not seen, and change nothing else."""
        check_is_fitted(self)
        self._learn_task_means(*self._read(X, reset=False))
        return self

    def transform(self, X: Any) -> Array:
        """The processed features with the task column: of dtype object if tasks are strings."""
        check_is_fitted(self)
        features, tasks = self._read(X, reset=False)
        if self.standardize or self.center_tasks or self.axes_ is not None:
            features = np.nan_to_num(self._deviations(features, tasks) / self.scale_, copy=False)
        else:
            features = np.where(np.isnan(features), self.mean_, features)
        if self.axes_ is not None:
            features = features @ self.axes_.T
        if self.task_column is None:
            return features
        return with_tasks(features, tasks, first=self.task_column == 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        features = X
        if self.task_column is not None:
            read_tasks(X[:1], self.task_column)  # refuses what is not a table with that column
            X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
            others = np.delete(np.arange(X.shape[1]), task_position(X, self.task_column))
            features = getattr(X, "iloc", X)[:, others]
        features = check_array(features, dtype=np.float64, order="C", ensure_all_finite="allow-nan")
        validate_data(self, X, reset=reset, skip_check_array=True)
        tasks = read_tasks(features if self.task_column is None else X, self.task_column)
        return _unit_rows(features) if self.l2_normalize else features, tasks

    def _learn_task_means(self, features: Array, tasks: Array) -> None:
        known = set(self.tasks_.astype(str).tolist())
        new = [task for task in np.unique(tasks) if str(task) not in known]
        if self.center_tasks and new:
            means = [_column_means(features[tasks == task], self.mean_) for task in new]
            self.tasks_ = np.array([*self.tasks_.tolist(), *new])
            self.task_means_ = np.vstack([self.task_means_, *means])

    def _deviations(self, features: Array, tasks: Array) -> Array:
        if not self.center_tasks:
            return features - self.mean_
        means = np.vstack([self.task_means_, self.mean_])
        return features - means[task_positions(tasks, self.tasks_)]


def _unit_rows(features: Array) -> Array:
    lengths = np.sqrt(np.nansum(features**2, axis=1, keepdims=True))
    return features / np.where(lengths > 0, lengths, 1.0)


def _column_means(values: Array, default: Array | float) -> Array:
    counts = (~np.isnan(values)).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), default)


def _principal_axes(centred: Array, keep: float) -> Array:
    if len(centred) > centred.shape[1]:
        variances, vectors = np.linalg.eigh(centred.T @ centred)
        variances, axes = variances[::-1], vectors.T[::-1]
    else:
        _, lengths, axes = np.linalg.svd(centred, full_matrices=False)
        variances = lengths**2
    rank = max(1, int((variances > _ROUNDING * variances[0]).sum()))
    if keep < 1:
        keep = int(np.searchsorted(np.cumsum(variances[:rank]), keep * variances[:rank].sum())) + 1
    axes = axes[: min(int(keep), rank)]
    # An axis has no sign of its own; this choice is the same with every LAPACK.
    largest = np.take_along_axis(axes, abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.ascontiguousarray(axes * np.sign(largest))
