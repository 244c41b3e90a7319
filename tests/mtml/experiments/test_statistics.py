import numpy as np
import pytest
from scipy import stats

from mtml.experiments.statistics import (
    mean_interval,
    nemenyi_distance,
    paired_test,
    ranking_points,
    relative_deviations,
)

A, B = np.random.default_rng(0).normal([[0.2], [0.25]], 0.05, size=(2, 12))


def test_the_plain_test_is_scipys():
    expected = stats.ttest_rel(A, B)
    low, high = expected.confidence_interval()
    assert paired_test(A, B) == pytest.approx(((low + high) / 2, (high - low) / 2, expected.pvalue))


def test_the_correction_keeps_false_alarms_at_their_level_on_overlapping_splits():
    # Both "methods" are equally good in the population. Each is scored on thirds of a sample.
    rng = np.random.default_rng(0)
    alarms = np.zeros(2)
    for _ in range(300):
        losses = rng.normal(size=90)
        scores = rng.permuted(np.tile(losses, (30, 1)), axis=1)[:, :30].mean(axis=1)
        alarms += [paired_test(scores, 0 * scores, share).p_value < 0.05 for share in (0, 30 / 60)]
    plain, corrected = alarms / 300
    assert plain > 0.5
    assert 0.01 < corrected < 0.1


def test_missing_values_are_left_out_and_degenerate_samples_give_no_false_certainty():
    assert mean_interval([*A, np.nan]) == mean_interval(A)
    assert paired_test(A, A).p_value == 1
    assert np.isnan(paired_test([0.1], [0.2]).p_value)
    assert np.isnan(mean_interval([])).all()


def test_ranking_gives_a_point_for_a_win_and_half_for_a_draw():
    points = ranking_points({"a": A, "same": A[::-1], "bad": A + B})
    assert points == {"a": 1.5, "same": 1.5, "bad": 0}


def test_a_ratios_interval_covers_the_true_ratio_as_often_as_it_should():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        a, b = [[0.2], [0.25]] * (1 + 0.2 * rng.normal(size=10) + 0.15 * rng.normal(size=(2, 10)))
        _, half_width = mean_interval(relative_deviations(a, b))
        covered += abs(np.log(a.mean() / b.mean() / 0.8)) < half_width
    assert 0.92 < covered / 400 < 0.98


def test_equal_methods_differ_by_nemenyis_distance_one_time_in_twenty():
    ranks = stats.rankdata(np.random.default_rng(0).random((4000, 30, 5)), axis=2).mean(axis=1)
    assert np.mean(np.ptp(ranks, axis=1) > nemenyi_distance(30, 5)) == pytest.approx(
        0.05, abs=0.015
    )
