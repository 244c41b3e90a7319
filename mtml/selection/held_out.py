"""What a model says about rows that it has not seen: all that a score is computed from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline

from mtml.data.examples import positions_by
from mtml.data.tasks import dense, take_rows
from mtml.numerics.linalg import Array

_BY_ROW = ("labels", "tasks", "predicted", "probabilities", "decisions", "groups")


@dataclass(frozen=True)
class HeldOut:
    """Rows' classes, tasks and predictions, as codes from 0.

    If `n_classes` is 0, the labels and predictions are numbers.

    Attributes
    ----------
    shares_labels : bool
        Whether every task has all classes. If not, each is scored over its own.
    probabilities, decisions : ndarray of shape (n, n_classes), optional
    predicted : ndarray or None
        None if the model was only asked for embeddings.
    groups, model, X : optional
        For scores that look into the model. Stored predictions have none of them.
    queries : ndarray, optional
        The positions of the rows that search, if the others are only there to be found.
    """

    labels: Array
    tasks: Array
    predicted: Any
    n_classes: int
    shares_labels: bool
    probabilities: Array | None = None
    decisions: Array | None = None
    groups: Array | None = None
    model: Any = None
    X: Any = None
    queries: Array | None = None

    @classmethod
    def ask(
        cls,
        model: Any,
        X: Any,
        y: Array,
        tasks: Array,
        classes: Array,
        *,
        graded: bool,
        **known: Any,
    ) -> Self:
        """Let the model predict X. With `graded`, also keep how sure it is."""
        if not len(classes):
            predicted = checked_numbers(model.predict(X), len(y))
            return cls(np.asarray(y, float), tasks, predicted, 0, model=model, X=X, **known)
        predicted = checked_classes(model.predict(X), len(y), classes)
        if graded and hasattr(model, "predict_proba"):
            known["probabilities"] = by_class(model.predict_proba(X), model.classes_, classes, 0.0)
        if graded and hasattr(model, "decision_function"):
            known["decisions"] = by_class(model.decision_function(X), model.classes_, classes)
        labels, predicted = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
        return cls(labels, tasks, predicted, len(classes), model=model, X=X, **known)

    @cached_property
    def embedded(self) -> Array | None:
        """Each row under its task's metric."""
        return self._embedding()

    @cached_property
    def embedded_in_common(self) -> Array | None:
        """All rows in one space."""
        return self._embedding(common=True)

    def _embedding(self, **how: bool) -> Array | None:
        if not hasattr(self.model, "transform"):
            return None
        model, X = last_step(self.model, self.X)
        how = how if "common" in signature(model.transform).parameters else {}
        embedded = np.asarray(dense(model.transform(X, **how)), dtype=float)
        if (
            embedded.ndim != 2
            or len(embedded) != len(self.labels)
            or not np.isfinite(embedded).all()
        ):
            raise ValueError("transform must return a row of finite numbers for each row")
        return embedded

    def with_answers(self, predicted: Array) -> Self:
        """A copy whose predictions are these classes, each with the probability 1."""
        sure = np.eye(self.n_classes)[predicted]
        return replace(self, predicted=predicted, probabilities=sure, decisions=sure)

    def by_task(self) -> Iterator[tuple[int, Self]]:
        """Each task's rows, over that task's classes."""
        for task, own in positions_by(self.tasks):
            columns = ((name, getattr(self, name)) for name in _BY_ROW)
            part = replace(self, **{name: c[own] for name, c in columns if c is not None})
            part = part if self.X is None else replace(part, X=take_rows(self.X, own))
            yield task, part if self.shares_labels else part._over_own_classes()

    def _over_own_classes(self) -> Self:
        own = np.union1d(self.labels, self.predicted)
        if self.probabilities is not None:
            own = np.union1d(own, np.flatnonzero(self.probabilities.any(axis=0)))
        return replace(
            self,
            labels=np.searchsorted(own, self.labels),
            predicted=np.searchsorted(own, self.predicted),
            n_classes=len(own),
            probabilities=None if self.probabilities is None else self.probabilities[:, own],
            decisions=None if self.decisions is None else self.decisions[:, own],
        )


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """The last step of a Pipeline, and X as that step gets it. Any other model is its own."""
    while isinstance(model, Pipeline):
        model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
    return model, X


def checked_classes(predicted: Any, count: int, classes: Array) -> Array:
    predicted = np.asarray(predicted)
    if predicted.shape != (count,) or not np.isin(predicted, classes).all():
        raise ValueError("predict must return one of the training labels for each row")
    return predicted


def checked_numbers(predicted: Any, count: int) -> Array:
    predicted = np.asarray(predicted, dtype=float)
    if predicted.shape not in ((count,), (count, 1)) or not np.isfinite(predicted).all():
        raise ValueError("predict must return one finite number for each row")
    return predicted.ravel()


def by_class(answers: Any, known: Array, classes: Array, absent: float = -np.inf) -> Array:
    """A model's answers for its `known` classes, as a column for each of `classes`."""
    answers = np.asarray(answers, dtype=float)
    if answers.ndim == 1:  # With two classes, scikit-learn scores only the second.
        answers = np.column_stack([-answers / 2, answers / 2])
    if answers.shape[1:] != (len(known),) or np.isnan(answers).any():
        raise ValueError(
            "predict_proba and decision_function must return a number for each row and class"
        )
    columns = np.full((len(answers), len(classes)), absent)
    columns[:, np.searchsorted(classes, known)] = answers
    return columns
