"""The regressors that `evaluate` sets beside the default, and any other one on several tasks."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.utils.validation import has_fit_parameter

from mtml.baselines.taskwise import TaskModels
from mtml.data.examples import Examples, means_by, positions_by_model
from mtml.data.outcomes import read_outcomes
from mtml.data.tasks import TaskColumn
from mtml.estimators.parameters import one_of, with_parameters
from mtml.estimators.regressor import MultiTaskRegressor
from mtml.exceptions import InputError
from mtml.numerics import trees
from mtml.numerics.linalg import Array
from mtml.regression.columns import ColumnScaling
from mtml.regression.kernel import Form
from mtml.regression.members import ProcessRecipe
from mtml.regression.outcome import OutcomeScale
from mtml.selection.folds import Layout
from mtml.selection.held_out import checked_numbers

#: Each tree of the boosting is grown on at most so many rows.
MOST_TREE_ROWS = 4000


class _Regressor(RegressorMixin, TaskModels):
    per_task = False

    def _read_outcomes(self, X: Any, y: Any) -> Examples:
        """Begin a fit: check everything, and set `tasks_`."""
        rows, tasks = self._read(X, reset=True)
        outcomes = read_outcomes(y, rows)
        if np.isnan(outcomes).any():
            raise InputError(f"y is NaN in row {np.isnan(outcomes).argmax()}. Drop such rows.")
        self.tasks_, codes = np.unique(tasks, return_inverse=True)
        return Examples(rows, outcomes, codes, n_classes=0, n_tasks=len(self.tasks_))


@with_parameters
class TaskWiseRegressor(_Regressor):
    """As `TaskWise`, for a regressor. A task with too little to learn from gets its mean."""

    _allowed: ClassVar = {"tasks": one_of("separate", "pooled", "indicator")}
    _read_when_predicting: ClassVar[frozenset[str]] = frozenset()

    estimator: Any
    tasks: str = "separate"
    task_column: TaskColumn = None

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.tasks == "separate"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit `models_`. `groups` are passed on."""
        examples = self._read_outcomes(X, y)
        is_marked = self.tasks == "indicator" and examples.n_tasks > 1
        self.step_ = float(np.sqrt(examples.rows.var(axis=0).mean())) if is_marked else 0.0
        self.models_ = []
        for _, own in positions_by_model(examples.tasks, self.per_task):
            part, model = examples[own], clone(self.estimator)
            own_groups = None if groups is None else np.asarray(groups)[own]
            has_one_group = Layout.of(part.tasks, part.tasks, own_groups).n_groups < 2
            if not np.ptp(part.labels) or (has_one_group and isinstance(model, MultiTaskRegressor)):
                model = DummyRegressor()
            takes_groups = groups is not None and has_fit_parameter(model, "groups")
            extra = {"groups": own_groups} if takes_groups else {}
            model.fit(self._marked(part.rows, part.tasks), part.labels, **extra)
            self.models_.append(model)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's outcome."""
        features, tasks = self._queries(X)
        predicted = np.empty(len(tasks))
        for at, own in positions_by_model(tasks, self.per_task):
            answers = self.models_[at].predict(self._marked(features[own], tasks[own]))
            predicted[own] = checked_numbers(answers, len(own))
        return predicted


@with_parameters
class MixedModel(_Regressor):
    """A linear model with a random intercept and random slopes for each task.

    All slopes share one variance, and all variances maximise the marginal likelihood.
    """

    task_column: TaskColumn = None

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the variances, and then the coefficients."""
        examples = self._read_outcomes(X, y)
        self.columns_ = ColumnScaling.of(examples.rows)
        recipe = ProcessRecipe("mixed model", Form.MIXED, OutcomeScale.linear(examples))
        self.process_ = recipe.fit(examples.with_rows(self.columns_(examples.rows)))
        return self

    def predict(self, X: Any) -> Array:
        """Each row's outcome. An unknown task gets the fixed effects."""
        features, tasks = self._queries(X)
        return self.process_.predict(self.columns_(features), tasks)


@with_parameters
class TaskBoosting(_Regressor):
    """scikit-learn's gradient boosting on all rows, with each task's mean as a further column."""

    n_estimators: int = 150
    learning_rate: float = 0.05
    max_depth: int = 4
    random_state: Any = 0
    task_column: TaskColumn = None

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the trees, and keep their nodes in `forest_`."""
        examples = self._read_outcomes(X, y)
        # The last is the mean of all rows, for an unknown task.
        self.means_ = np.append(means_by(examples.labels, examples.tasks), examples.labels.mean())
        # scikit-learn stops splitting at a fixed small variance, whatever the outcome's unit.
        unit = examples.labels.std() or 1.0
        grown = GradientBoostingRegressor(
            n_estimators=self.n_estimators,
            learning_rate=self.learning_rate,
            max_depth=self.max_depth,
            min_samples_leaf=5,
            max_features=0.5,
            subsample=min(MOST_TREE_ROWS / len(examples), 1.0),
            init="zero",
            random_state=self.random_state,
        ).fit(
            self._columns(examples.rows, examples.tasks),
            (examples.labels - self.means_[-1]) / unit,
        )
        steps = [unit * self.learning_rate] * self.n_estimators
        self.forest_ = trees.flatten(grown.estimators_[:, 0], steps, 1)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's outcome."""
        columns = self._columns(*self._queries(X))
        return self.means_[-1] + trees.predict(self.forest_, columns)[:, 0]

    def _columns(self, rows: Array, tasks: Array) -> Array:
        levels = (self.means_ - self.means_[-1]) / (np.ptp(self.means_) or 1.0)
        return np.column_stack([rows, levels[tasks]]).astype(np.float32)
