"""Reads columns that carry their types: data frames, Arrow's batches, and vectors in cells."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtml.data.frames import is_missing
from mtml.exceptions import InputError
from mtml_storage.tables.cells import MISSING_WORDS, PADDING, cell_text, is_text, trim
from mtml_storage.tables.names import quote
from mtml_storage.tables.source import Batch, Source, check_size

_NUMBER = r"(?:np\.\w+\()?[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf)\)?"
_VECTOR = rf"^\[\s*{_NUMBER}(?:(?:,\s*|\s+){_NUMBER})*\s*\]$"


def open_frame(source: Source, frame: Any) -> Source:
    """A data frame of any library, which `as_frame` has wrapped, as a table."""
    if 0 in frame.shape:
        raise InputError("the data frame is empty")
    hold_typed(source, frame.columns, [_from_series(series) for series in frame.iter_columns()])
    return source


def _from_series(series: nw.Series[Any]) -> pa.Array:
    # Arrow has no type for mixed objects, nor for pandas' sparse columns and mixed categories.
    if series.dtype not in (nw.Object, nw.Unknown):
        with suppress(pa.ArrowException):
            return to_arrow(series.to_arrow())
    return to_arrow(series.to_list())


def hold_typed(source: Source, names: Sequence[Any], columns: Sequence[pa.Array]) -> None:
    """Take typed columns that are in memory."""
    if not columns or not len(columns[0]):
        raise InputError(f"{source} has no rows")
    _declare(source, names, columns)
    source.hold(source.header, map(_simplify, columns))


def stream_typed(source: Source, first: pa.RecordBatch, parts: Iterator[pa.RecordBatch]) -> None:
    """Take typed batches as they come. `first` is a sample of the first rows."""

    def batches() -> Iterator[Batch]:
        done = 0
        for part in filter(len, parts):
            columns = [c if at in lengths else _simplify(c) for at, c in enumerate(part.columns)]
            yield Batch(columns, done + 1 + np.arange(len(part)))
            done += len(part)

    _declare(source, first.schema.names, first.columns)
    lengths = {at: n for at, column in enumerate(first.columns) if (n := _vector_length(column))}
    _spread(source, batches(), lengths)


def _declare(source: Source, names: Sequence[Any], columns: Sequence[pa.Array]) -> None:
    source.header = [str(name).strip(PADDING) for name in names]
    named = zip(source.header, columns, strict=True)
    source.coded = [name for name, column in named if pa.types.is_dictionary(column.type)]
    source.marks_missing = True


def spread_vectors(source: Source, names: Iterable[str], most_levels: int = 0) -> None:
    """Make a column of each position in text like `[0.1, 0.2]`, as pandas saves embeddings."""
    peeked, lengths = list(islice(source.batches, 1)), {}
    for at in (source.positions[name] for name in names if peeked):
        cells = peeked[0].columns[at]
        has_lists = is_text(cells) and "[" in "".join(cells[:20].to_pylist())
        is_varied = has_lists and len(cells.unique()) > min(most_levels, len(cells) / 2)
        if is_varied and (length := _vector_length(_as_vectors(cells[:100]))):
            lengths[at] = length
            source.note(f"read {quote(source.header[at])} as vectors of {length} numbers")
    _spread(source, chain(peeked, source.batches), lengths)


def matrix_names(name: str, columns: int) -> list[str]:
    return [f"{name}_{position}" for position in range(1, columns + 1)]


def to_arrow(values: Any) -> pa.Array:
    """A vector with its own type, or as text if its values have no common one."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError):
            values = pa.array(["" if is_missing(value) else cell_text(value) for value in values])
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def to_column(values: Any) -> pa.Array:
    """A vector as a column of numbers or of text."""
    return _simplify(to_arrow(values))


def _simplify(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = _simplify(column.dictionary).take(column.indices)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    if pa.types.is_boolean(column.type):
        return trim(pc.if_else(column, "True", "False"))
    try:
        return trim(column.cast(pa.string()))
    except pa.ArrowException:
        return pa.array([cell_text(value) for value in column.to_pylist()], pa.string())


def _as_vectors(cells: pa.Array) -> pa.Array:
    """Text as lists of numbers: none where it is missing, and an empty one where it is no list."""
    is_vector = pc.match_substring_regex(cells, _VECTOR)
    bare = pc.replace_substring_regex(pc.if_else(is_vector, cells, "0"), r"np\.\w+\(|\)", "")
    bare = pc.utf8_trim(pc.replace_substring(bare, ",", " "), "[] \t\n")
    vectors = pc.utf8_split_whitespace(bare).cast(pa.list_(pa.float64()))
    is_absent = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS))
    return pc.if_else(is_vector, vectors, pc.if_else(is_absent, None, pa.scalar([], vectors.type)))


def _vector_length(column: pa.Array) -> int:
    """The length of the vectors in a column of embeddings, else 0."""
    kind = getattr(column.type, "value_field", column).type
    if kind == column.type or not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        return 0
    lengths = pc.unique(pc.list_value_length(column).drop_null())
    return lengths[0].as_py() if len(lengths) == 1 else 0


def _spread(source: Source, batches: Iterator[Batch], lengths: dict[int, int]) -> None:
    def parts(batch: Batch, at: int) -> list[pa.Array]:
        cells, length = batch.columns[at], lengths[at]
        cells = _as_vectors(cells) if is_text(cells) else cells
        differs = pc.fill_null(pc.list_value_length(cells), length).to_numpy() != length
        if differs.any():
            raise InputError(
                f"{source.cell(batch.rows[differs.argmax()], names[at])}: not a vector of {length} "
                "numbers, as the others are; give them all one length"
            )
        return [_simplify(pc.list_element(cells, position)) for position in range(length)]

    def spread(batch: Batch) -> Batch:
        each = (parts(batch, at) if at in lengths else [c] for at, c in enumerate(batch.columns))
        return Batch(list(chain.from_iterable(each)), batch.rows)

    names = source.header
    check_size(source, 0, len(names) + sum(lengths.values()) - len(lengths))
    each = (matrix_names(n, lengths.get(at, 0)) or [n] for at, n in enumerate(names))
    source.header, source.batches = list(chain.from_iterable(each)), map(spread, batches)
