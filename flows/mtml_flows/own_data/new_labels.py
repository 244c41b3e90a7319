"""Reads a table for `check`, `compare` and `suggest`: its prepared rows, with any labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from mtml.data.examples import codes
from mtml.selection.scores import row_weights
from mtml_storage.models import TableModel
from mtml_storage.tables.cells import read_numbers
from mtml_storage.tables.labelled import are_labels
from mtml_storage.tables.names import match_value
from mtml_storage.tables.new_rows import Rows, RowStream


@dataclass(frozen=True, eq=False, kw_only=True)
class NewRows:
    """Each field has one entry for each row."""

    #: The preprocessed features, and then the task's code.
    prepared: np.ndarray
    #: In the model's spelling, if it has them. So are the labels.
    tasks: np.ndarray
    labels: np.ndarray
    has_label: np.ndarray
    has_values: np.ndarray
    #: Empty where the table names none.
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(**{f.name: getattr(self, f.name)[chosen] for f in fields(self)})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{n: np.concatenate([getattr(part, n) for part in parts]) for n in names})


def read_batches(model: TableModel, stream: RowStream) -> Iterator[NewRows]:
    """The model must accept unknown tasks. Their rows get the code UNKNOWN."""
    return (new_rows(model, rows) for rows in stream)


def new_rows(model: TableModel, rows: Rows) -> NewRows:
    labels, has_label = _labels(model, rows)
    return NewRows(
        prepared=model.prepare(rows.X, rows.tasks),
        tasks=_respelled(rows.tasks, model.tasks),
        labels=labels,
        has_label=has_label,
        has_values=~np.isnan(rows.X).all(axis=1),
        groups=rows.texts(model.schema.group),
    )


def losses(model: TableModel, rows: NewRows) -> np.ndarray:
    """Each labelled row's squared error or, for classes, 1 if it is wrong and else 0."""
    predicted = model.classify(rows.prepared)
    if model.schema.is_numeric:
        return np.square(predicted - rows.labels)
    return (predicted != rows.labels).astype(float)


def error_weights(tasks: np.ndarray, labels: np.ndarray, *, balanced: bool) -> np.ndarray:
    """What each row counts in the mean of the tasks' errors."""
    return row_weights(tasks, labels if balanced else np.zeros(len(tasks)), balanced=balanced)


def is_balanced(model: TableModel) -> bool:
    """Whether the model was fitted to let all classes count alike."""
    return getattr(model.estimator, "class_weight", None) == "balanced"


def group_codes(groups: np.ndarray) -> np.ndarray:
    """A row without a group is one of its own."""
    return codes(np.where(groups == "", -1 - np.arange(len(groups)), codes(groups)))


def _labels(model: TableModel, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and which rows have one."""
    schema = model.schema
    if schema.label not in rows.positions:
        return np.full(len(rows.X), np.nan), np.zeros(len(rows.X), bool)
    if schema.outcome:
        outcomes = read_numbers(rows.cells(schema.label), rows.source, schema.outcome.unit).values
        return outcomes, ~np.isnan(outcomes)
    classes = model.text_classes.tolist()
    labels = _respelled(rows.values(schema.label), classes)
    return labels, are_labels(labels, classes)


def _respelled(texts: np.ndarray, known: Sequence[str]) -> np.ndarray:
    distinct, inverse = np.unique(texts, return_inverse=True)
    exact = set(known)
    for at, text in enumerate(distinct := distinct.astype(object)):
        if text and text not in exact and (code := match_value(text, known)) is not None:
            distinct[at] = known[code]
    return distinct[inverse]
