"""The scores of search and of pairs, against brute force."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from mtml import RCA, InputError, MultiTaskLMNN, MultiTaskLMNNCV, Preprocessor, Scorer
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.selection import retrieval

KINDS = ["map", "map@r", "recall@1", "recall@4", "pair_roc_auc", "neg_pair_eer"]


def table(n=150, seed=0, whole=False):
    rng = np.random.default_rng(seed)
    y, tasks, groups = (
        rng.integers(4, size=n),
        rng.integers(3, size=n),
        rng.integers(n // 3, size=n),
    )
    rows = rng.normal(size=(n, 4)) + 1.5 * np.eye(4)[y]
    return np.column_stack([rows.round() + 1000 if whole else rows, tasks]), y, groups


def brute_force(kind, across, embedded, y, tasks, groups):
    distances, same = cdist(embedded, embedded, "sqeuclidean"), y[:, None] == y
    allowed = ((tasks[:, None] != tasks) == across) & (groups[:, None] != groups)
    by_task = []
    for task in np.unique(tasks):
        if "pair" in kind:
            pairs = allowed & (tasks == task)[:, None]
            false, true, _ = roc_curve(same[pairs], -distances[pairs])
            at = np.argmax(false >= 1 - true)
            before, after = (1 - true - false)[[at - 1, at]]
            equal = false[at - 1] + (false[at] - false[at - 1]) * before / (before - after)
            area = roc_auc_score(same[pairs], -distances[pairs])
            by_task.append(area if kind == "pair_roc_auc" else -equal)
            continue
        values = []
        for row in np.flatnonzero((tasks == task) & (allowed & same).any(axis=1)):
            hits = same[row, allowed[row]][np.argsort(distances[row, allowed[row]], kind="stable")]
            r = hits.sum()
            if kind == "map":
                values.append(average_precision_score(hits, -np.arange(len(hits))))
            elif kind == "map@r":
                values.append(sum(hits[: i + 1].mean() for i in range(r) if hits[i]) / r)
            else:
                values.append(hits[: int(kind[-1])].any())
        by_task.append(np.mean(values))
    return np.mean(by_task)


@pytest.mark.parametrize("whole", [False, True], ids=["distinct", "ties and copies"])
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_score_agrees_with_brute_force(kind, across, whole, monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK_CELLS", 1)
    X, y, groups = table(whole=whole)
    model = EuclideanNeighbors(task_column=-1).fit(X, y)
    found = Scorer(kind + "_across" * across)(model, X, y, groups)
    assert found == pytest.approx(brute_force(kind, across, X[:, :-1], y, X[:, -1], groups), 1e-6)


def test_a_task_has_its_own_metric_within_and_the_common_one_across_also_in_a_pipeline():
    (X, y, _), (Q, labels, _) = table(), table(seed=1)
    steps = Preprocessor(task_column=-1), MultiTaskLMNN(task_column=-1)
    pipeline, alone = make_pipeline(*steps).fit(X, y), np.arange(len(Q))
    for across in False, True:
        embedded = steps[1].transform(steps[0].transform(Q), common=across)
        expected = brute_force("map", across, embedded, labels, Q[:, -1], alone)
        assert Scorer("map" + "_across" * across)(pipeline, Q, labels) == pytest.approx(expected)


@pytest.mark.slow
def test_many_pairs_take_little_memory_and_lose_little(monkeypatch):
    X, y, _ = table(2000)
    X, model = X[:, :-1], PCA().fit(X[:, :-1])
    pairs = np.triu_indices(len(y), 1)
    exact = roc_auc_score((y[:, None] == y)[pairs], -cdist(X, X)[pairs])
    monkeypatch.setattr(retrieval, "BLOCK_CELLS", 1)
    monkeypatch.setattr(retrieval, "MOST_THRESHOLDS", 2000)
    tracemalloc.start()
    found = Scorer("pair_roc_auc")(model, X, y), Scorer("map")(model, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[0] == pytest.approx(exact, abs=1e-4)
    assert peak < len(y) ** 2  # Less than one byte for each pair.


def test_a_query_without_a_match_is_left_out_with_a_note():
    X, y = np.array([[0.0], [1], [1.1], [5], [6]]), [0, 0, 2, 1, 1]
    model = EuclideanNeighbors().fit(X, y)
    with pytest.warns(UserWarning, match="a query's class has no other row"):
        assert Scorer("recall@1")(model, X, y) == 0.75


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("recall@4", [0, 0, 1, 1], "k is beyond the gallery of a task, which has 3 rows"),
        ("pair_roc_auc", [0, 0, 0, 0], "all pairs are of one kind"),
        ("neg_pair_eer", [0, 1, 2, 3], "all pairs are of one kind"),
        ("map_across", [0, 0, 1, 1], "no row has another of its class in another task"),
        ("recall@0", [0, 0, 1, 1], "did you mean 'recall@1'"),
    ],
)
def test_an_impossible_score_is_refused(name, y, message):
    with pytest.raises(InputError, match=message):
        Scorer(name)(PCA().fit(np.eye(4)), np.eye(4), y)


def test_scikit_learn_tunes_by_it_and_routes_the_groups():
    X, y, groups = table()
    X = np.column_stack([X[:, :-1], 30 * np.random.default_rng(0).normal(size=len(y))])
    search = GridSearchCV(RCA(), {"shrinkage": [1, 0]}, scoring=Scorer("map"), cv=2).fit(X, y)
    assert search.best_params_ == {"shrinkage": 0}
    cv = GroupKFold(2)
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(
            RCA(), X, y, scoring=Scorer("map"), cv=cv, params={"groups": groups}
        )
    for score, (train, test) in zip(routed, cv.split(X, y, groups), strict=True):
        embedded = RCA().fit(X[train], y[train]).transform(X[test])
        assert score == pytest.approx(
            brute_force("map", False, embedded, y[test], 0 * test, groups[test])
        )


def test_the_tuned_estimator_takes_a_scores_name():
    X, y, _ = table()
    model = MultiTaskLMNNCV(task_column=-1, scoring="map_across", gammas=[1], gamma0s=[1, 100])
    assert 0.3 < model.fit(X, y).best_score_ < 0.7
