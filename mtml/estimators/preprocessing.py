"""Fill, scale, centre and project the features, and leave the task column as it is."""

from functools import wraps
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from mtml.data.categories import encode_categories, find_categories
from mtml.data.corrupt import corrupt_cells
from mtml.data.examples import codes, positions_by
from mtml.data.frames import (
    Table,
    as_frame,
    as_table,
    column_cells,
    column_names,
    column_numbers,
    dense,
    to_numbers,
)
from mtml.data.indicators import indicator_names
from mtml.data.tasks import (
    TaskColumn,
    feature_positions,
    read_tasks,
    remember_task_position,
    task_column_in,
    task_positions,
    with_tasks,
)
from mtml.data.text_blocks import with_texts_balanced
from mtml.data.unlabelled import find_missing
from mtml.estimators.base import Estimator
from mtml.estimators.parameters import Kind, with_parameters
from mtml.numerics.limits import MOST_FEATURES
from mtml.numerics.linalg import Array

_ROUNDING = 1e-13
_TEXT_AFTER_NUMBERS = (
    "Preprocessor makes indicators only of text that it saw in fit, in a data frame. Correct the "
    "cell, drop the column, or fit again on such rows."
)


def _with_typed_frames(kind: type[Kind]) -> type[Kind]:
    """Beside tasks that are strings, `set_output` would leave the features as objects."""
    wrapped = kind.transform  # type: ignore[attr-defined]

    @wraps(wrapped)
    def transform(self: Any, X: Any) -> Any:
        output = wrapped(self, X)
        if hasattr(output, "infer_objects"):  # pandas, whose index must stay
            return output.infer_objects()
        frame = as_frame(output)
        if frame is None or nw.Object not in frame.schema.values():
            return output
        columns = frame.to_dict(as_series=False)
        return nw.from_dict(columns, backend=frame.implementation).to_native()

    kind.transform = transform  # type: ignore[attr-defined]
    return kind


