"""Scores pooled over folds, confidence intervals and paired tests over repeated splits."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from mtml.selection.scores import class_weights, task_errors


class PairedTest(NamedTuple):
    """The mean of ``a - b``, half the width of its 95% interval, and the two-sided p-value."""

    difference: float
    half_width: float
    p_value: float


def pooled_errors(wrong: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """One error for each fold, from counts over (fold, ..., class), with classes counting alike.

    Their mean is the error of all the folds' predictions together. Each differs from it by what
    its fold adds, so a fold that lacks a class or a task adds no false spread.
    """
    all_wrong, all_tested = wrong.sum(axis=0), tested.sum(axis=0)
    surplus = wrong - tested * all_wrong / np.where(all_tested > 0, all_tested, 1)
    added = (surplus * class_weights(all_tested, balanced=True)).sum(axis=-1)
    return task_errors(all_wrong, all_tested, balanced=True) + len(wrong) * added


def mean_interval(
    values: ArrayLike, level: float = 0.95, test_to_train: float = 0.0
) -> tuple[float, float]:
    """The mean and half the width of its t interval, leaving out NaN.

    The width is NaN for fewer than two values. For `test_to_train`, see `paired_test`.
    """
    mean, standard_error, count = _summarise(values, test_to_train)
    if count < 2:
        return mean, np.nan
    return mean, float(stats.t.ppf((1 + level) / 2, count - 1) * standard_error)


def sampling_half_width(share: float, rows_by_task: np.ndarray) -> float:
    """Half the 95% interval of a mean over tasks of a share, which is counted on so many rows.

    This is the interval of Agresti and Coull, for as many rows as give the mean's variance.
    """
    rows = rows_by_task[rows_by_task > 0]
    if not len(rows):
        return np.nan
    effective_rows = len(rows) ** 2 / np.sum(1 / rows)
    adjusted = (share * effective_rows + 2) / (effective_rows + 4)
    return float(1.96 * np.sqrt(adjusted * (1 - adjusted) / (effective_rows + 4)))


def paired_test(a: ArrayLike, b: ArrayLike, test_to_train: float = 0.0) -> PairedTest:
    """Student's paired t-test of two methods' scores on the same splits.

    Splits of one data set overlap, so the plain test finds too many differences. Passing
    ``test_to_train = n_test / n_train`` gives the corrected resampled test of Nadeau and Bengio,
    whose variance is ``(1 / n + test_to_train) * s**2``.
    """
    differences = np.asarray(a, dtype=float) - np.asarray(b, dtype=float)
    mean, standard_error, count = _summarise(differences, test_to_train)
    if count < 2:
        return PairedTest(mean, np.nan, np.nan)
    if standard_error < 1e-15:
        return PairedTest(mean, 0.0, 1.0 if abs(mean) < 1e-15 else 0.0)
    _, half_width = mean_interval(differences, test_to_train=test_to_train)
    return PairedTest(
        mean, half_width, float(2 * stats.t.sf(abs(mean) / standard_error, count - 1))
    )


def ranking_points(
    errors: Mapping[str, ArrayLike], test_to_train: float = 0.0, alpha: float = 0.05
) -> dict[str, float]:
    """For each pair of methods, 1 point to the significantly better one, or 0.5 to each."""
    points = dict.fromkeys(errors, 0.0)
    for first, second in combinations(errors, 2):
        test = paired_test(errors[first], errors[second], test_to_train)
        won = float(test.difference < 0) if test.p_value < alpha else 0.5
        points[first] += won
        points[second] += 1 - won
    return points


def relative_deviations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Values whose mean has the standard error of ``log(mean(a) / mean(b))``: the delta method."""
    return a / a.mean() - b / b.mean()


def nemenyi_distance(n_datasets: int, n_methods: int, alpha: float = 0.05) -> float:
    """By how much two methods' mean ranks must differ."""
    quantile = stats.studentized_range.ppf(1 - alpha, n_methods, np.inf)
    return float(quantile * np.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets)))


def _summarise(values: ArrayLike, test_to_train: float) -> tuple[float, float, int]:
    sample = np.asarray(values, dtype=float).ravel()
    sample = sample[~np.isnan(sample)]
    if len(sample) < 2:
        return (float(sample[0]) if len(sample) else np.nan), np.nan, len(sample)
    variance = sample.var(ddof=1) * (1 / len(sample) + test_to_train)
    return float(sample.mean()), float(np.sqrt(variance)), len(sample)
