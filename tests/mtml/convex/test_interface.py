import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml import LMNN, Divergence, InputError, MultiTaskLMNN, TaskStratifiedKFold
from mtml.data.neighbors import nearest, vote


@pytest.fixture
def frame(oracle):
    X, y = oracle.blobs(n=72, tasks=3, separation=3)
    table = pd.DataFrame(X[:, 1:], columns=["a", "b", "c"])
    table.insert(1, "site", np.array(["north", "east", "west"])[X[:, 0].astype(int)])
    return table, pd.Series(np.array(["x", "y", "z"])[y])


def test_grid_search_over_a_pipeline(frame):
    scale = ColumnTransformer(
        [("scale", StandardScaler(), ["a", "b", "c"])], remainder="passthrough"
    )
    search = GridSearchCV(
        make_pipeline(scale, MultiTaskLMNN(task_column=-1)),
        {"multitasklmnn__gamma": [1, 100]},
        cv=TaskStratifiedKFold(3, task_column="site"),
        scoring="balanced_accuracy",
        error_score="raise",
    )
    assert search.fit(*frame).best_score_ > 0.9


def test_an_unseen_task_is_an_error_or_falls_back_to_the_common_metric(frame):
    X, y = (part.iloc[np.argsort(frame[0]["site"].to_numpy())] for part in frame)
    model = MultiTaskLMNN(task_column="site")
    with pytest.raises(InputError, match=r"Unknown task 'east'.*TaskStratifiedKFold"):
        cross_val_predict(model, X, y, cv=KFold(3))
    model.set_params(unknown_task="common").fit(X, y)
    np.testing.assert_allclose(model.get_mahalanobis_matrix("south"), model.common_metric_)


@pytest.mark.parametrize("pooled", [False, True])
def test_prediction_is_the_nearest_row_under_the_tasks_metric(oracle, pooled):
    X, y = oracle.blobs(n=60, separation=0.5)
    queries, _ = oracle.blobs(seed=1, n=30)
    model = MultiTaskLMNN(task_column=0, pooled=pooled).fit(X, y)
    for query, predicted in zip(queries, model.predict(queries), strict=True):
        voters = pooled | (X[:, 0] == query[0])
        metric = model.metrics_[int(query[0])]
        distances = cdist([query[1:]], X[voters, 1:], "mahalanobis", VI=metric)[0]
        assert predicted == y[voters][distances.argmin()]
        pair = [[query[1:], X[voters, 1:][0]]]
        assert model.pair_distance(pair, task=query[0])[0] == pytest.approx(distances[0])


def test_n_components_truncates_after_the_fit(oracle):
    X, y = oracle.blobs(d=5)
    whole, cut = (LMNN(n_components=r).fit(X[:, 1:], y) for r in (None, 2))
    assert cut.objective_ == whole.objective_
    assert cut.components_.shape == (2, 5)
    spreads = np.linalg.eigvalsh(np.cov(whole.transform(X[:, 1:]).T))[::-1]
    np.testing.assert_allclose(cut.transform(X[:, 1:]).var(axis=0, ddof=1), spreads[:2])


def test_a_warm_path_ends_where_cold_fits_do_and_forgets_other_data(oracle):
    X, y = oracle.blobs(n=60)
    warm = MultiTaskLMNN(task_column=0, warm_start=True)
    for gamma in (1e4, 1e-2, 10.0):
        cold = MultiTaskLMNN(task_column=0, gamma=gamma, tol=1e-6).fit(X, y)
        oracle.assert_brackets(warm.set_params(gamma=gamma).fit(X, y), cold.objective_)
    other = oracle.blobs(seed=1, n=60)
    assert warm.fit(*other).objective_ == clone(warm).fit(*other).objective_


def test_a_new_task_minimises_its_loss_beside_the_common_metric(oracle):
    X, y = oracle.blobs(n=54, tasks=3)
    new = X[:, 0] == 2
    model = MultiTaskLMNN(divergence="frobenius", gamma=5, task_column=0).fit(X[~new], y[~new])
    metric = model.add_task(X[new], y[new]).metrics_[2]
    A = oracle.cp.Variable((3, 3), PSD=True)
    tie = 5 * oracle.cp.sum_squares(A - model.common_metric_)
    optimum = oracle.minimum(oracle.convex_lmnn_loss(X[new, 1:], y[new], A) + tie)
    reached = oracle.lmnn_loss(X[new, 1:], y[new], metric)
    reached += 5 * np.square(metric - model.common_metric_).sum()
    assert reached == pytest.approx(optimum, rel=2e-3)


class DoubledFrobenius(Divergence):
    def value(self, A, B):
        return 2 * np.square(A - B).sum()

    def gradient(self, A, B):
        return 4 * (A - B)


def test_a_divergence_of_ones_own_needs_only_a_value_and_a_gradient(oracle):
    X, y = oracle.blobs()
    own = MultiTaskLMNN(divergence=DoubledFrobenius(), gamma=50, gamma0=1, task_column=0).fit(X, y)
    known = MultiTaskLMNN(divergence="frobenius", gamma=100, gamma0=2, task_column=0, tol=1e-6)
    assert np.isnan(own.duality_gap_)
    assert own.objective_ == pytest.approx(known.fit(X, y).objective_, rel=1e-3)


def test_the_common_subspace_is_the_one_that_separates_the_classes(oracle):
    X, y = oracle.blobs(n=120, d=6, separation=0)
    X[:, 1:] *= [0.3, 0.3, 1, 1, 1, 1]
    X[:, 1:3] += 1.2 * np.eye(3)[y, :2]
    model = mtml.CommonSubspaceLMNN(rank=2, task_column=0).fit(X, y)
    assert np.isnan(model.duality_gap_)
    assert np.linalg.svd(model.subspace_[:, :2], compute_uv=False).min() > 0.95
    assert np.linalg.matrix_rank(model.metrics_.sum(axis=0), tol=1e-9) == 2
    pairs = zip(oracle.by_task(X, y), model.metrics_, strict=True)
    assert model.objective_ == pytest.approx(sum(oracle.lmnn_loss(*t, A) for t, A in pairs))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"triplets": [[0, 1]]}, r"shape \(n, 3\)"),
        ({"similar": [[0, 99]]}, "positions 0 to 35"),
        ({"dissimilar": [[0, 3]]}, "different tasks"),
        ({"similar": []}, "nothing to learn"),
    ],
)
def test_bad_constraints_are_named(oracle, given, message):
    with pytest.raises(InputError, match=message):
        mtml.ConstrainedMetric(task_column=0).fit(oracle.blobs()[0], **given)


def test_constraints_without_labels_cannot_classify(oracle):
    X, _ = oracle.blobs()
    with pytest.raises(InputError, match="without labels"):
        mtml.ConstrainedMetric(task_column=0).fit(X, similar=[[0, 1]]).predict(X)


def test_nearest_breaks_ties_by_row_also_far_from_the_origin():
    rows = 1e6 + np.random.default_rng(0).integers(3, size=(300, 4)) / 16
    distances = cdist(rows, rows) + np.diag(np.full(300, np.inf))
    _, found = nearest(rows, rows, 5, exclude_self=True)
    np.testing.assert_array_equal(found, np.argsort(distances, axis=1, kind="stable")[:, :5])


def test_a_tied_vote_goes_to_the_nearest_row():
    assert vote(np.array([[2, 0, 0, 2], [1, 0, 0, 2]]), 3).argmax(axis=1).tolist() == [2, 0]
