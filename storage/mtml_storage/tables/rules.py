"""Decides whether a column is numbers, categories, or something not to learn from."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum

import numpy as np

from mtml.exceptions import InputError
from mtml.text import INSTALL
from mtml_storage.tables.cells import (
    MISSING_MARKS,
    MISSING_WORDS,
    is_number,
    is_text,
    parse_number,
    read_numbers,
)
from mtml_storage.tables.column_names import (
    NUMBER_WORDS,
    THINGS,
    names_a_date,
    names_a_kind,
    names_an_id,
    names_an_individual,
    words_in,
)
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import quote, respellings
from mtml_storage.tables.schema import Column

MAX_LEVELS = 20
MAX_DECLARED_LEVELS = 200
_SHORTEST_COUNT = 8
_FEWEST_NAMES = 5
_ROW_WORDS = NUMBER_WORDS | {"row", "unnamed", "level"}
_DATE = re.compile(
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?"
    r"|\d{1,2}:\d\d(:\d\d.*)?|\d{1,2}[ -][^\W\d]{3,9}[ -]\d+"
    r"|[A-Z][a-z]{2,8}\.? \d{1,2}, \d{4}"
)


class Reason(Enum):
    """Why a column is left out."""

    EMPTY = "no values"
    IDENTIFIER = "an id or index"
    DATE = "dates"
    CONSTANT = "the same text wherever it is filled"
    FREE_TEXT = f"free text; to learn from it, pass --text with its name (first, {INSTALL})"
    LISTS = "lists that are not whole vectors like [1, 2], of one length"


def classify(
    name: str,
    parts: Sequence[Part],
    *,
    chosen: bool = False,
    categorical: bool = False,
    as_is: bool = False,
) -> Column | Reason:
    """The rule for one column.

    One that the user has `chosen` is never taken for an id. One that is taken `as_is` is an id only
    if its name leaves no doubt.
    """
    parts = [part for part in parts if name in part.positions]
    if categorical:
        return _categories(name, _texts(name, parts), declared=True)
    if not chosen and any(part.source.declares(name, part.source.row_names) for part in parts):
        return Reason.IDENTIFIER
    if any(part.source.declares(name, part.source.coded) for part in parts):
        if not (chosen or as_is) and _names_individuals(name, parts):
            return Reason.IDENTIFIER
        return _declared_categories(name, _texts(name, parts), chosen=chosen)
    parsed = [read_numbers(part.cells(name), part.source) for part in parts]
    values = [numbers.values[~np.isnan(numbers.values)] for numbers in parsed]
    n_numbers, n_texts = sum(map(len, values)), sum(len(numbers.text) for numbers in parsed)
    if not n_numbers + n_texts:
        return Reason.EMPTY
    is_whole = all(np.array_equal(part, np.rint(part)) for part in values)
    if not chosen and is_whole and names_an_id(name):
        return Reason.IDENTIFIER
    if not (chosen or as_is) and is_whole and _names_individuals(name, parts):
        return Reason.IDENTIFIER
    if n_texts > n_numbers and not _are_quantities(texts := _texts(name, parts)):
        if not all(part.source.marks_missing for part in parts):
            texts = _without_missing_marks(texts)
        return _categories(name, texts, declared=chosen)
    if not chosen and is_whole and _numbers_rows(name, parts, values):
        return Reason.IDENTIFIER
    if not chosen and names_a_date(name) and all((part > 10_000).all() for part in values):
        return Reason.DATE
    units = {n.unit: part.source for n, part in zip(parsed, parts, strict=True) if n.unit}
    if len(units) > 1:
        uses = " and ".join(f"in {unit!r} in {source}" for unit, source in list(units.items())[:2])
        raise InputError(f"column {name!r} is {uses}; convert it to one unit")
    return Column(name, unit=next(iter(units), ""))


def best_identifier(names: Sequence[str]) -> str | None:
    """The id column to show beside a row: `patient` says more than `#` or `Unnamed: 0`."""
    return min(names, key=lambda name: set(words_in(name)) <= _ROW_WORDS, default=None)


def are_dates(texts: Sequence[str]) -> bool:
    """Whether most of the texts are dates or times of day."""
    return 2 * sum(_DATE.fullmatch(text) is not None for text in texts) > len(texts)


def are_short(texts: Sequence[str]) -> bool:
    """Whether all the texts could be names or codes, unlike sentences."""
    return all(len(text) <= 40 and text.count(" ") <= 1 for text in texts)


def _texts(name: str, parts: list[Part]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.values(name).tolist())
    del counts[""]
    return counts


def _names_individuals(name: str, parts: list[Part]) -> bool:
    """Whether a column such as `donor` holds ids, and not answers such as yes and no, or kinds."""
    is_kind = names_a_kind(name)
    if not (is_kind or names_an_individual(name)):
        return False
    texts = [text for text in _texts(name, parts) if text.casefold() not in MISSING_WORDS]
    if len(texts) > MAX_LEVELS:
        return True
    has_digits = all(re.search(r"\d", text) for text in texts)
    if all(map(is_number, texts)):
        return len(texts) >= (_SHORTEST_COUNT if is_kind else 3)
    return has_digits or (not is_kind and len(texts) >= _FEWEST_NAMES)


def _numbers_rows(name: str, parts: list[Part], values: list[np.ndarray]) -> bool:
    """Whether whole numbers count the rows, or name them."""
    words, steps = words_in(name), np.concatenate([np.diff(part) for part in values])
    if len(steps) >= _SHORTEST_COUNT - 1 and np.mean(steps == 1) > 0.8:
        everything = np.concatenate(values)
        # Counting may start again for each task, but a short cycle is a design, such as a dose.
        if len(np.unique(everything)) >= max(_SHORTEST_COUNT, len(everything) / 20):
            return True
    if any(len(np.unique(part)) < len(part) for part in values):
        return False
    if words and set(words) <= NUMBER_WORDS | THINGS | {"level"} and words != ["level"]:
        return True
    if words[-1:] in (["no"], ["nr"], ["number"]) and len(steps) >= _SHORTEST_COUNT:
        return True
    texts = _texts(name, parts) if all(is_text(part.cells(name)) for part in parts) else Counter()
    return any(re.fullmatch(r"0\d+", text) for text in texts)


def _are_quantities(counts: Counter[str]) -> bool:
    """Numbers in mixed units or beyond a limit, like `<0.5`, are to be corrected, not dropped."""
    texts = [text for text in counts if text.casefold() not in MISSING_WORDS]
    quantities = sum(parse_number(text.lstrip("<>≤≥~ ")) is not None for text in texts[:1000])
    is_varied = len(texts) > MAX_LEVELS or sum(map(is_number, texts)) > _SHORTEST_COUNT
    return is_varied and 2 * quantities > len(texts[:1000])


def _without_missing_marks(texts: Counter[str]) -> Counter[str]:
    """R's `NA` and its like are no categories, unless `NA` is a code among codes such as `EU`."""
    others = Counter({text: cells for text, cells in texts.items() if text not in MISSING_MARKS})
    if len(others) < 2:
        return texts  # Whether there is a value is all that the column tells.
    if "NA" in texts and all(re.fullmatch(r"[A-Z]{2,5}", text) for text in others):
        others["NA"] = texts["NA"]
    return others


