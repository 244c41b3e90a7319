"""scikit-learn's LIBSVM classifier, kept as plain arrays so that it can be stored."""

from typing import Any, Self

import numpy as np
from sklearn.svm import SVC
from sklearn.utils import gen_batches

from mtml.estimators.one_against_one import OneAgainstOne
from mtml.estimators.parameters import with_parameters
from mtml.numerics.linalg import Array
from mtml.splines.bases import gaussian, kernel_sigma

_BLOCK_ROWS = 1024


@with_parameters
class LibSVC(OneAgainstOne):
    """A linear or Gaussian support vector machine, one against one.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation.
    kernel : {"rbf", "linear"}, default="rbf"
    width
    max_iter : int, default=1_000_000
        LIBSVM's limit for one pair of classes, which a large C on overlapping classes reaches.

    Attributes
    ----------
    support_vectors_ : ndarray of shape (vectors, d)
        Training rows, less `mean_`.
    dual_coef_, intercept_ : ndarray of shape (vectors, pairs) and (pairs,)
    sigma_ : float
    """

    C: float = 1.0
    kernel: str = "rbf"
    width: float | None = None
    max_iter: int = 1_000_000

    def fit(self, X: Any, y: Any) -> Self:
        """Run LIBSVM, and keep its support vectors and their coefficients."""
        rows, labels = self._read_training(X, y)
        self.sigma_ = kernel_sigma(rows, self.width)
        gamma = 0.5 / self.sigma_**2
        model = SVC(C=self.C, kernel=self.kernel, gamma=gamma, max_iter=self.max_iter)
        # LIBSVM's kernel cache is float32, in which a large offset drowns the differences.
        self.mean_ = rows.mean(axis=0)
        model.fit(rows - self.mean_, labels)
        owners = labels[model.support_]
        # LIBSVM packs a vector's coefficients against the other classes into one column.
        coef = [
            np.select(
                [owners == first, owners == second],
                [model.dual_coef_[second - 1], model.dual_coef_[first]],
            )
            for first, second in self._pairs()
        ]
        # scikit-learn's scores favour a pair's first class, unless there is only one pair.
        sign = 1 if len(coef) == 1 else -1
        self.support_vectors_ = model.support_vectors_
        self.dual_coef_, self.intercept_ = sign * np.column_stack(coef), sign * model.intercept_
        self.steps_ = int(model.n_iter_.max())
        return self

    def _pair_scores(self, rows: Array) -> Array:
        rows = rows - self.mean_
        if self.kernel == "linear":
            return rows @ (self.support_vectors_.T @ self.dual_coef_) + self.intercept_
        scores = [
            gaussian(rows[block], self.support_vectors_, self.sigma_) @ self.dual_coef_
            for block in gen_batches(len(rows), _BLOCK_ROWS)
        ]
        return np.vstack(scores) + self.intercept_
