"""Stops at labels and columns that would give a false result, and points at likely slips."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mtml.data.examples import codes, joint_codes, positions_by
from mtml.exceptions import InputError
from mtml_storage.tables.cells import parse_number
from mtml_storage.tables.column_names import names_an_id, names_an_individual
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import count, number_texts, quote, respellings
from mtml_storage.tables.schema import TableData

_QUOTED = re.compile(r"b?(['\"]).*\1|[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")
_MOST_NUMBERED_CLASSES = 20
_FEWEST_ROWS_PER_CLASS = 5
_NEARLY_A_LINE = 0.8
# A column repeats the label if all the table's columns together have less than this chance to.
_BY_CHANCE = 0.01


def spelling_notes(parts: Sequence[Part], labels: np.ndarray, label: str) -> Iterator[str]:
    """Labels stay as written, so point at those that look like slips."""
    counts = Counter(labels)
    problems = {
        rare: f"is kept as a class apart from {quote(common)}; if they are one, spell them alike"
        for rare, common in list(respellings(counts).items())[:10]
    }
    for text in list(filter(_QUOTED.fullmatch, counts))[:1]:
        problems[text] = "is kept as a class with its quotes; remove them if they are no part of it"
    for text, problem in problems.items():
        part = next(part for part in parts if text in part.texts(label))
        row = part.batch.rows[(part.texts(label) == text).argmax()]
        yield f"{part.source.name}, row {row}, column {quote(label)}: {quote(text)} {problem}"


def check_labels(data: TableData, where: object) -> None:
    """Refuse labels with nothing to learn, and labels that are measurements."""
    (classes, rows), label = number_texts(data.labels), quote(data.schema.label)
    if len(classes) == 1:
        raise InputError(
            f"{where}: every label in {label} is {quote(classes[0])}, so there is nothing to "
            "learn; add rows of another class"
        )
    is_numeric = all(map(parse_number, classes[:100]))
    found = f"{label} has {count(len(classes), 'different value')} in {count(len(rows), 'row')}"
    if len(classes) == len(rows):
        cause = "it looks continuous and there" if is_numeric else "there"
        other = ", or pass --goal regression to predict the number" if is_numeric else ""
        raise InputError(
            f"{where}: {found}, so {cause} is nothing to learn; give --label a column of classes "
            f"with several rows each{other}"
        )
    if is_numeric and data.schema.label not in data.schema.as_is:
        is_id = names_an_id(data.schema.label) or names_an_individual(data.schema.label)
        if not is_id and _look_continuous(classes, rows, data.X):
            raise InputError(
                f"{where}: {found} and looks continuous, like a measurement, but each value would "
                "be learned as a class of its own. To predict the number, pass --goal regression; "
                f"if they are classes, pass --as-is {label}"
            )


def _look_continuous(classes: list[str], rows: np.ndarray, X: np.ndarray) -> bool:
    """Numbered classes are whole and of like sizes. Measurements thin out towards their ends."""
    numbers, sizes = [parse_number(name) for name in classes], np.bincount(rows)
    values = np.array([number.value(".") if number else np.nan for number in numbers])
    if len(classes) > 5 and np.any(values[np.isfinite(values)] % 1):
        return True
    if len(classes) <= _MOST_NUMBERED_CLASSES:
        return False
    if np.mean(sizes < max(3, sizes.mean() / 5)) <= 0.1:
        # Ages do not thin out, but a column rises with them, as none does with a class's number.
        return bool(values.min() > 1 and np.ptp(sizes) > 1) and _orders_a_column(values, rows, X)
    # Classes numbered 1, 2, 3, ... may be uneven too, but their sizes jump from one to the next.
    by_value = np.log(sizes[np.argsort(values)])
    is_numbering = values.min() in (0, 1) and np.ptp(values) == len(values) - 1
    return not (is_numbering and np.mean(np.diff(by_value) ** 2) >= by_value.var())


def _orders_a_column(values: np.ndarray, rows: np.ndarray, X: np.ndarray) -> bool:
    """Whether some column's class means lie close to a line in the classes' values."""
    with warnings.catch_warnings(action="ignore"):  # Empty and constant columns give NaN.
        means = np.array([np.nanmean(X[own], axis=0) for _, own in positions_by(rows)])
        standard = (means - np.nanmean(means, axis=0)) / np.nanstd(means, axis=0)
        correlations = np.nanmean(standard.T * (values - values.mean()) / values.std(), axis=1)
    return bool(np.any(abs(correlations) > _NEARLY_A_LINE))


def check_columns_against_label(data: TableData, where: object) -> None:
    """Refuse a column that repeats the label: new rows will hardly have it.

    Such a column has one value in each class, at least within a task, and differs between classes.
    """
    tasks, classes = number_texts(data.tasks)[1], number_texts(data.labels)[1]
    if len(classes) < _FEWEST_ROWS_PER_CLASS * (classes.max() + 1):
        return
    strata = joint_codes(tasks, classes)
    units = np.arange(len(tasks)) if data.people is None else number_texts(data.people)[1]
    suspects = _constant_within(strata, data.X)
    for column, start in zip(data.schema.columns, data.schema.starts, strict=True):
        features = slice(start, start + len(column.feature_names))
        if column.name in data.schema.as_is or not suspects[features].all():
            continue
        block = data.X[:, features]
        rows = np.flatnonzero(~np.isnan(block[:, 0]))
        if not len(rows):
            continue
        values = block[rows].argmax(axis=1) if block.shape[1] > 1 else block[rows, 0]
        chance = _chance_to_follow(values, tasks[rows], classes[rows], units[rows])
        if chance * len(data.schema.columns) < _BY_CHANCE:
            name = quote(column.name)
            raise InputError(
                f"{where}: {name} follows from the label in every row, so a model would only read "
                f"the label off it. Leave it out with --ignore {name}; if new rows will have it "
                f"before their label is known, pass --as-is {name}"
            )


def _constant_within(strata: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Which features have at most one value in each stratum. Most drop out in the first."""
    suspects = np.arange(X.shape[1])
    for _, rows in positions_by(strata):
        for part in (rows[:50], rows):
            block = X[np.ix_(part, suspects)]
            suspects = suspects[~(np.fmax.reduce(block) > np.fmin.reduce(block))]
    return np.isin(np.arange(X.shape[1]), suspects)


