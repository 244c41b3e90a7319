"""Reads a label column as a numeric outcome, by the rules for any column of numbers."""

from collections.abc import Sequence

import numpy as np

from mtml.data.examples import codes
from mtml.exceptions import InputError
from mtml_storage.tables.cells import read_numbers
from mtml_storage.tables.labelled import Part, locator
from mtml_storage.tables.names import listing, quote
from mtml_storage.tables.schema import Column, Encoder, Schema, TableData
from mtml_storage.tables.values import clean_training_values

#: With fewer different outcomes than this, a column may be in their order by chance.
_FEWEST_OUTCOMES = 15


def outcome_column(parts: Sequence[Part], label: str) -> Column:
    """The label as a column of numbers, with its unit if it has one."""
    units: dict[str, None] = {}
    for part in parts:
        numbers = read_numbers(part.cells(label), part.source)
        if 2 * len(numbers.text) > len(part.batch):
            raise InputError(
                f"{part.source}: {quote(label)} holds text, such as "
                f"{listing(sorted(set(part.texts(label))), 3)}, but the goal regression needs "
                "numbers. Leave the goal out to classify, or give --label another column"
            )
        units |= {numbers.unit: None} if numbers.unit else {}
    if len(units) > 1:
        raise InputError(f"column {label!r} is in {listing(list(units))}; convert it to one unit")
    return Column(label, unit=next(iter(units), ""))


def with_outcomes(parts: list[Part], column: Column, as_is: Sequence[str]) -> list[Part]:
    """Drop the rows whose outcome is a word or a code for no value, or is corrupt."""
    values = outcomes_of(parts, column)[:, None]
    alone = Schema("", None, None, identifier=None, columns=(column,), as_is=tuple(as_is))
    if not np.isnan(values).all():
        for note in clean_training_values(values, alone, locator(parts))[1]:
            parts[0].source.note(note)
    ends = np.cumsum([len(part.batch) for part in parts])
    for part, own in zip(parts, np.split(values[:, 0], ends[:-1]), strict=True):
        part.drop_rows(np.isnan(own), f"without an outcome in {quote(column.name)}")
    if not any(part.batch for part in parts):
        raise InputError(f"the label column {column.name!r} has no number in any row")
    return [part for part in parts if part.batch]


def outcomes_of(parts: Sequence[Part], column: Column) -> np.ndarray:
    """NaN where a cell is empty."""
    encoder = Encoder([column], learning=False)
    return np.concatenate([encoder.encode(part)[:, 0] for part in parts])


def halves(outcomes: np.ndarray) -> np.ndarray:
    """Each outcome as "high" or "low", for the checks of groups and of time that need classes."""
    middle = np.median(outcomes)
    is_high = outcomes > middle if middle < outcomes.max() else outcomes >= middle
    return np.where(is_high, "high", "low").astype(object)


def check_outcomes(data: TableData, where: object) -> None:
    """Refuse a constant outcome, and a column that is the outcome in another unit or scale."""
    label, ranks = quote(data.schema.label), codes(data.labels)
    if not ranks.any():
        raise InputError(
            f"{where}: {label} is {data.labels[0]:g} in every row, so there is nothing to learn"
        )
    if ranks.max() < _FEWEST_OUTCOMES:
        return
    some = np.unique(ranks, return_index=True)[1][:200]
    steps = np.diff(data.X[some], axis=0)
    is_monotone = np.all(steps > 0, axis=0) | np.all(steps < 0, axis=0)
    for column, start in zip(data.schema.columns, data.schema.starts, strict=True):
        if not is_monotone[start] or column.name in data.schema.as_is:
            continue
        if any(np.array_equal(codes(sign * data.X[:, start]), ranks) for sign in (1, -1)):
            name = quote(column.name)
            raise InputError(
                f"{where}: {name} follows from {label} in every row, so a model would only read "
                f"the outcome off it. Leave it out with --ignore {name}; if new rows will have it "
                f"before their outcome is known, pass --as-is {name}"
            )
