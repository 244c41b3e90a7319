import sys

import numpy as np
import psutil
import pytest
from sklearn.datasets import make_blobs
from sklearn.preprocessing import StandardScaler

from mtml import LMNN, AdditiveLMNN, ConstrainedMetric, InputError, MultiTaskLMNN, MultiTaskLMNNCV
from mtml.solver.losses import scan_schedule

pytestmark = pytest.mark.filterwarnings("error")
WEIGHTS = [(1e-3, 1e-3), (1, 1), (1e3, 1e-3), (1e6, 1), (1e-3, 1e3), (1, 1e6), (1e6, 1e6)]


def hard(oracle, name):
    X, y = oracle.blobs(n=60, d=6)
    task, rows = X[:, :1], X[:, 1:]
    match name:
        case "raw columns":
            return np.hstack([task, rows * np.logspace(-3, 4, 6) + 1000]), y
        case "tiny" | "huge":
            return np.hstack([task, rows * (1e-4 if name == "tiny" else 1e4)]), y
        case "constant and duplicate columns":
            return np.column_stack([X, rows[:, 0], np.full(60, 7.3)]), y
        case "duplicate rows":
            return np.vstack([X, X, X[:10]]), np.concatenate([y, y, (y[:10] + 1) % 3])
        case "all rows alike":
            return np.hstack([task, np.ones((60, 2))]), y
        case "more features than rows":
            return oracle.blobs(n=24, d=40)
        case "classes of one and of k rows":
            y[0], y[[1, 2, 6]] = 7, 8
            return X, y
        case "a task of one class":
            return X, np.where(X[:, 0] == 1, 0, y)
        case "a task of one row":
            return np.vstack([X, [5, *rows[0]]]), np.append(y, 0)
        case "no impostor":
            return oracle.blobs(n=60, d=6, separation=300)


CASES = [
    "raw columns",
    "tiny",
    "huge",
    "constant and duplicate columns",
    "duplicate rows",
    "all rows alike",
    "more features than rows",
    "classes of one and of k rows",
    "a task of one class",
    "a task of one row",
    "no impostor",
]


@pytest.mark.parametrize("name", CASES)
def test_single_task_reaches_the_gap(oracle, name):
    X, y = hard(oracle, name)
    model = LMNN(task_column=0).fit(X, y)
    assert model.duality_gap_ <= 1e-3
    pairs = zip(oracle.by_task(X, y), model.metrics_, strict=True)
    recomputed = sum(oracle.lmnn_loss(*task, metric) for task, metric in pairs)
    assert model.objective_ == pytest.approx(recomputed, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "model", [MultiTaskLMNN(), MultiTaskLMNN(divergence="frobenius"), AdditiveLMNN()], ids=repr
)
def test_joint_models_reach_the_gap_at_all_weights(oracle, model, name):
    X, y = hard(oracle, name)
    for gamma, gamma0 in WEIGHTS:
        model.set_params(gamma=gamma, gamma0=gamma0, task_column=0).fit(X, y)
        assert model.duality_gap_ <= 1e-3, (gamma, gamma0)
        assert np.isfinite(model.metrics_).all()


@pytest.mark.parametrize(("mu", "scale"), [(0.001, 1), (0.999, 1), (0.5, 1e8)])
@pytest.mark.parametrize(
    "model",
    [
        LMNN(),
        *(
            MultiTaskLMNN(divergence=name, gamma=weight, gamma0=weight)
            for name in ("von_neumann", "frobenius")
            for weight in (1, "auto")
        ),
    ],
    ids=repr,
)
def test_the_gap_is_reached_at_extreme_mu_and_on_huge_values(oracle, model, mu, scale):
    X, y = oracle.blobs(n=60, d=6)
    X[:, 1:] *= scale
    model.set_params(mu=mu, task_column=0).fit(X, y)
    assert model.duality_gap_ <= 1e-3
    pairs = zip(oracle.by_task(X, y), model.metrics_, strict=True)
    total = sum(oracle.lmnn_loss(*task, metric, mu=mu) for task, metric in pairs)
    if not isinstance(model, LMNN):
        ties = [(model.gamma0_, np.eye(6)), *((model.gamma_, A) for A in model.metrics_)]
        for weight, A in ties:
            total += weight * oracle.divergence(model.divergence, A, model.common_metric_)
    assert model.objective_ == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize(("n", "d", "columns"), [(60, 6, [1]), (24, 20, slice(1, None))])
def test_the_additive_optimum_is_proven_on_huge_columns(oracle, n, d, columns):
    """From a size of 1e4, the weight on such columns is too small for the penalty to see."""
    X, y = oracle.blobs(n=n, d=d)
    X[:, columns] *= 1e4
    optimum = AdditiveLMNN(gamma=1, gamma0=1, task_column=0, tol=1e-5).fit(X, y).objective_
    X[:, columns] *= 1e4
    oracle.assert_brackets(AdditiveLMNN(gamma=1, gamma0=1, task_column=0).fit(X, y), optimum)


