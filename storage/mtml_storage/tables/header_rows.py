"""Headers of several rows: units, a survey's questions, and names that span several columns."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import takewhile

from mtml.exceptions import InputError
from mtml_storage.tables.cells import is_number, parse_limit
from mtml_storage.tables.header import (
    REMARKS,
    WORD,
    Row,
    extent,
    filled,
    kind_of,
    usual_kind,
    values_in,
)
from mtml_storage.tables.names import column_key
from mtml_storage.tables.source import Source

_MOST_FURTHER_ROWS = 3
_QUALTRICS_ID = re.compile(r"""\{\s*["']ImportId["']""")
_SURVEY_MONKEY = {"Response", "Open-Ended Response"}


class _Cell(Enum):
    """What a cell under the header says about its row."""

    VALUE = auto()  # It is like the values below it, so the row is data.
    NAME = auto()  # It repeats the name above it, is a question, or is a name that was asked for.
    WORD_OVER_NUMBERS = auto()
    UNIQUE = auto()  # The values below it recur, and it is none of them.
    SILENT = auto()


def count_rows_below(source: Source, names: list[str], body: list[Row]) -> int:
    """How many of the rows under the column names still belong to the header."""
    # Where exports are joined, the header comes again, and its rows would pass for values.
    rows = list(takewhile(names.__ne__, (cells for _, cells in body)))
    most = min(len(rows), _MOST_FURTHER_ROWS)
    for position, cells in enumerate(rows[:most]):
        if any(map(_QUALTRICS_ID.match, cells)):
            return position + 1
    for position, (number, cells) in enumerate(body[:most]):
        if not _describes(source, names, number, cells, rows[position + 1 :]):
            return position
    return most


def rows_above(head: list[Row], start: int) -> list[list[str]]:
    """The rows that touch the header from above, and so may name groups of its columns."""
    above: list[list[str]] = []
    for number, cells in reversed(head[max(0, start - _MOST_FURTHER_ROWS) : start]):
        if number != head[start][0] - len(above) - 1 or cells[0].startswith(REMARKS):
            break
        above.insert(0, cells)
    return above


def join_names(rows: list[list[str]], main: int, wanted: Sequence[str]) -> list[str]:
    """One name for each column, from the header's rows. `rows[main]` is the one that was found.

    A column has the name of its own that is nearest to that row. Where several have the same one,
    the names of their groups go in front: `Visit 1 weight`, `Visit 2 weight`.
    """
    width = max([len(rows[main]), *map(extent, rows[main:])])
    rows = [(cells + [""] * width)[:width] for cells in rows]
    levels = [_own_level(rows, main, column) for column in range(width)]
    own = [rows[level][column] for column, level in enumerate(levels)]
    groups = [_groups(cells) for cells in rows]
    paths = (
        [*(g[column] for g in groups[:level]), own[column]] for column, level in enumerate(levels)
    )
    full = [" ".join(dict.fromkeys(filter(None, path))) for path in paths]
    uses = Counter(filter(None, own))
    names = [long if uses[name] > 1 else name for name, long in zip(own, full, strict=True)]

    # A column that was asked for by another of its names gets that one.
    asked = set(map(column_key, wanted))
    absent = asked - set(map(column_key, names))
    named_rows = [cells for cells in rows if filled(cells) > 1 or cells is rows[-1]]
    for column in range(width if absent else 0):
        for other in (full[column], *(cells[column] for cells in named_rows)):
            is_free = column_key(names[column]) not in asked
            if is_free and column_key(other) in absent and not is_number(other):
                names[column] = other
                absent.remove(column_key(other))
    return names


def _describes(
    source: Source, names: list[str], number: int, cells: list[str], below: list[list[str]]
) -> bool:
    asked = set(map(column_key, source.wanted))
    found: dict[_Cell, list[str]] = {verdict: [] for verdict in _Cell}
    for column, cell in enumerate(cells):
        verdict = _judge(cell, names, column, below, asked)
        if verdict is _Cell.VALUE:
            return False
        found[verdict].append(cell)
    words = sum(kind_of(cell) == WORD for cell in cells)
    if 0 < words == len(found[_Cell.WORD_OVER_NUMBERS]):
        return True  # units
    signs = len(found[_Cell.NAME]) + len(set(found[_Cell.WORD_OVER_NUMBERS]))
    unique = len(found[_Cell.UNIQUE])
    if signs >= 2 or (signs and (unique >= 2 or filled(cells) == 1)):
        return True
    if 2 * signs + unique >= 3 and source.options.header_row is None:
        raise InputError(
            f"{source}: row {number} could be data or a second row of the header; give "
            f"--header-row {number - 1} if it is data, and otherwise delete it or give "
            f"--header-row {number}"
        )
    return False


def _judge(
    cell: str, names: list[str], column: int, below: list[list[str]], asked: set[str]
) -> _Cell:
    if kind_of(cell) is None:
        return _Cell.SILENT
    name, values = names[column] if column < len(names) else "", values_in(below, column)
    is_in_group = column < len(names) and _is_in_group(names, column)
    if kind_of(cell) != WORD or parse_limit(cell):
        # Numbers can name the columns of a group, such as years. `1/ml` is a unit.
        is_unit = not is_number(cell) and usual_kind(values) == "" and not parse_limit(cell)
        return _Cell.SILENT if is_in_group or is_unit else _Cell.VALUE
    is_name = column_key(cell) == column_key(name) or (not name and column_key(cell) in asked)
    # A cell that is merged over the header's rows is in each of them.
    if cell in values[_MOST_FURTHER_ROWS - 1 if is_name else 0 :]:
        # Under a question with several choices, a column holds only the name of its choice.
        is_choice = is_in_group and len(set(values)) == 1
        return _Cell.SILENT if is_choice else _Cell.VALUE
    if is_name or cell in _SURVEY_MONKEY:
        return _Cell.NAME
    if usual_kind(values) not in (WORD, None):
        return _Cell.WORD_OVER_NUMBERS
    recur = 3 * len(set(values)) <= len(values) > 0
    is_sentence = cell.count(" ") >= 2 and all(len(cell) > len(value) for value in values)
    is_question = cell.endswith("?") and not any(value.endswith("?") for value in values)
    if is_question or (recur and is_sentence):
        return _Cell.NAME
    return _Cell.UNIQUE if recur and len(values) >= 8 else _Cell.SILENT


def _is_in_group(cells: list[str], column: int) -> bool:
    """A group's name is followed by empty cells, as merged cells are saved, or it is repeated."""
    name = cells[column]
    before, after = cells[max(column - 1, 0) : column], cells[column + 1 : column + 2]
    return not name or after in ([""], [name]) or before == [name]


def _own_level(rows: list[list[str]], main: int, column: int) -> int:
    """Which of the header's rows names this column alone."""
    level = main
    while level + 1 < len(rows) and _is_in_group(rows[level], column):
        upper, lower = rows[level], rows[level + 1]
        # An empty cell that ends the row, or stands over an unnamed column, makes no group.
        is_alone = upper[column - 1] != upper[column] and not any(lower[column + 1 : column + 2])
        if upper[column] and (is_alone or not lower[column]):
            break
        level += 1
    if rows[level][column]:
        return level
    # A row with a single cell is a title.
    above = (at for at in reversed(range(main)) if rows[at][column] and filled(rows[at]) > 1)
    return next(above, level)


def _groups(cells: list[str]) -> list[str]:
    """For each column, the name in this row that spans it. A title spans none."""
    if cells[0] and not any(cells[1:]):
        return [""] * len(cells)
    groups = cells[:1]
    for cell in cells[1:]:
        groups.append(cell or groups[-1])
    return groups
