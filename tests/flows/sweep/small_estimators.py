"""A run checksums its estimators' whole package: for a class in a test module, all the tests."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier


class Guesser(ClassifierMixin, BaseEstimator):
    """Its answer for a row depends on nothing but the row and `salt`."""

    def __init__(self, salt=0):
        self.salt = salt

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return (np.sin(1e4 * X[:, 0] * (self.salt + 1)) > 0).astype(int)


class Counted(DummyClassifier):
    fits = 0

    def fit(self, X, y):
        Counted.fits += 1
        return super().fit(X, y)
