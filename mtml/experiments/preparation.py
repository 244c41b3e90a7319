"""A split's rows made ready for an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from mtml.data.examples import Examples
from mtml.estimators.preprocessing import Preprocessor
from mtml.experiments.method import Method
from mtml.experiments.protocol import Protocol


def make_preprocessor(protocol: Protocol) -> Preprocessor:
    """The protocol's preprocessing, unfitted, for rows whose last column is the task."""
    return Preprocessor(
        task_column=-1,
        standardize=protocol.standardize,
        center_tasks=protocol.center_tasks,
        l2_normalize=protocol.normalize,
        pca=protocol.pca,
    )


def leaves_scales_to(method: Method, pca: float | None) -> bool:
    """Whether standardising is skipped, so that a method scales by the rule that it has in Python.

    Principal axes depend on the scales, so before them the columns are standardised all the same.
    """
    return method.scales_columns and pca is None


def prepared(examples: Examples, preprocessor: Preprocessor) -> Examples:
    return examples.with_rows(preprocessor.transform(examples.with_task_column)[:, :-1])


def prepare(
    training: Examples, held_out: Examples, protocol: Protocol
) -> tuple[Examples, Examples]:
    """Both parts of a split, preprocessed by what the training rows alone show."""
    preprocessor = make_preprocessor(protocol).fit(training.with_task_column, training.labels)
    return prepared(training, preprocessor), prepared(held_out, preprocessor)


def followed_by(labelled: Examples, unlabelled: Examples | None) -> Examples:
    """The rows of both. Their codes go together already, so a group may span the two."""
    if unlabelled is None:
        return labelled
    names = ["rows", "labels", "tasks", *["groups"] * (labelled.groups is not None)]
    columns: dict[str, Any] = {
        n: np.concatenate([getattr(labelled, n), getattr(unlabelled, n)]) for n in names
    }
    return replace(labelled, **columns, n_tasks=unlabelled.n_tasks, source_positions=None)


def prepared_beside(unlabelled: Examples, preprocessor: Preprocessor) -> Examples:
    """Preprocess rows by what the labelled ones show. Only a task that has none adds its mean."""
    return prepared(unlabelled, preprocessor.add_task(unlabelled.with_task_column))


def estimator_input(examples: Examples, method: Method) -> np.ndarray:
    """The features, with the task's code as the last column if the method takes it."""
    return examples.with_task_column if method.multi_task else examples.rows


def fit_arguments(estimator: Any, groups: Any) -> dict[str, Any]:
    """`groups`, if there are any and the estimator takes them."""
    return (
        {"groups": groups} if groups is not None and has_fit_parameter(estimator, "groups") else {}
    )
