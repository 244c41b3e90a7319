"""A split's rows made ready for an estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from mtml.estimators.preprocessing import Preprocessor
from mtml.experiments.dataset import Dataset
from mtml.experiments.method import Method
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import Split


@dataclass(frozen=True)
class Rows:
    """Features with the task's code as the last column, and the labels' codes."""

    X: np.ndarray
    y: np.ndarray

    @property
    def features(self) -> np.ndarray:
        return self.X[:, :-1]

    @property
    def task(self) -> np.ndarray:
        return self.X[:, -1].astype(int)

    def for_method(self, method: Method) -> np.ndarray:
        """The columns that the method's estimator expects."""
        return self.X if method.multi_task else self.features


def make_preprocessor(protocol: Protocol) -> Preprocessor:
    """The protocol's preprocessing, unfitted, for rows whose last column is the task."""
    return Preprocessor(
        task_column=-1,
        standardize=protocol.standardize,
        center_tasks=protocol.center_tasks,
        l2_normalize=protocol.normalize,
        pca=protocol.pca,
    )


def coded(dataset: Dataset, lines: np.ndarray) -> np.ndarray:
    return np.column_stack([dataset.X[lines], dataset.task_codes[lines]])


def prepared(dataset: Dataset, lines: np.ndarray, preprocessor: Preprocessor) -> Rows:
    return Rows(preprocessor.transform(coded(dataset, lines)), dataset.label_codes[lines])


def prepare(dataset: Dataset, protocol: Protocol, split: Split) -> tuple[Rows, Rows]:
    """A split's training and test rows, preprocessed by what the training rows alone show."""
    preprocessor = make_preprocessor(protocol).fit(coded(dataset, split.train))
    return prepared(dataset, split.train, preprocessor), prepared(dataset, split.test, preprocessor)


def fit_arguments(estimator: Any, groups: Any) -> dict[str, Any]:
    """`groups`, if there are any and the estimator takes them."""
    return (
        {"groups": groups} if groups is not None and has_fit_parameter(estimator, "groups") else {}
    )
