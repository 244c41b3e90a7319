import numpy as np
import pytest
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from mtml import LMNN, MultiTaskLMNN, MultiTaskLMNNCV, TaskStratifiedKFold
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.solver.divergences import Frobenius, VonNeumann

pytestmark = pytest.mark.filterwarnings("error")


def sites(seed, rows_per_class, *, related):
    """Four tasks with two telling features of eight: the same two, or each its own."""
    random = np.random.default_rng(seed)
    task, y = np.divmod(np.arange(12 * rows_per_class) % 12, 3)
    X = 2 * random.normal(size=(len(y), 8))
    for axis in (0, 1):
        columns = axis + (0 * task if related else 2 * task)
        X[np.arange(len(y)), columns] = 0.4 * random.normal(size=len(y)) + 2 * (y == axis)
    return np.column_stack([task, X]), y


def error(model, related, rows_per_class, scale=1.0):
    units = np.array([1] + [scale] * 8)
    (X, y), (X_test, y_test) = (
        sites(0, rows_per_class, related=related),
        sites(1, 100, related=related),
    )
    return 1 - model.fit(X * units, y).score(X_test * units, y_test)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize(
    "divergence", ["von_neumann", pytest.param("frobenius", marks=pytest.mark.slow)]
)
def test_sharing_helps_related_tasks_at_any_scale(divergence, scale):
    tuned = MultiTaskLMNNCV(divergence=divergence, task_column=0)
    assert error(tuned, True, 5, scale) < error(EuclideanNeighbors(task_column=0), True, 5) / 3


def test_unrelated_tasks_are_not_harmed():
    rivals = [error(kind(task_column=0), False, 10) for kind in (LMNN, EuclideanNeighbors)]
    assert error(MultiTaskLMNNCV(task_column=0), False, 10) < min(rivals) + 0.03


def test_two_rows_per_class_are_enough():
    assert error(MultiTaskLMNNCV(task_column=0), True, 2) < error(
        EuclideanNeighbors(task_column=0), True, 2
    )


def test_scores_match_a_plain_grid_search_with_groups():
    X, y = sites(0, 6, related=True)
    groups, shared = np.arange(len(y)) // 12, {"cv": GroupKFold(3), "scoring": "f1_macro"}
    tuned = MultiTaskLMNNCV(gammas=[1e3], gamma0s=[1e8, 1.0], task_column=0, **shared)
    search = GridSearchCV(MultiTaskLMNN(gamma=1e3, task_column=0), {"gamma0": [1e8, 1.0]}, **shared)
    np.testing.assert_allclose(
        tuned.fit(X, y, groups).cv_results_["mean_test_score"],
        search.fit(X, y, groups=groups).cv_results_["mean_test_score"],
        atol=0.02,
    )
    assert (tuned.gamma_, tuned.gamma0_) == (1e3, 1.0)


def test_the_default_score_weighs_a_rare_class_like_the_others():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1], [57, 3])
    X = random.normal(size=(60, 2))
    folds = TaskStratifiedKFold(3)
    tuned = MultiTaskLMNNCV(gammas=[1e9], gamma0s=[1e9], cv=folds).fit(X, y)
    recalls = [
        recall_score(
            y[test], EuclideanNeighbors().fit(X[train], y[train]).predict(X[test]), average="macro"
        )
        for train, test in folds.split(X, y)
    ]
    assert tuned.best_score_ == pytest.approx(np.mean(recalls))
    assert tuned.best_score_ < 0.7


@pytest.mark.parametrize(("name", "kind"), [("frobenius", Frobenius), ("von_neumann", VonNeumann)])
def test_a_divergence_is_tuned_alike_by_name_and_as_an_object(name, kind):
    X, y = sites(0, 3, related=True)
    first, second = (
        MultiTaskLMNNCV(divergence=divergence, gamma0s=[1], cv=2, task_column=0).fit(X, y)
        for divergence in (name, kind())
    )
    np.testing.assert_equal(first.cv_results_, second.cv_results_)


def test_folds_hold_every_task_and_class_and_keep_groups_whole():
    X, y = sites(0, 6, related=True)
    splitter = TaskStratifiedKFold(3, task_column=0, shuffle=True, random_state=0)
    groups = np.arange(len(y)) % 24
    for _, test in splitter.split(X, y):
        assert np.bincount(3 * X[test, 0].astype(int) + y[test]).tolist() == [2] * 12
    for train, test in splitter.split(X, y, groups):
        assert not set(groups[train]) & set(groups[test])
        assert len(set(zip(X[train, 0], y[train], strict=True))) == 12
