"""The multi-task kernel of the Gaussian processes, and how its metric and variances are learned.

With a diagonal metric A, u = sqrt(3 (x - x')' A (x - x')) and the Matern kernel M = (1 + u) e^-u,

    k = 1 + smooth M + linear x'Ax' + [same task] (intercept + own_smooth M + own_linear x'Ax').

The metric, the five variances and the noise maximise the marginal likelihood under a log-normal
prior. That problem is not convex, so the result is a local optimum without a certificate.
"""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from mtml.data.examples import Examples, means_by
from mtml.numerics.linalg import Array
from mtml.regression.columns import WIDE
from mtml.regression.outcome import task_variances, variance_factors

#: The likelihood is that of at most so many rows, in independent blocks of about BLOCK_ROWS.
MOST_ROWS, MOST_RIDGE_ROWS, BLOCK_ROWS = 1000, 400, 200
MOST_STEPS = 20
#: The prior's standard deviations of the logarithms: of a variance, and of one column's scale.
VARIANCE_DOUBT, COLUMN_DOUBT, WIDE_COLUMN_DOUBT = 3.0, 1.0, 0.4
LEAST_NOISE = 1e-6


class Form(Enum):
    """Which terms a kernel has. The linear forms have one scale for all columns."""

    FULL = "all"
    MIXED = "a linear mixed model, with an intercept and slopes for each task"
    RIDGE = "ridge regression, with an intercept for each task"
    POOLED = "ridge regression that ignores the tasks"


class Variances(NamedTuple):
    smooth: float
    linear: float
    own_smooth: float
    own_linear: float
    intercept: float
    noise: float


N_VARIANCES = len(Variances._fields)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Its methods take rows that were multiplied by `scales`, the root of the metric's diagonal."""

    #: In the order of `Variances`.
    sizes: Array
    scales: Array

    @classmethod
    def mean_of(cls, sizes: Array, scales: Array) -> Self:
        """The geometric mean of several kernels, each given as a row of both arrays."""
        sizes, scales = (np.prod(each ** (1 / len(each)), axis=0) for each in (sizes, scales))
        return cls(sizes, scales)

    @property
    def variances(self) -> Variances:
        return Variances(*self.sizes.tolist())

    def with_intercept(self, variance: float) -> Self:
        return replace(self, sizes=np.array(self.variances._replace(intercept=variance)))

    def shared(self, first: Array, second: Array) -> Array:
        """The covariance of the function that all tasks share."""
        return 1 + _mixture(first, second, self.variances.smooth, self.variances.linear)

    def own(self, first: Array, second: Array) -> Array:
        """The covariance of one task's departure from it, apart from its intercept."""
        return _mixture(first, second, self.variances.own_smooth, self.variances.own_linear)


def learn_kernel(examples: Examples, form: Form) -> Kernel:
    """Learn the metric and the variances from a standard outcome."""
    posterior = LogPosterior(examples, form)
    found = minimize(
        posterior.negative,
        np.zeros(len(posterior.start)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-12, 8)] * len(posterior.start),
        options={"maxiter": MOST_STEPS, "maxfun": MOST_STEPS, "ftol": 1e-4},
    )
    return posterior.kernel_at(found.x)


class LogPosterior:
    """The objective of `learn_kernel`.

    A point holds the logarithms of the variances, of a scale for all columns and of one for each,
    all as departures from the prior's mean. A step of 1 is about as plausible in each of them.
    """

    def __init__(self, examples: Examples, form: Form) -> None:
        width, factors = examples.rows.shape[1], variance_factors(examples)
        most = MOST_RIDGE_ROWS if form in (Form.RIDGE, Form.POOLED) else MOST_ROWS
        self.blocks = [_Block(part, factors[part.tasks]) for part in _blocks(examples, most)]
        variances = _prior_variances(examples, factors)
        if form is not Form.FULL:
            variances = variances._replace(smooth=0.0, own_smooth=0.0)
        if form is Form.RIDGE:
            variances = variances._replace(own_linear=0.0)
        if form is Form.POOLED:
            variances = variances._replace(own_linear=0.0, intercept=0.0)
        self.start = np.concatenate([variances, [0.5], np.ones(width)])
        column_doubt = COLUMN_DOUBT if width < WIDE else WIDE_COLUMN_DOUBT
        self.doubts = np.repeat([VARIANCE_DOUBT, column_doubt], [N_VARIANCES + 1, width])
        self.steps = np.minimum(self.doubts, 1)
        if form is not Form.FULL:
            self.steps[N_VARIANCES + 1 :] = 0

    def kernel_at(self, point: Array) -> Kernel:
        values = self.start * np.exp(self.steps * point)
        return Kernel(values[:N_VARIANCES], values[N_VARIANCES] * values[N_VARIANCES + 1 :])

    def negative(self, point: Array) -> tuple[float, Array]:
        """Minus the log posterior, up to a constant, and its gradient."""
        kernel, logs = self.kernel_at(point), self.steps * point
        value, gradient = np.square(logs / self.doubts).sum() / 2, logs / self.doubts**2
        for block in self.blocks:
            loss, by_variance, by_column = block.negative_log_likelihood(kernel)
            value += loss
            gradient += np.concatenate([by_variance, [by_column.sum()], by_column])
        return float(value), gradient * self.steps


