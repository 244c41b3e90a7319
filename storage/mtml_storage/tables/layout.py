"""Lays out a grid of text cells as a table, without the rows that are not data."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import chain
from statistics import median_high, mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml.exceptions import InputError
from mtml_storage.tables import header
from mtml_storage.tables.cells import PADDING, decimal_mark, is_number, trim
from mtml_storage.tables.header import Row, extent, filled
from mtml_storage.tables.names import count, fold, listing, quote
from mtml_storage.tables.source import BATCH_BYTES, Batch, Source, check_size, join_batches

HEAD_ROWS = 100
_SAMPLE_COLUMNS = 100
_FOOTER_ROWS = 5
_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|mean|average|median")


def lay_out(source: Source, head: list[Row], rest: Callable[[int], Iterator[Batch]]) -> None:
    """Fill in the header and the batches, from the first rows and then `rest(width)`."""
    head = [(n, [cell.strip(PADDING) for cell in cells]) for n, cells in head]
    head = [row for row in head if any(row[1])]
    if not head:
        raise InputError(f"{source} is empty")
    check_size(source, 0, max(extent(cells) for _, cells in head))
    start, names = header.find_start(source, head)
    if start:
        title = quote(next(filter(None, head[0][1])))
        source.note(f"skipped {count(start, 'row')} above the table, starting with {title}")
    body = head[start + bool(names) :]
    if names and body and header.is_units_row(body[0][1], [cells for _, cells in body[1:]]):
        source.note(f"skipped row {body.pop(0)[0]}, which holds units")
    rows = [cells for _, cells in body]
    if names and _has_row_names(names, rows):
        source.note("the header has one name fewer than the rows, so column 1 names the rows")
        names = ["", *names]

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
    source.batches = _data_rows(source, trimmed, [names[c] for c in used])


def _has_row_names(names: list[str], rows: list[list[str]]) -> bool:
    """R's write.table gives them no heading."""
    firsts = {row[0] for row in rows if row[0].isdecimal() or not is_number(row[0])}
    return len(firsts) == len(rows) > 0 and median_high(map(extent, rows)) == len(names) + 1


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


def _data_rows(source: Source, batches: Iterator[Batch], names: list[str]) -> Iterator[Batch]:
    """Drop empty rows, repeated headers, and totals or remarks below the table."""
    held = None
    for batch in batches:
        batch = batch.filter(_is_data(source, batch, names))
        if held is not None and len(batch) <= _FOOTER_ROWS and held.size < BATCH_BYTES:
            held = join_batches([held, batch])
        elif len(batch):
            if held is not None:
                yield held
            held = batch
    if held is not None:
        yield _without_footer(source, held)


def _is_data(source: Source, batch: Batch, names: list[str]) -> np.ndarray:
    has_value, repeats = np.full(len(batch), False), np.full(len(batch), any(names))
    for column, name in zip(batch.columns, names, strict=True):
        has_value |= pc.binary_length(column).to_numpy() > 0
        if repeats.any():
            repeats &= pc.equal(column, name).to_numpy(zero_copy_only=False)
        elif has_value.all():
            break
    if repeats.any():
        source.note(f"skipped a repeated header (row {listing(batch.rows[repeats].tolist())})")
    return has_value & ~repeats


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
