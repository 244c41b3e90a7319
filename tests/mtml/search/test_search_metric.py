"""The closed forms against their definitions, and what SearchMetric learns and is tuned on."""

import numpy as np
import pytest
from scipy.linalg import eigh, subspace_angles
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from mtml import LFDA, RCA, ConstrainedMetric, InputError, MultiTaskLMNNCV, Scorer, SearchMetric
from mtml.data.neighbors import bridging_targets
from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split, tuning_splits

PLAIN = {"form": "whitening", "shrinkage": 1.0, "cut": "none", "unit_length": False}


def clouds(seed=0, n=90):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    return rng.normal(size=(n, 4)) * [1, 3, 0.5, 2] + 2 * np.eye(4)[y], y


def test_rca_inverts_the_covariance_within_chunklets():
    X, y = clouds()
    tasks = np.arange(len(y)) // 45
    chunklets = [X[(y == label) & (tasks == task)] for label in range(3) for task in range(2)]
    within = np.mean([np.cov(rows.T) for rows in chunklets], axis=0)
    model = RCA(shrinkage=0, task_column=-1).fit(np.column_stack([X, tasks]), y)
    np.testing.assert_allclose(model.common_metric_, np.linalg.inv(within), atol=1e-9)


def test_lfda_solves_the_papers_eigenproblem():
    X, y = clouds()
    same, distances, n = y[:, None] == y, cdist(X, X), len(y)
    reach = np.sort(np.where(same, distances, np.inf))[:, 7]
    affinity, sizes = np.exp(-(distances**2) / np.outer(reach, reach)), same.sum(axis=1)
    weights = same * affinity / sizes, np.where(same, affinity * (1 / n - 1 / sizes), 1 / n)
    steps = X[:, None] - X
    within, between = (np.einsum("ij,ijk,ijl->kl", w, steps, steps) / 2 for w in weights)
    ratios, axes = (part[..., -2:] for part in eigh(between, within / n))
    found = LFDA(shrinkage=0, n_components=2).fit(X, y).metric_
    np.testing.assert_allclose(found, axes * ratios @ axes.T / n, atol=1e-9)


def test_the_cut_to_the_class_means_is_lda():
    X, y = clouds()
    model = SearchMetric(**PLAIN | {"shrinkage": 0, "cut": "means"}, von_neumann=0).fit(X, y)
    theirs = LinearDiscriminantAnalysis().fit(X, y).scalings_
    assert subspace_angles(model.components_.T, theirs).max() < 1e-7


def test_targets_come_from_other_tasks_where_they_have_the_class():
    X, y = clouds()
    tasks = np.where(y == 2, 0, np.arange(len(y)) % 2)
    able = (y[:, None] == y) & ((tasks[:, None] != tasks) | (y == 2)) & ~np.eye(len(y), dtype=bool)
    expected = np.where(able, cdist(X, X), np.inf).argsort(axis=1)[:, :4]
    assert np.array_equal(bridging_targets(X, y, tasks, 4), expected)


def test_only_targets_across_tasks_bridge_an_offset():
    def shifted(seed):
        rng, y, tasks = np.random.default_rng(seed), np.arange(60) % 3, np.arange(60) // 30
        rows = 0.2 * rng.normal(size=(60, 3)) + np.outer(y, [1, 1, 0]) + np.outer(tasks, [5, 0, 0])
        return np.column_stack([rows, tasks]), y

    within, across = (
        SearchMetric(**PLAIN, von_neumann=0.03, scoring=name, task_column=-1).fit(*shifted(0))
        for name in ("map", "map_across")
    )
    assert Scorer("map_across")(within, *shifted(1)) < 0.7
    assert Scorer("map_across")(across, *shifted(1)) > 0.95
    assert across.duality_gap_ <= 1e-3


@pytest.mark.parametrize(
    "model",
    [
        SearchMetric(scoring="recall@1", form="whitening", cut="none", von_neumann=0),
        MultiTaskLMNNCV(scoring="recall@1", gammas=[1e4], gamma0s=[1e4]),
    ],
    ids=["search", "lmnn"],
)
def test_tuning_never_matches_a_row_with_its_group(model):
    rng, groups = np.random.default_rng(0), np.arange(240) // 4
    X, y = rng.normal(size=(60, 8))[groups], groups % 5  # Copies, whose labels are noise.
    assert model.fit(X, y, groups=groups).best_score_ < 0.45
    assert model.fit(X, y).best_score_ > 0.6


def test_tuning_for_unseen_classes_keeps_the_directions_that_they_need():
    rng, y = np.random.default_rng(0), np.arange(120) % 6
    X = np.eye(12)[y] + 0.25 * rng.normal(size=(120, 12))
    seen, unseen = (
        SearchMetric(**PLAIN | {"cut": None}, von_neumann=0, unseen_classes=flag).fit(X, y)
        for flag in (False, True)
    )
    assert seen.best_params_["cut"] != "none" and unseen.best_params_["cut"] == "none"


@pytest.mark.parametrize(("name", "each"), [("map", 2), ("map", 3), ("map_across", 1)])
def test_the_rows_of_small_classes_are_held_out_beside_a_match(name, each):
    y, tasks = np.arange(40 * each) % 20, np.arange(40 * each) // (20 * each)
    data = Dataset("d", np.zeros((len(y), 1)), y, tasks)
    protocol, keys = Protocol(scoring=name, folds=3), y + 20 * tasks * (name == "map")
    outer = [make_split(data, protocol, 0, repeat) for repeat in range(3)]
    for splits in outer, tuning_splits(data, protocol, np.arange(len(y)), 0):
        assert sorted(np.hstack([test for _, test in splits])) == list(range(len(y)))
        pairs = sum((np.bincount(keys[test]) >= 2).sum() for _, test in splits)
        assert pairs == len(set(keys))


@pytest.mark.parametrize("folds", [3, None])
@pytest.mark.parametrize("own_classes", [False, True])
def test_unseen_classes_and_their_groups_stay_out_of_training_and_tuning(folds, own_classes):
    y, groups = np.arange(324) % 9, np.arange(324) // 18
    tasks = groups % 2
    data = Dataset("d", np.zeros((324, 1)), y + 9 * tasks * own_classes, tasks, groups)
    protocol, tested = Protocol(scoring="map", unseen_classes=True, folds=folds), []
    for repeat in range(3):
        outer = make_split(data, protocol, 0.6, repeat)
        inner = tuning_splits(data, protocol, outer.train, 0)
        assert len(inner) == 3 and np.isin(np.hstack([*map(np.hstack, inner)]), outer.train).all()
        for train, test in outer, *inner:
            assert not any(np.isin(c[test], c[train]).any() for c in (data.y, groups))
        tested += np.unique(data.y[outer.test]).tolist()
    assert sorted(tested) == data.classes


def test_a_quadruplet_orders_two_pairs_and_one_with_a_shared_row_is_a_triplet():
    X = np.array([[0.0, 0], [2, 0], [5, 5], [5, 6]])
    near, far = (
        ConstrainedMetric(gamma0=0.01)
        .fit(X, quadruplets=[[0, 1, 2, 3]])
        .pair_distance(X.reshape(2, 2, 2))
    )
    assert near < far
    kinds = {"triplets": [[0, 1, 2]]}, {"quadruplets": [[0, 1, 0, 2]]}
    np.testing.assert_allclose(*(ConstrainedMetric().fit(X, **kind).metric_ for kind in kinds))
    with pytest.raises(InputError, match="quadruplets"):
        ConstrainedMetric().fit(X, quadruplets=[[0, 1, 2]])
