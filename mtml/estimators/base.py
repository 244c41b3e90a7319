"""The edge of every estimator: parameters, X and y are checked here, once."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mtml.data.examples import Examples
from mtml.data.frames import as_frame
from mtml.data.tasks import (
    UNKNOWN,
    TaskColumn,
    listing,
    remember_task_position,
    split_task_column,
    task_column_in,
    task_positions,
)
from mtml.data.unlabelled import Given, is_missing
from mtml.estimators.parameters import Allowed, check_parameters
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array
from mtml.selection import PREDICTION_PARAMETERS
from mtml.solver.certificate import Certificate

# So many distinct numbers, with so few rows each, are more likely measurements than classes.
_MANY_CLASSES, _FEW_ROWS = 50, 2


def _proven(name: str) -> Any:
    def read(self: "Estimator") -> Any:
        if (value := getattr(self.certificate_, name)) is None:
            raise AttributeError(f"{type(self).__name__} keeps no {name}.")
        return value

    return property(read)


class Estimator(BaseEstimator):
    """A subclass without the parameter `task_column` has one task."""

    task_column: TaskColumn = None
    #: Parameters whose change needs no new fit.
    _read_when_predicting: ClassVar[frozenset[str]] = PREDICTION_PARAMETERS
    #: Parameters that may take other values than `mtml.estimators.parameters` says.
    _allowed: ClassVar[Mapping[str, Allowed]] = {}
    #: Whether `fit` takes rows whose label is missing.
    learns_from_unlabelled: ClassVar[bool] = False

    certificate_: Certificate
    objective_ = _proven("objective")
    lower_bound_ = _proven("lower_bound")
    duality_gap_ = _proven("gap")
    history_ = _proven("history")

    @property
    def n_iter_(self) -> int:
        """The solver's rounds or steps."""
        return self.certificate_.n_iter if hasattr(self, "certificate_") else self.steps_

    steps_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, self.get_params(deep=False), self._allowed)

    def _certify(self, certificate: Certificate) -> None:
        self.certificate_ = certificate
        certificate.warn_if_short(type(self).__name__)

    def _read(self, X: Any, *, reset: bool) -> tuple[Array, Array]:
        """The features, and each row's task as it is named. With `reset`, a fit begins."""
        if reset:
            self._check_parameters()
            self.__dict__.pop("threshold_", None)  # It was for the last fit's distances.
            remember_task_position(self, X)
        elif as_frame(X) is not None:
            validate_data(self, X, reset=False, skip_check_array=True)
            return split_task_column(X, self.task_column)
        features, tasks = split_task_column(X, task_column_in(X, self))
        if reset or not self._is_array_as_in_fit(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return features, tasks

    def _is_array_as_in_fit(self, X: Any) -> bool:
        """Whether scikit-learn's check of the columns, which is slow for one row, would pass."""
        fitted = vars(self)
        is_as_wide = isinstance(X, np.ndarray) and X.shape[1:] == (fitted.get("n_features_in_"),)
        return is_as_wide and "feature_names_in_" not in fitted

    def _read_examples(self, X: Any, y: Any) -> Examples:
        """Begin a fit: check everything, and set `classes_` and `tasks_`."""
        return self._coded_examples(Given(*self._read(X, reset=True), y))

    def _coded_examples(self, given: Given) -> Examples:
        rows, tasks, y, *_ = given
        self.classes_, labels = np.unique(self._read_labels(rows, y), return_inverse=True)
        self.tasks_, tasks = np.unique(tasks, return_inverse=True)
        return Examples(rows, labels, tasks, len(self.classes_), len(self.tasks_))

    def _read_labels(self, rows: Array, y: Any) -> Array:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        labels = column_or_1d(y, warn=True)
        check_consistent_length(rows, labels)
        if labels.dtype.kind in "Of":
            for row, label in enumerate(labels.tolist()):
                if is_missing(label) or label in (np.inf, -np.inf):
                    raise InputError(
                        f"y has no label in row {row} (NaN, None or infinity). Drop such rows. "
                        "Only MultiTaskClassifier learns from rows whose label is NaN or None."
                    )
        with warnings.catch_warnings():
            # Few rows per class are the usual case here.
            warnings.filterwarnings("ignore", "The number of unique classes")
            check_classification_targets(labels)
        _warn_if_continuous(labels)
        return labels

    def _read_queries(self, X: Any, common: bool = False) -> tuple[Array, Array]:
        """The features, and each row's position in `tasks_`, or with `common` UNKNOWN."""
        if not (hasattr(self, "__sklearn_is_fitted__") and self.__sklearn_is_fitted__()):
            check_is_fitted(self)  # It builds the tags first, which takes long.
        features, tasks = self._read(X, reset=False)
        if common and self.task_column is not None:
            return features, np.full(len(tasks), UNKNOWN)
        return features, self._task_codes(tasks)

    def _task_codes(self, tasks: Array) -> Array:
        positions = task_positions(tasks, self.tasks_)
        if getattr(self, "unknown_task", "") != "common" and UNKNOWN in positions:
            raise InputError(
                f"Unknown task {listing(np.unique(tasks[positions == UNKNOWN]))}: the model was "
                f"fitted on {listing(self.tasks_)}. Fall back to the common metric with "
                "unknown_task='common', or fit the task with add_task. In cross-validation, "
                "mtml.TaskStratifiedKFold keeps every task in every fold."
            )
        return positions


def _warn_if_continuous(labels: Array) -> None:
    sizes = np.unique(labels, return_counts=True)[1]
    if len(sizes) <= _MANY_CLASSES or np.median(sizes) >= _FEW_ROWS:
        return
    try:
        labels.astype(float)
    except ValueError:
        return
    warnings.warn(
        f"y looks continuous: its {len(labels):,} rows hold {len(sizes):,} different numbers, and "
        "each is learned as a class. If they are measurements, cut them into a few classes first.",
        stacklevel=5,
    )
