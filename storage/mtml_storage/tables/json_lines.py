"""Streams a file with one JSON object in each line."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError
from mtml_storage.tables.cells import PADDING, trim
from mtml_storage.tables.source import Batch, Source, check_size, refusing, rows_per_batch
from mtml_storage.tables.text import read_lines, take_block

# Numbers stay as written, so that a column may mix them with text such as "<4.5", as in CSV.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class JsonLine(NamedTuple):
    """One line of a stream, which is read as a table with one row."""

    text: str
    number: int


def open_json_line(source: Source, line: JsonLine) -> Source:
    record = _record(source, line.number, line.text)
    with refusing(f"{source}, row {line.number} holds text that is not Unicode", "remove it"):
        cells = pa.array([(cell or "").strip(PADDING) for cell in record.values()], "str")
    source.decimal, source.marks_missing = ".", True
    source.hold(
        list(record), [cells.slice(at, 1) for at in range(len(cells))], np.array([line.number])
    )
    return source


def _starts_with_a_row(lines: list[str]) -> bool:
    """Whether the first line is a whole row, and not the start or the whole of a document."""
    try:
        first = _DECODER.decode(lines[0])
    except (ValueError, RecursionError):
        return False
    if not isinstance(first, dict):
        return False
    return len(lines) > 1 or not any(map(_holds_rows, first.values()))


def open_json_lines(source: Source, sample: list[str]) -> None:
    """Any line may bring a new key, so the file is read once for the header and once for rows."""
    if not _starts_with_a_row(sample):
        raise InputError(
            f"{source} is a JSON document, and mtml reads JSON lines, with one object in each; "
            "convert it with pandas.read_json(...).to_json(..., orient='records', lines=True)"
        )
    names: dict[str, None] = {}
    for number, line in enumerate(read_lines(source), 1):
        if line.strip():
            names.update(dict.fromkeys(_record(source, number, line)))
            check_size(source, 0, len(names))
            source.least_rows += 1
    source.header, source.decimal, source.marks_missing = list(names), ".", True
    source.batches = _batches(source, list(names))


def _holds_rows(value: Any) -> bool:
    """Whether a value is a list of records or a column by row number, as pandas writes them."""
    if isinstance(value, dict):
        return all(map(str.isdecimal, value))
    return isinstance(value, list) and any(isinstance(item, dict | list) for item in value)


def _batches(source: Source, names: list[str]) -> Iterator[Batch]:
    lines, done = read_lines(source), 0
    while block := take_block(lines, rows_per_batch(len(names))):
        numbered = enumerate(block, done + 1)
        records = {n: _record(source, n, line) for n, line in numbered if line.strip()}
        done += len(block)
        if records:
            with refusing(f"{source} holds text that is not Unicode", "remove it"):
                columns = [
                    pa.array([r.get(name) for r in records.values()], "str") for name in names
                ]
            yield Batch([trim(column) for column in columns], np.array(list(records)))


def _record(source: Source, number: int, line: str) -> dict[str, str | None]:
    try:
        record = _DECODER.decode(line)
        if isinstance(record, dict):
            return {name: _as_text(value) for name, value in flattened(record).items()}
        problem = "it is not an object"
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", "it is nested too deeply")
    raise InputError(f"{source}, row {number} cannot be read ({problem}); correct or remove it")


def flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A value in a nested object gets a name such as `blood.iron`."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells.update(flattened(value, f"{prefix}{key}."))
        else:
            cells[prefix + key] = value
    return cells


def _as_text(value: Any) -> str | None:
    if isinstance(value, list):
        items = ("nan" if item is None else str(item) for item in value)
        return f"[{', '.join(items)}]"
    return None if value is None else str(value)
