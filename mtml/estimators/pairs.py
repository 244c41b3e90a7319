"""Distances within pairs of rows, and the decision whether a pair is of one class."""

from abc import abstractmethod
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mtml.data.examples import positions_by
from mtml.data.tasks import UNKNOWN, listing, pair_sides, split_task_column
from mtml.estimators.base import Estimator
from mtml.estimators.parameters import NONE, SHARE, check_parameters
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array


class PairDecisions:
    """All that follows from `pair_distance`. `task` and `common` are as there."""

    threshold_: float | None

    @abstractmethod
    def pair_distance(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array: ...

    def pair_score(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array:
        """Minus the distance: higher for a pair that is more alike."""
        return -self.pair_distance(pairs, task, common=common)

    def calibrate_threshold(
        self,
        pairs: Any,
        same: Any,
        task: Any = None,
        *,
        common: bool = False,
        false_accept_rate: float | None = None,
    ) -> Self:
        """Set `threshold_` from pairs that the fit has not seen.

        `same` is True or 1 for a pair of one class, and else False, 0 or -1. The threshold gives
        the best accuracy, or accepts on average at most `false_accept_rate` of the new pairs of
        two classes, if those are drawn like these.
        """
        rate = {"false_accept_rate": false_accept_rate}
        check_parameters("calibrate_threshold", rate, dict.fromkeys(rate, SHARE | NONE))
        distances, same = self.pair_distance(pairs, task, common=common), np.asarray(same)
        if same.shape != distances.shape or not np.isin(same, (-1, 0, 1)).all():
            raise InputError(
                f"same must be True or False (or 1 and -1) for each of the {len(distances)} pairs."
            )
        near, far = np.sort(distances[same == 1]), np.sort(distances[same != 1])
        if not (len(near) and len(far)):
            raise InputError(
                f"All pairs are of {'one class' if len(near) else 'two classes'}. A threshold "
                "needs both kinds: add pairs of the other."
            )
        self.threshold_ = (
            _for_rate(far, false_accept_rate) if false_accept_rate else _most_accurate(near, far)
        )
        return self

    def predict_pairs(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array:
        """Whether each pair is nearer than `threshold_`, and so taken to be of one class."""
        if (threshold := getattr(self, "threshold_", None)) is None:
            raise InputError("The model has no threshold yet. Call calibrate_threshold first.")
        return self.pair_distance(pairs, task, common=common) < threshold


def _most_accurate(near: Array, far: Array) -> float:
    edges = np.union1d(near, far)
    edges = np.concatenate([[0], (edges[:-1] + edges[1:]) / 2, [np.nextafter(edges[-1], np.inf)]])
    return float(edges[np.argmax(np.searchsorted(near, edges) - np.searchsorted(far, edges))])


def _for_rate(far: Array, rate: float) -> float:
    """A new distance falls below the kth of n with a chance of k / (n + 1)."""
    if not (k := int(rate * (len(far) + 1) * (1 + 1e-12))):
        raise InputError(
            f"A false-accept rate of {rate:g} needs at least {np.ceil(1 / rate) - 1:,.0f} pairs of "
            f"two classes, and there are {len(far):,}. Give more pairs, or a higher rate."
        )
    return float(far[k - 1])


class Embedder(PairDecisions, Estimator):
    """An estimator whose distances are Euclidean after `_embed`."""

    @abstractmethod
    def _embed(self, rows: Array, task: int) -> Array: ...

    def pair_distance(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array:
        """The learned distance, not squared, within each pair.

        `pairs` is an array (n, 2, d) of feature vectors of one `task`. Or its rows have their task
        column, or it is two DataFrames like X: rows of two tasks are then measured by the common
        metric. With `common`, all are.
        """
        check_is_fitted(self)
        first, second, tasks = self._read_pairs(pairs, task, common)
        distances = np.empty(len(tasks))
        for code, own in positions_by(tasks):
            distances[own] = self._between(first[own], second[own], code)
        return distances

    def get_metric(self, task: Any = None, *, common: bool = False) -> Any:
        """The distance as a function ``(u, v, squared=False)``, which no later fit changes."""
        return partial(_distance, copy(self), self._one_task(task, common))

    def _between(self, first: Array, second: Array, task: int) -> Array:
        return np.linalg.norm(self._embed(first, task) - self._embed(second, task), axis=1)

    def _read_pairs(self, pairs: Any, task: Any, common: bool) -> tuple[Array, Array, Array]:
        """Each side's features, and the code of the metric for each pair."""
        width = self.n_features_in_ - (self.task_column is not None)
        sides = pair_sides(pairs, (width, self.n_features_in_))
        has_tasks = self.task_column is not None and sides[0].shape[1] > width
        (first, own), (second, other) = (
            self._read_side(side)
            if has_tasks or width == self.n_features_in_
            else split_task_column(side, None)
            for side in sides
        )
        if task is not None or common or not has_tasks:
            return first, second, np.full(len(first), self._one_task(task, common))
        own, other = self._task_codes(own), self._task_codes(other)
        return first, second, np.where(own == other, own, UNKNOWN)

    def _read_side(self, side: Any) -> tuple[Array, Array]:
        """An array of pairs has no column names to give."""
        if hasattr(side, "columns"):
            return self._read(side, reset=False)
        column = self.task_column
        if isinstance(column, str):
            column = self.feature_names_in_.tolist().index(column)
        return split_task_column(side, column)

    def _one_task(self, task: Any, common: bool = False) -> int:
        check_is_fitted(self)
        if common:
            return 0 if self.task_column is None else UNKNOWN
        if task is not None:
            whole = isinstance(task, float) and task.is_integer()
            return int(self._task_codes(np.array([int(task) if whole else task]))[0])
        if len(self.tasks_) > 1:
            raise InputError(
                "Name a task with task=, or pass common=True. "
                f"The model has {listing(self.tasks_)}."
            )
        return 0


def _distance(model: Embedder, task: int, u: Any, v: Any, squared: bool = False) -> float:
    first, second = np.array([[u], [v]], dtype=float)
    return float(model._between(first, second, task)[0] ** (1 + squared))
