"""Cuts a table into contiguous blocks of time, where its labels come in runs over its dates.

Measurements drift, so a row resembles its neighbours in time. If these also share its label, a
random split scores any method highly for finding them. The blocks are passed on as groups. The
labels decide whether there are blocks, but not where they are cut.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mtml.data.examples import joint_codes, positions_by
from mtml.data.unlabelled_rows import UNTIED
from mtml.exceptions import InputError
from mtml_storage.tables.cells import is_text, read_numbers
from mtml_storage.tables.column_names import names_a_birthday, names_a_date, names_a_time
from mtml_storage.tables.labelled import Part
from mtml_storage.tables.names import listing, number_texts, quote
from mtml_storage.tables.outcomes import halves
from mtml_storage.tables.rules import are_dates
from mtml_storage.tables.schema import TableData

# Labels come in runs if neighbours agree this much more often than by chance, as a share of what
# is possible (Cohen's kappa), and by this many standard errors.
_LEAST_AGREEMENT, _LEAST_Z = 0.25, 4.0
_MOST_DISPLACED_ROWS = 0.25
_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?[aApP][mM])?")
_SAMPLE = 50


@dataclass(frozen=True)
class _Timeline:
    column: str
    times: np.ndarray
    agreement: float


def with_time_blocks(
    data: TableData,
    parts: Sequence[Part],
    columns: Iterable[str],
    n_blocks: int,
    *,
    keep_groups: bool,
) -> TableData:
    """The same data with blocks of time as its groups, if its labels come in runs over its dates.

    Parameters
    ----------
    data : TableData
        Its groups, if any, stay whole.
    parts : list of Part
        The rows of `data` as they were read.
    columns : list of str
        Those that may hold the dates.
    n_blocks : int
    keep_groups : bool
        Whether the user named the groups, so that they win where they cannot be cut by time.
    """
    labels = halves(data.labels) if data.schema.is_numeric else data.labels
    tasks, classes = number_texts(data.tasks)[1], number_texts(labels)[1]
    groups = np.arange(len(tasks)) if data.groups is None else number_texts(data.groups)[1]
    timelines = (
        _Timeline(column, times, _agreement_of_neighbours(times, tasks, classes, groups))
        for column, times in _read_times(parts, columns, data.feature_names).items()
    )
    timeline = max(timelines, key=lambda found: found.agreement, default=None)
    if timeline is None or timeline.agreement < _LEAST_AGREEMENT:
        return data

    where, column = parts[0].source, quote(timeline.column)
    problem = f"the labels come in runs over the dates in {column}"
    blocks = by_row = _cut(timeline.times, tasks, n_blocks)
    if data.groups is not None:
        middles = np.bincount(groups, timeline.times) / np.bincount(groups)
        by_task = _cut(middles[groups], tasks, n_blocks)
        blocks = by_task[np.unique(groups, return_index=True)[1]][groups]
        has_mixed_labels = joint_codes(groups, classes).max() > groups.max()
        if has_mixed_labels and np.mean(blocks != by_row) > _MOST_DISPLACED_ROWS:
            group = quote(str(data.schema.group))
            if not keep_groups:
                raise InputError(
                    f"{where}: {problem}, and the ids in {group} repeat over all that time. To "
                    f"test on new individuals, pass --group {group}; to test on other times, pass "
                    f"--as-is {group}"
                )
            note = f"{problem}, but the groups of {group} span them, so no time is held out"
            return replace(data, notes=[*data.notes, note])

    _require_two_blocks_for_each_class(labels, blocks, f"{where}: {problem}", column)
    note = (
        f"{problem}, so splits hold out {len(np.unique(blocks))} contiguous blocks of time "
        f"(--as-is {column} turns this off)"
    )
    names = np.array([f"block {block + 1:03}" for block in range(n_blocks)], dtype=object)
    return replace(
        data, groups=names[blocks], time_column=timeline.column, notes=[*data.notes, note]
    )


def nearest_in_time(
    labelled: Sequence[Part],
    others: Sequence[Part],
    column: str,
    labelled_tasks: np.ndarray,
    tasks: np.ndarray,
) -> np.ndarray:
    """For each of the other rows, the labelled row of its task whose block of time it falls in.

    It is `UNTIED` if the row has no date, or its task no labelled row.
    """
    nearest = np.full(len(tasks), UNTIED)
    has_column = [column in part.positions for part in others]
    dated = np.flatnonzero(np.repeat(has_column, [len(part.batch) for part in others]))
    parts = [*labelled, *compress(others, has_column)]
    if (times := _read_times(parts, [column], ()).get(column)) is None:
        return nearest
    known, asked = np.split(times, [len(labelled_tasks)])
    names, codes = number_texts(labelled_tasks)
    for code, rows in positions_by(codes):
        rows, is_own = rows[np.argsort(known[rows])], tasks[dated] == names[code]
        halfway = (known[rows[:-1]] + known[rows[1:]]) / 2
        nearest[dated[is_own]] = rows[np.searchsorted(halfway, asked[is_own])]
    return nearest


def _agreement_of_neighbours(
    times: np.ndarray, tasks: np.ndarray, classes: np.ndarray, groups: np.ndarray
) -> float:
    """Cohen's kappa of the labels of successive rows of a task, or 0 if that may be chance."""
    # Rows of one date are shuffled, since a file may be sorted by its labels.
    order = np.lexsort((np.random.default_rng(0).random(len(times)), times, tasks))
    before, after = order[:-1], order[1:]
    is_pair = (tasks[before] == tasks[after]) & (groups[before] != groups[after])
    before, after = before[is_pair], after[is_pair]
    strata = joint_codes(tasks, classes)
    share = np.bincount(strata)[strata] / np.bincount(tasks)[tasks]
    chance = (np.bincount(tasks, share) / np.bincount(tasks))[tasks[before]]
    room = np.sum(1 - chance)
    if room < 1:
        return 0.0
    surplus = np.sum(classes[before] == classes[after]) - chance.sum()
    # Under chance, kappa's standard error is at most 1 / sqrt(pairs), whatever the classes' sizes.
    error = min(np.sqrt(np.sum(chance * (1 - chance))) / room, 1 / np.sqrt(len(before)))
    return float(surplus / room) if surplus / room > _LEAST_Z * error else 0.0


