from functools import partial

import cvxpy as cp
import numpy as np
import pytest

from mtml import LMNN, AdditiveLMNN, ConstrainedMetric, MultiTaskLMNN, TaskRelationshipMetric
from mtml.metrics.learners.joint import JointLearner, tied_by
from mtml.metrics.learners.separate import SeparateLearner
from mtml.metrics.learners.supervision import Targets
from mtml.solver.losses import scan_schedule

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
MODELS = ["von_neumann", "frobenius", "additive"]


def joint(name, **params):
    params = {"gamma": 1, "gamma0": 1} | params
    if name == "additive":
        return AdditiveLMNN(task_column=0, **params)
    return MultiTaskLMNN(divergence=name, task_column=0, **params)


def lmnn_losses(oracle, X, y, **params):
    return [partial(oracle.convex_lmnn_loss, *task, **params) for task in oracle.by_task(X, y)]


@pytest.mark.parametrize("seed", range(8))
def test_single_task(oracle, seed):
    random = np.random.default_rng(seed)
    d, k, mu = random.integers(1, 6), random.integers(1, 4), random.uniform(0.1, 0.9)
    X, y = oracle.blobs(seed, n=24, d=d, separation=random.uniform(0, 3))
    X = X[:, 1:]
    model = LMNN(n_neighbors=k, mu=mu, tol=10.0 ** -(3 + seed % 3)).fit(X, y)
    optimum = oracle.minimum(oracle.convex_lmnn_loss(X, y, cp.Variable((d, d), PSD=True), k, mu))
    oracle.assert_brackets(model, optimum, accuracy=1e-6)
    assert model.objective_ == pytest.approx(oracle.lmnn_loss(X, y, model.metric_, k, mu), 1e-9)


@pytest.mark.parametrize("case", ["more features than rows", "one class is free", "nearly wide"])
def test_single_task_with_a_singular_pull(oracle, case):
    X, y = oracle.blobs(n=12, d={"more features than rows": 14, "nearly wide": 9}.get(case, 2))
    X = X[:, 1:]
    if case == "one class is free":
        # Mixed into the others, so that the free direction is not a column.
        X = np.column_stack([X, 0.01 * (y == 2)]) @ np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]])
    model = LMNN().fit(X, y)
    if case == "one class is free":
        X_plain = oracle.blobs(n=12, d=2)[0][:, 1:]
        A = cp.Variable((2, 2), PSD=True)
        pairs = np.array(list(oracle.target_pairs(X, y)))
        left = oracle.triplets(X, y)
        left = left[(y[left] != 2).all(axis=1)]
        near, far = (oracle.distances(X_plain, left[:, [0, side]], A) for side in (1, 2))
        pull = cp.sum(oracle.distances(X_plain, pairs, A))
        optimum = oracle.minimum(0.5 * pull + 0.5 * cp.sum(cp.pos(1 + near - far)))
    else:
        A = cp.Variable((X.shape[1],) * 2, PSD=True)
        optimum = oracle.minimum(oracle.convex_lmnn_loss(X, y, A))
    oracle.assert_brackets(model, optimum)
    assert oracle.lmnn_loss(X, y, model.metric_) == pytest.approx(model.objective_, abs=1e-7)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(4))
def test_joint_models(oracle, name, seed):
    random = np.random.default_rng(seed)
    gamma, gamma0 = 10 ** random.uniform(-1, 2.5, size=2)
    root = random.normal(size=(3, 3))
    prior = root @ root.T + 0.2 * np.eye(3) if seed % 2 else None
    X, y = oracle.blobs(seed, n=27, tasks=2)
    model = joint(name, gamma=gamma, gamma0=gamma0, prior=prior).fit(X, y)
    optimum = oracle.joint_minimum(lmnn_losses(oracle, X, y), 3, name, gamma, gamma0, prior)
    oracle.assert_brackets(model, optimum)

    kind = "von_neumann" if name == "von_neumann" else "frobenius"
    common = model.common_metric_
    recomputed = gamma0 * oracle.divergence(kind, np.eye(3) if prior is None else prior, common)
    for task, metric in zip(oracle.by_task(X, y), model.metrics_, strict=True):
        recomputed += oracle.lmnn_loss(*task, metric) + gamma * oracle.divergence(
            kind, metric, common
        )
    assert model.objective_ == pytest.approx(recomputed, rel=1e-8)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("prior", [None, 0.5 * np.eye(3), np.diag([1, 1, 3.0])])
