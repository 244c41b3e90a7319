"""Reads the sheets of Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mtml.exceptions import InputError
from mtml_storage.tables.cells import cell_text, parse_number
from mtml_storage.tables.header import header_matches
from mtml_storage.tables.layout import HEAD_ROWS, lay_out, rows_to_batch
from mtml_storage.tables.names import listing, match_value, suggestion
from mtml_storage.tables.source import Batch, Source, refusing, rows_per_batch

MAX_WORKBOOK_BYTES = 500_000_000
MAX_SHEET_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def open_workbook(file: Source) -> list[Source]:
    sources = []
    with refusing(f"{file} is not a readable workbook", "save it again, without a password"):
        if zipfile.is_zipfile(file.path):
            _check_extent(file)
        # From the bytes, not the path, so that the content decides the format.
        with file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            asked = dict.fromkeys(_named_sheet(file, book, name) for name in file.options.sheets)
            for name in asked or [_data_sheet(file, book)]:
                source = replace(file, sheet=name if len(book.sheet_names) > 1 else None, notes=[])
                if source.sheet and not asked:
                    source.note("only this sheet is read (--sheet chooses others)")
                _lay_out_grid(source, _grid(book.get_sheet_by_name(name)))
                sources.append(source)
    return sources


def _check_extent(file: Source) -> None:
    """A sheet is held as a full rectangle, so one far-off cell can exhaust the memory."""
    with zipfile.ZipFile(file.path) as archive:
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".bin"))]
        if sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{file} unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 10**6} MB; "
                "save the table as CSV or Parquet"
            )
        for xml in (archive.read(part) for part in parts if "worksheets/" in part.filename):
            declared = _DIMENSION.findall(xml[:4096])
            is_small = declared and _area(declared) <= MAX_SHEET_CELLS
            if not is_small and _area(_FILLED_CELL.findall(xml)) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{file} has a sheet that spans more than the limit of {MAX_SHEET_CELLS:,} "
                    "cells; delete stray cells far from the table, or save it as CSV or Parquet"
                )


def _area(references: list[tuple[bytes, bytes]]) -> int:
    last = max((letters.rjust(3, b"@") for letters, _ in references), default=b"")
    columns = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(last)))
    return columns * max((int(row) for _, row in references), default=0)


def _named_sheet(file: Source, book: CalamineWorkbook, name: str) -> str:
    if (position := match_value(name, book.sheet_names)) is None:
        raise InputError(
            f"{file} has no sheet {name!r}{suggestion(name, book.sheet_names) or '.'} "
            f"Its sheets are {listing(book.sheet_names, 12)}"
        )
    return book.sheet_names[position]


def _data_sheet(file: Source, book: CalamineWorkbook) -> str:
    """The one visible sheet that has the wanted columns."""
    scores = {}
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
            sheet = book.get_sheet_by_name(about.name)
            head = [[_text(cell) for cell in row] for row in sheet.to_python(nrows=HEAD_ROWS)]
            numbers = sum(isinstance(c, float) for row in sheet.to_python(nrows=20) for c in row)
            matches = max((header_matches(row, file.wanted) for row in head), default=0)
            scores[about.name] = (matches, sheet.height > 1 and sheet.width > 1, numbers > 0)
    if not scores:
        raise InputError(f"{file} has no visible sheet; name a hidden one with --sheet")
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]][0]:
        raise InputError(
            f"{file}: the sheets {listing(best)} all have the columns asked for; choose with "
            "--sheet NAME, and repeat it to read one task from each sheet"
        )
    return best[0]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return cell_text(value)


def _grid(sheet: Any) -> list[list[str]]:
    values = sheet.to_python(skip_empty_area=False)
    # A cell merged over several rows, such as a site's name, stands for all of them.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top < len(values) and left < len(values[top]):
            for row in values[top + 1 : bottom + 1]:
                row[left] = values[top][left]
    typed_texts = {cell for row in values for cell in row if isinstance(cell, str) and "," in cell}
    has_comma_numbers = any(map(parse_number, typed_texts))
    convert = _unambiguous_text if has_comma_numbers else _text
    return [[convert(cell) for cell in row] for row in values]


def _unambiguous_text(value: object) -> str:
    """Keep the true number 1.234 from being taken for 1234 beside text with decimal commas."""
    text = _text(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." else text


def _lay_out_grid(source: Source, grid: list[list[str]]) -> None:
    rows = [(number, cells) for number, cells in enumerate(grid, 1) if any(cells)]
    split = HEAD_ROWS + (source.options.header_row or 0)

    def rest(width: int) -> Iterator[Batch]:
        step = rows_per_batch(width)
        for start in range(split, len(rows), step):
            yield rows_to_batch(source, rows[start : start + step], width)

    source.least_rows = max(0, len(rows) - split)
    lay_out(source, rows[:split], rest)
