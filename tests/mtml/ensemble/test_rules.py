"""Each rule and view against scikit-learn, SciPy or a plain loop."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.kernel_ridge import KernelRidge as TheirRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.neighbors import NearestCentroid

from mtml import LMNN, InputError, MultiTaskLMNN, MultiTaskLMNNCV
from mtml.data.examples import Examples
from mtml.ensemble import kernel_ridge
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.prototypes import Prototypes
from mtml.ensemble.weighting import PENALTY, stacked_weights
from mtml.metrics.closed_forms import task_offsets
from mtml.metrics.embeddings import gradients, whitened
from mtml.metrics.ranks import ranks


def draw(seed=0, n=90, d=4, weights=False):
    rng = np.random.default_rng(seed)
    tasks, labels = np.arange(n) % 2, np.arange(n) % 3
    rows = rng.normal(size=(n, d)) + 1.5 * np.eye(d)[labels]
    return Examples(rows, labels, tasks, 3, 2, rng.uniform(0.5, 1.5, n) if weights else None)


def scores(rule, known, asked):
    return rule.scores(asked.rows, asked.tasks, known.rows.__getitem__)


def kernel(rule, first, second):
    plain = np.exp(-cdist(first.rows, second.rows, "sqeuclidean") / rule.median_squared_distance)
    return np.where(first.tasks[:, None] == second.tasks, plain + 0.1, rule.sharing * plain)


def test_kernel_ridge_is_scikit_learns_on_the_multi_task_kernel():
    known, asked = draw(weights=True), draw(1)
    rule = KernelRidge("gaussian", 0.3, 0.8).fit(known)
    priors = rule.expansions[0].intercepts
    theirs = TheirRidge(0.3, kernel="precomputed")
    theirs.fit(kernel(rule, known, known), np.eye(3)[known.labels] - priors, known.weights)
    expected = priors + theirs.predict(kernel(rule, asked, known))
    np.testing.assert_allclose(scores(rule, known, asked), expected, atol=1e-8)


def test_the_logistic_steps_reach_logistic_regression():
    known, asked = draw(), draw(1)
    rule = KernelRidge("gaussian", 1.0, 0.8, logistic=True).fit(known)
    root = np.linalg.cholesky(kernel(rule, known, known))
    theirs = LogisticRegression(fit_intercept=False, tol=1e-8)
    theirs.fit(root, known.labels, np.full(90, 2.0))
    expected = theirs.predict_proba(np.linalg.solve(root, kernel(rule, known, asked)).T)
    np.testing.assert_allclose(softmax(scores(rule, known, asked), axis=1), expected, atol=0.005)


@pytest.mark.parametrize("sharing", [0, 0.9])
def test_landmarks_stand_in_for_all_rows(monkeypatch, sharing):
    known, asked = draw(n=900, d=3), draw(1, d=3)
    exact = scores(KernelRidge("gaussian", 1, sharing).fit(known), known, asked)
    monkeypatch.setattr(kernel_ridge, "MOST_EXACT", 200)
    monkeypatch.setattr(kernel_ridge, "LANDMARKS", 150)
    rule = KernelRidge("gaussian", 1, sharing).fit(known)
    assert {len(part.positions) for part in rule.expansions} == {150}
    assert np.abs(scores(rule, known, asked) - exact).mean() < 0.01


def test_prototypes_run_from_a_tasks_own_means_to_those_of_all():
    known, asked = draw(), draw(1)
    own, pooled = (scores(Prototypes(p).fit(known), known, asked).argmax(1) for p in (0, np.inf))
    assert (
        pooled.tolist()
        == NearestCentroid().fit(known.rows, known.labels).predict(asked.rows).tolist()
    )
    first = NearestCentroid().fit(known.rows[::2], known.labels[::2])
    assert own[::2].tolist() == first.predict(asked.rows[::2]).tolist()


def test_offsets_are_found_where_they_are_and_shrunk_where_they_are_not():
    known = draw(n=600)
    shifted = known.with_rows(known.rows + 5 * known.tasks[:, None])
    np.testing.assert_allclose(np.diff(task_offsets(shifted), axis=0), 5, atol=0.3)
    assert np.abs(task_offsets(known)).max() < 0.03


def test_whitening_makes_the_classes_round():
    known = draw(n=6000)
    known = known.with_rows(known.rows @ np.triu(np.ones((4, 4))))
    covariance = np.cov(whitened(known)(known.rows, known.tasks)[known.labels == 0].T)
    np.testing.assert_allclose(covariance / np.trace(covariance), np.eye(4) / 4, atol=0.025)


@pytest.mark.parametrize("d", [4, 30], ids=["class by class", "all classes at once"])
def test_the_gradient_metric_is_that_of_numerical_gradients(d):
    known = draw(n=30, d=d)
    distances = cdist(known.rows, known.rows)
    width, same = np.median(distances[distances > 0]), known.tasks[:, None] == known.tasks
    ties = np.where(same, 1, 0.85)
    system = np.exp(-distances / width) * ties + 0.1 * same + 0.01 * np.eye(30)
    alphas = np.linalg.solve(system, np.eye(3)[known.labels] - 1 / 3)
    outer = np.zeros((d, d))
    for i, row in enumerate(known.rows):
        others = ties[i] * (np.arange(30) != i)
        slopes = approx_fprime(
            row, lambda x, w=others: w * np.exp(-cdist([x], known.rows)[0] / width) @ alphas
        )
        outer += slopes.T @ slopes
    view = gradients(known)
    found = (view.axes * ((1 + view.gains) ** 2 - 1)) @ view.axes.T
    np.testing.assert_allclose(found / np.trace(found), outer / np.trace(outer), atol=1e-5)


def test_ranks_are_scipys_between_the_knots_and_at_ties():
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.exp(rng.normal(size=2000)), rng.integers(3, size=2000)])
    known = draw(n=2000).with_rows(rows)
    found = ranks(known)(known.rows, known.tasks)
    np.testing.assert_allclose(found, rankdata(rows, axis=0) / 2000, atol=1 / 16)


def test_the_stacked_weights_are_those_of_a_convex_solver():
    errors = np.random.default_rng(0).normal(size=(200, 6)) + np.arange(6) / 2
    weights = cp.Variable(6, nonneg=True)
    loss = cp.sum_squares(errors @ weights) + PENALTY * cp.sum_squares(weights)
    cp.Problem(cp.Minimize(loss), [cp.sum(weights) == 1]).solve()
    np.testing.assert_allclose(stacked_weights(errors.T @ errors), weights.value, atol=0.01)
    assert weights.value.min() < 1e-4


def rare(seed, n):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 10 == 0
    return np.column_stack([np.arange(n) % 3, rng.normal(size=(n, 2)) + y[:, None]]), y


@pytest.mark.parametrize("rule", ["votes", "prototypes", "kernel_ridge"])
def test_balanced_weights_find_more_of_a_rare_class(rule):
    (X, y), (asked, truth) = rare(0, 240), rare(1, 1500)
    plain, balanced = (
        MultiTaskLMNN(gamma=1e3, gamma0=1e3, rule=rule, class_weight=weight, task_column=0).fit(
            X, y
        )
        for weight in (None, "balanced")
    )
    recalls = [recall_score(truth, model.predict(asked)) for model in (plain, balanced)]
    assert recalls[1] > recalls[0] + 0.25
    assert (len(np.unique(plain.predict_proba(asked))) > 100) == (rule != "votes")


@pytest.mark.parametrize(
    "model",
    [LMNN(), MultiTaskLMNN(rule="prototypes"), MultiTaskLMNNCV(gammas=[9], gamma0s=[9])],
    ids=repr,
)
def test_a_row_of_weight_zero_is_not_there(model):
    (X, y), (asked, _) = rare(0, 90), rare(1, 60)
    kept, model = np.arange(90) % 7 > 0, model.set_params(task_column=0)
    expected = model.fit(X[kept], y[kept]).predict_proba(asked)
    np.testing.assert_allclose(model.fit(X, y, sample_weight=kept).predict_proba(asked), expected)
    assert kept[model.kneighbors(asked, 3)[1]].all()


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        (None, -np.ones(30), "not negative"),
        (None, np.ones(29), "each of the 30 rows"),
        (None, np.arange(30) % 3, "zero in a task"),
        ({"flu": 2}, None, "names 'flu'; the classes are False, True"),
        ("Balanced", None, "'class_weight' parameter"),
    ],
)
def test_bad_weights_are_named(class_weight, sample_weight, message):
    with pytest.raises(InputError, match=message):
        LMNN(class_weight=class_weight, task_column=0).fit(*rare(0, 30), sample_weight)
