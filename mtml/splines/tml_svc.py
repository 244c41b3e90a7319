"""TML-SVM: a support vector machine that learns a thin-plate spline of its input."""

import warnings
from typing import Any, Self

import numpy as np

from mtml.estimators.one_against_one import OneAgainstOne
from mtml.estimators.parameters import with_parameters
from mtml.numerics.linalg import Array
from mtml.solver.certificate import Certificate
from mtml.splines import svm
from mtml.splines.features import (
    KernelFeatures,
    LinearMapWarning,
    ThinPlateSpline,
    anchor_count,
)


@with_parameters
class TMLSVC(OneAgainstOne):
    """Learn a thin-plate spline and a support vector machine together.

    This is Shi and Liu's TML-SVM. For each pair of classes it minimises
    ``|w|^2 / 2 + C1 sum(xi) + C2 |Psi|_F^2`` over a spline ``f(x) = L x + Psi g(x)`` and an SVM
    (w, b) on f(x), with every f(x_i) in one unit ball. The fit proves how near the optimum it is.
    Up to 100 classes vote one against one.

    Parameters
    ----------
    C1 : float, default=1.0
        The price of a margin violation.
    C2 : float, default=0.1
        The price of bending. A large one gives a linear classifier.
    n_anchors
    kernel : {"linear", "rbf"}, default="linear"
        With "rbf", the rows first go through kernel PCA with a Gaussian kernel.
    width
    n_components : int or None, default=None
        The number of kernel components. It is kept at least two below the number of anchors, or the
        spline could not bend. None is half the anchors.
    tol, max_iter
    random_state : int, RandomState or None, default=0
        Seeds the choice of anchors.

    Attributes
    ----------
    splines_ : list of ThinPlateSpline
        The features for the pairs of classes (0, 1), (0, 2), ..., (1, 2), ... Each pair takes its
        anchors from its own rows.
    kernels_ : list of KernelFeatures
        Each pair's kernel features. It is empty for the "linear" kernel.
    coefs_ : list of ndarray
        A pair's score is the product of its features and its coefficients, plus its intercept.
    intercept_ : ndarray of shape (n_pairs,)
        Each pair's intercept.
    squared_norms_ : ndarray of shape (n_pairs,)
        Each pair's ``|w|^2``.
    classes_, objective_, lower_bound_, duality_gap_, n_iter_

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> X, y = make_circles(60, factor=0.7)
    >>> TMLSVC().fit(X, y).predict([[0.0, 1.0], [0.5, 0.5]]).tolist()
    [0, 1]
    """

    C1: float = 1.0
    C2: float = 0.1
    n_anchors: float | None = None
    kernel: str = "linear"
    width: float | None = None
    n_components: int | None = None
    tol: float = 1e-3
    max_iter: int = 200
    random_state: Any = 0

    def fit(self, X: Any, y: Any) -> Self:
        """Learn a spline and an SVM for each pair of classes.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,)
            Each row's class.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, labels = self._read_training(X, y)
        self.kernels_: list[KernelFeatures] = []
        self.splines_: list[ThinPlateSpline] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LinearMapWarning)  # said once for all pairs, below
            found = [self._fit_pair(rows, labels, *pair) for pair in self._pairs()]
        self.coefs_ = [np.concatenate([pair.linear, pair.bend]) for pair in found]
        self.intercept_ = np.array([pair.intercept for pair in found])
        self.squared_norms_ = np.array([pair.squared_norm for pair in found])
        if straight := sum(not len(pair.bend) for pair in found):
            warnings.warn(
                f"The spline map is linear for {straight} of {len(found)} pairs of classes: "
                "bending takes more anchors than features plus one. Raise n_anchors, or reduce "
                "the features with PCA or kernel='rbf'.",
                LinearMapWarning,
                stacklevel=2,
            )
        objective, bound = np.sum([(pair.objective, pair.lower_bound) for pair in found], axis=0)
        steps = max(pair.n_iter for pair in found)
        self._certify(Certificate.of(objective, bound, steps, self.tol))
        return self

    def _fit_pair(self, rows: Array, labels: Array, first: int, second: int) -> svm.Separator:
        chosen = (labels == first) | (labels == second)
        rows, signs = rows[chosen], np.where(labels[chosen] == second, 1.0, -1.0)
        anchors = anchor_count(self.n_anchors, len(rows))
        if self.kernel == "rbf":
            count = max(min(self.n_components or anchors // 2, anchors - 2), 1)
            kernel = KernelFeatures(
                n_components=count, width=self.width, random_state=self.random_state
            )
            self.kernels_.append(kernel.fit(rows))
            rows = kernel._apply(rows)
        spline = ThinPlateSpline(n_anchors=anchors, basis="weights", random_state=self.random_state)
        self.splines_.append(spline.fit(rows))
        bent = spline._apply(rows)[:, rows.shape[1] :]
        return svm.solve(
            rows, bent, signs, c1=self.C1, c2=self.C2, tol=self.tol, max_iter=self.max_iter
        )

    def _pair_scores(self, rows: Array) -> Array:
        scores = np.empty((len(rows), len(self.splines_)))
        for pair, (spline, coef) in enumerate(zip(self.splines_, self.coefs_, strict=True)):
            mapped = self.kernels_[pair]._apply(rows) if self.kernels_ else rows
            scores[:, pair] = spline._apply(mapped) @ coef
        return scores + self.intercept_
