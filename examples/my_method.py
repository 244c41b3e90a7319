"""A small multi-task method of one's own, for the tutorial's benchmark."""

from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.covariance import LedoitWolf


class SharedCentroids(ClassifierMixin, BaseEstimator):
    """The nearest class centre, each task's drawn by `sharing` towards those of all tasks.

    Since it has a `task_column`, a sweep gives it each row's task there, as a code.
    """

    def __init__(self, sharing: float = 0.5, task_column: int = -1) -> None:
        self.sharing, self.task_column = sharing, task_column

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rows, tasks = np.delete(X, self.task_column, axis=1), X[:, self.task_column].astype(int)
        self.classes_, labels = np.unique(y, return_inverse=True)
        common = [rows[labels == label].mean(axis=0) for label in range(len(self.classes_))]
        self.centres_ = np.tile(common, (tasks.max() + 1, 1, 1))
        for task, label in set(zip(tasks, labels, strict=True)):
            own = rows[(tasks == task) & (labels == label)].mean(axis=0)
            self.centres_[task, label] += (1 - self.sharing) * (own - common[label])
        self.precision_ = LedoitWolf().fit(rows - np.array(common)[labels]).precision_
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        rows, tasks = np.delete(X, self.task_column, axis=1), X[:, self.task_column].astype(int)
        steps = rows[:, None] - self.centres_[tasks]
        return softmax(-(steps @ self.precision_ * steps).sum(axis=2) / 2, axis=1)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
