"""Matches names that people spell in several ways, and lists them in messages."""

import difflib
import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError

_NUMERIC = re.compile(r"[-+.,\d]*")
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)[.,]0+")


def fold(name: str) -> str:
    """The same for names that differ in letter case, character width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def column_key(name: str) -> str:
    """The same for `weight_kg`, `Weight Kg` and `weight (kg)`."""
    if _NUMERIC.fullmatch(name):
        return name  # -1.5 is not 15
    return re.sub(r"^'+(?=[-+=@])|^# ?(?=\w)|[\s_.()\[\]]+|-(?=\w)", "", fold(name))


def value_key(value: str) -> str:
    """The same for `Leeds`, `leeds` and `Leeds.`, and for `1` and `1.0`.

    Letter case tells short codes apart, such as the genotypes `Aa` and `AA`.
    """
    if value.isdecimal():  # The usual id, of which there may be a million.
        return value
    if whole := _WHOLE_WITH_POINT.fullmatch(value):
        return whole[1]
    folded = fold(value).rstrip(".")
    is_word = sum(character.isalpha() for character in folded) >= 3 or folded == "no"
    return folded if is_word else value


def respellings(counts: Counter[str]) -> dict[str, str]:
    """Map each rarer spelling to the most frequent one of the same word."""
    first: dict[str, str] = {}
    usual = {value: first.setdefault(value_key(value), value) for value, _ in counts.most_common()}
    return {value: usual[value] for value in counts if value != usual[value]}


def number_texts(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different texts, and each one's position among them. Sorting would be far slower."""
    if len(texts) == 1:
        return [str(texts[0])], np.zeros(1, int)
    coded = pa.array(texts, pa.large_string()).dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(int)


def match_value(value: str, known: Sequence[str]) -> int | None:
    """The position of `value` in `known`, in whatever spelling is unambiguous."""
    if value in known:
        return known.index(value)
    for key in (value_key, fold, _without_apostrophes):
        hits = [i for i, other in enumerate(known) if key(other) == key(value)]
        if len(hits) == 1:
            return hits[0]
    return None


def _without_apostrophes(value: str) -> str:
    """A model of version 0.1 may know `-ve` as `'-ve`, if it was fitted on mtml's own output."""
    return value.lstrip("'")


def match_columns(wanted: Sequence[str], header: Sequence[str], where: object) -> dict[str, int]:
    """The positions of those `wanted` names that the header has, each column used once."""
    found: dict[str, int] = {}
    keys: tuple[Callable[[str], str], ...] = (str, fold, column_key)
    for key in keys:
        if len(found) == len(wanted):
            break
        taken = set(found.values())
        free = defaultdict(list)
        for position, name in enumerate(header):
            if position not in taken:
                free[key(name)].append(position)
        for name in wanted:
            hits = [] if name in found else free.pop(key(name), [])
            if len(hits) > 1:
                raise InputError(
                    f"{where}: columns {hits[0] + 1} and {hits[1] + 1} are both called {name!r}; "
                    "rename or remove one"
                )
            if hits:
                found[name] = hits[0]
    return found


def find_column(name: str, header: Sequence[str], where: object, flag: str) -> str:
    """The header's own spelling of a column that the user gave by name or by position."""
    if found := match_columns([name], header, where):
        return header[found[name]]
    if name.isdecimal() and 1 <= int(name) <= len(header):
        return header[int(name) - 1]
    raise InputError(
        f"{where} has no column {name!r} ({flag}){suggestion(name, header) or '.'} "
        f"Its columns are {listing(header, 12)}"
    )


def select_columns(
    patterns: Sequence[str], header: list[str], where: object, flag: str, places: list[str]
) -> list[str]:
    """Resolve names, lists of names, wildcards such as `pixel_*`, and positions in `places`."""
    chosen: list[str] = []
    for pattern in patterns:
        is_name = bool(match_columns([pattern], header, where))
        for part in [pattern] if is_name else [part.strip() for part in pattern.split(",")]:
            if part.isdecimal():
                part = find_column(part, places, where, flag)
            is_name = bool(match_columns([part], header, where))
            hits = [] if is_name else [column for column in header if _fits(column, part)]
            chosen += hits or [find_column(part, header, where, flag)]
    return list(dict.fromkeys(chosen))


def matching_columns(patterns: Sequence[str], header: list[str]) -> list[str]:
    """As `select_columns`, for a table that need not have every column that is named."""
    chosen = []
    for pattern in patterns:
        for part in dict.fromkeys([pattern, *map(str.strip, pattern.split(","))]):
            with suppress(InputError):
                chosen += select_columns([part], header, "", "", header)
    return list(dict.fromkeys(chosen))


def _fits(column: str, pattern: str) -> bool:
    """A matrix `X` of an array file stands for its columns `X_1`, `X_2`, ..."""
    stem, _, position = fold(column).rpartition("_")
    is_of_matrix = stem == fold(pattern) and position.isdecimal()
    return is_of_matrix or ("*" in pattern and fnmatch.fnmatchcase(fold(column), fold(pattern)))


def suggestion(name: str, known: Iterable[str]) -> str:
    by_key = {fold(other): other for other in known}
    close = difflib.get_close_matches(fold(name), by_key, n=1)
    return f"; did you mean {by_key[close[0]]!r}?" if close else ""


def listing(items: Iterable[object], most: int = 6) -> str:
    """Quote a few items. Quoting also keeps control characters away from the terminal."""
    items = list(items)
    shown = ", ".join(quote(item) if isinstance(item, str) else str(item) for item in items[:most])
    return shown + (f" and {len(items) - most:,} more" if len(items) > most else "")


def quote(text: str) -> str:
    return repr(str(text) if len(text) <= 60 else text[:57] + "...")


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"