def test_joint_models_when_the_rows_span_fewer_dimensions(oracle, name, prior):
    X = np.column_stack([np.zeros(3), 0.3 * np.random.default_rng(1).normal(size=(3, 3))])
    y = np.array([0, 0, 1])
    model = joint(name, gamma=2.0, gamma0=0.5, prior=prior).fit(X, y)
    optimum = oracle.joint_minimum(lmnn_losses(oracle, X, y), 3, name, 2.0, 0.5, prior)
    oracle.assert_brackets(model, optimum, accuracy=1e-4)
    kind = "von_neumann" if name == "von_neumann" else "frobenius"
    recomputed = (
        oracle.lmnn_loss(X[:, 1:], y, model.metrics_[0])
        + 2.0 * oracle.divergence(kind, model.metrics_[0], model.common_metric_)
        + 0.5 * oracle.divergence(kind, np.eye(3) if prior is None else prior, model.common_metric_)
    )
    assert model.objective_ == pytest.approx(recomputed, rel=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_that_stops_short_warns_and_still_brackets_the_optimum(oracle, name):
    X, y = oracle.blobs(n=27)
    with pytest.warns(UserWarning, match="duality gap of"):
        model = joint(name, max_iter=2, tol=1e-6).fit(X, y)
    optimum = oracle.joint_minimum(lmnn_losses(oracle, X, y), 3, name, 1.0, 1.0)
    assert model.duality_gap_ > 1e-6
    assert model.objective_ * (1 - model.duality_gap_) <= optimum <= model.objective_


def pair_losses(oracle, X, similar, dissimilar):
    def loss(task, A):
        near, far = (pairs[X[pairs[:, 0], 0] == task] for pairs in (similar, dissimilar))
        too_far = cp.pos(oracle.distances(X[:, 1:], near, A) - 0.8**2)
        too_near = cp.pos(2.5**2 - oracle.distances(X[:, 1:], far, A))
        return 0.5 * (cp.sum(too_far) + cp.sum(too_near))

    return [partial(loss, task) for task in np.unique(X[:, 0])]


def all_pairs(X, y):
    pairs = np.column_stack(np.triu_indices(len(y), 1))
    pairs = pairs[X[pairs[:, 0], 0] == X[pairs[:, 1], 0]]
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return pairs[same], pairs[~same]


@pytest.mark.parametrize("name", ["von_neumann", "frobenius"])
def test_given_pairs(oracle, name):
    X, y = oracle.blobs(3, n=24)
    similar, dissimilar = (pairs[::2] for pairs in all_pairs(X, y))
    model = ConstrainedMetric(
        divergence=name, gamma=3.0, gamma0=1, task_column=0, upper=0.8, lower=2.5
    )
    model.fit(X, similar=similar, dissimilar=dissimilar)
    losses = pair_losses(oracle, X, similar, dissimilar)
    oracle.assert_brackets(model, oracle.joint_minimum(losses, 3, name, 3.0, 1.0))


def test_lmnn_triplets_given_by_hand_make_the_lmnn_problem(oracle):
    X, y = oracle.blobs(4, n=24)
    members = [np.flatnonzero(X[:, 0] == task) for task in (0, 1)]
    triplets = np.vstack([own[oracle.triplets(X[own, 1:], y[own])] for own in members])
    model = ConstrainedMetric(gamma=1, gamma0=1, task_column=0).fit(X, triplets=triplets)
    optimum = oracle.joint_minimum(lmnn_losses(oracle, X, y), 3, "von_neumann", 1.0, 1.0)
    oracle.assert_brackets(model, optimum)


@pytest.mark.parametrize(("lambda1", "lambda2"), [(1.0, 1.0), (0.01, 50.0), (20.0, 0.1)])
def test_task_relationships(oracle, lambda1, lambda2):
    X, y = oracle.blobs(5, n=27, tasks=3)
    model = TaskRelationshipMetric(
        lambda1=lambda1, lambda2=lambda2, upper=0.8, lower=2.5, task_column=0
    ).fit(X, y)
    metrics = [cp.Variable((3, 3), PSD=True) for _ in range(3)]
    stacked = cp.vstack([cp.vec(A, order="C") for A in metrics])
    losses = pair_losses(oracle, X, *all_pairs(X, y))
    optimum = oracle.minimum(
        sum(loss(A) for loss, A in zip(losses, metrics, strict=True))
        + lambda1 * cp.sum_squares(stacked) / 2
        + lambda2 * cp.square(cp.normNuc(stacked)) / 2
    )
    oracle.assert_brackets(model, optimum)
    flat, omega = model.metrics_.reshape(3, -1), model.task_covariance_
    assert np.trace(omega) == pytest.approx(1)
    np.testing.assert_allclose(omega @ omega * np.linalg.norm(flat, "nuc") ** 2, flat @ flat.T)


@pytest.mark.parametrize("way", ["alone", "whole", "low rank", "sampled"])
def test_weighted_rows(oracle, monkeypatch, way):
    X, y = oracle.blobs(6, n=39, separation=0.5)
    weights, targets = np.random.default_rng(0).lognormal(size=len(y)), Targets(mu=0.3)
    own = [X[:, 0] == task for task in (0, 1)]
    tasks = [targets.task(X[rows, 1:], y[rows], weights=weights[rows]) for rows in own]
    losses = [
        partial(oracle.convex_lmnn_loss, t.rows, t.labels, mu=0.3, weights=t.weights) for t in tasks
    ]
    monkeypatch.setattr("mtml.solver.couplings.low_rank.pays", lambda *_: way == "low rank")
    if way == "sampled":
        tight = {"PAIRS_PER_ROW": 6, "SAMPLE_PER_ROW": 6, "LEAST_BUDGET": 0, "LEAST_SAMPLE": 0}
        for name, value in tight.items():
            monkeypatch.setattr(scan_schedule, name, value)
    if way in ("alone", "sampled"):
        learner = SeparateLearner(targets, 1e-3)
        optimum = sum(oracle.minimum(loss(cp.Variable((3, 3), PSD=True))) for loss in losses)
    else:
        learner = JointLearner(targets, tied_by("frobenius"), 2.0, 1.0, 1e-3)
        optimum = oracle.joint_minimum(losses, 3, "frobenius", 2.0, 1.0)
    proven = learner.learn(tasks, None).certificate
    assert proven.gap <= 1e-3
    assert proven.lower_bound - 1e-5 <= optimum <= proven.objective + 1e-5
