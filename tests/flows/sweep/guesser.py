"""An estimator in a module of its own: one in a test would have all the tests checksummed."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Guesser(ClassifierMixin, BaseEstimator):
    """Its answer for a row depends on nothing but the row and `salt`."""

    def __init__(self, salt=0):
        self.salt = salt

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return (np.sin(1e4 * X[:, 0] * (self.salt + 1)) > 0).astype(int)
