"""Reads whole tables into memory, lines up their columns, and picks the labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError
from mtml_storage.tables.cells import cell_text, read_texts
from mtml_storage.tables.names import count, fold, listing, match_columns, quote
from mtml_storage.tables.source import Batch, Source, check_size, join_batches


@dataclass
class Part:
    """Rows of one table."""

    source: Source
    batch: Batch

    @property
    def positions(self) -> dict[str, int]:
        return self.source.positions

    def cells(self, column: str) -> pa.Array:
        return self.batch.columns[self.positions[column]]

    def texts(self, column: str | None, default: str = "", role: str = "") -> np.ndarray:
        """A column as written, or `default` if there is none. One with a `role` has no gaps."""
        if column is None or column not in self.positions:
            return np.array([default], dtype=object).repeat(len(self.batch))
        texts = read_texts(self.cells(column))
        if role and (gaps := texts == "").any():
            raise InputError(
                f"{self.source.cell(self.batch.rows[gaps.argmax()], column)}: the {role} is empty "
                f"(in {count(int(gaps.sum()), 'row')}); fill it in, or remove the row"
            )
        return texts

    def values(self, column: str) -> np.ndarray:
        """A column's texts, empty where one is declared missing."""
        return read_texts(self.cells(column), self.source.options.missing)

    def drop_rows(self, dropped: np.ndarray, reason: str) -> None:
        if rows := self.batch.rows[dropped].tolist():
            self.source.note(f"left out {count(len(rows), 'row')} {reason} (row {listing(rows)})")
            self.batch = self.batch.filter(~dropped)


def joint_header(sources: Sequence[Source]) -> list[str]:
    """All the tables' columns, each under its first spelling. Sets their positions in each."""
    header: list[str] = []
    widest = max(sources, key=lambda source: source.numbered)
    for source in sources:
        match_columns(source.header, source.header, source)  # refuses a name that is there twice
        if source.numbered and str(widest.numbered) not in source.header:
            raise InputError(
                f"{source} has no header and {source.numbered} columns, but {widest} has "
                f"{widest.numbered}; add a header row to each, or leave one out"
            )
        positions = match_columns(header, source.header, source)
        taken = set(positions.values())
        new = {name: at for at, name in enumerate(source.header) if at not in taken}
        header += new
        source.positions = positions | new
    return header


def load(sources: Sequence[Source]) -> list[Part]:
    """Read every row, refusing as early as possible what is past the size limit."""
    where = sources[0] if len(sources) == 1 else f"the set of {len(sources)} tables"
    width = len({name for source in sources for name in source.positions or source.header})
    check_size(where, sum(source.least_rows for source in sources), width)
    parts, rows, size = [], 0, 0
    for source in sources:
        batches = []
        for batch in source.batches:
            rows, size = rows + len(batch), size + batch.size
            check_size(where, rows, max(width, len(batch.columns)), size)
            batches.append(batch)
        if not batches:
            raise InputError(f"{source} has a header but no rows")
        parts.append(Part(source, join_batches(batches)))
    return parts


def load_labelled(sources: Sequence[Source], label: str) -> list[Part]:
    parts = load(sources)
    for part in parts:
        part.drop_rows(part.values(label) == "", f"without a label in {quote(label)}")
    if not any(part.batch for part in parts):
        raise InputError(f"the label column {label!r} is empty in every row; label some rows")
    return [part for part in parts if part.batch]


def column_of_names(parts: list[Part], columns: list[str], names: list[str]) -> str | None:
    """The column that only repeats each file's name: tables split by site often keep it."""

    def repeats(cells: pa.Array, name: str) -> bool:
        return fold(cell_text(cells[0].as_py())) == fold(name) and len(cells.unique()) == 1

    for column in columns:
        pairs = zip(parts, names, strict=True)
        if all(column in p.positions and repeats(p.cells(column), name) for p, name in pairs):
            parts[0].source.note(f"{quote(column)} holds the tables' names, so it is the task")
            return column
    return None
