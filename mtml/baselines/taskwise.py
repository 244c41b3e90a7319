"""Any scikit-learn classifier on several tasks: a model for each, or one for all."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from mtml.data.examples import codes, positions_by_model
from mtml.data.tasks import UNKNOWN, TaskColumn, listing, task_positions
from mtml.data.unlabelled import Given, split_off_unlabelled
from mtml.data.unlabelled_rows import takes_unlabelled, with_blanks
from mtml.estimators.base import Estimator
from mtml.estimators.default import MultiTaskClassifier
from mtml.estimators.parameters import one_of, with_parameters
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.selection.held_out import by_class, checked_classes


def _has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, method))


class TaskModels(Estimator):
    """An estimator with a model for each task, or one model for the rows of all tasks."""

    per_task: bool
    #: The value of a task's indicator column, or 0 if the rows get no such columns.
    step_: float

    def _queries(self, X: Any) -> tuple[Array, Array]:
        """The features, and the code of each row's task."""
        check_is_fitted(self)
        features, names = self._read(X, reset=False)
        tasks = task_positions(names, self.tasks_)
        if self.per_task and UNKNOWN in tasks:
            raise InputError(
                f"Unknown task {listing(np.unique(names[tasks == UNKNOWN]))}: the model was fitted "
                f"on {listing(self.tasks_)}. Only a pooled model serves other tasks."
            )
        return features, tasks

    def _marked(self, rows: Array, tasks: Array) -> Array:
        if not self.step_:
            return rows
        return np.hstack([rows, self.step_ * (tasks[:, None] == np.arange(len(self.tasks_)))])


class ModelPerTask(ClassifierMixin, TaskModels):
    """Such a classifier."""

    #: Which classes (T, C) a task's rows may be given.
    allowed_: Array

    def _allowed_for(self, tasks: Array) -> Array:
        """Which classes (n, C) rows of these tasks may have. An unknown task may have any."""
        return self.allowed_[tasks] | (tasks == UNKNOWN)[:, None]


@with_parameters
class TaskWise(ModelPerTask):
    """Where tasks have different classes, a row is given one of its own task's.

    Parameters
    ----------
    estimator : classifier
    tasks : {"separate", "pooled", "indicator"}, default="separate"
        A model for each task; one for all; or one for all that also gets a column for each task,
        whose step is the features' mean spread, if the tasks share their classes.
    task_column : int, str or None, default=None
    """

    _allowed: ClassVar = {"tasks": one_of("separate", "pooled", "indicator")}
    _read_when_predicting: ClassVar[frozenset[str]] = frozenset()

    estimator: Any
    tasks: str = "separate"
    task_column: TaskColumn = None

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.tasks == "separate"

    @property
    def n_unlabelled_(self) -> int:
        return sum(getattr(model, "n_unlabelled_", 0) for model in self.models_)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit `models_`, with None where there is only one class.

        `groups` are passed on, and so are a task's unlabelled rows if its own model takes them.
        """
        given = Given(*self._read(X, reset=True), y, groups=groups)
        unlabelled = Given(given.rows[:0], given.tasks[:0], None)
        if self.per_task and takes_unlabelled(self.estimator):
            given, unlabelled = split_off_unlabelled(given)
        examples, groups = self._coded_examples(given), given.groups
        sizes = examples.class_sizes
        self.allowed_ = examples.allowed_classes
        self.learned_ = (sizes if self.per_task else sizes.sum(axis=0)[None]) > 0
        is_marked = self.tasks == "indicator" and examples.shares_labels and len(sizes) > 1
        self.step_ = float(np.sqrt(examples.rows.var(axis=0).mean())) if is_marked else 0.0
        self.models_ = []
        for at, own in positions_by_model(examples.tasks, self.per_task):
            model = None
            if self.learned_[at].sum() > 1:
                rows = self._marked(examples.rows[own], examples.tasks[own])
                own_groups = None if groups is None else np.asarray(groups)[own]
                pool = unlabelled.rows[task_positions(unlabelled.tasks, self.tasks_) == at]
                # Codes, since a weighted forest takes a label such as "7" for a number, and fails.
                model = self._fit_one(rows, examples.labels[own], own_groups, pool)
            self.models_.append(model)
        return self

    def _fit_one(self, rows: Array, labels: Array, groups: Array | None, pool: Array) -> Any:
        model = clone(self.estimator)
        is_one_group = groups is not None and len(set(groups.tolist())) == 1
        if isinstance(model, MultiTaskClassifier) and (
            is_one_group or np.bincount(labels).max() < 2
        ):
            # The default needs rows to hold out, and one tiny task must not fail all the others.
            model = LogisticRegression()
        elif len(pool):
            rows = np.vstack([rows, pool])
            labels = with_blanks(labels, len(rows))
            if groups is not None:
                groups = np.concatenate([codes(groups), len(groups) + np.arange(len(pool))])
        takes_groups = groups is not None and has_fit_parameter(model, "groups")
        model.fit(rows, labels, **({"groups": groups} if takes_groups else {}))
        return model

    def predict(self, X: Any) -> Array:
        """Each row's class."""
        features, tasks = self._queries(X)
        if not (self.per_task or self.allowed_.all()):
            for graded in ("predict_proba", "decision_function"):
                if hasattr(self, graded):
                    return self.classes_[self._by_class(graded, features, tasks).argmax(axis=1)]
        predicted, every = np.empty(len(tasks), int), np.arange(len(self.classes_))
        for model, known, own in self._parts(tasks):
            predicted[own] = known[0]
            if model is not None:
                answers = model.predict(self._marked(features[own], tasks[own]))
                predicted[own] = checked_classes(answers, len(own), every)
        return self.classes_[predicted]

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        """The probability of each class."""
        return self._by_class("predict_proba", *self._queries(X))

    @_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        """Each class's decision value, -inf if it is ruled out. Of two, that of the second."""
        values = self._by_class("decision_function", *self._queries(X))
        return values[:, 1] - values[:, 0] if len(self.classes_) == 2 else values

    def _by_class(self, method: str, features: Array, tasks: Array) -> Array:
        absent = 0.0 if method == "predict_proba" else -np.inf
        values = np.empty((len(tasks), len(self.classes_)))
        for model, known, own in self._parts(tasks):
            rows = self._marked(features[own], tasks[own])
            answers = np.ones((len(own), 1)) if model is None else getattr(model, method)(rows)
            values[own] = by_class(answers, known, np.arange(len(self.classes_)), absent)
        if self.per_task or self.allowed_.all():
            return values
        allowed = self._allowed_for(tasks)
        if absent:
            return np.where(allowed, values, absent)
        values = np.where(allowed, values + np.finfo(float).tiny, 0.0)
        return values / values.sum(axis=1, keepdims=True)

    def _parts(self, tasks: Array) -> Iterator[tuple[Any, Array, Array]]:
        """Each model that is asked, with its class codes and the positions of its rows."""
        for at, own in positions_by_model(tasks, self.per_task):
            yield self.models_[at], np.flatnonzero(self.learned_[at]), own
