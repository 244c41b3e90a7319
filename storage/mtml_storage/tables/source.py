"""What every reader gives: a header and batches of columns, within the size limits."""

import importlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError
from mtml_storage.options import MAX_ROWS, ReadOptions
from mtml_storage.store.downloads import downloaded_from

MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
MAX_TEXT_BYTES = 500_000_000  # beyond CELL_BYTES for each cell, which hold any number
CELL_BYTES = 32
BATCH_CELLS = 1_000_000
BATCH_BYTES = 32_000_000


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, with the numbers that an editor or a spreadsheet shows for them."""

    columns: list[pa.Array]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return sum(column.nbytes for column in self.columns)

    def filter(self, keep: np.ndarray) -> "Batch":
        if keep.all():
            return self
        mask = pa.array(keep)
        return Batch([column.filter(mask) for column in self.columns], self.rows[keep])


@dataclass
class Source:
    """One table: a file, or a sheet of a workbook. Its batches can be read once."""

    path: Path
    options: ReadOptions
    wanted: Sequence[str] = ()  # names that the header is expected to have
    single_quotes: bool = True  # whether they may enclose a cell
    spaces_separate: bool = True
    # The categories of each column of a fitted model. A column of numbers has none.
    known_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The reader fills in the rest.
    sheet: str | None = None
    parts: list[Path] = field(default_factory=list)  # the files, if `path` is a data set's folder
    header: list[str] = field(default_factory=list)
    batches: Iterator[Batch] = field(default_factory=lambda: iter(()))
    numbered: int = 0  # without a header: the last of the columns 1, 2, ... seen with a value
    decimal: str | None = None  # the mark that the file's unambiguous numbers use
    least_rows: int = 0  # known or safely estimated without reading the file
    roles: dict[str, str] = field(default_factory=dict)  # the format's own --label or --task
    coded: list[str] = field(default_factory=list)  # columns that the format declares categories
    row_names: list[str] = field(default_factory=list)  # columns that the format declares an index
    marks_missing: bool = False  # the format tells a missing value from a text such as "NA"
    is_sparse: bool = False  # a column that is added to the header holds zeros
    positions: dict[str, int] = field(default_factory=dict)  # by the joint table's spelling
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """For notes and stores, which never hold a path."""
        return self._with_sheet(self.path.name or self.path.resolve().name)

    def __str__(self) -> str:
        return self._with_sheet(downloaded_from(self.path) or self.path)

    def _with_sheet(self, path: Path | str) -> str:
        return path_text(path) + ("" if self.sheet is None else f", sheet {self.sheet!r}")

    def note(self, text: str) -> None:
        if (line := f"{self.name}: {text}") not in self.notes:
            self.notes.append(line)

    def declares(self, column: str, among: Sequence[str]) -> bool:
        """Whether a column, in the joint table's spelling, is in `coded` or `row_names`."""
        return self.header[self.positions[column]] in among

    def cell(self, row: int, column: str) -> str:
        return f"{self}, row {row}, column {column!r}"

    def hold(self, header: list[str], columns: Iterable[pa.Array], rows: Any = None) -> None:
        """Deal columns that are already in memory into batches."""
        check_size(self, 0, len(header))
        held, step = list(columns), rows_per_batch(len(header))
        rows = np.arange(len(held[0])) + 1 if rows is None else rows
        steps = (slice(start, start + step) for start in range(0, len(rows), step))
        self.header, self.least_rows = header, len(rows)
        self.batches = (Batch([column[each] for column in held], rows[each]) for each in steps)


def path_text(path: Path | str) -> str:
    """A file's name as text that can be stored: a byte that is not UTF-8 is spelled out."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def refusing(problem: str, fix: str = "save it again") -> Iterator[None]:
    """Libraries report a damaged file with errors of any kind."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({' '.join(str(error).split())[:200]}); {fix}") from None


def import_extra(module: str, source: Source, package: str) -> Any:
    """A library of the extra `formats`, which the files of this statistics package need."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{source} is a file of {package}, which needs the extra mtml[formats]; install "
            f"it with `pip install {module}`, or save the table as CSV"
        ) from None


def check_size(where: object, rows: int, columns: int, size: int = 0) -> None:
    """Refuse a table that is too large to be held in memory and learned from."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{where} has {columns:,} columns and the limit is {MAX_COLUMNS:,}; "
            "keep fewer, or reduce them with PCA first"
        )
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{where} has {rows:,} rows or more, of {columns:,} columns, and the limit is "
            f"{MAX_ROWS:,} rows or {MAX_CELLS:,} cells; use a sample of the rows, or fewer "
            "columns (predict and transform take CSV and Parquet files of any length)"
        )
    if size > MAX_TEXT_BYTES + CELL_BYTES * rows * columns:
        raise InputError(
            f"{where} has more text in long cells than the limit of {MAX_TEXT_BYTES // 10**6} MB; "
            "remove the columns of long text"
        )


def rows_per_batch(columns: int, row_bytes: int = 0) -> int:
    rows = min(50_000, max(200, BATCH_CELLS // max(columns, 1)))
    return min(rows, BATCH_BYTES // (row_bytes + 1) + 1)


def join_batches(batches: Sequence[Batch]) -> Batch:
    columns = zip(*(batch.columns for batch in batches), strict=True)
    rows = np.concatenate([batch.rows for batch in batches])
    return Batch([pa.concat_arrays(parts) for parts in columns], rows)