def _cut(times: np.ndarray, tasks: np.ndarray, n_blocks: int) -> np.ndarray:
    """Each row's block. A task's blocks are of like sizes, and a date is never parted."""
    blocks = np.empty(len(times), int)
    for _, rows in positions_by(tasks):
        ordered = np.sort(times[rows])
        first, last = (np.searchsorted(ordered, times[rows], side) for side in ("left", "right"))
        blocks[rows] = (first + last - 1) * n_blocks // (2 * len(rows))
    return blocks


def _require_two_blocks_for_each_class(
    labels: np.ndarray, blocks: np.ndarray, problem: str, column: str
) -> None:
    names, classes = number_texts(labels)
    confined = [
        names[code]
        for code, rows in positions_by(classes)
        if len(rows) > 1 and np.ptp(blocks[rows]) == 0
    ]
    if confined:
        raise InputError(
            f"{problem}, and the class {listing(confined)} lies in one block of time only, so a "
            "model could not be told from one that has learned the date. Add rows of that class "
            f"from another time, or if the time does not matter, pass --as-is {column}"
        )


def _read_times(
    parts: Sequence[Part], columns: Iterable[str], features: Sequence[str]
) -> dict[str, np.ndarray]:
    """The columns that hold points in time, as numbers. A column of clock times joins the dates."""
    dates, clocks = {}, {}
    for column in columns:
        if names_a_birthday(column) or not all(column in part.positions for part in parts):
            continue
        cells = parts[0].cells(column)
        sample = list(filter(None, cells[:_SAMPLE].to_pylist())) if is_text(cells) else []
        if sample and are_dates(sample):
            texts = np.concatenate([part.values(column) for part in parts])
            if _CLOCK.fullmatch(sample[0]):
                clocks[column] = _seconds("2000-01-01 " + texts)
            else:
                dates[column] = _seconds(texts)
        elif names_a_time(column):
            each = (read_numbers(part.cells(column), part.source).values for part in parts)
            numbers = np.concatenate(list(each))
            # A feature such as `day` may be an embryo's age, unless it ticks on from row to row.
            if (
                column not in features
                or names_a_date(column)
                or np.mean(np.diff(numbers) > 0) > 0.8
            ):
                dates[column] = numbers
    found = _without_gaps(dates)
    clocks = _without_gaps(clocks)
    if not found:
        return clocks
    for clock in list(clocks.values())[:1]:
        found = {name: joint_codes(_ranks(days), _ranks(clock)) for name, days in found.items()}
    return found


def _seconds(texts: np.ndarray) -> np.ndarray:
    """Parse dates. Where 01/02 may be either way round, the reading with shorter steps wins."""
    import pandas as pd

    distinct, positions = number_texts(texts)
    has_year_first = bool(re.match(r"\d{4}", max(distinct, key=len)))
    formats = [{"format": "ISO8601"}, {}] if has_year_first else [{}, {"dayfirst": True}]
    readings = []
    for how in formats:
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(pd.Series(distinct), errors="coerce", utc=True, **how)
        readings.append((parsed - parsed.min()).dt.total_seconds().to_numpy(float, na_value=np.nan))
        if has_year_first and parsed.notna().all():
            break

    def awkwardness(seconds: np.ndarray) -> tuple[int, float]:
        return int(np.isnan(seconds).sum()), float(np.nanmax(seconds, initial=0))

    return min(readings, key=awkwardness)[positions]


def _without_gaps(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A row without a date takes that of the row above. Mostly empty columns are left out."""
    filled = {}
    for name, times in columns.items():
        known = np.flatnonzero(~np.isnan(times))
        if 2 * len(known) > len(times):
            above = np.searchsorted(known, np.arange(len(times)), side="right") - 1
            filled[name] = times[known[np.maximum(above, 0)]]
    return filled


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
