"""Applies scikit-learn's scorers to predictions that a model made before.

A scorer takes an estimator, not predictions. So it is handed a stand-in that returns the stored
answers, which lets any scorer be computed later without a refit. Where a score is undefined, such
as recall without positive rows, the reason is given in words in place of a misleading 0.
"""

from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from mtml.numerics.linalg import Array
from mtml.selection.held_out import HeldOut

ONE_CLASS = "a task has one class only"
_HUGE = 1e300


def if_defined(scorer: Any, held: HeldOut) -> float | str:
    """The scorer's value on one task's rows, or in words why it has none."""
    if held.n_classes < 2:
        return ONE_CLASS
    value, lacking = replay(scorer, held), np.setdiff1d(np.arange(held.n_classes), held.labels)
    if len(lacking) and not np.isnan(value):
        # There scikit-learn may answer 0 to any prediction, such as for recall without positives.
        wrong = np.full_like(held.labels, lacking[0])
        best, worst = (replay(scorer, held.with_answers(sure)) for sure in (held.labels, wrong))
        value = value if best > worst else np.nan
    if not np.isnan(value):
        return value
    if held.n_classes > 2 and _is_for_two_classes(scorer):
        return "a task has more than two classes (roc_auc_ovr and f1_macro take more)"
    if len(lacking):
        return "a task's test rows lack a class"
    return "a task's predictions leave it undefined"


def of_numbers(scorer: Any, held: HeldOut) -> float | str:
    """A regression scorer's value on one task's rows, or in words why it has none."""
    X = held.labels[:, None]
    try:
        value = scorer(_ReplayNumbers(held.predicted), X, held.labels)
        # Such as R², for which scikit-learn answers 0 where the outcome does not vary.
        is_relative = scorer(_ReplayNumbers(held.labels), X, held.labels) != 0
    except ValueError:
        return "an outcome or a prediction is outside the range that it allows"
    if is_relative and not np.ptp(held.labels):
        return "a task's test rows all have one outcome"
    return float(value)


@cache
def _is_for_two_classes(scorer: Any) -> bool:
    three = np.arange(3)
    return bool(np.isnan(replay(scorer, HeldOut(three, three, three, 3, True).with_answers(three))))


def replay(scorer: Any, held: HeldOut) -> float:
    try:
        return float(scorer(_Replay(held), held.labels[:, None], held.labels))
    except ValueError:
        return np.nan


class _ReplayNumbers(RegressorMixin, BaseEstimator):
    def __init__(self, predicted: Array) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> Array:
        return self.predicted


class _Replay(ClassifierMixin, BaseEstimator):
    """Gives a scorer the answers that a model has given before."""

    def __init__(self, held: Any) -> None:
        self.held, self.classes_ = held, np.arange(held.n_classes)

    def predict(self, X: Any) -> Array:
        return self.held.predicted

    @available_if(lambda self: self.held.probabilities is not None)
    def predict_proba(self, X: Any) -> Array:
        return self.held.probabilities

    @available_if(lambda self: self.held.decisions is not None)
    def decision_function(self, X: Any) -> Array:
        decisions = self.held.decisions.clip(-_HUGE, _HUGE)
        return decisions[:, 1] - decisions[:, 0] if self.held.n_classes == 2 else decisions
