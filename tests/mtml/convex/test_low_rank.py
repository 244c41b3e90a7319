"""Tasks as the common metric plus low rank, against whole matrices, CVXPY and brute force."""

from functools import partial

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from sklearn.base import clone

from mtml import ConstrainedMetric, MultiTaskLMNN
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.metrics import DenseMetrics, LowRankMetrics
from mtml.solver import rounds, solving
from mtml.solver.couplings import frames
from mtml.solver.couplings.proximal import ProximalTerm
from mtml.solver.divergences import VonNeumann
from mtml_storage import load_model, save_model
from mtml_storage.models.view import model_view, verify_model
from mtml_storage.store.whole import read_store

pytestmark = pytest.mark.filterwarnings("error", "ignore:Solution may be inaccurate")
DIVERGENCES = ["von_neumann", "frobenius"]


def few_rows(sizes=(6, 6, 5, 7, 6, 4, 6, 1), d=30, seed=0):
    random = np.random.default_rng(seed)
    task = np.repeat(range(len(sizes)), sizes)
    y = np.arange(len(task)) % 2
    hidden = random.normal(size=(len(y), 4)) + y[:, None]
    rows = hidden @ random.normal(size=(4, d)) + random.normal(size=(len(y), d))
    return np.column_stack([task, rows / np.sqrt(d)]), y


@pytest.fixture
def fit(monkeypatch):
    def fit(model, X, y, low_rank=True):
        monkeypatch.setattr("mtml.solver.couplings.low_rank.pays", lambda *_: low_rank)
        model = clone(model).set_params(task_column=0).fit(X, y)
        assert isinstance(model.metric_set_, LowRankMetrics if low_rank else DenseMetrics)
        return model

    return fit


def objective(oracle, model, X, y):
    common, tie = model.common_metric_, partial(oracle.divergence, model.divergence)
    total = model.gamma0_ * tie(np.eye(len(common)) if model.prior is None else model.prior, common)
    for task, metric in zip(oracle.by_task(X, y), model.metrics_, strict=True):
        total += oracle.lmnn_loss(*task, metric) + model.gamma_ * tie(metric, common)
    return total


@pytest.mark.parametrize("name", DIVERGENCES)
@pytest.mark.parametrize(
    ("gamma", "gamma0", "tol", "d", "with_prior"),
    [
        (0.3, 1, 1e-3, 30, False),
        pytest.param(3, 0.3, 1e-6, 30, False, marks=pytest.mark.slow),
        (100, 1, 1e-3, 30, True),
        (1e6, 3, 1e-3, 30, False),
        (2, 2, 1e-3, 50, False),  # More features than rows.
    ],
)
def test_both_ways_bracket_one_optimum(oracle, fit, name, gamma, gamma0, tol, d, with_prior):
    X, y = few_rows(d=d)
    root = np.random.default_rng(1).normal(size=(2 * d, d))
    prior = root.T @ root / d if with_prior else None
    model = MultiTaskLMNN(divergence=name, gamma=gamma, gamma0=gamma0, tol=tol, prior=prior)
    low, dense = fit(model, X, y), fit(model.set_params(tol=min(tol, 1e-5)), X, y, False)
    assert low.duality_gap_ <= tol
    assert low.history_["lower_bound"].max() <= dense.objective_
    assert dense.lower_bound_ <= low.objective_
    assert low.objective_ == pytest.approx(
        objective(oracle, low, X, y), rel=1e-9, abs=1e-13 * gamma
    )


