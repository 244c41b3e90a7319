"""Ordinary data on which a classifier may go wrong while it reports a fine score."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from mtml import (
    MultiTaskClassifier,
    MultiTaskLMNNCV,
    Preprocessor,
    Scorer,
    SearchMetric,
    TaskStratifiedKFold,
)
from mtml.data.copies import count_copies, groups_with_copies
from mtml.data.corrupt import CorruptValueWarning, corrupt_cells
from mtml.data.examples import Examples, count_rows, share_labels
from mtml.ensemble import kernel_ridge, weighting
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split


def fit(X, y, task, groups=None, **settings):
    model = MultiTaskClassifier(task_column=0, unknown_task="common", **settings)
    return model.fit(np.c_[task, X], y, groups=groups)


def confidence(model, X):
    return model.predict_proba(X).max(axis=1).mean()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_small_tasks_keep_the_classes_that_they_did_not_show(rng):
    X, y = load_digits(return_X_y=True)
    order, task = rng.permutation(len(y)), np.arange(len(y)) % 25
    X, y = PCA(15, random_state=0).fit_transform(X)[order], y[order]
    rival = LogisticRegression(max_iter=2000).fit(X[:100], y[:100]).score(X[100:], y[100:])
    model = fit(X[:100], y[:100], task[:100])
    assert model.shared_classes_
    assert model.score(np.c_[task, X][100:], y[100:]) > rival - 0.03

    wrongly_apart = fit(X[:100], y[:100], task[:100], shared_classes=False)
    assert not wrongly_apart.shared_classes_
    assert wrongly_apart.score(np.c_[task, X][100:], y[100:]) < 0.5
    assert wrongly_apart.best_score_ < 0.5


@pytest.mark.parametrize(("n_tasks", "size", "n_classes"), [(20, 5, 10), (8, 6, 26), (200, 2, 50)])
def test_overlap_is_compared_with_chance(rng, n_tasks, size, n_classes):
    tasks = np.repeat(range(n_tasks), size)
    for _ in range(10):
        drawn, own = rng.integers(n_classes, size=len(tasks)), 2 * tasks + rng.integers(2)
        assert share_labels(count_rows(tasks, drawn, (n_tasks, n_classes)))
        assert not share_labels(count_rows(tasks, own, (n_tasks, 2 * n_tasks)))


@pytest.mark.parametrize("sizes", [[4] * 20 + [2921], [10] * 400, [2000] * 3, [1, 9000, 300]])
def test_a_sample_is_full_whatever_the_sizes_of_the_tasks(sizes):
    tasks = np.repeat(range(len(sizes)), sizes)
    examples = Examples(np.zeros((len(tasks), 1)), np.zeros_like(tasks), tasks, 1, len(sizes))
    assert len(np.unique(examples.sample(3000))) == 3000


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["held-out rows", "exact kernel", "classes"])
def test_one_row_or_class_more_than_a_size_limit_changes_little(rng, monkeypatch, limit):
    """Each class is two clusters, so that no linear rule can do."""
    centres = rng.normal(size=(24, 6))
    cluster, task = np.arange(1400) % 24, np.r_[np.repeat(range(1, 11), 3), np.zeros(1370, int)]
    X, y = centres[cluster] + 0.35 * rng.normal(size=(1400, 6)), cluster % 12
    module, name, size = {
        "held-out rows": (weighting, "MOST_HELD_OUT", 240),
        "exact kernel": (kernel_ridge, "MOST_EXACT", 240),
        "classes": (weighting, "MOST_CLASSES", 12),
    }[limit]
    monkeypatch.setattr(kernel_ridge, "LANDMARKS", 90)
    scores = []
    for value in (size, size - 1):
        monkeypatch.setattr(module, name, value)
        model = fit(X[:240], y[:240], task[:240])
        scores.append(model.score(np.c_[task, X][240:], y[240:]))
        assert confidence(model, np.c_[task, X][240:]) == pytest.approx(scores[-1], abs=0.07)
    assert scores[1] > scores[0] - 0.03 > 0.85


@pytest.mark.parametrize(
    "model", [MultiTaskClassifier(), MultiTaskLMNNCV(gammas=[9], gamma0s=[9])], ids=repr
)
def test_copies_of_noise_score_as_noise(rng, model):
    X, y = np.repeat(rng.normal(size=(60, 5)), 3, axis=0), np.repeat(rng.integers(2, size=60), 3)
    assert model.fit(X, y).best_score_ < 0.72


def test_every_splitter_keeps_copies_together(rng):
    original = np.tile(range(40), 2)
    X, y, task = rng.normal(size=(40, 3))[original], original % 2, np.arange(80) % 3
    frame = pd.DataFrame(X).add_prefix("x").assign(site=task, remark="text")
    data = Dataset("copies", X, y, task)
    splits = [
        *TaskStratifiedKFold(4, task_column="site").split(frame, y),
        make_split(data, Protocol(), 0.5, 0),
        make_split(data, Protocol(folds=4), 0.75, 0),
    ]
    assert data.n_copies == 40
    assert not any(set(original[train]) & set(original[test]) for train, test in splits)


def test_oversampling_finds_the_rare_class_as_weights_do(rng):
    y = np.arange(990) // 3 % 5 == 0
    X, task = rng.normal(size=(990, 8)) + 1.5 * np.outer(y, np.eye(8)[0]), np.arange(990) % 3
    copies = np.repeat(range(90), np.where(y[:90], 4, 1))
    weighted = fit(X[:90], y[:90], task[:90], class_weight="balanced")
    copied = fit(X[copies], y[copies], task[copies])
    first, second = (
        recall_score(y[90:], m.predict(np.c_[task, X][90:])) for m in (weighted, copied)
    )
    assert second > first - 0.15


@pytest.mark.parametrize("levels", [(2, 2, 2, 2), (5, 5), (12, 3, 2), (40,)])
def test_rows_that_coincide_in_coarse_columns_are_not_copies(rng, levels):
    X = rng.integers(levels, size=(400, len(levels))).astype(float)
    one_hot = np.hstack(
        [np.eye(n)[column.astype(int)] for n, column in zip(levels, X.T, strict=True)]
    )
    for rows in (X, one_hot):
        assert count_copies(rows, X[:, 0] % 2, np.zeros(400)) == 0


def test_copies_do_not_chain_all_groups_into_one(rng):
    rows, groups = np.repeat(rng.normal(size=(40, 3)), 2, axis=0), (np.arange(80) + 1) // 2
    joined = groups_with_copies(rows, np.zeros(80), np.zeros(80), groups)
    assert len(np.unique(joined)) == 41


def test_an_added_task_with_repeated_visits_is_not_flattered(rng):
    def patients(count, visits):
        y, who = np.arange(count) % 2, np.repeat(range(count), visits)
        X = rng.normal(size=(count, 8)) + np.outer(1.2 * y, np.eye(8)[0])
        return X[who] + 0.15 * rng.normal(size=(len(who), 8)), y[who], who

    (X, y, who), (new, labels, whose), (asked, truth, _) = (
        patients(*size) for size in ((60, 2), (20, 6), (1000, 1))
    )
    model, asked = fit(X, y, who // 15, who), np.c_[np.full(1000, 9), asked]
    before, sure_before = model.score(asked, truth), confidence(model, asked)
    after = model.add_task(np.c_[np.full(120, 9), new], labels, groups=whose).score(asked, truth)
    assert after > before - 0.04
    assert confidence(model, asked) < sure_before + 0.03


@pytest.mark.parametrize("n_new", [1, 4])
def test_an_added_task_with_a_new_class_keeps_the_old_ones(rng, n_new):
    y = np.arange(800) % 4
    X = 2 * rng.normal(size=(4, 8))[y] + rng.normal(size=(800, 8))
    old, asked = np.flatnonzero(y[:160] < 3), np.c_[np.full(800, 9), X]
    model = fit(X[old], y[old], old // 40)
    before = model.score(asked[y < 3], y[y < 3])
    taught = np.r_[np.flatnonzero(y == 0)[-n_new:], np.flatnonzero(y == 3)[-n_new:]]
    model.add_task(asked[taught], y[taught])
    assert model.score(asked[y < 3], y[y < 3]) > before - 0.05
    assert n_new == 1 or model.score(asked[y == 3], y[y == 3]) > 0.8


@pytest.mark.parametrize(("cells", "value"), [(slice(None), 2147483647), (2, -1e6), (7, 9999)])
def test_one_corrupt_row_is_named_and_does_no_harm(cells, value):
    X, y = load_wine(return_X_y=True, as_frame=True)
    train, labels, asked, truth = X[::2].copy(), y[::2], X[1::2], y[1::2]
    column = np.ravel(X.columns[cells])[0]

    def scores():
        classifier = MultiTaskClassifier().fit(train, labels)
        search = SearchMetric(von_neumann=0, form="whitening").fit(train, labels)
        return np.array([classifier.score(asked, truth), Scorer("map")(search, asked, truth)])

    clean, spreads = scores(), Preprocessor().fit(train).scale_
    train.iloc[7, cells] = value
    with pytest.warns(CorruptValueWarning, match=f"row 7, column '{column}'"):
        assert (scores() > clean - 0.04).all()
    np.testing.assert_allclose(Preprocessor().fit(train).scale_, spreads, rtol=0.05)


@pytest.mark.parametrize("size", [12, 40, 200])
def test_skewed_and_sparse_columns_are_not_corrupt(rng, size):
    pixels = np.where(rng.random((200, 40)) < 0.03, 1, 1e-5 * rng.random((200, 40)))
    assert not corrupt_cells(np.hstack([pixels, rng.random((200, 60))])[:size]).any()
    skewed = np.exp(2 * rng.normal(size=(200, 40)))
    sparse = np.where(rng.random((200, 40)) < 0.04, skewed, 0)
    assert not corrupt_cells(np.hstack([skewed, sparse, rng.standard_t(3, (200, 40))])[:size]).any()


@pytest.mark.parametrize("kind", ["skewed", "one of many", "band", "two that interact"])
def test_it_keeps_up_with_a_forest_on_a_forests_own_ground(rng, kind):
    X = rng.normal(size=(1200, {"skewed": 8, "one of many": 80}.get(kind, 12)))
    if kind == "skewed":
        y = rng.integers(3, size=1200)
        X = np.exp(2 * (rng.normal(size=(3, 8))[y] + X))
    else:
        y = {"one of many": X[:, 5] > 0, "band": abs(X[:, 3]) < 0.67}.get(
            kind, X[:, 0] * X[:, 1] > 0
        )
    task = np.arange(1200) % 4
    forest = RandomForestClassifier(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:])
    assert fit(X[:200], y[:200], task[:200]).score(np.c_[task, X][200:], y[200:]) > forest - 0.03