@pytest.mark.parametrize("model", [LMNN(), MultiTaskLMNN(gamma=30, gamma0=1)], ids=repr)
def test_sampling_crowded_rows_keeps_the_certificate_exact(oracle, monkeypatch, model):
    X, y = oracle.blobs(n=450, d=4, tasks=1, separation=0.4)
    reference = model.set_params(task_column=0, tol=1e-5).fit(X, y).objective_
    tight = {"PAIRS_PER_ROW": 16, "SAMPLE_PER_ROW": 12, "LEAST_BUDGET": 0, "LEAST_SAMPLE": 0}
    for name, value in tight.items():
        monkeypatch.setattr(scan_schedule, name, value)
    model.set_params(tol=1e-3, warm_start=True).fit(X, y)
    snapshot = model._warm.resume[0] if isinstance(model, LMNN) else model._warm.resume.snapshot
    assert snapshot["task0.shares"].max() > 1
    oracle.assert_brackets(model, reference)
    if isinstance(model, LMNN):
        loss = oracle.lmnn_loss(X[:, 1:], y, model.metrics_[0])
        assert model.objective_ == pytest.approx(loss, rel=1e-9)


def test_the_objective_covers_all_triplets_when_scans_are_skipped_and_threaded(oracle, monkeypatch):
    monkeypatch.setattr("mtml.numerics.parallel.WORTH_A_THREAD", 1e3)
    X, y = oracle.blobs(n=1200, d=12, classes=6, separation=1.0)
    model = LMNN(n_jobs=3).fit(X[:, 1:], y)
    assert model.duality_gap_ <= 1e-3
    assert model.objective_ == pytest.approx(oracle.lmnn_loss(X[:, 1:], y, model.metric_), 1e-9)


@pytest.mark.parametrize("kind", [LMNN, MultiTaskLMNN, AdditiveLMNN, MultiTaskLMNNCV])
def test_one_row_in_every_class_is_nothing_to_learn_from(oracle, kind):
    with pytest.raises(InputError, match="nothing to learn"):
        kind(task_column=0).fit(*oracle.blobs(n=6))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (2, np.nan, "NaN in row 4, column 2"),
        (2, np.inf, "infinity in row 4, column 2"),
        (2, 1e200, "too large"),
        (0, np.nan, "task of row 4"),
        (0, 0.5, "ColumnTransformer"),
    ],
)
def test_bad_cells_are_named(oracle, column, value, message):
    X, y = oracle.blobs()
    X[4, column] = value
    with pytest.raises(InputError, match=message):
        MultiTaskLMNN(task_column=0).fit(X, y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gamma": 0}, "'gamma'"),
        ({"mu": 1.0}, "'mu'"),
        ({"divergence": "logdet"}, "von_neumann"),
        ({"prior": np.eye(4)}, r"shape \(3, 3\)"),
        ({"prior": -np.eye(3)}, "positive definite"),
        ({"prior": np.triu(np.ones((3, 3)))}, "symmetric"),
        ({"n_components": 9}, "exceeds the 3 features"),
        ({"task_column": 7}, "outside X"),
        ({"task_column": "site"}, "no column names"),
    ],
)
def test_bad_parameters_are_named(oracle, params, message):
    with pytest.raises(InputError, match=message):
        MultiTaskLMNN(**{"task_column": 0, **params}).fit(*oracle.blobs())


def test_sizes_past_the_limits_are_refused_with_advice(oracle, monkeypatch):
    with pytest.raises(InputError, match="PCA"):
        LMNN().fit(np.zeros((4, 5000)), [0, 0, 1, 1])
    monkeypatch.setattr("mtml.numerics.limits.available_memory", lambda: 1e6)
    with pytest.raises(InputError, match=r"memory.*PCA"):
        MultiTaskLMNN(task_column=0).fit(*oracle.blobs(n=120, d=100))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize("kind", [LMNN, MultiTaskLMNN, AdditiveLMNN])
def test_a_limit_on_the_address_space_is_heeded(oracle, kind):
    import resource

    X, y = oracle.blobs(n=1600, d=768)
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**28, before[1]))
    try:
        with pytest.raises(InputError, match=r"needs about .* GiB of memory"):
            kind(task_column=0, n_jobs=1).fit(X, y)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_a_weak_cheap_bound_is_not_taken_for_hard_descent():
    X, y = make_blobs(30, centers=[[0, 0, 0], [1, 1, 1]], cluster_std=0.1, random_state=0)
    model = ConstrainedMetric(max_iter=40).fit(StandardScaler().fit_transform(X), y)
    assert model.duality_gap_ <= 1e-3
