"""Fill, scale, centre and project the features, and leave the task column as it is."""

from functools import wraps
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from mtml.data.tasks import TaskColumn, dense, read_tasks, task_position, task_positions, with_tasks
from mtml.estimators.base import Estimator
from mtml.estimators.parameters import Kind, with_parameters
from mtml.exceptions import InputError
from mtml.numerics.limits import MOST_FEATURES
from mtml.numerics.linalg import Array

_ROUNDING = 1e-13
MOST_CATEGORIES = 1000


def _with_typed_frames(kind: type[Kind]) -> type[Kind]:
    """Beside tasks that are strings, `set_output` would leave the features as objects."""
    wrapped = kind.transform  # type: ignore[attr-defined]

    @wraps(wrapped)
    def transform(self: Any, X: Any) -> Any:
        output = wrapped(self, X)
        return output.infer_objects() if hasattr(output, "infer_objects") else output

    kind.transform = transform  # type: ignore[attr-defined]
    return kind


@_with_typed_frames
@with_parameters
class Preprocessor(TransformerMixin, Estimator):
    """The steps before a metric is learned, in the order of the parameters.

    NaN is replaced by the column's training mean (its task's, with `center_tasks`). A DataFrame's
    column of categories or text becomes an indicator for each value, and a value that `fit` has
    not seen counts as missing.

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
    categories_ : dict
        The values of each such column, by its position in X.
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

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Such as "age", "sex=f" or "PC1". The task column keeps its name."""
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [
            [f"{name}={level}" for level in self._categories.get(at, ())] or [name]
            for at, name in enumerate(given)
        ]
        column = self.task_column
        if isinstance(column, str):
            column = given.tolist().index(column)
        task = [] if column is None else names.pop(column)
        features = [name for own in names for name in own]
        if self.axes_ is not None:
            features = [f"PC{axis + 1}" for axis in range(len(self.axes_))]
        return np.array(task + features if self.task_column == 0 else features + task, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _categories(self) -> dict[int, list[Any]]:
        return getattr(self, "categories_", {})  # Format 1 has none.

    def _read(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        features = X = dense(X, MOST_FEATURES if self.pca is None else np.inf)
        task_at = None
        if self.task_column is not None:
            read_tasks(X[:1], self.task_column)  # refuses what is not a table with that column
            X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
            task_at = task_position(X, self.task_column)
            features = getattr(X, "iloc", X)[:, np.delete(np.arange(X.shape[1]), task_at)]
        if reset:
            self.categories_ = _categories(X, task_at) if hasattr(X, "iloc") else {}
        if self._categories:
            validate_data(self, X, reset=reset, skip_check_array=True)
            features = self._encoded(X, task_at)
        features = check_array(features, dtype=np.float64, order="C", ensure_all_finite="allow-nan")
        validate_data(self, X, reset=reset, skip_check_array=True)
        tasks = read_tasks(features if self.task_column is None else X, self.task_column)
        return _unit_rows(features) if self.l2_normalize else features, tasks

    def _encoded(self, X: Any, task_at: int | None) -> Array:
        if not hasattr(X, "iloc"):
            raise InputError("This Preprocessor was fitted on categories: give it a DataFrame.")
        blocks = []
        for at in (at for at in range(X.shape[1]) if at != task_at):
            column = X.iloc[:, at]
            if at in self._categories:
                places = {level: place for place, level in enumerate(self._categories[at])}
                found = np.array([places.get(_level(v), -1) for v in column.tolist()])[:, None]
                blocks.append(np.where(found < 0, np.nan, found == np.arange(len(places))))
            else:
                blocks.append(column.to_numpy(float, na_value=np.nan))
        return np.column_stack(blocks)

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


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


def _level(value: Any) -> Any:
    """As a store can hold it."""
    return value if value is None or isinstance(value, Real) else str(value)


def _categories(frame: Any, task_at: int | None) -> dict[int, list[Any]]:
    """Text that is all numbers stays numbers."""
    found = {}
    for at, (name, column) in enumerate(frame.items()):
        if at == task_at or column.dtype.kind != "O":
            continue
        levels = set(map(_level, column.dropna().unique().tolist()))
        words = [level for level in levels if not _is_number(level)]
        if column.dtype.name != "category" and 2 * len(words) < len(levels):
            if not words:
                continue
            raise InputError(
                f"The column {name!r} holds numbers and also {min(words)!r}. Correct that, or "
                "make it NaN; if these are categories, use astype('category')."
            )
        if len(levels) > MOST_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(levels):,} different values, and the limit is "
                f"{MOST_CATEGORIES:,}. Drop it if it names the rows, or make numbers of it."
            )
        if levels:
            found[at] = sorted(levels, key=lambda level: (isinstance(level, str), level))
    return found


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
