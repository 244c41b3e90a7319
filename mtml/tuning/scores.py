"""Scores of held-out predictions, for tuning, sweeps and reports alike.

Accuracy and balanced accuracy, averaged over tasks, are both a sum of row weights over the rows
that were predicted right.
"""

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from mtml.examples import codes, count_rows
from mtml.exceptions import InputError
from mtml.linalg import Array


def class_weights(tested: Array, *, balanced: bool) -> Array:
    """What one row counts in its task's score, from the rows tested by task and class."""
    if balanced:
        sizes = tested * np.count_nonzero(tested, axis=-1, keepdims=True)
    else:
        sizes = (tested > 0) * tested.sum(axis=-1, keepdims=True)
    return np.divide(1.0, sizes, out=np.zeros(tested.shape), where=sizes > 0)


def task_errors(wrong: Array, tested: Array, *, balanced: bool) -> Array:
    """Each task's error, from counts by task and class. NaN for a task without rows."""
    with np.errstate(invalid="ignore"):
        if balanced:
            return np.nansum(wrong / tested, axis=-1) / (tested > 0).sum(axis=-1)
        return wrong.sum(axis=-1) / tested.sum(axis=-1)


def row_weights(tasks: Array, labels: Array, *, balanced: bool) -> Array:
    """What each row counts in the mean of the tasks' scores. They add up to 1."""
    tasks, labels = codes(tasks), codes(labels)
    tested = count_rows(tasks, labels, (tasks.max() + 1, labels.max() + 1))
    return class_weights(tested, balanced=balanced)[tasks, labels] / len(tested)


def get_scorer(estimator: Any, scoring: Any) -> Any:
    """A scikit-learn scorer, by its name or as it is."""
    try:
        return check_scoring(estimator, scoring)
    except ValueError:
        raise InputError(
            f"scoring={scoring!r} is not a scorer. Use a name such as 'balanced_accuracy' "
            "(see sklearn.metrics.get_scorer_names), or sklearn.metrics.make_scorer."
        ) from None
