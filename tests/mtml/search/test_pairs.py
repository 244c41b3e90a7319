"""Thresholds, and neighbours and pairs where the conformance tests do not reach."""

import numpy as np
import pytest
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist

from mtml import InputError, MultiTaskLMNN
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.metrics import LowRankMetrics
from mtml_storage import load_model, save_model
from mtml_storage.models import metric_only


def line():
    return EuclideanNeighbors().fit([[0.0], [1.0]], [0, 1])


def apart(distances):
    return np.stack([np.zeros(len(distances)), distances], axis=1)[..., None]


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_is_more_accurate(seed):
    rng = np.random.default_rng(seed)
    same = rng.random(40) < rng.random() * 0.8 + 0.1
    distances = abs(rng.normal(size=40) + ~same).round(1)
    model = line().calibrate_threshold(apart(distances), np.where(same, 1, -1))
    best = max(np.mean((distances <= edge) == same) for edge in [-1, *distances])
    assert np.mean(model.predict_pairs(apart(distances)) == same) == best


def test_new_pairs_are_falsely_accepted_at_the_stated_rate():
    rng, same, model = np.random.default_rng(0), np.arange(40) == 0, line()
    # With uniform distances, a threshold is its own rate.
    rates = [
        model.calibrate_threshold(apart(rng.random(40)), same, false_accept_rate=0.1).threshold_
        for _ in range(300)
    ]
    assert np.mean(rates) == pytest.approx(0.1, abs=0.008)


@pytest.mark.parametrize(
    ("same", "rate", "message"),
    [
        ([1, 1, 1], None, "All pairs are of one class"),
        ([0, 0, 0], 0.5, "All pairs are of two classes"),
        ([1, 0, 0], 0.01, "needs at least 99 pairs of two classes, and there are 2"),
        ([1, 0, 0], 1.5, "between 0 and 1"),
        ([1, 0], None, "each of the 3 pairs"),
        (["yes", "no", "no"], None, "True or False"),
    ],
)
def test_what_gives_no_threshold_is_refused(same, rate, message):
    with pytest.raises(InputError, match=message):
        line().calibrate_threshold(apart([1, 2, 3]), same, false_accept_rate=rate)


def test_a_threshold_is_stored_and_exported_and_ends_with_its_fit(tmp_path):
    model = line().calibrate_threshold(apart([1, 3]), [True, False])
    save_model(metric_only(model), tmp_path / "m.zarr")
    assert load_model(tmp_path / "m.zarr").predict_pairs(apart([1.9, 2.1])).tolist() == [1, 0]
    with pytest.raises(InputError, match="no threshold yet"):
        model.fit([[0.0], [1.0]], [0, 1]).predict_pairs(apart([1]))


def test_a_row_finds_its_copies_but_not_itself():
    distances, found = EuclideanNeighbors().fit(np.zeros((4, 1)), [0, 0, 1, 1]).kneighbors(None, 2)
    assert found.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]] and not distances.any()


@pytest.mark.slow
@pytest.mark.parametrize("n_components", [None, 3])
def test_the_common_space_of_low_rank_metrics_survives_an_export_and_a_new_task(n_components):
    rng, y = np.random.default_rng(0), np.arange(126) % 2
    X = np.column_stack([rng.normal(size=(126, 100)) + y[:, None], np.arange(126) // 6])
    model = MultiTaskLMNN(task_column=-1, gamma=100, gamma0=100, tol=0.1, n_components=n_components)
    space = model.fit(X[6:], y[6:]).transform(X, common=True)
    assert n_components or isinstance(model.metric_set_, LowRankMetrics)
    found = model.kneighbors(X[:6], 4, common=True)[1]
    assert np.array_equal(found, cdist(space[:6], space[6:]).argsort(axis=1)[:, :4])
    assert (y[6:][found] == y[:6, None]).all()
    for other in metric_only(model), model.add_task(X[:6], y[:6]):
        assert np.array_equal(other.transform(X, common=True), space)


@pytest.mark.parametrize("shape", [(10, 5000), (10**8, 1000)])
def test_sparse_rows_past_the_limits_are_refused(shape):
    X = csc_array(shape)
    with pytest.raises(InputError, match=r"too large to make dense.*TruncatedSVD"):
        line().fit(X, [0])
