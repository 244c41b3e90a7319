"""Find the columns of a data frame that hold categories, and their values in new rows."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw

from mtml.data.frames import column_cells, is_missing, refuse_times
from mtml.data.indicators import one_hot
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array

MOST_CATEGORIES = 1000
#: A category, as a store can hold it.
Level = Any


def find_categories(frame: nw.DataFrame[Any], positions: Sequence[int]) -> dict[int, list[Level]]:
    """The sorted levels of each column that is declared categorical, or is text but not numbers."""
    found = {}
    columns = list(frame.schema.items())
    for position in positions:
        name, dtype = columns[position]
        is_declared = dtype in (nw.Categorical, nw.Enum)
        if not is_declared and dtype not in (nw.String, nw.Object):
            continue
        levels = set(_levels(column_cells(frame, position), name)) - {None}
        if not levels or not (is_declared or _are_words(levels, name)):
            continue
        if len(levels) > MOST_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(levels):,} different values, and the limit is "
                f"{MOST_CATEGORIES:,}. Drop it if it names the rows, or make numbers of it."
            )
        found[position] = sorted(levels, key=lambda level: (isinstance(level, str), level))
    return found


def encode_categories(cells: Array, levels: Sequence[Level], name: Any) -> Array:
    """An indicator for each level, and NaN for a cell that is missing or none of them.

    A code keeps its meaning when its type changes between two files: 1, 1.0 and "1" are one level.
    """
    by_text = {str(level): position for position, level in enumerate(levels)}
    numbers = [_as_number(level) for level in levels]
    uses = Counter(numbers)
    by_number = {n: at for at, n in enumerate(numbers) if n is not None and uses[n] == 1}
    values = _levels(cells, name)
    positions = {
        value: by_text.get(str(value), by_number.get(_as_number(value)))
        for value in set(values) - {None}
    }
    if len(positions) > 1 and all(position is None for position in positions.values()):
        warnings.warn(
            f"No value in the column {name!r} was seen in fit, so all count as missing. It holds "
            f"{min(map(str, positions))!r}, and fit saw values such as {levels[0]!r}.",
            stacklevel=2,
        )
    return one_hot(map(positions.get, values), len(levels))


def _levels(cells: Array, name: Any) -> list[Level]:
    """Each cell as a number or a string, or None where it is missing."""

    def level(cell: Any) -> Level:
        if is_missing(cell):
            return None
        refuse_times(cell, name)
        return cell if isinstance(cell, Real) else str(cell)

    return [cell if type(cell) is str else level(cell) for cell in cells.tolist()]


def _as_number(level: Level) -> Any:
    """Long codes stay whole numbers, since as floats two of them may be equal."""
    if not isinstance(level, str):
        return level
    try:
        return int(level) if level.isdecimal() else float(level)
    except ValueError:
        return None


def _are_words(levels: Collection[Level], name: Any) -> bool:
    """Text that is all numbers stays numbers, and a few words among them are a mistake."""
    words = [level for level in levels if _as_number(level) is None]
    if words and 2 * len(words) < len(levels):
        raise InputError(
            f"The column {name!r} holds numbers and also {min(words)!r}. Correct that, or "
            "make it NaN; if these are categories, give the column a categorical type."
        )
    return bool(words)
