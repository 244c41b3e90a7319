"""Lays out a grid of text cells as a table, without the rows that are not data."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain
from statistics import median_high, mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml.exceptions import InputError
from mtml_storage.tables import header, header_rows
from mtml_storage.tables.cells import PADDING, decimal_mark, is_number, trim
from mtml_storage.tables.header import Row, extent, filled
from mtml_storage.tables.names import count, fold, listing, quote
from mtml_storage.tables.source import BATCH_BYTES, Batch, Source, check_size, join_batches

HEAD_ROWS = 100
_SAMPLE_COLUMNS = 100
_FOOTER_ROWS = 5
_COPIED_ROW = re.compile(r"([1-9]\d*)(?:\.[1-9]\d*)+")
_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|mean|average|median")


def lay_out(source: Source, head: list[Row], rest: Callable[[int], Iterator[Batch]]) -> None:
    """Fill in the header and the batches, from the first rows and then `rest(width)`."""
    head = [(n, [cell.strip(PADDING) for cell in cells]) for n, cells in head]
    head = [row for row in head if any(row[1])]
    if not head:
        raise InputError(f"{source} is empty")
    check_size(source, 0, max(extent(cells) for _, cells in head))
    names, header_cells, body = _split_head(source, head)
    rows = [cells for _, cells in body]
    has_row_names = bool(names) and _are_row_names([row[0] for row in rows], source)
    if has_row_names and median_high(map(extent, rows)) == len(names) + 1:
        source.note("the header has one name fewer than the rows, so column 1 names the rows")
        names, header_cells = ["", *names], [["", *cells] for cells in header_cells]
    if has_row_names and not names[0] and any("." in row[0] for row in rows):
        source.row_names = ["unnamed 1"]  # 7.1 would pass for a measurement

    width = len(names) or mode(map(len, rows))
    reach = max((extent(cells) for cells in rows if len(cells) <= width), default=0)
    if names:
        # A column without a name counts only if it has values: the others are spare separators.
        width = max(extent(names), reach)
        used = [c for c in range(width) if names[c] or any(any(row[c : c + 1]) for row in rows)]
        texts = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
        source.header = [texts[c] or f"unnamed {c + 1}" for c in used]
    else:
        source.note(f"no header row, so the columns are called 1 to {reach}")
        names, used, source.numbered = [""] * width, list(range(width)), reach
        source.header = [str(c + 1) for c in used]
    sample = (cell for cells in rows for cell in cells[:_SAMPLE_COLUMNS])
    source.decimal = decimal_mark(sample) or source.decimal

    batches = chain([rows_to_batch(source, body, width)], rest(width))
    trimmed = (_used_columns(source, batch, used) for batch in batches)
    padded = (cells + [""] * width for cells in header_cells)
    source.batches = _data_rows(source, trimmed, [[cells[c] for c in used] for cells in padded])


class _Head(NamedTuple):
    names: list[str]  # none, if there is no header
    header_cells: list[list[str]]  # each row of the header as it is written
    body: list[Row]


def _split_head(source: Source, head: list[Row]) -> _Head:
    """Tell the header's rows from the title above them and the data below them."""
    start, found = header.find_start(source, head)
    split = _Head([], [], head[start:])
    if found:
        above = header_rows.rows_above(head, start)
        end = start + 1 + header_rows.count_rows_below(source, found, head[start + 1 :])
        cells = [found, *(row for _, row in head[start + 1 : end])]
        names = header_rows.join_names([*above, *cells], len(above), source.wanted)
        if above and names != header_rows.join_names(cells, 0, source.wanted):
            start, cells = start - len(above), [*above, *cells]
        numbers = [number for number, _ in head[start:end]]
        if names != found:
            source.note(f"read rows {numbers[0]} to {numbers[-1]} as one header")
        elif numbers[1:]:
            source.note(f"skipped row {listing(numbers[1:])}, with units or descriptions")
        split = _Head(names, cells, head[end:])
    if start:
        title = quote(next(filter(None, head[0][1])))
        source.note(f"skipped {count(start, 'row')} above the table, starting with {title}")
    return split


