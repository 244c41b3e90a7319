"""Tells where a table starts among the first rows of a file, and whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high, mode

from mtml.exceptions import InputError
from mtml_storage.tables.cells import MISSING_WORDS, is_number, parse_number
from mtml_storage.tables.names import column_key
from mtml_storage.tables.source import Source

Row = tuple[int, list[str]]  # its number in the file, and its cells
REMARKS = ("#", "```")
WORD = "a word"


def extent(cells: Sequence[str]) -> int:
    return next((c + 1 for c in reversed(range(len(cells))) if cells[c]), 0)


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def kind_of(cell: str) -> str | None:
    """WORD, or the unit of a number, or None for no value."""
    if cell.casefold() in MISSING_WORDS:
        return None
    return number.unit if (number := parse_number(cell)) else WORD


def header_matches(cells: Sequence[str], wanted: Sequence[str]) -> int:
    """How many of the expected column names a row holds."""
    return len(set(map(column_key, wanted)) & set(map(column_key, cells)))


def find_start(source: Source, head: list[Row]) -> tuple[int, list[str]]:
    """Where in `head` the table starts, and its header if it has one."""
    given, rows = source.options.header_row, [cells for _, cells in head]
    usual = median_high(map(filled, rows[len(rows) // 2 :]))
    headers = [_uncommented(cells, median_high(map(len, rows))) for cells in rows]
    if given:
        if given not in (numbers := [number for number, _ in head]):
            raise InputError(f"{source}: row {given} (--header-row) is empty or too far down")
        return numbers.index(given), headers[numbers.index(given)]
    # A lone number is more likely a column's position than its name.
    names = [name for name in source.wanted if len(source.wanted) > 3 or not is_number(name)]
    if given is None and names:
        matches = [
            header_matches(cells, names) if _spans_table(cells, rows[at + 1 :], usual) else 0
            for at, cells in enumerate(headers)
        ]
        if best := max(matches):
            start = matches.index(best)
            if headers[start] is not rows[start] and best in matches[start + 1 : start + 9]:
                start = matches.index(best, start + 1)  # past a comment on the columns
            if best > 1 or not _is_value(names, rows[start], rows[start + 1 :]):
                return start, headers[start]
    least = max(min(usual, 2), usual - 1)
    is_full = [filled(cells) >= least and not cells[0].startswith(REMARKS) for cells in rows]
    start = is_full.index(True) if any(is_full) else 0
    while start and _is_gappy_data(rows[start - 1], rows[start]):
        start -= 1
    is_header = given is None and _is_header(rows[start], rows[start + 1 :])
    if is_header is None and not names:
        raise InputError(
            f"{source}: row {head[start][0]} could be the column names or data; give "
            f"--header-row {head[start][0]} if it is the names, or --header-row 0 if it is data"
        )
    if is_header is False:
        return start, []
    source.note(f"took row {head[start][0]} for the header (--header-row 0 reads it as data)")
    return start, rows[start]


def _spans_table(cells: list[str], below: list[list[str]], usual: int) -> bool:
    """Whether a row is wide enough for a header, if need be with a second row of names."""
    if 2 * filled(cells) > usual:
        return True
    second = below[0] if below and filled(cells) > 1 else []
    pairs = zip(cells, second, strict=False)
    return 2 * sum(bool(own or under) and not is_number(under) for own, under in pairs) > usual


def _uncommented(cells: list[str], width: int) -> list[str]:
    """NumPy writes `# a b c` above the rows, whatever their separator."""
    if len(cells) == width or not cells[0].startswith("#"):
        return cells
    names = re.findall(r"[^\s,;]+", " ".join(cells)[1:])
    return names if len(names) == width else cells


def _is_value(names: list[str], cells: list[str], below: list[list[str]]) -> bool:
    """Whether a name that was asked for, such as `y`, is only one of a column's values."""
    recurs = any(cell in names and cell in values_in(below, at) for at, cell in enumerate(cells))
    return recurs and _is_header(cells, below) is False


def _is_gappy_data(cells: list[str], below: list[str]) -> bool:
    return len(cells) == len(below) and 2 * sum(map(is_number, cells)) >= filled(cells) > 1


def values_in(rows: list[list[str]], at: int) -> list[str]:
    return [cells[at] for cells in rows if at < len(cells) and cells[at]]


def usual_kind(column: list[str]) -> str | None:
    return mode([kind for kind in map(kind_of, column[:20]) if kind is not None] or [None])


def _is_header(cells: list[str], below: list[list[str]]) -> bool | None:
    """Weigh each cell against the column below it. None if that does not settle it."""
    below = [row for row in below if row != cells]
    misfits = recurring = strangers = 0
    numbers, seen_below = [], 0
    for at, cell in enumerate(cells):
        column, kind = values_in(below, at), kind_of(cell)
        usual = usual_kind(column)
        if kind != WORD and usual in (kind, None) and (number := parse_number(cell)):
            numbers.append(number.value("."))
            seen_below += cell in column
        elif kind is not None and cell in column:
            recurring += 1
        elif kind is not None and usual not in (kind, None):
            misfits += 1
        elif kind == WORD and min(Counter(column).values(), default=0) > 1:
            strangers += 1
    # Sorted numbers can be names too: 0, 1, 2, ... as pandas writes them, years or wavelengths.
    steps = {round(b - a, 9) for a, b in pairwise(numbers)}
    is_even = len(numbers) >= 3 and len(steps) == 1 and 0 not in steps
    is_falling = len(numbers) > 5 and max(steps) < 0
    is_sorted = is_even or is_falling or (len(numbers) != 1 and min(steps, default=1) > 0)
    if misfits + strangers * (not numbers) > recurring + len(numbers) * (not is_sorted):
        return True
    if misfits or (is_sorted and 2 * strangers > recurring) or not (recurring or numbers):
        return None
    if is_even and below and not recurring:
        return (2 * seen_below < len(numbers) and (len(numbers) > 3 or not numbers[0])) or None
    return False
