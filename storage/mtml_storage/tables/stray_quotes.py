"""Tells a value with line breaks from two stray quotes that swallow the rows between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mtml.exceptions import InputError
from mtml_storage.tables.cells import is_number
from mtml_storage.tables.names import matching_columns, quote
from mtml_storage.tables.source import Batch, Source

_BRACKETED = re.compile(r"\w*\(?[\[{].*[\]})]", re.DOTALL)  # a long vector, or JSON


@dataclass(frozen=True)
class JoinedRows:
    """Lines that a pair of quotes has made into one row, though each looks like a row."""

    first: int
    last: int

    def refusal(self, source: Source, column: str | None = None) -> InputError:
        return InputError(
            f"{source}, rows {self.first} to {self.last}: a quote opens a value in the first and "
            "closes it in the last, so they would be read as one row; remove the stray quotes, or "
            f"if it is one value, pass --as-is {quote(column) if column else 'with its column'}"
        )


def swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a row's later lines are laid out like its first: as wide, with numbers alike."""
    if all(_BRACKETED.fullmatch(cell.strip()) for cell in cells if "\n" in cell):
        return False
    first, *others = (line.split(separator) for line in separator.join(cells).split("\n"))
    if len(first) < len(cells) and (len(others) < 2 or len(others[0]) != len(first)):
        return False  # The line break is in the middle of one row.
    width = min(len(first), len(cells))
    numbers = [at for at, cell in enumerate(first) if is_number(cell.strip())]
    rows = [line for line in others if len(line) >= max(width, 2)]
    if not numbers:
        return bool(rows)
    return any(is_number(row[at].strip()) for row in rows for at in numbers if at < len(row))


def refusing_joined_rows(source: Source, joined: list[JoinedRows]) -> Iterator[Batch]:
    """The table's batches, unless rows were joined in a column that is not taken as written.

    The reader adds to `joined` as it goes.
    """
    header, as_is = list(source.header), matching_columns(source.options.as_is, source.header)

    def checked(batch: Batch) -> Batch:
        while joined and len(batch) and joined[0].first <= batch.rows[-1]:
            rows = joined.pop(0)
            at = int(batch.rows.searchsorted(rows.first))
            cells = zip(header, batch.columns, strict=False)
            column = next((name for name, own in cells if "\n" in own[at].as_py()), None)
            if column not in as_is:
                raise rows.refusal(source, column)
        return batch

    return map(checked, source.batches)