def _are_row_names(firsts: list[str], source: Source) -> bool:
    """Whether the rows' first cells can be R's row names, in which a copy of row 7 is 7.1."""
    names = set(firsts)

    def is_name(cell: str) -> bool:
        if copy := _COPIED_ROW.fullmatch(cell):
            return copy[1] in names or source.marks_missing  # R's quotes show that it is R's file.
        return cell.isdecimal() or not is_number(cell)

    return len(names) == len(firsts) > 0 and all(map(is_name, firsts))


def _used_columns(source: Source, batch: Batch, used: list[int]) -> Batch:
    columns = [trim(column) for column in batch.columns]
    for unused in set(range(len(columns))) - set(used):
        if pc.any(pc.not_equal(columns[unused], "")).as_py():
            source.note(f"left out column {unused + 1}, which has no name")
    return Batch([columns[position] for position in used], batch.rows)


def rows_to_batch(source: Source, rows: list[Row], width: int) -> Batch:
    """Turn rows into columns, and refuse a row whose cells would land in the wrong ones."""
    fitted = [row if len(row) == width else _refit(source, n, row, width) for n, row in rows]
    columns = zip(*fitted, strict=True) if fitted else [()] * width
    numbers = np.array([n for n, _ in rows], dtype=np.int64)
    return Batch([pa.array(column, pa.string()) for column in columns], numbers)


def _refit(source: Source, number: int, cells: list[str], width: int) -> list[str]:
    cells = [cell.strip(PADDING) for cell in cells]
    reach, needed = extent(cells), source.numbered or width
    if reach and cells[0].startswith(header.REMARKS):
        source.note("skipped comment lines, which start with # or ```")
        return [""] * width
    is_remark = reach == 0 or (reach == 1 and not is_number(cells[0]))
    if reach <= needed and (len(cells) >= needed or is_remark):
        return (cells + [""] * width)[:width]
    found, fix = len(cells), "add the missing cells, empty where there is no value"
    if reach > needed:
        found, fix = reach, "put quotes around a value with the separator, or name the extra column"
    raise InputError(f"{source}, row {number}: {found} cells where the table has {needed}; {fix}")


def _data_rows(
    source: Source, batches: Iterator[Batch], header_cells: list[list[str]]
) -> Iterator[Batch]:
    """Drop empty rows, repeated headers, and totals or remarks below the table."""
    held = None
    for batch in batches:
        batch = batch.filter(_is_data(source, batch, header_cells))
        if held is not None and len(batch) <= _FOOTER_ROWS and held.size < BATCH_BYTES:
            held = join_batches([held, batch])
        elif len(batch):
            if held is not None:
                yield held
            held = batch
    if held is not None:
        yield _without_footer(source, held)


def _is_data(source: Source, batch: Batch, header_cells: list[list[str]]) -> np.ndarray:
    has_value, repeats = np.full(len(batch), False), np.full(len(batch), False)
    for column in batch.columns:
        has_value |= pc.binary_length(column).to_numpy() > 0
        if has_value.all():
            break
    for names in filter(any, header_cells):
        repeats |= _rows_equal_to(batch, names)
    if repeats.any():
        source.note(f"skipped a repeated header (row {listing(batch.rows[repeats].tolist())})")
    return has_value & ~repeats


def _rows_equal_to(batch: Batch, cells: list[str]) -> np.ndarray:
    equal = np.full(len(batch), True)
    for column, cell in zip(batch.columns, cells, strict=True):
        equal &= pc.equal(column, cell).to_numpy(zero_copy_only=False)
        if not equal.any():
            break
    return equal


def _without_footer(source: Source, batch: Batch) -> Batch:
    keep = np.ones(len(batch), dtype=bool)
    for index in range(len(batch) - 1, max(0, len(batch) - 1 - _FOOTER_ROWS), -1):
        cells = [column[index].as_py() for column in batch.columns]
        first, text = next((c, cell) for c, cell in enumerate(cells) if cell)
        is_total = _TOTAL.fullmatch(fold(text).rstrip(":")) is not None
        is_remark = filled(cells) == 1 and len(cells) > 2 and header.kind_of(text) == header.WORD
        if not (is_total or is_remark) or pc.sum(pc.equal(batch.columns[first], text)).as_py() > 1:
            break
        source.note(f"skipped row {batch.rows[index]} below the table ({quote(text)})")
        keep[index] = False
    return batch.filter(keep)
