"""scikit-learn's random forest, kept as plain arrays so that it can be stored."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.validation import check_is_fitted

from mtml.estimators.base import Estimator
from mtml.estimators.checks import require_classes
from mtml.estimators.parameters import NONE, Allowed, one_of, with_parameters
from mtml.numerics import trees
from mtml.numerics.linalg import Array

_BY_CLASS = Allowed("a dict", lambda value: isinstance(value, dict))


@with_parameters
class RandomForest(ClassifierMixin, Estimator):
    """The parameters are those of scikit-learn's `RandomForestClassifier`."""

    _allowed: ClassVar = {"class_weight": one_of("balanced") | _BY_CLASS | NONE}

    n_estimators: int = 100
    class_weight: Any = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the trees, and keep their nodes in `forest_`."""
        rows, _ = self._read(X, reset=True)
        labels = self._read_labels(rows, y)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        require_classes(self, codes)
        grown = RandomForestClassifier(**self.get_params()).fit(rows, labels).estimators_
        self.forest_ = trees.flatten(grown, [1.0] * len(grown), len(self.classes_))
        return self

    def predict_proba(self, X: Any) -> Array:
        """The mean of the trees' probabilities."""
        check_is_fitted(self)
        rows = self._read(X, reset=False)[0].astype(np.float32)
        return trees.predict(self.forest_, rows) / len(self.forest_["roots"])

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]
