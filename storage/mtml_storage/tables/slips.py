"""Points at likely mistakes in a table that was read as it stands."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.tables.cells import MISSING_WORDS, cell_text, parse_number
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import count, listing, number_texts, quote, respellings
from mtml_storage.tables.schema import Schema, TableData

_CODES = [sign * float(digit * n) for sign in (1, -1) for digit in "89" for n in range(2, 10)]
_CODES += [-9, -99.9, -999.9, -999.25, 99.9, 99.99, 999.9, 999.99, 9999.9]
_QUOTED = re.compile(r"b?(['\"]).*\1|[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")


def spelling_notes(parts: Sequence[Part], labels: np.ndarray, label: str) -> Iterator[str]:
    """Labels stay as written, so point at those that look like slips."""
    counts = Counter(labels)
    problems = {
        rare: f"is kept as a class apart from {quote(common)}; if they are one, spell them alike"
        for rare, common in list(respellings(counts).items())[:10]
    }
    for text in list(filter(_QUOTED.fullmatch, counts))[:1]:
        problems[text] = "is kept as a class with its quotes; remove them if they are no part of it"
    for text in sorted(t for t in counts if t.casefold() in MISSING_WORDS - {"none", "-"}):
        problems[text] = f"is kept as a class; if it means 'no label', pass --missing {quote(text)}"
    for text, problem in problems.items():
        part = next(part for part in parts if text in part.texts(label))
        row = part.batch.rows[(part.texts(label) == text).argmax()]
        yield f"{part.source.name}, row {row}, column {quote(label)}: {quote(text)} {problem}"


def code_notes(schema: Schema, X: np.ndarray) -> Iterator[str]:
    """Codes for "no value", such as -9 or 999, that lie far outside a column's other values."""
    found: dict[float, list[str]] = {}
    ends = np.array([np.fmin.reduce(X), np.fmax.reduce(X)])
    for at in np.flatnonzero(np.isin(ends, _CODES).any(axis=0)):
        is_code = np.isin(X[:, at], _CODES)
        others = X[~is_code & ~np.isnan(X[:, at]), at]
        low, high = (others.min(), others.max()) if len(others) else (-np.inf, np.inf)
        for code in np.unique(X[is_code, at]).tolist():
            if max(low - code, code - high) > high - low or code < 0 <= low:
                found.setdefault(code, []).append(schema.feature_names[at])
    for code, names in found.items():
        yield (
            f"{cell_text(code)} lies far outside the other values of {listing(names)}; if it means "
            f"'no value', pass --missing={cell_text(code)}"
        )


def class_notes(data: TableData, where: object) -> Iterator[str]:
    """Refuse labels with nothing to learn, and point at measurements and at leaks."""
    (classes, codes), label = number_texts(data.labels), quote(data.schema.label)
    if len(classes) == 1:
        raise InputError(
            f"{where}: every label in {label} is {quote(classes[0])}, so there is nothing to "
            "learn; add rows of another class"
        )
    numbers, sizes = [parse_number(name) for name in classes[:100]], np.bincount(codes)
    is_numeric, usual = all(numbers), sizes.mean()
    found = f"{label} has {count(len(classes), 'different value')} in {count(len(codes), 'row')}"
    if usual == 1 or (is_numeric and len(classes) > 20 and usual < 2):
        raise InputError(
            f"{where}: {found}, so {'it looks continuous and ' * is_numeric}there is nothing to "
            "learn; give --label a column of classes with several rows each"
        )
    # Numbered classes are whole and of like sizes; measurements thin out towards their ends.
    has_fractions = len(classes) > 5 and any(n and n.value(".") % 1 for n in numbers)
    thins_out = len(classes) > 20 and np.mean(sizes < max(3, usual / 5)) > 0.1
    if is_numeric and (has_fractions or thins_out):
        yield (
            f"{found} and looks continuous, but each value is learned as a class of its own; "
            "sort the values into a few classes, or give --label another column"
        )
    first = np.unique(codes, return_index=True)[1]
    for column, start in zip(data.schema.columns, data.schema.starts, strict=True):
        block = data.X[:, start : start + len(column.feature_names)]
        follows = usual >= 5 and np.array_equal(block[first][codes], block)
        if follows and (block != block[0]).any():
            yield (
                f"{quote(column.name)} follows from the label in every row; unless new rows will "
                f"have it too, leave it out with --ignore {quote(column.name)}"
            )


def id_notes(data: TableData, chosen: Sequence[str]) -> Iterator[str]:
    """An id among the features, or one patient on both sides of a split, flatters a model."""
    for name, values in zip(data.feature_names, data.X.T, strict=True):
        values = values[:1000][~np.isnan(values[:1000])]
        is_long = np.sum(values >= 1e6) > 0.6 * len(values) > 3 and not (values % 1).any()
        if is_long and len(set(values)) > 0.8 * len(values) and name not in chosen:
            yield (
                f"{quote(name)} is a feature, but its long, distinct numbers look like ids or "
                f"phone numbers; if so, leave it out with --ignore {quote(name)}"
            )
    if data.schema.identifier and not data.schema.group:
        named = [pair for pair in zip(data.tasks, data.origins.ids, strict=True) if pair[1]]
        if len(set(named)) < len(named):
            name = quote(data.schema.identifier)
            yield f"values of {name} repeat; --group {name} keeps their rows on one side of a split"