@pytest.mark.parametrize(
    ("name", "d"), [pytest.param("von_neumann", 4, marks=pytest.mark.slow), ("frobenius", 12)]
)
def test_against_cvxpy(oracle, fit, name, d):
    X, y = few_rows([3] * (d // 2), d)
    losses = [partial(oracle.convex_lmnn_loss, *task) for task in oracle.by_task(X, y)]
    model = fit(MultiTaskLMNN(divergence=name, gamma=2, gamma0=0.5), X, y)
    oracle.assert_brackets(model, oracle.joint_minimum(losses, d, name, 2, 0.5), accuracy=1e-4)


def test_pairs_too(fit):
    low, dense = (fit(ConstrainedMetric(gamma=3), *few_rows(), way) for way in (True, False))
    assert dense.lower_bound_ <= low.objective_ <= dense.objective_ / (1 - 1e-3)
    assert low.lower_bound_ <= dense.objective_


def test_it_is_chosen_for_few_rows_only():
    def kind(name, d, sizes=(5,) * 8):
        model = MultiTaskLMNN(divergence=name, gamma=30, gamma0=300, task_column=0)
        return type(model.fit(*few_rows(sizes, d)).metric_set_)

    assert kind("von_neumann", 6) is kind("frobenius", 60, [3] * 30) is DenseMetrics
    assert kind("von_neumann", 30) is kind("frobenius", 130, [5] * 35) is LowRankMetrics


def test_a_frame_holds_the_directions_in_which_the_constraint_binds():
    random = np.random.default_rng(0)
    sizes, axes = np.sort(random.exponential(size=20)), np.linalg.qr(random.normal(size=(20, 3))).Q
    frame, binding = frames.build_frame(axes.T, np.log(sizes), 2, 0.4), axes.T / (sizes + 0.4)
    np.testing.assert_allclose(frame @ frame.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(binding @ frame.T @ frame, binding, atol=1e-12)


@pytest.mark.parametrize("shift", [0, 0.4])
def test_the_proximal_term_has_the_gradient_of_its_value(shift):
    random = np.random.default_rng(0)
    roots, (half, offset, step) = np.linspace(0.2, 2, 8), random.normal(size=(3, 8, 8))
    term = ProximalTerm(curvature=half @ half.T, shift=shift, eigenvalues=roots**2, roots=roots)
    factor = np.diag(roots) + offset / 10
    rise = (term(factor + 1e-6 * step)[0] - term(factor - 1e-6 * step)[0]) / 2e-6
    assert np.vdot(term(factor)[1], step) == pytest.approx(rise, rel=1e-6)
    # Scaling B + shift moves no frame.
    assert term(np.diag(np.sqrt(2 * roots**2 + shift)))[0] == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("outside", [0.01, 0.3, 1.0, 50.0])
def test_the_omitted_curvature_is_the_cost_of_turning_b_out_of_the_frame(outside):
    random, divergence = np.random.default_rng(0), VonNeumann()
    sizes = np.array([0.05, 0.3, 0.3, 8.0])
    factor = np.diag(np.sqrt(sizes)) + random.normal(size=(4, 4)) / 20

    def turned(matrix, entries):
        whole = block_diag(matrix, outside)
        whole[-1, :-1] = whole[:-1, -1] = 1e-3 * entries
        return whole

    def least_divergence(move):
        root = turned(np.diag(np.sqrt(sizes)), move)
        root[-1, -1] = np.sqrt(outside)
        common = turned(np.diag(sizes), 1e3 * (root @ root)[-1, :-1])
        return minimize(
            lambda x: 1e6 * divergence.value(turned(factor.T @ factor, x), common),
            np.zeros(4),
            method="Powell",
            tol=1e-12,
        ).fun

    curvature = divergence.omitted_curvature(factor, None, sizes, outside, gamma=1.0)
    for move in random.normal(size=(3, 4)):
        rise = least_divergence(move) - least_divergence(0 * move)
        assert move @ curvature @ move == pytest.approx(rise, rel=2e-3)


def test_descents_stay_short_while_the_frames_are_what_lags(fit, monkeypatch):
    """Many tasks beside a weak prior need many rounds, whose descents must not keep growing."""
    descend, allowed = rounds.descend, []

    def counted(space, steps, **accuracy):
        allowed.append(steps)
        return descend(space, steps, **accuracy)

    monkeypatch.setattr(rounds, "descend", counted)
    model = fit(MultiTaskLMNN(gamma=100, gamma0=0.01), *few_rows(sizes=[6] * 40, d=60))
    assert model.duality_gap_ <= model.tol
    assert max(allowed) < rounds.FLOAT32_STEPS, allowed


def test_the_proximal_term_lets_go_where_the_frames_miss_nothing():
    """Tiny values need metrics far from the prior, towards which B must be free to move."""
    X, y = few_rows(sizes=[6] * 12, d=48)
    X[:, 1:] *= 1e-4
    model = MultiTaskLMNN(task_column=0).fit(X, y)
    assert model.duality_gap_ <= model.tol
    assert model.n_iter_ <= 40


def test_a_fit_that_is_cut_short_has_true_metrics_and_a_true_gap(oracle, fit):
    X, y = few_rows()
    with pytest.warns(UserWarning, match="duality gap of"):
        short = fit(MultiTaskLMNN(gamma=1, gamma0=1, max_iter=2), X, y)

    def interrupt(number, objective, gap):
        if number == 3 and not seen:
            seen.append(number)
            raise KeyboardInterrupt

    stopped, seen = MultiTaskLMNN(gamma=1, gamma0=1, task_column=0), []
    with solving(on_round=interrupt), pytest.raises(KeyboardInterrupt):
        stopped.fit(X, y)
    best = fit(MultiTaskLMNN(gamma=1, gamma0=1), X, y).objective_
    for model in short, stopped:
        assert model.duality_gap_ > 1e-3
        assert model.lower_bound_ <= best
        assert model.objective_ == pytest.approx(objective(oracle, model, X, y), rel=1e-9)


def test_all_uses_agree_with_the_whole_matrices(fit):
    X, y = few_rows()
    old, new = X[:, 0] != 2, X[:, 0] == 2
    model = fit(MultiTaskLMNN(gamma=3, unknown_task="common"), X[old], y[old])
    before, common = model.metrics_, model.common_metric_
    assert len(model.metric_set_.sizes) < len(before) * len(common) / 2
    np.testing.assert_allclose(
        model.transform(X[new]) @ model.transform(X[new]).T, X[new, 1:] @ common @ X[new, 1:].T
    )
    task = model._learner().supervision.task(X[new, 1:], y[new])
    beside = model._learn_beside(task, model.metric_set_).metrics
    model.add_task(X[new], y[new])
    np.testing.assert_allclose(np.delete(model.metrics_, 2, axis=0), before, atol=1e-14)
    np.testing.assert_allclose(model.components_[2], beside.map(0), atol=1e-11)
    maps = model.components_[X[:, 0].astype(int)]
    np.testing.assert_allclose(model.transform(X), np.einsum("nij,nj->ni", maps, X[:, 1:]))
    assert MultiTaskLMNN(task_column=0, n_components=2).fit(X, y).transform(X).shape == (len(X), 2)


def test_predicting_for_one_task_reads_nothing_of_the_others(fit):
    X, y = few_rows()
    model, own = fit(MultiTaskLMNN(gamma=3), X, y), X[:, 0] == 3
    queries = X[own] + np.append(0, np.full(30, 0.01))
    before, metrics = model.kneighbors(queries, 3), model.metric_set_
    first, last = metrics.starts[3:5]
    metrics.directions[:first] = metrics.directions[last:] = model.train_rows_[~own] = np.nan
    np.testing.assert_equal(model.kneighbors(queries, 3), before)
    np.testing.assert_array_equal(model.predict(queries), y[own])


@pytest.mark.parametrize(
    ("kind", "memory"), [("installed", 1e9), ("installed", 1e5), ("available", 1e5)]
)
def test_a_store_has_whole_matrices_where_a_fit_could_hold_them(
    fit, tmp_path, monkeypatch, kind, memory
):
    X, y = few_rows()
    model, path = fit(MultiTaskLMNN(gamma=3), X, y), tmp_path / "model.zarr"
    monkeypatch.setattr(f"mtml_storage.models.parts.{kind}_memory", lambda: memory)
    save_model(model, path)
    np.testing.assert_array_equal(load_model(path).transform(X), model.transform(X))
    stored = read_store(path, "model").arrays
    assert ("metrics" in stored) == ("components" in stored) == (memory == 1e9)
    own = stored["direction_task"] == 3
    directions = stored["directions"][own].astype(float)
    change = directions.T * stored["direction_size"][own] @ directions
    np.testing.assert_allclose(stored["common_components"] + change, model.components_[3])
    assert verify_model(path) == []
    assert model_view(path).feature_stress.shape == (8, 30)


def test_euclidean_neighbours_decompose_nothing(monkeypatch):
    X, y = few_rows()
    for name in "eigh", "svd", "cholesky":
        monkeypatch.delattr(np.linalg, name)
    model = EuclideanNeighbors(task_column=0, unknown_task="common").fit(X[:-1], y[:-1])
    np.testing.assert_array_equal(model.transform(X), X[:, 1:])


def test_a_fit_that_is_only_scored_is_near_the_optimum(oracle, fit):
    X, y = few_rows()
    model = MultiTaskLMNN(task_column=0, tol=0.02, warm_start=True)
    for gamma, gamma0 in (1e3, 1e4), (1e3, 3), (10, 3), (10, 1e4):
        with solving(rough=True):
            model.set_params(gamma=gamma, gamma0=gamma0).fit(X, y)
        assert model.lower_bound_ == 0
        assert objective(oracle, model, X, y) < 1.2 * fit(model, X, y).lower_bound_
