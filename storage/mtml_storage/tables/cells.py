"""Reads a column's cells as text or as numbers, however the numbers were written."""

import math
import re
import unicodedata
from collections import Counter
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
#: What programs write for no value. Unlike "none" or "n/a", nobody means these as an answer.
MISSING_MARKS = frozenset({"NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "#N/A"})
_TRIED_FIRST = 1000
_COMMON_MISSING = ["", "NA", "N/A", "n/a", "?", "null", "NULL"]

_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])?(?P<currency>[$€£¥] ?)?(?P<late_sign>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"(?(open)\)|(?P<last_sign>-)?)"
    r"(?P<unit> ?(?:[%‰$€£¥]|°?[^\W\d_][\w/%^²³]{0,11}))?"
)
_LIMIT = re.compile(r"(?:[<>\uff1c\uff1e]=?|[≤≥])\s*(.+)")
_NO_LIMIT_GIVEN = re.compile(r"(?i)<.*|b?(lo[dq]|lloq|dl|lq|ql)|n\.?d\.?|not detected")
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


def parse_limit(text: str) -> Number | None:
    """The limit in a laboratory's `<4.5` or `>1000`."""
    match = _LIMIT.fullmatch(text)
    return parse_number(match[1]) if match else None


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
    column = pc.fill_null(column, "")
    # Most columns hold nothing but printable ASCII, which is far quicker to see than to trim.
    data = column.buffers()[2]
    is_own = data is not None and 0 < data.size < 2 * column.nbytes  # and not a larger column's
    if is_own and np.frombuffer(data, np.int8).min() > ord(" "):
        return column
    return pc.utf8_trim(column, characters=PADDING)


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
    at_limit: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))  # cells like <4.5
    without_unit: int | None = None  # the first bare number but 0, if other cells carry the unit


def read_numbers(column: pa.Array, source: Source, unit: str | None = None) -> Numbers:
    """Read a column as numbers.

    A cell like `1,234` follows --decimal, else the column's other cells, else the file's.
    Cells may carry `unit`, and one like `<4.5` is read at its limit.

    Without a `unit` it is still open whether the column holds numbers. The result then names the
    most frequent unit, but cells count as text if their units are mixed (`1a`, `1b`) or if they
    are mostly brackets (`<18`, `18-65`, `>65`).
    """
    missing = source.options.missing
    try:
        decimal = source.options.decimal or source.decimal
        # Arrow takes longer to fail on a column of words than to read one of numbers.
        if len(column) > _TRIED_FIRST:
            _plain_numbers(column[:_TRIED_FIRST], decimal, missing)
        numbers = Numbers(_plain_numbers(column, decimal, missing))
    except pa.ArrowInvalid:
        numbers = _written_numbers(column, source, unit)
    codes = [number.value(".") for number in map(parse_number, missing) if number]
    if codes:
        numbers.values = np.where(np.isin(numbers.values, codes), np.nan, numbers.values)
    return numbers


def read_plain_row(cells: list[pa.Array], source: Source) -> np.ndarray | None:
    """A row's cells as numbers, if all are written plainly and nothing is declared missing."""
    if not cells or source.options.missing or not all(map(is_text, cells)):
        return None
    try:
        return _plain_numbers(pa.concat_arrays(cells), source.options.decimal or source.decimal, ())
    except pa.ArrowInvalid:
        return None


def _plain_numbers(column: pa.Array, decimal: str | None, missing: Sequence[str]) -> np.ndarray:
    """The usual case, without a Python call per cell. Raises ArrowInvalid for any other."""
    if is_text(column):
        is_missing = pc.is_in(
            column, value_set=pa.array([*_COMMON_MISSING, *filter(str.isascii, missing)])
        )
        if pc.any(is_missing).as_py():
            column = pc.if_else(is_missing, pa.scalar(None, pa.string()), column)
        if decimal == ",":
            column = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def explain_text(text: str, unit: str) -> str:
    """Why a cell is not read as a number in `unit`, and how to correct it."""
    if number := parse_number(text) or parse_limit(text):
        found = f"is in {number.unit!r}" if number.unit else "has no unit"
        if unit:
            return f"{found}, but the column is in {unit!r}; give it in that unit"
        return f"{found}, but the column's numbers have no unit; give it as they are given"
    if _NO_LIMIT_GIVEN.fullmatch(text):
        return "is not a number; if it lies below a detection limit, write that, as in <0.5"
    return "is not a number; correct it"


def _unit_key(unit: str) -> str:
    """The same for `kg` and `Kg`, but not for milli and mega, or pico and peta."""
    has_prefix = len(unit) > 1 and unit[0] in "mMpP"
    return unit[0] + unit[1:].casefold() if has_prefix else unit.casefold()


def _count_units(numbers: list[Number | None], counts: np.ndarray) -> Counter[str]:
    """How many cells carry each unit, under its most frequent spelling."""
    spelled: Counter[str] = Counter()
    for number, cells in zip(numbers, counts.tolist(), strict=True):
        if number:
            spelled[number.unit] += cells
    usual: dict[str, str] = {}
    units: Counter[str] = Counter()
    for unit, cells in spelled.most_common():
        units[usual.setdefault(_unit_key(unit), unit)] += cells
    return units


def _written_numbers(column: pa.Array, source: Source, unit: str | None) -> Numbers:
    """Parse each different text once. `codes` gives each cell's position among those."""
    decimal, missing = source.options.decimal, source.options.missing
    coded = pc.dictionary_encode(column)
    texts, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    absent = np.array([text.casefold() in MISSING_WORDS or text in missing for text in texts])
    parsed = [None if gap else parse_number(text) for text, gap in zip(texts, absent, strict=True)]

    others = [code for code in np.flatnonzero(~absent).tolist() if parsed[code] is None]
    is_limit = np.zeros(len(texts), dtype=bool)
    if unit is not None or 2 * len(others) < np.count_nonzero(~absent):
        for code in others:
            parsed[code] = parse_limit(texts[code])
            is_limit[code] = parsed[code] is not None

    units = _count_units(parsed, np.bincount(codes, minlength=len(texts)))
    is_mixed = unit is None and len(units) > 1
    if unit is None:
        unit = max(units, key=units.__getitem__, default="")
    allowed = {""} if is_mixed else {"", _unit_key(unit)}
    parsed = [number if number and _unit_key(number.unit) in allowed else None for number in parsed]

    marks = {number.mark for number in parsed if number and number.mark}
    decimal = decimal or (min(marks) if len(marks) == 1 else None if marks else source.decimal)
    values = np.array([number.value(decimal) if number else np.nan for number in parsed])
    numbers = Numbers(
        values=values[codes],
        text=np.flatnonzero((np.isnan(values) & ~absent)[codes]),
        unit=unit,
        at_limit=np.flatnonzero(is_limit[codes]),
    )
    has_mixed_units = unit and len(units) > 1
    for code, number in enumerate(parsed if has_mixed_units else ()):
        if number and not number.unit and values[code] != 0:
            numbers.without_unit = int(np.argmax(codes == code))
            break
    for code, number in enumerate(parsed):
        if number and number.is_ambiguous:
            if decimal is None and (marks or "," in texts[code]):
                numbers.ambiguous = int(np.argmax(codes == code))
                break
            if (decimal or ".") not in texts[code]:
                numbers.thousands = numbers.thousands or texts[code]
    return numbers
