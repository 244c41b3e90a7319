"""Plain linear classifiers with a task column: what a sceptic would use in place of a metric."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from mtml.baselines.taskwise import ModelPerTask
from mtml.data.examples import positions_by_model
from mtml.data.tasks import TaskColumn
from mtml.estimators.parameters import with_parameters
from mtml.metrics.closed_forms import whitening
from mtml.numerics.linalg import Array


class _TaskLinearClassifier(ModelPerTask):
    """A linear classifier for each task, or one for all, kept as plain arrays."""

    def fit(self, X: Any, y: Any) -> Self:
        """Fit `coef_` (models, classes, d) and `intercept_`, -inf for a class a task lacks."""
        examples = self._read_examples(X, y)
        self.allowed_ = examples.allowed_classes
        n_models = examples.n_tasks if self.per_task else 1
        self.coef_ = np.zeros((n_models, examples.n_classes, examples.rows.shape[1]))
        self.intercept_ = np.full(self.coef_.shape[:2], -np.inf)
        for model, chosen in positions_by_model(examples.tasks, self.per_task):
            rows, own = examples.rows[chosen], examples.labels[chosen]
            present = np.unique(own)
            self.intercept_[model, present] = 0.0
            if len(present) > 1:
                coef, intercept = self._solve(rows, own)
                # With two classes, scikit-learn scores only the second.
                self.coef_[model, present[-len(coef) :]] = coef
                self.intercept_[model, present[-len(coef) :]] = intercept
        return self

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class."""
        features, tasks = self._queries(X)
        scores = np.empty((len(tasks), len(self.classes_)))
        for model, own in positions_by_model(tasks, self.per_task):
            scores[own] = self.intercept_[model] + features[own] @ self.coef_[model].T
        return softmax(np.where(self._allowed_for(tasks), scores, -np.inf), axis=1)

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _solve(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        raise NotImplementedError


@with_parameters
class TaskLogisticRegression(_TaskLinearClassifier):
    """Multinomial logistic regression with a ridge penalty.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the penalty.
    per_task : bool, default=True
        One classifier for each task, or one on the rows of all.
    task_column : int, str or None, default=None
    """

    C: float = 1.0
    per_task: bool = True
    task_column: TaskColumn = None

    def _solve(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        with warnings.catch_warnings():
            # Few rows per class look like a regression target to scikit-learn.
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LogisticRegression(max_iter=1000)
            # scikit-learn 1.10 deprecates C in favour of its inverse.
            penalty = {"alpha": 1 / self.C} if hasattr(model, "alpha") else {"C": self.C}
            model.set_params(**penalty).fit(rows, labels)
        return model.coef_, model.intercept_


@with_parameters
class TaskLDA(_TaskLinearClassifier):
    """Linear discriminant analysis, with the within-class covariance shrunk by Ledoit and Wolf.

    Parameters
    ----------
    per_task : bool, default=True
        One classifier for each task, or one on the rows of all.
    task_column : int, str or None, default=None
    """

    per_task: bool = True
    task_column: TaskColumn = None

    def _solve(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        classes, counts = np.unique(labels, return_counts=True)
        means = np.stack([rows[labels == label].mean(axis=0) for label in classes])
        whiten = whitening(rows, labels)
        coef = means @ whiten @ whiten
        return coef, np.log(counts / len(rows)) - np.einsum("ij,ij->i", coef, means) / 2
