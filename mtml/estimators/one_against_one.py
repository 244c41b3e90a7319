"""Classification by the votes of one binary classifier for each pair of classes."""

from itertools import combinations
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from mtml.estimators.base import Estimator
from mtml.estimators.checks import require_classes
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array

MOST_CLASSES = 100


class OneAgainstOne(ClassifierMixin, Estimator):
    """A subclass's `fit` starts with `_read_training`, and it implements `_pair_scores`."""

    classes_: Array

    def decision_function(self, X: Any) -> Array:
        """Count the votes that each class wins against the others.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            Each class's votes, plus less than half a vote for the sum of its scores. With two
            classes the shape is (n_rows,), and a positive score stands for the second class.
        """
        check_is_fitted(self)
        scores = self._pair_scores(self._read(X, reset=False)[0])
        if len(self.classes_) == 2:
            return scores[:, 0]
        first, second = np.eye(len(self.classes_))[np.array(self._pairs()).T]
        sums = scores @ (second - first)
        second_wins = np.where(scores > 0, 1.0, 0.0)
        votes = second_wins @ second + (1 - second_wins) @ first
        # The last term lies between -1/3 and 1/3, so it only breaks ties.
        return votes + sums / (3 * (1 + abs(sums)))

    def predict(self, X: Any) -> Array:
        """Predict the class with most votes. A tie goes to the larger sum of scores.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted classes.
        """
        scores = self.decision_function(X)
        winners = np.where(scores > 0, 1, 0) if scores.ndim == 1 else scores.argmax(axis=1)
        return self.classes_[winners]

    def _read_training(self, X: Any, y: Any) -> tuple[Array, Array]:
        """Check everything; return the rows, and their labels as indices into `classes_`."""
        rows, _ = self._read(X, reset=True)
        classes, labels = np.unique(self._read_labels(rows, y), return_inverse=True)
        require_classes(self, labels)
        self._check_class_count(len(classes))
        self.classes_ = classes
        return rows, labels

    def _check_class_count(self, n_classes: int) -> None:
        if n_classes > MOST_CLASSES:
            raise InputError(
                f"{type(self).__name__} fits one model for each pair of classes, and takes at most "
                f"{MOST_CLASSES} classes, not {n_classes}. Use a nearest-neighbour model."
            )

    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.classes_)), 2))

    def _pair_scores(self, rows: Array) -> Array:
        """One column for each of `_pairs`, positive for the pair's second class."""
        raise NotImplementedError
