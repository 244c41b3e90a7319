"""Reads a column's cells as text or as numbers, however the numbers were written."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml_storage.tables.source import Source

PADDING = " \t\r\n\x00\x1a\u00a0\u2007\u200b\u202f\u3000\ufeff"
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "null", "none", "missing", "?", ".", "-", "--"}
    | {"\u2013", "\u2014", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"}
)
_COMMON_MISSING = ["", "NA", "N/A", "n/a", "?", "null", "NULL"]

_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])?(?P<currency>[$€£¥] ?)?(?P<late_sign>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"(?(open)\)|(?P<last_sign>-)?)"
    r"(?P<unit> ?(?:[%‰$€£¥]|°?[^\W\d_][\w/%^²³]{0,11}))?"
)
_GROUPED = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*)(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}([.' ])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
}


class Number(NamedTuple):
    """A cell's value if the decimal mark is a point and if it is a comma; None where it cannot."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    @property
    def mark(self) -> str | None:
        """The decimal mark that this cell proves."""
        return "," if self.with_point is None else "." if self.with_comma is None else None

    @property
    def is_ambiguous(self) -> bool:
        return self.mark is None and self.with_point != self.with_comma

    def value(self, decimal: str | None) -> float:
        value = self.with_comma if (self.mark or decimal) == "," else self.with_point
        assert value is not None
        return value


def parse_number(text: str) -> Number | None:
    """Parse `1,234.5`, `1.234,5`, `(3)`, `3-`, `12 kg` and the like."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")
    if text.lstrip("+-").lower() in ("inf", "infinity", "∞"):
        return Number(math.inf, math.inf)
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    negative = match["sign"] == "-" or match["open"] or match["late_sign"] or match["last_sign"]
    values: list[float | None] = []
    for mark, pattern in _GROUPED.items():
        if pattern.fullmatch(match["digits"]):
            digits = re.sub(f"[^0-9{mark}]", "", match["digits"]).replace(",", ".")
            values.append(float(("-" if negative else "") + digits + (match["exponent"] or "")))
        else:
            values.append(None)
    if values == [None, None]:
        return None
    return Number(values[0], values[1], (match["currency"] or match["unit"] or "").strip())


def is_number(text: str) -> bool:
    """Whether a cell is a number without a unit."""
    number = parse_number(text)
    return number is not None and not number.unit


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that nine in ten of the cells which prove one agree on."""
    marks = [number.mark for number in map(parse_number, cells) if number and number.mark]
    return next((mark for mark in ".," if marks.count(mark) > 0.9 * len(marks)), None)


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type))


def trim(column: pa.Array) -> pa.Array:
    return pc.utf8_trim(pc.fill_null(column, ""), characters=PADDING)


def cell_text(value: object) -> str:
    """A typed value as a person would write it: 3.0 is `3`, and no value is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def read_texts(column: pa.Array, missing: Sequence[str] = ()) -> np.ndarray:
    """The cells as an array of Python strings, empty where there is no value."""
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    coded = pc.dictionary_encode(column, null_encoding="encode")
    texts = [cell_text(value) for value in coded.dictionary.to_pylist()]
    texts = ["" if text in missing else text for text in texts]
    return np.array(texts, dtype=object)[coded.indices.to_numpy()]


@dataclass
class Numbers:
    """A column read as numbers. Positions count the column's cells from 0."""

    values: np.ndarray  # NaN where a cell is missing or is text
    text: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    unit: str = ""
    ambiguous: int | None = None  # the first cell like 1,234 that nothing settles
    thousands: str | None = None  # a cell like 1,234 that was read as thousands


def read_numbers(column: pa.Array, source: Source, unit: str | None = None) -> Numbers:
    """Read a column as numbers.

    A cell like `1,234` follows --decimal, else the column's other cells, else the file's.
    Cells may carry `unit`; if that is None, any one unit that all of them carry.
    """
    missing = source.options.missing
    try:
        numbers = Numbers(_plain_numbers(column, source.options.decimal or source.decimal, missing))
    except pa.ArrowInvalid:
        numbers = _written_numbers(column, source, unit)
    codes = [number.value(".") for number in map(parse_number, missing) if number]
    if codes:
        numbers.values = np.where(np.isin(numbers.values, codes), np.nan, numbers.values)
    return numbers


def _plain_numbers(column: pa.Array, decimal: str | None, missing: Sequence[str]) -> np.ndarray:
    """The usual case, without a Python call per cell. Raises ArrowInvalid for any other."""
    if is_text(column):
        is_missing = pc.is_in(
            column, value_set=pa.array([*_COMMON_MISSING, *filter(str.isascii, missing)])
        )
        column = pc.if_else(is_missing, pa.scalar(None, pa.string()), column)
        if decimal == ",":
            column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _written_numbers(column: pa.Array, source: Source, unit: str | None) -> Numbers:
    decimal, missing = source.options.decimal, source.options.missing
    coded = pc.dictionary_encode(column)
    texts, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    absent = np.array([text.casefold() in MISSING_WORDS or text in missing for text in texts])
    parsed = [None if gap else parse_number(text) for text, gap in zip(texts, absent, strict=True)]
    if unit is None:
        units = {number.unit for number in parsed if number}
        unit = units.pop() if len(units) == 1 else ""
    parsed = [number if number and number.unit in ("", unit) else None for number in parsed]

    marks = {number.mark for number in parsed if number and number.mark}
    decimal = decimal or (min(marks) if len(marks) == 1 else None if marks else source.decimal)
    values = np.array([number.value(decimal) if number else np.nan for number in parsed])
    numbers = Numbers(values[codes], np.flatnonzero((np.isnan(values) & ~absent)[codes]), unit)
    for code, number in enumerate(parsed):
        if number and number.is_ambiguous:
            if decimal is None and (marks or "," in texts[code]):
                numbers.ambiguous = int(np.argmax(codes == code))
                break
            if (decimal or ".") not in texts[code]:
                numbers.thousands = numbers.thousands or texts[code]
    return numbers
