import numpy as np
import pytest

from mtml.ensemble.calibration import class_distances, fit_distance_power, graded_votes
from mtml.estimators.euclidean import EuclideanNeighbors


def test_the_nearest_class_is_the_most_probable_and_an_absent_one_impossible():
    rows = [["a", 1], ["a", 2], ["a", 4], ["b", 0], ["b", 1]]
    model = EuclideanNeighbors(task_column=0).fit(rows, [2, 2, 0, 1, 0])
    by_class = class_distances(model, [["a", 0], ["b", 0]])
    np.testing.assert_allclose(graded_votes(by_class, 1), [[0.2, 0, 0.8], [0, 1, 0]], atol=1e-12)


def test_the_power_behind_drawn_labels_is_recovered():
    rng = np.random.default_rng(0)
    by_class = rng.uniform(1, 2, size=(20_000, 3))
    weights = by_class**-6.0
    thresholds = np.cumsum(weights / weights.sum(axis=1, keepdims=True), axis=1)
    labels = (rng.random((len(by_class), 1)) > thresholds).sum(axis=1)
    assert fit_distance_power(by_class, labels) == pytest.approx(6, rel=0.05)


def test_a_few_rows_without_an_error_do_not_imply_certainty():
    by_class = np.tile([1.0, 2.0], (8, 1))
    shares = graded_votes(by_class, fit_distance_power(by_class, np.zeros(8, dtype=int)))
    assert shares[0, 0] == pytest.approx(0.95, abs=1e-3)
