"""Streams Parquet files, Parquet data sets of many parts, and Feather (Arrow) files."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
from pyarrow import feather, parquet

from mtml.exceptions import InputError
from mtml_storage.tables.names import count, listing
from mtml_storage.tables.source import Source, refusing, rows_per_batch
from mtml_storage.tables.typed import stream_typed

_PEEKED_ROWS = 100
_SAVED_INDEX = re.compile(r"__null_dask_index__")


def open_parquet(source: Source) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        with refusing(problem), stream:
            yield from file.iter_batches(batch_size=_batch_rows(first))

    problem = f"{source} is not a readable Parquet file"
    with refusing(problem):
        # Buffered reads keep the memory small even if the whole file is one row group.
        stream = pa.OSFile(bytes(source.path))
        file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        first = next(file.iter_batches(batch_size=_PEEKED_ROWS), None)
    source.least_rows = file.metadata.num_rows
    _stream(source, first, batches())


def open_parquet_parts(source: Source, keys: Sequence[str]) -> None:
    """One table of `source.parts`.

    Each of the `keys` is a column whose values are in the names of folders, as in `site=north`.
    """
    from pyarrow import dataset as datasets  # It loads pandas.

    def batches() -> Iterator[pa.RecordBatch]:
        with refusing(problem):
            size = _batch_rows(first)
            yield from dataset.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1)

    parts, problem = source.parts, f"{source} is not a readable Parquet data set"
    with refusing(problem):
        # Left to itself, Arrow takes the first part's columns and drops any others.
        schemas = [parquet.read_schema(part) for part in parts]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        # The keys are text, so that the site 007 does not become 7.
        in_folders = pa.schema([(key, pa.string()) for key in keys if key not in schema.names])
        dataset = datasets.dataset(
            [str(part.absolute()) for part in parts],
            schema=pa.unify_schemas([schema, in_folders]),
            format="parquet",
            partitioning=datasets.partitioning(in_folders, flavor="hive"),
            partition_base_dir=str(source.path.absolute()),
        )
        source.least_rows = dataset.count_rows()
        first = next(iter(dataset.head(_PEEKED_ROWS).combine_chunks().to_batches()), None)
    columns = f", with {listing(keys)} from the names of their folders" if keys else ""
    if keys or len(parts) > 1:
        source.note(f"read {count(len(parts), 'Parquet file')} as one table{columns}")
    _stream(source, first, batches())


def open_feather(source: Source) -> None:
    """A Feather file, or Arrow's stream format, in which Hugging Face saves data sets."""

    def stored_batches() -> Iterator[pa.RecordBatch]:
        problem = f"{source} is not a readable Feather file"
        with refusing(problem), pa.OSFile(bytes(source.path)) as stream:
            start = stream.read_at(6, 0)
            stream.seek(0)
            if start == b"ARROW1":
                file = pa.ipc.open_file(stream)
                yield from map(file.get_batch, range(file.num_record_batches))
            elif start.startswith(b"FEA1"):
                yield from feather.read_table(stream).to_batches()
            else:
                yield from pa.ipc.open_stream(stream)

    stored = filter(len, stored_batches())
    first = next(stored, None)
    batches = (
        batch.slice(start, _batch_rows(batch))
        for batch in chain([first], stored)
        if batch is not None
        for start in range(0, len(batch), _batch_rows(batch))
    )
    _stream(source, first and first.slice(0, _PEEKED_ROWS), batches)


def _batch_rows(sample: pa.RecordBatch) -> int:
    return rows_per_batch(sample.num_columns, sample.nbytes // len(sample))


def _stream(
    source: Source, first: pa.RecordBatch | None, batches: Iterator[pa.RecordBatch]
) -> None:
    if first is None or not len(first):
        raise InputError(f"{source} has no rows")
    stream_typed(source, first, batches)
    # Parquet keeps a dictionary of text only. For other categories, pandas leaves a remark.
    remarks = (first.schema.pandas_metadata or {}).get("columns", ())
    source.coded += [each["name"] for each in remarks if each["pandas_type"] == "categorical"]
    source.row_names += filter(_SAVED_INDEX.fullmatch, source.header)