def _declared_categories(name: str, texts: Counter[str], *, chosen: bool) -> Column | Reason:
    """What the file declares categories is never a number, but it may be an id or dates."""
    if not chosen and names_an_id(name):
        return Reason.IDENTIFIER
    is_repeated = len(texts) <= MAX_DECLARED_LEVELS and len(texts) < texts.total()
    verdict = _categories(name, texts, declared=chosen)
    if verdict is not Reason.DATE and is_repeated:
        return _categories(name, texts, declared=True)
    return verdict


def _categories(name: str, texts: Counter[str], *, declared: bool) -> Column | Reason:
    levels = sorted(texts.keys() - respellings(texts).keys())
    if len(levels) < 2:
        return Reason.CONSTANT if levels else Reason.EMPTY
    if declared:
        if len(levels) > MAX_DECLARED_LEVELS:
            raise InputError(
                f"column {name!r} has {len(levels):,} different values, such as "
                f"{quote(levels[0])}, and the limit for categories is {MAX_DECLARED_LEVELS}; "
                "leave it out, or merge values"
            )
        return Column(name, tuple(levels))
    if are_dates(levels):
        return Reason.DATE
    if len(levels) <= MAX_LEVELS and 2 * len(levels) <= texts.total():
        return Column(name, tuple(levels))
    if re.match(r"\w*\(?[(\[]", levels[len(levels) // 2]):
        return Reason.LISTS
    is_id = len(levels) == texts.total() and are_short(levels)
    return Reason.IDENTIFIER if is_id else Reason.FREE_TEXT
