"""Streams CSV and its relatives, whatever their separator and quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, pairwise
from operator import length_hint
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from mtml.exceptions import InputError
from mtml_storage.tables.cells import is_number
from mtml_storage.tables.formulas import unprotect_table
from mtml_storage.tables.header import Row, extent, filled
from mtml_storage.tables.layout import HEAD_ROWS, lay_out, rows_to_batch
from mtml_storage.tables.source import Batch, Source, rows_per_batch
from mtml_storage.tables.stray_quotes import JoinedRows, refusing_joined_rows, swallows_rows
from mtml_storage.tables.text import MAX_LINE, take_block, take_lines

_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*')
_QUOTED = re.compile(r"""(?<![^,;|\s])(["'])(?:(?!\1).|\1\1)*+\1(?![^,;|\s])""")
_BARE_IN_R = {"NA", "NaN", "Inf", "TRUE", "FALSE"}
_GAPS = {" ": re.compile(r"\t"), "  ": re.compile(r"\s{2,}|\t")}


def open_delimited(source: Source, sample: list[str], lines: Iterator[str]) -> None:
    if hint := _SEPARATOR_HINT.fullmatch(sample[0]):
        sample[0] = ""
    sample = [_with_doubled_quotes(line) for line in sample]
    table = [_QUOTED.sub(r"\1x\1", line) for line in sample if line.strip() and line[0] != "#"]
    separator = hint[1] if hint else _find_separator(table, source.spaces_separate)
    if separator == ";" and any(re.search(r"\d,\d", line) for line in sample):
        source.decimal = ","  # unless the numbers say otherwise
    if len(sample) >= HEAD_ROWS:
        # Generous, since later rows may be longer. What slips through is counted as it is read.
        row_bytes = 4 * max(len(line.encode()) + 1 for line in sample[HEAD_ROWS // 2 :])
        source.least_rows = source.path.stat().st_size // row_bytes
    cells = (cell.strip() for row in _split(table, separator, "\0") for cell in row)
    has_single = source.single_quotes and {c for c in cells if c[:1] in ("'", '"')} == {"'x'"}
    source.marks_missing = _quotes_all_text(table, separator)
    reader = _Reader(source, lines, separator, "'" if has_single else '"')
    head = reader.rows(sample)
    lay_out(source, reader.squeezed(head, _aligned_width(head)), reader.batches)
    unprotect_table(source)
    source.batches = refusing_joined_rows(source, reader.joined)


class _Reader:
    """Splits lines into cells, and keeps count of the lines."""

    def __init__(self, source: Source, lines: Iterator[str], separator: str, quote: str) -> None:
        self.source, self.lines, self.separator, self.quote = source, lines, separator, quote
        self.lines_read = 0
        self.joined: list[JoinedRows] = []

    def rows(self, block: list[str]) -> list[Row]:
        """Split a block of lines, and as many more as a quoted line break needs."""
        past_the_end = iter([""])  # only a value whose quote is still open reads this far
        if self.source.marks_missing:
            block = [self._without_bare_na(line) if "NA" in line else line for line in block]
        lines = chain(block, take_lines(self.lines, None), past_the_end)
        reader = _split(lines, self.separator, self.quote)
        rows: list[Row] = []
        while (done := reader.line_num) < len(block):
            number = self.lines_read + done + 1
            try:
                cells = next(reader)
            except csv.Error:
                cells = None
            if cells is None or not length_hint(past_the_end):
                raise InputError(
                    f"{self.source}, row {number}: a quote ({self.quote}) opens a value that "
                    "never ends; close or remove it"
                )
            if reader.line_num > done + 1 and swallows_rows(cells, self.separator[0]):
                self.joined.append(JoinedRows(number, self.lines_read + reader.line_num))
                if not self.source.options.as_is:
                    raise self.joined[0].refusal(self.source)
            rows.append((number, cells))
        self.lines_read += reader.line_num
        return rows

    def _without_bare_na(self, line: str) -> str:
        pieces = line.split('"')
        gap = r"\s" if self.separator in _GAPS else re.escape(self.separator)
        # Every other piece is outside quotes.
        pieces[::2] = [re.sub(rf"(?<![^{gap}])NA(?![^{gap}])", '""', p) for p in pieces[::2]]
        return '"'.join(pieces)

    def squeezed(self, rows: list[Row], width: int) -> list[Row]:
        """Close the gaps in rows that repeat a tab in order to line up."""
        for _, cells in rows if self.separator == "\t" else ():
            if len(cells) > width == filled(cells) < extent(cells):
                self.source.note("read repeated tabs as one")
                cells[:] = filter(None, cells)
        return rows

    def batches(self, width: int) -> Iterator[Batch]:
        while block := take_block(self.lines, rows_per_batch(width)):
            if '\\"' in "".join(block):
                block = [_with_doubled_quotes(line) for line in block]
            yield self._split_plain(block, width) or rows_to_batch(
                self.source, self.squeezed(self.rows(block), width), width
            )

    def _split_plain(self, block: list[str], width: int) -> Batch | None:
        """Arrow splits lines that are each one row of the right width ten times faster."""
        # The added row goes missing if a quote is still open.
        text = "\n".join([*block, self.separator * (width - 1), ""]).encode()
        if f" {self.quote}".encode() in text or self.separator not in "\t;|,:":
            return None
        names = [str(position) for position in range(width)]
        marks = {"delimiter": self.separator, "quote_char": self.quote}
        try:
            table = read_csv(
                pa.BufferReader(text),
                ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                ParseOptions(**marks, newlines_in_values=True, ignore_empty_lines=False),
                ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["NA"],
                    strings_can_be_null=self.source.marks_missing,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(block) + 1:
            return None
        rows = self.lines_read + 1 + np.arange(len(block))
        self.lines_read += len(block)
        return Batch([column.combine_chunks()[:-1] for column in table.columns], rows)


def _with_doubled_quotes(line: str) -> str:
    """R's write.table and Spark write a quote within a value as \\", where CSV has two quotes.

    A line that is sound without that reading stays, since a value may end in a backslash.
    """
    if '\\"' not in line or '"' not in _QUOTED.sub("", line):
        return line
    doubled = line.replace('\\"', '""')
    return line if '"' in _QUOTED.sub("", doubled) else doubled


def _quotes_all_text(lines: list[str], separator: str) -> bool:
    """Whether every word is in quotes, as R writes them. A bare NA is then no word, but a gap."""
    cells = {cell.strip() for row in _split(lines, separator, "\0") for cell in row if row[1:]}
    bare = cells - {'"x"', ""}
    has_bare_words = any(cell[0].isalpha() for cell in bare - _BARE_IN_R)
    return '"x"' in cells and bool(bare) and not has_bare_words


def _split(lines: Iterable[str], separator: str, quote: str = '"') -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    if gap := _GAPS.get(separator):
        separator = " " if separator == " " else "\t"
        lines = (gap.sub(separator, line.strip()) for line in lines)
    ended = (line + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, quotechar=quote, skipinitialspace=True)


def _find_separator(lines: list[str], spaces_separate: bool) -> str:
    """The separator that gives most lines the same width; a decimal comma loses a tie."""

    def agreeing_lines(separator: str) -> int:
        rows = [row for line in lines for row in _split([line], separator) if len(row) > 1]
        edges = [cell.strip() for row in rows[-1:] for cell in row[:-1]]
        if separator == "\t" and edges and all({c[:1], c[-1:]} & {",", ";"} for c in edges[1:]):
            return 0 if len(edges) > 1 else len(rows)  # tabs that only pad another separator
        widths = [map(len, rows), map(filled, rows if separator == "\t" else ())]
        return max(max(Counter(each).values(), default=0) for each in widths)

    best, gap = max("\t;|,", key=agreeing_lines), max(_GAPS, key=agreeing_lines)
    score, gap_score = agreeing_lines(best), agreeing_lines(gap) * spaces_separate
    # Spaces also win over commas that are all decimal ones, and over a tab among aligned numbers.
    last = " ".join(lines[len(lines) // 2 :])
    is_doubtful = score < min(2, len(lines)) or (
        all(is_number(word) for word in last.split() if "," in word)
        if best == ","
        else best == "\t" and re.search(r"\d  +[-.\d]", last)
    )
    if is_doubtful and gap_score >= max(score, len(lines) // 2 + 1):
        return gap
    return best if score else ","


def _aligned_width(head: list[Row]) -> int:
    """How many values each row has, if the gaps between them only line them up, else 0."""
    width = mode([filled(cells) for _, cells in head if any(cells)] or [0])
    rows = list(dropwhile(lambda cells: filled(cells) != width, (cells for _, cells in head)))
    if width < 2 or any(filled(cells) not in (0, width) and cells[0][:1] != "#" for cells in rows):
        return 0
    rows = [cells for cells in rows if filled(cells) == width]
    is_ragged = len(set(map(len, rows))) > 1 and len(set(map(extent, rows))) > 1
    is_spaced = not any(a and b for cells in rows for a, b in pairwise(cells))
    has_gap_in_names = rows[0][0] and extent(rows[0]) > width and not any(map(is_number, rows[0]))
    return width if is_ragged or is_spaced or has_gap_in_names else 0
