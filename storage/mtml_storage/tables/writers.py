"""Writes tables in batches, atomically, and so that no spreadsheet runs a cell as a formula."""

import gzip
import io
import math
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml.exceptions import InputError
from mtml_storage.store.addresses import PathLike
from mtml_storage.store.output import atomic_file
from mtml_storage.tables.cells import cell_text, is_text
from mtml_storage.tables.formulas import protect
from mtml_storage.tables.names import quote

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_LETTERS, EXCEL_DIGITS = 1_048_576, 16_384, 32_767, 15
_ROW_GROUP_BYTES = 48 * 2**20
_XML_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d*[1-9])?", re.ASCII)


def table_format(path: PathLike | None) -> str:
    """The format that a file name asks for: csv, tsv, xlsx or parquet."""
    name = "out.csv" if path is None else Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    text = {".csv": "csv", ".txt": "csv", "": "csv", ".tsv": "tsv", ".tab": "tsv"}
    binary = {".xlsx": "xlsx", ".parquet": "parquet", ".pq": "parquet"}
    if suffix in text or (suffix in binary and not name.endswith(".gz")):
        return (text | binary)[suffix]
    raise InputError(f"cannot write {path}: end the name in .csv, .tsv, .csv.gz, .xlsx or .parquet")


def csv_text(frame: Any) -> str:
    """A pandas DataFrame as CSV, without its index."""
    buffer = io.BytesIO()
    _write_delimited([_from_frame(frame)], buffer, ",")
    return buffer.getvalue().decode()


def write_batches(
    batches: Iterable[pa.RecordBatch], path: PathLike | None, *, force: bool = False
) -> None:
    """Write batches of one schema as they come. With no path, print them as CSV."""
    kind = table_format(path)
    if path is None:
        sys.stdout.flush()
        _write_delimited(batches, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    # Arrow cannot open a path that is not UTF-8, so every writer gets an open file.
    with atomic_file(path, force=force) as draft, draft.open("wb") as raw:
        if kind == "parquet":
            _write_parquet(iter(batches), raw)
        elif kind == "xlsx":
            _write_excel(batches, raw)
        else:
            is_zipped = str(path).lower().endswith(".gz")
            with gzip.GzipFile("", "wb", 4, raw, mtime=0) if is_zipped else raw as file:
                _write_delimited(batches, file, "\t" if kind == "tsv" else ",")


def write_matrix(blocks: Iterable[np.ndarray], path: PathLike, *, force: bool = False) -> None:
    """Write blocks of rows as one float32 .npy matrix, as vector indexes take it."""
    with atomic_file(path, force=force) as draft, draft.open("wb") as file:
        rows = 0
        for block in blocks:
            rows += len(block)
            # NumPy pads the header so that the number of rows can grow in place.
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, block.shape[1])}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, io.SEEK_END)
            file.write(block.astype("<f4").tobytes())


def _from_frame(frame: Any) -> pa.RecordBatch:
    from mtml_storage.tables.typed import to_column

    def column(position: int) -> pa.Array:
        values = frame.iloc[:, position]
        return to_column(values if values.dtype.kind in "fiu" else values.astype(object))

    names = [str(name) for name in frame.columns]
    return pa.record_batch([column(position) for position in range(len(names))], names=names)


def _csv_cells(column: pa.Array) -> pa.Array:
    if not is_text(column):
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
        return pc.fill_null(column.cast(pa.string()), "")
    column = protect(pc.fill_null(column, ""))
    # Also at the other separators: a spreadsheet set to them would start a new cell there.
    # And around text in single quotes, which would be read as the file's kind of quotes.
    needs_quotes = pc.match_substring_regex(column, "[\",;\t\r\n]|^'.*'$|^'$")
    if not pc.any(needs_quotes).as_py():
        return column
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, column)


def _write_delimited(batches: Iterable[pa.RecordBatch], file: Any, separator: str) -> None:
    for number, batch in enumerate(batches):
        if number == 0:
            names = _csv_cells(pa.array(batch.schema.names, pa.string())).to_pylist()
            file.write((separator.join(names) + "\n").encode())
        lines = pc.binary_join_element_wise(*map(_csv_cells, batch.columns), separator)
        file.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())


def _write_parquet(batches: Iterator[pa.RecordBatch], file: IO[bytes]) -> None:
    import pyarrow.parquet

    # The writer keeps a note on each column of each row group, so small groups would add up.
    group = [next(batches)]
    size = group[0].nbytes
    with pyarrow.parquet.ParquetWriter(file, group[0].schema) as writer:
        for batch in batches:
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            group.append(batch)
            size += batch.nbytes
        writer.write_table(pa.Table.from_batches(group))


def _write_excel(batches: Iterable[pa.RecordBatch], file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("mtml")

    def cell(value: Any, column: str) -> Any:
        if isinstance(value, int | float) and not _fits_excel(value):
            value = cell_text(value)
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if _PLAIN_NUMBER.fullmatch(value):
            return float(value)
        if (letters := len(value.encode("utf-16-le")) // 2) > EXCEL_LETTERS:
            raise InputError(
                f"the column {quote(column)} has a cell of {letters:,} characters, and Excel "
                f"holds {EXCEL_LETTERS:,}; write .csv or .parquet"
            )
        text = WriteOnlyCell(sheet, _XML_FORBIDDEN.sub("\ufffd", value))
        text.data_type = "s"  # openpyxl makes a formula of any text that starts with =
        return text

    rows = 1
    try:
        for number, batch in enumerate(batches):
            rows += batch.num_rows
            if rows > EXCEL_ROWS or batch.num_columns > EXCEL_COLUMNS:
                raise InputError("the table is too large for Excel; write .csv or .parquet")
            names = batch.schema.names
            if number == 0:
                sheet.append(list(map(cell, names, names)))
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                sheet.append(list(map(cell, row, names)))
    finally:
        # Also after an error, since only this closes openpyxl's scratch file. And into memory,
        # since openpyxl leaves a broken archive open on a full disk.
        book.save(packed := io.BytesIO())
    file.write(packed.getbuffer())


def _fits_excel(number: float) -> bool:
    """Excel would round a long whole number, which is likely an id. A huge float is none."""
    is_exact = isinstance(number, int) or (number.is_integer() and abs(number) <= 2**53)
    return abs(number) < 10**EXCEL_DIGITS if is_exact else math.isfinite(number)