@_with_typed_frames
@with_parameters
class Preprocessor(TransformerMixin, Estimator):
    """Prepare a table for metric learning, and pass its task column through.

    A column of categories or text in a data frame (pandas, polars or pyarrow) becomes an indicator
    for each value. A value that `fit` has not seen counts as missing, and a missing value is
    replaced by the column's training mean (its task's, with `center_tasks`). The other steps
    follow in the order of the parameters.

    Parameters
    ----------
    task_column : int, str or None, default=None
        Position or name of the task column. In the output it is the first column if this is 0,
        and otherwise the last.
    l2_normalize : bool, default=False
        Scale each row to length 1, as is usual for embeddings.
    center_tasks : bool, default=False
        Subtract each task's own mean. A task not seen in `fit` gets the mean of all rows. A task
        with one class is not centred on its own mean, which would erase that class: see `fit`.
    standardize : bool, default=True
        Give each column mean 0 and standard deviation 1. Beside other columns, an embedding from
        `TextEncoder` is scaled as one block, so that neither it nor they drown the other.
    pca : int, float or None, default=None
        Keep at most this many principal components, or as many as hold this share of the variance.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The training mean of each feature. Here and below, each indicator is a feature.
    n_values_ : ndarray of shape (n_features,)
        The number of training rows that each mean rests on.
    scale_ : ndarray of shape (n_features,)
        What each feature is divided by: 1 without `standardize`, or if it is constant.
    tasks_ : ndarray of shape (n_tasks,)
        The tasks that have a mean of their own. Empty without `center_tasks`.
    task_means_ : ndarray of shape (n_tasks, n_features)
        The mean of each of `tasks_`.
    categories_ : dict of int to list
        The values of each column of categories, by its position in X.
    axes_ : ndarray of shape (n_components, n_features) or None
        The principal axes, or None without `pca`.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame(
    ...     {
    ...         "site": ["north", "north", "south", "south"],
    ...         "age": [30, 50, None, 70],
    ...         "sex": ["f", "m", "m", "f"],
    ...     }
    ... )
    >>> steps = Preprocessor(task_column="site", standardize=False).fit(X)
    >>> steps.get_feature_names_out().tolist()
    ['age', 'sex=f', 'sex=m', 'site']
    >>> steps.transform(X[2:]).tolist()
    [[50.0, 0.0, 1.0, 'south'], [70.0, 1.0, 0.0, 'south']]
    """

    task_column: TaskColumn = None
    l2_normalize: bool = False
    center_tasks: bool = False
    standardize: bool = True
    pca: int | float | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the categories, means, scales and axes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The training rows, with the task column. Values may be missing.
        y : array-like of shape (n_rows,), optional
            The classes, for `center_tasks`. A task that shows one class only is moved to where
            that class lies in the other tasks, once these are centred. Rows whose class is missing
            count towards a task's mean only if the task has no labelled row.

        Returns
        -------
        self : Preprocessor
        """
        self._check_parameters()
        features, tasks = self._read(X, reset=True)
        features = np.where(corrupt_cells(features), np.nan, features)
        self.mean_ = _column_means(features, 0.0)
        self.n_values_ = np.count_nonzero(~np.isnan(features), axis=0)
        self.tasks_, self.task_means_ = tasks[:0], features[:0].copy()
        self.scale_, self.axes_ = np.ones_like(self.mean_), None
        self._learn_task_means(features, tasks, y)
        deviations = self._deviations(features, tasks)
        if self.standardize:
            spread = np.sqrt(_column_means(deviations**2, 0.0))
            if (balanced := with_texts_balanced(features, spread)) is not None:
                spread = balanced
            self.scale_ = np.where(spread > _ROUNDING * abs(self.mean_), spread, 1.0)
        if self.pca is not None:
            self.axes_ = _principal_axes(np.nan_to_num(deviations / self.scale_), self.pca)
        return self

    def add_task(self, X: Any, y: Any = None, replace: bool = False) -> Self:
        """Learn the means of tasks that `fit` has not seen, and change nothing else.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            Rows of new tasks, with the columns of `fit`.
        y : array-like of shape (n_rows,), optional
            The classes, as in `fit`. If no other of these tasks has the class of a task with one
            class, that task gets the mean of all training rows.
        replace : bool, default=False
            Whether the means of known tasks are learned again. Otherwise their rows have no effect.

        Returns
        -------
        self : Preprocessor
        """
        check_is_fitted(self)
        self._learn_task_means(*self._read(X, reset=False), y, replace=replace)
        return self

    def transform(self, X: Any) -> Array:
        """Encode, fill, scale and project rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            Rows with the columns of `fit`, in their order.

        Returns
        -------
        ndarray of shape (n_rows, n_columns_out)
            The features and the task column, of dtype object if the tasks are strings. After
            `set_output`, a data frame.
        """
        check_is_fitted(self)
        features, tasks = self._read(X, reset=False)
        features = self._steps_applied(features, tasks)
        if self.task_column is None:
            return features
        return with_tasks(features, tasks, first=self.task_column == 0)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of X's columns. By default those seen in `fit`, or else "x0", "x1", ...

        Returns
        -------
        ndarray of str of shape (n_columns_out,)
            Names such as "age", "sex=f" or "PC1". The task column keeps its name.
        """
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = [
            indicator_names(name, self.categories_.get(position, ()))
            for position, name in enumerate(given)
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

    def _transform_checked(self, features: Array, tasks: Array) -> Array:
        """The transformed features alone, for numbers that a table's reader has checked."""
        return self._steps_applied(_unit_rows(features) if self.l2_normalize else features, tasks)

    def _steps_applied(self, features: Array, tasks: Array) -> Array:
        if self.standardize or self.center_tasks or self.axes_ is not None:
            features = np.nan_to_num(self._deviations(features, tasks) / self.scale_, copy=False)
        else:
            features = np.where(np.isnan(features), self.mean_, features)
        return features if self.axes_ is None else features @ self.axes_.T

    def _read(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        """The encoded features, NaN where a value is missing, and each row's task."""
        X = dense(X, MOST_FEATURES if self.pca is None else np.inf)
        table = as_table(X)
        validate_data(self, X if column_names(table) else table, reset=reset, skip_check_array=True)
        if reset:
            remember_task_position(self, table)
        task_column = task_column_in(table, self)
        positions = feature_positions(table, task_column)
        if reset:
            frame = as_frame(table)
            self.categories_ = {} if frame is None else find_categories(frame, positions)
        features = check_array(self._encoded(table, positions), ensure_all_finite="allow-nan")
        if self.l2_normalize:
            features = _unit_rows(features)
        return features, read_tasks(table, task_column)

    def _encoded(self, table: Table, positions: list[int]) -> Array:
        if not self.categories_:
            return to_numbers(table, positions, _TEXT_AFTER_NUMBERS)
        names = column_names(table) or range(table.shape[1])
        blocks = []
        for position in positions:
            cells, name = column_cells(table, position), names[position]
            if position in self.categories_:
                blocks.append(encode_categories(cells, self.categories_[position], name))
            else:
                blocks.append(column_numbers(cells, name, _TEXT_AFTER_NUMBERS))
        return np.column_stack(blocks)

    def _learn_task_means(
        self, features: Array, tasks: Array, y: Any, replace: bool = False
    ) -> None:
        if not self.center_tasks:
            return
        names, task_codes = np.unique(tasks, return_inverse=True)
        means = _task_centres(features, task_codes, y, self.mean_)
        is_new = ~np.isin(names.astype(str), self.tasks_.astype(str))
        if replace and not is_new.all():
            self.task_means_ = self.task_means_.copy()
            self.task_means_[task_positions(names[~is_new], self.tasks_)] = means[~is_new]
        if is_new.any():
            self.tasks_ = np.array([*self.tasks_.tolist(), *names[is_new].tolist()])
            self.task_means_ = np.vstack([self.task_means_, means[is_new]])

    def _deviations(self, features: Array, tasks: Array) -> Array:
        if not self.center_tasks:
            return features - self.mean_
        means = np.vstack([self.task_means_, self.mean_])
        return features - means[task_positions(tasks, self.tasks_)]


def _task_centres(features: Array, tasks: Array, y: Any, overall: Array) -> Array:
    """Each task's mean, less the effect of its class if it has only one.

    The mean of a task of ill patients holds the illness as well as the site's offset.
    """
    centres = np.array([_column_means(features[own], overall) for _, own in positions_by(tasks)])
    if y is None or np.ndim(y) != 1:
        return centres
    check_consistent_length(features, y)
    if (is_unlabelled := find_missing(y)).any():
        # Their classes may be mixed in other shares than those of the labelled rows.
        kept = np.flatnonzero(~is_unlabelled)
        if len(kept):
            present, own = np.unique(tasks[kept], return_inverse=True)
            labels = np.asarray(y, dtype=object)[kept]
            centres[present] = _task_centres(features[kept], own, labels, overall)
        return centres
    labels = codes(np.asarray(y).astype(str))
    only_class = {
        task: labels[own[0]] for task, own in positions_by(tasks) if not np.ptp(labels[own])
    }
    is_in_mixed_task = ~np.isin(tasks, list(only_class))
    for task, label in only_class.items():
        peers = is_in_mixed_task & (labels == label)
        effect = _column_means(features[peers] - centres[tasks[peers]], np.nan)
        is_known = ~np.isnan(effect) & ~np.isnan(features[tasks == task]).all(axis=0)
        centres[task] = np.where(is_known, centres[task] - effect, overall)
    return centres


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
