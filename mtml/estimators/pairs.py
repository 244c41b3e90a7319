"""Distances within pairs of rows, and the decision whether a pair is of one class."""

from abc import abstractmethod
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mtml.data.examples import positions_by
from mtml.data.frames import as_frame
from mtml.data.tasks import UNKNOWN, listing, pair_sides, split_task_column, task_column_in
from mtml.estimators.base import Estimator
from mtml.estimators.parameters import NONE, SHARE, check_parameters
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array


class PairDecisions:
    """Scores and decisions for pairs, for any class that implements `pair_distance`."""

    threshold_: float | None

    @abstractmethod
    def pair_distance(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array: ...

    def pair_score(self, pairs: Any, task: Any = None, *, common: bool = False) -> Array:
        """Score how alike the two rows of each pair are.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_columns), or a tuple of two tables
            The two rows of each pair. Two tables are paired row by row. If the rows have their task
            column, a pair of rows from two tasks is measured by the common metric.
        task : str or int, optional
            The task whose metric measures all pairs. It is needed if the model has several tasks
            and the rows have no task column.
        common : bool, default=False
            Whether the common metric measures all pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            Minus the distances, so that a higher score means more alike.
        """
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
        """Set `threshold_`, the distance below which a pair is taken to be of one class.

        Use pairs that the fit has not seen.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_columns), or a tuple of two tables
            The two rows of each pair. Two tables are paired row by row. If the rows have their task
            column, a pair of rows from two tasks is measured by the common metric.
        same : array-like of shape (n_pairs,)
            True or 1 for a pair of one class, and otherwise False, 0 or -1.
        task : str or int, optional
            The task whose metric measures all pairs. It is needed if the model has several tasks
            and the rows have no task column.
        common : bool, default=False
            Whether the common metric measures all pairs.
        false_accept_rate : float, optional
            The share of new pairs of two classes that may be accepted, on average, if they are
            drawn like these. Without it, the threshold is the most accurate one.

        Returns
        -------
        self
            The model, with its threshold.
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
        """Decide whether the two rows of each pair are of one class.

        Call `calibrate_threshold` first.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_columns), or a tuple of two tables
            The two rows of each pair. Two tables are paired row by row. If the rows have their task
            column, a pair of rows from two tasks is measured by the common metric.
        task : str or int, optional
            The task whose metric measures all pairs. It is needed if the model has several tasks
            and the rows have no task column.
        common : bool, default=False
            Whether the common metric measures all pairs.

        Returns
        -------
        ndarray of bool of shape (n_pairs,)
            Whether each pair is nearer than `threshold_`.
        """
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
        """Measure the learned distance between the two rows of each pair.

        Parameters
        ----------
        pairs : array-like of shape (n_pairs, 2, n_columns), or a tuple of two tables
            The two rows of each pair. Two tables are paired row by row. If the rows have their task
            column, a pair of rows from two tasks is measured by the common metric.
        task : str or int, optional
            The task whose metric measures all pairs. It is needed if the model has several tasks
            and the rows have no task column.
        common : bool, default=False
            Whether the common metric measures all pairs.

        Returns
        -------
        ndarray of shape (n_pairs,)
            The distances, not squared.
        """
        check_is_fitted(self)
        first, second, tasks = self._read_pairs(pairs, task, common)
        distances = np.empty(len(tasks))
        for code, own in positions_by(tasks):
            distances[own] = self._between(first[own], second[own], code)
        return distances

    def get_metric(self, task: Any = None, *, common: bool = False) -> Any:
        """Give one task's distance as a function, for SciPy or scikit-learn.

        Parameters
        ----------
        task : str or int, optional
            The task. A model with one task does not need it.
        common : bool, default=False
            Whether to give the common metric in place of a task's.

        Returns
        -------
        callable
            ``distance(u, v, squared=False)`` for two vectors of features. A later fit does not
            change it.
        """
        return partial(_distance, copy(self), self._one_task(task, common))

    def _between(self, first: Array, second: Array, task: int) -> Array:
        return np.linalg.norm(self._embed(first, task) - self._embed(second, task), axis=1)

    def _read_pairs(self, pairs: Any, task: Any, common: bool) -> tuple[Array, Array, Array]:
        """Each side's features, and the code of the metric for each pair."""
        width = self.n_features_in_ if self.task_column is None else self.n_features_in_ - 1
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
        if as_frame(side) is not None:
            return self._read(side, reset=False)
        return split_task_column(side, task_column_in(side, self))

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
    distance = float(model._between(first, second, task)[0])
    return distance**2 if squared else distance
