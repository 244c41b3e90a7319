"""The default regressor: a few members, averaged by their error on held-out rows."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mtml.data.corrupt import without_corrupt_values
from mtml.data.examples import Examples, concatenated, group_codes
from mtml.data.outcomes import read_outcomes, usable_weights
from mtml.data.tasks import UNKNOWN, TaskColumn, feature_labels, listing, task_positions
from mtml.data.weights import sample_weights
from mtml.decisions.intervals import Intervals
from mtml.decisions.typicality import Typicality
from mtml.ensemble.ensemble import canonical_order
from mtml.ensemble.gallery import Gallery
from mtml.estimators.parameters import SHARE, check_parameters, with_parameters
from mtml.estimators.searching import Searcher
from mtml.exceptions import InputError, NothingToLearnError
from mtml.numerics.limits import check_size
from mtml.numerics.linalg import Array
from mtml.numerics.parallel import threads
from mtml.regression.average import Average, fit_average
from mtml.regression.columns import ColumnScaling
from mtml.regression.outcome import constant_outcomes
from mtml.selection.folds import Layout


@with_parameters
class MultiTaskRegressor(RegressorMixin, Searcher):
    """A regressor for related tasks with few rows each, with nothing to tune.

    It averages three members by their error on held-out rows: a multi-task Gaussian process with
    a learned metric, a ridge regression with an intercept for each task, and extra trees. A skewed
    outcome adds a Gaussian process of its logarithm, and a table of few groups a ridge regression
    that ignores the tasks. The same held-out errors give the intervals.

    The metric is one scale for each column, common to all tasks. It maximises a likelihood that is
    not concave, so there is no duality gap.

    Parameters
    ----------
    task_column
    random_state : int, RandomState or None, default=0
        Seeds the folds and the trees.
    unknown_task : {"error", "common"}, default="error"
        With "common", a row of an unseen task is predicted by what all tasks share, and gets a
        wider interval.
    n_jobs

    Attributes
    ----------
    tasks_
    members_ : dict of ndarray
        Each member's `name`, `held_out_rmse` and `weight`, the heaviest first.
    held_out_predictions_ : ndarray of shape (n_rows,)
        Each training row's prediction by members that never saw it. It is NaN for a row that was
        left out.
    best_score_ : float
        The R² of those predictions. The weights saw the same rows, so it is a little high.
    feature_scales_ : ndarray of shape (n_features,)
        What the metric multiplies each feature by.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> X = np.column_stack([np.arange(442) % 3, X])
    >>> model = MultiTaskRegressor(task_column=0).fit(X[:150], y[:150])
    >>> model.score(X[150:], y[150:]) > 0.4
    True
    >>> lower, upper = model.predict_interval(X[150:], coverage=0.9).T
    >>> bool(0.85 < np.mean((lower <= y[150:]) & (y[150:] <= upper)) < 0.95)
    True
    """

    _read_when_predicting: ClassVar[frozenset[str]] = frozenset({"unknown_task"})
    _scales_columns = True

    task_column: TaskColumn = None
    random_state: Any = 0
    unknown_task: str = "error"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Weigh the members on held-out rows, and fit them on all rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        y : array-like of shape (n_rows,)
            Each row's outcome. A row whose outcome is NaN is left out, with a warning.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value, such as one patient's, are held out together.
        sample_weight : array-like of shape (n_rows,), optional
            What each row counts. A row of weight 0 is left out.

        Returns
        -------
        self
            The fitted model.
        """
        # If this fit fails, the last one's members must not pass for these rows'.
        self.__dict__.pop("average_", None)
        rows, tasks = self._read(X, reset=True)
        given, self.tasks_ = self._examples_and_tasks(rows, tasks, y, groups, sample_weight)
        order = canonical_order(given)
        examples = given[order]
        _check_learnable(examples)
        with threads(self.n_jobs):
            fitted = fit_average(examples, self._seed())
        self.intervals_ = Intervals.of(examples, fitted.held_out, fitted.unseen_task_errors)
        self.typicality_ = Typicality.of(examples, _column_scales(examples.rows))
        self.best_score_ = float(
            r2_score(examples.labels, fitted.held_out, sample_weight=examples.weights)
        )
        self._keep_rows(given, _placed(fitted.held_out, order, len(given)))
        self.average_: Average = fitted.average
        return self

    def predict(self, X: Any) -> Array:
        """Predict each row's mean outcome.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predictions, in the unit of y.
        """
        features, tasks = self._read_queries(X)
        return self.average_.predict(features, tasks)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Give an interval that holds each row's outcome with about this chance.

        It is wider in a noisier task and in an unseen one. The chance is an average over rows
        like the training rows, as estimated from the held-out errors.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows, with their task column if the model has one.
        coverage : float, default=0.9
            The share of the outcomes that the intervals should hold.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper ends.
        """
        check_parameters("predict_interval", {"coverage": coverage}, {"coverage": SHARE})
        features, tasks = self._read_queries(X)
        return self.intervals_.around(self.average_.predict(features, tasks), tasks, coverage)

    def add_task(self, X: Any, y: Any, groups: Any = None, replace: bool = False) -> Self:
        """Learn how the tasks in X depart from what all tasks share.

        The metric, the shared function and the other tasks' predictions stay exactly as they are.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The rows of one or more new tasks, with their task column.
        y : array-like of shape (n_rows,)
            Each row's outcome.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value are held out together when the new intervals are measured.
        replace : bool, default=False
            Whether a task that the model has may be learned again from these rows. Its old rows
            stay in the shared function until the next `fit`.

        Returns
        -------
        self
            The model with the new tasks.
        """
        check_is_fitted(self)
        self._check_parameters()
        if self.task_column is None:
            raise InputError("add_task needs a model that was fitted with a task_column.")
        rows, tasks = self._read(X, reset=False)
        new, names = self._examples_and_tasks(rows, tasks, y, groups, None)
        is_known = task_positions(names, self.tasks_) != UNKNOWN
        if is_known.any() and not replace:
            raise InputError(
                f"The model already has task {listing(names[is_known])}. Give the new task another "
                "name, or pass replace=True to learn it again."
            )
        with threads(self.n_jobs):
            self._merge(new, names, np.union1d(self.tasks_, names[~is_known]))
        return self

    @property
    def members_(self) -> dict[str, Array]:
        """Each member's `name`, `held_out_rmse` and `weight`, the heaviest first."""
        ranked = sorted(self.average_.members, key=lambda member: (-member.weight, member.error))
        return {
            "name": np.array([member.name for member in ranked]),
            "held_out_rmse": np.array([member.error for member in ranked]),
            "weight": np.array([member.weight for member in ranked]),
        }

    @property
    def feature_scales_(self) -> Array:
        """What the metric multiplies each feature by."""
        return self.average_.metric_scales

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "average_")

    def _examples_and_tasks(
        self, rows: Array, tasks: Array, y: Any, groups: Any, sample_weight: Any
    ) -> tuple[Examples, Array]:
        """The rows, of which those to leave out weigh 0, and the names of the tasks that count."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        names, codes = np.unique(tasks, return_inverse=True)
        examples = Examples(
            without_corrupt_values(rows, feature_labels(self)),
            labels=read_outcomes(y, rows),
            tasks=codes,
            n_classes=0,
            n_tasks=len(names),
            weights=sample_weights(sample_weight, len(rows)),
            groups=group_codes(groups, rows),
        )
        weights = usable_weights(examples)
        names = names[np.unique(codes[weights > 0])]
        codes = task_positions(tasks, names)
        return replace(examples, tasks=codes, n_tasks=len(names), weights=weights), names

    def _merge(self, new: Examples, new_names: Array, names: Array) -> None:
        """Learn the new tasks. `names` are those of all tasks, sorted."""
        old_codes, new_codes = (task_positions(part, names) for part in (self.tasks_, new_names))
        new = _renumbered(new, new_codes, len(names))
        old = _renumbered(self._examples, old_codes, len(names))
        stays = ~np.isin(old.tasks, new_codes)
        merged = concatenated(old[stays], new)
        order = canonical_order(new)
        counted, average = new[order], self.average_
        constants = constant_outcomes(merged[merged.counted])
        held_out = average.held_out_on_new_tasks(counted, old_codes, self._seed())
        held_out = np.where(np.isnan(constants[counted.tasks]), held_out, counted.labels)
        self.average_ = average.with_tasks(counted, old_codes, constants)
        self.intervals_ = self.intervals_.with_tasks(counted, held_out, old_codes)
        self.typicality_ = self.typicality_.with_tasks(counted, old_codes)
        self.tasks_ = names
        self._keep_rows(
            merged, np.append(self.held_out_predictions_[stays], _placed(held_out, order, len(new)))
        )

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _keep_rows(self, examples: Examples, held_out: Array) -> None:
        self.train_rows_ = examples.rows.copy()
        self.train_labels_, self.train_tasks_ = examples.labels, examples.tasks
        self.train_weights_, self.train_groups_ = examples.weights, examples.groups
        self.held_out_predictions_ = held_out

    @property
    def _examples(self) -> Examples:
        return Examples(
            self.train_rows_,
            self.train_labels_,
            self.train_tasks_,
            n_classes=0,
            n_tasks=len(self.tasks_),
            weights=self.train_weights_,
            groups=self.train_groups_,
        )

    def _gallery(self, asked: Array | None = None) -> Gallery:
        return Gallery(self._examples, self._embed)

    def _embed(self, rows: Array, task: int) -> Array:
        return rows * self.feature_scales_

    @property
    def _n_features_out(self) -> int:
        return len(self.feature_scales_)


def _check_learnable(examples: Examples) -> None:
    width = examples.rows.shape[1]
    check_size(min(len(examples), width), width)
    if len(examples) < 2:
        raise NothingToLearnError("There is nothing to learn from 1 sample. Give more rows.")
    if not np.ptp(examples.labels):
        raise NothingToLearnError(
            f"There is nothing to learn: the outcome is {examples.labels[0]:g} in every row. "
            "Check that y is the right column."
        )
    if Layout.of_examples(examples).n_groups < 2:
        raise InputError("All rows are in one group, so none can be held out. Drop the groups.")


def _column_scales(rows: Array) -> Array:
    """What to divide the columns by. A constant one gets the largest scale of the others."""
    factors = ColumnScaling.of(rows).factors
    if not factors.any():
        return np.ones_like(factors)
    return 1 / np.maximum(factors, factors[factors > 0].min())


def _renumbered(examples: Examples, codes: Array, n_tasks: int) -> Examples:
    """Rows of a task without any outcome keep the code UNKNOWN."""
    return replace(examples, tasks=np.append(codes, UNKNOWN)[examples.tasks], n_tasks=n_tasks)


def _placed(values: Array, positions: Array, length: int) -> Array:
    placed = np.full(length, np.nan)
    placed[positions] = values
    return placed