def _chance_to_follow(
    values: np.ndarray, tasks: np.ndarray, classes: np.ndarray, units: np.ndarray
) -> float:
    """How likely values drawn at their frequencies in each task would be constant in each class.

    A column that only tells the task has the chance 1. A patient's rows count once.
    """
    once = np.unique(joint_codes(joint_codes(tasks, classes), units), return_index=True)[1]
    values, tasks, classes = codes(values[once]), tasks[once], classes[once]
    pairs = joint_codes(tasks, values)
    shares = np.bincount(pairs)[pairs] / np.bincount(tasks)[tasks]
    # The first row of a class may have any value, and the others must match it.
    is_same_in_all_tasks = joint_codes(classes, values).max() == codes(classes).max()
    strata = classes if is_same_in_all_tasks else joint_codes(tasks, classes)
    return float(np.prod(np.delete(shares, np.unique(strata, return_index=True)[1])))


def _is_spreadsheet_day(value: float) -> bool:
    """Whether a number is a day from 1990 to 2039, as spreadsheets count them."""
    return 32_874 <= value <= 51_135 and value.is_integer()


def id_notes(data: TableData, chosen: Sequence[str]) -> Iterator[str]:
    """An id or a date among the features flatters a model."""
    for name, values in zip(data.feature_names, data.X.T, strict=True):
        values = values[:1000][~np.isnan(values[:1000])]
        is_long = np.sum(values >= 1e6) > 0.6 * len(values) > 3 and not (values % 1).any()
        if is_long and len(set(values)) > 0.8 * len(values) and name not in chosen:
            yield (
                f"{quote(name)} is a feature, but its long, distinct numbers look like ids or "
                f"phone numbers; if so, leave it out with --ignore {quote(name)}"
            )
        are_days = len(set(values)) > 1 and all(map(_is_spreadsheet_day, values))
        if are_days and name not in chosen:
            yield (
                f"{quote(name)} is a feature, but its numbers look like a spreadsheet's dates "
                f"(45292 is 2024-01-01); if so, leave it out with --ignore {quote(name)}"
            )