class _Block:
    """Rows whose likelihood is computed together."""

    def __init__(self, examples: Examples, factors: Array) -> None:
        self.rows, self.outcomes = examples.rows, examples.labels
        self.same_task = np.equal.outer(examples.tasks, examples.tasks).astype(float)
        self.own_factors = self.same_task * factors
        self.noise_factors = factors / examples.row_weights

    def negative_log_likelihood(self, kernel: Kernel) -> tuple[float, Array, Array]:
        """Its value, and its gradients in the logarithms of the variances and of the scales."""
        variances, rows = kernel.variances, self.rows * kernel.scales
        products = rows @ rows.T
        linear_weights = variances.linear + variances.own_linear * self.own_factors
        covariance = 1 + linear_weights * products + variances.intercept * self.same_task
        if variances.smooth:
            matern, decay = _matern(products, products.diagonal(), products.diagonal())
            smooth_weights = variances.smooth + variances.own_smooth * self.own_factors
            covariance += smooth_weights * matern
        noise = (variances.noise + LEAST_NOISE) * self.noise_factors
        # The second term keeps rounding from making the matrix indefinite.
        np.fill_diagonal(covariance, noise + (1 + 1e-12) * covariance.diagonal())
        inverse, log_determinant = _inverse(covariance)
        coefficients = inverse @ self.outcomes

        # The gradient in the covariance, and from it those in the parameters.
        slope = (inverse - np.outer(coefficients, coefficients)) / 2
        own_slope, pulls = slope * self.own_factors, 2 * slope * linear_weights
        by_variance = Variances(
            smooth=np.vdot(slope, matern) if variances.smooth else 0.0,
            linear=np.vdot(slope, products),
            own_smooth=np.vdot(own_slope, matern) if variances.smooth else 0.0,
            own_linear=np.vdot(own_slope, products),
            intercept=np.vdot(slope, self.same_task),
            noise=slope.diagonal() @ self.noise_factors,
        )
        if variances.smooth:
            # The Matern kernel's derivative in the squared distance is -1.5 e^-u.
            attraction = 6 * slope * decay * smooth_weights
            pulls += attraction
            np.fill_diagonal(pulls, pulls.diagonal() - attraction.sum(axis=1))
        by_column = np.einsum("ij,ij->j", pulls @ rows, rows)
        value = (self.outcomes @ coefficients + log_determinant) / 2
        return value, kernel.sizes * by_variance, by_column


def _blocks(examples: Examples, most: int) -> list[Examples]:
    """A sample of the rows, with each task's side by side so that a block holds whole tasks."""
    sample = examples[examples.sample(most)]
    order = np.argsort(sample.tasks, kind="stable")
    return [sample[part] for part in np.array_split(order, max(len(order) // BLOCK_ROWS, 1))]


def _prior_variances(examples: Examples, factors: Array) -> Variances:
    present = np.unique(examples.tasks)
    within = max(np.mean((task_variances(examples) / factors)[present]), 1.0)
    between = means_by(examples.labels, examples.tasks)[present].var()
    return Variances(
        smooth=0.3 * within,
        linear=0.3 * within,
        own_smooth=0.1 * within,
        own_linear=0.1 * within,
        intercept=max(between / 2, 0.2 * within),
        noise=0.2 * within,
    )


def _mixture(first: Array, second: Array, smooth: float, linear: float) -> Array:
    products = first @ second.T
    if not smooth:
        return linear * products
    matern, _ = _matern(products, np.square(first).sum(axis=1), np.square(second).sum(axis=1))
    return smooth * matern + linear * products


def _matern(products: Array, first_squares: Array, second_squares: Array) -> tuple[Array, Array]:
    """(1 + u) e^-u and e^-u, from the rows' inner products and squared lengths."""
    distances = -6 * products
    distances += 3 * first_squares[:, None]
    distances += 3 * second_squares
    np.sqrt(np.maximum(distances, 0, out=distances), out=distances)
    decay = np.exp(-distances)
    distances += 1
    return np.multiply(distances, decay, out=distances), decay


def _inverse(covariance: Array) -> tuple[Array, float]:
    """The inverse and the log-determinant."""
    factor, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    lower, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, log_determinant
