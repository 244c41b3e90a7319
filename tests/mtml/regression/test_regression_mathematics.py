"""The Gaussian process, its likelihood and the stacking weights, against plain references."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern

from mtml.data.examples import Examples
from mtml.regression import process
from mtml.regression.average import stacking_weights
from mtml.regression.kernel import LEAST_NOISE, Form, Kernel, LogPosterior
from mtml.regression.outcome import OutcomeScale, variance_factors

KERNEL = Kernel(np.array([0.7, 0.4, 0.3, 0.2, 1.5, 0.1]), np.array([0.9, 0.2, 0.5]))


def examples(n=60, seed=0):
    """The last task's outcome is on a larger scale."""
    rng = np.random.default_rng(seed)
    rows, tasks = rng.normal(size=(n, 3)), np.arange(n) % 3
    outcomes = (np.sin(2 * rows[:, 0]) + tasks * rows[:, 1] / 3) * np.where(tasks == 2, 9, 1)
    return Examples(rows, outcomes, tasks, 0, 3, weights=rng.uniform(0.5, 1.5, n))


def covariance(kernel, first, second):
    v, a, b = kernel.variances, first.rows * kernel.scales, second.rows * kernel.scales
    matern, linear = Matern(nu=1.5)(a, b), a @ b.T
    own = v.intercept + variance_factors(second)[second.tasks] * (
        v.own_smooth * matern + v.own_linear * linear
    )
    return 1 + v.smooth * matern + v.linear * linear + (first.tasks[:, None] == second.tasks) * own


def with_noise(kernel, rows):
    noise = (kernel.variances.noise + LEAST_NOISE) * variance_factors(rows)[rows.tasks]
    return covariance(kernel, rows, rows) + np.diag(noise / rows.weights)


@pytest.mark.parametrize("batch_rows", [1000, 7])
def test_the_posterior_mean_is_that_of_the_dense_formula(batch_rows, monkeypatch):
    monkeypatch.setattr(process, "BATCH_ROWS", batch_rows)
    train, test = examples(), examples(seed=1)
    assert variance_factors(train)[2] > 2
    expected = covariance(KERNEL, test, train) @ np.linalg.solve(
        with_noise(KERNEL, train), train.labels
    )
    fitted = process.GaussianProcess.fit(train, KERNEL, OutcomeScale(), landmarks=100)
    # The shared function is exact at the landmarks, and an expansion on them elsewhere.
    np.testing.assert_allclose(fitted.predict(test.rows, test.tasks), expected, atol=1e-3)


@pytest.mark.parametrize("form", Form)
def test_the_objective_is_the_log_posterior_and_has_its_gradient(form):
    rows = examples()
    posterior = LogPosterior(rows, form)
    point = np.random.default_rng(0).normal(size=len(posterior.start)) / 2
    value, gradient = posterior.negative(point)
    density = multivariate_normal(cov=with_noise(posterior.kernel_at(point), rows))
    prior = np.sum((posterior.steps * point / posterior.doubts) ** 2) / 2
    constant = len(rows) * np.log(2 * np.pi) / 2
    assert value == pytest.approx(prior - density.logpdf(rows.labels) - constant)
    numeric = approx_fprime(point, lambda at: posterior.negative(at)[0], 1e-6)
    np.testing.assert_allclose(gradient, numeric, rtol=1e-3, atol=1e-3)


def test_the_stacking_weights_minimise_the_squared_error_on_the_simplex():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)) * [1, 1.5, 0.8]
    errors, rows = np.column_stack([errors, 3 * errors[:, 0]]), rng.uniform(1, 2, 200)
    best = minimize(
        lambda weights: np.average((errors @ weights) ** 2, weights=rows),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(stacking_weights(errors, rows), best.x, atol=1e-4)
