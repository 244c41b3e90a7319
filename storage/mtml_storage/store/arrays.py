"""Arrays to and from the files of Zarr format 3, in memory, with a crc32c on every chunk."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import zarr
from numpy.typing import DTypeLike
from zarr.buffer.cpu import Buffer
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from mtml.exceptions import InputError
from mtml_storage.store.sizes import check_memory

METADATA = "zarr.json"
CHUNK_BYTES = 16 * 2**20
_TEXT_KINDS = "OSTU"
_CODECS = (["bytes", "zstd", "crc32c"], ["vlen-utf8", "zstd", "crc32c"])
_WORD = 4  # Bytes of a crc32c, and of each count in a chunk of text.
_STRING_BYTES = 64  # What Python needs for a string, besides its letters.


def group_metadata(attributes: Mapping[str, Any] | None = None) -> bytes:
    """The `zarr.json` of a group."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": dict(attributes or {})}
    return json.dumps(document, indent=1).encode()


def group_attributes(data: bytes | None) -> dict[str, Any] | None:
    """The attributes in a group's `zarr.json`, or None if it is absent or cannot be read."""
    try:
        attributes = json.loads(data or b"")["attributes"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return attributes if isinstance(attributes, dict) else None


def fill_value(dtype: DTypeLike) -> Any:
    """What stands in rows that hold nothing."""
    kind = np.dtype(dtype).kind
    return "" if kind in _TEXT_KINDS else math.nan if kind == "f" else np.zeros((), dtype).item()


def encode_array(
    values: np.ndarray,
    dimensions: Sequence[str],
    chunk_rows: int | None = None,
    separator: Literal["/", "."] = "/",
) -> dict[str, bytes]:
    """The files of one array, chunked along its first axis. `separator` joins a chunk's key."""
    if chunk_rows is None:
        row_bytes = max(1, values.itemsize * math.prod(values.shape[1:]))
        chunk_rows = min(CHUNK_BYTES // row_bytes, len(values)) if values.ndim else 1
    files: dict[str, Any] = {}
    array = _create(files, values.shape, values.dtype, dimensions, chunk_rows, separator=separator)
    if values.size:
        is_text = values.dtype.kind in _TEXT_KINDS
        array[...] = values.astype(np.dtypes.StringDType()) if is_text else values
    return {key: data.to_bytes() for key, data in files.items()}


def array_metadata(
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    chunk_rows: int,
    attributes: Mapping[str, Any] | None = None,
) -> bytes:
    """The `zarr.json` of an array whose chunks are written one by one."""
    files: dict[str, Any] = {}
    _create(files, shape, dtype, dimensions, chunk_rows, attributes)
    return files[METADATA].to_bytes()


def decode_array(files: Mapping[str, bytes], what: str) -> np.ndarray:
    """The array that these files hold. Text comes as Python strings, with dtype object."""
    try:
        codecs = [codec["name"] for codec in json.loads(files[METADATA])["codecs"]]
        if codecs not in _CODECS:
            raise ValueError(f"mtml does not use the codecs {codecs}")
        store = MemoryStore({key: Buffer.from_bytes(data) for key, data in files.items()})
        array = zarr.open_array(store, mode="r", zarr_format=3)
        is_text = codecs[0] != "bytes"
        _check_size(array, files, is_text, what)
        return np.asarray(array[...], dtype=object if is_text else array.dtype)
    except InputError:
        raise
    except Exception as error:  # Zarr and its codecs have no one error for what they cannot read.
        reason = textwrap.shorten(str(error) or type(error).__name__, 200)
        raise InputError(
            f"{what} cannot be read ({reason}). Restore the store from a copy, or make it again"
        ) from error


def _check_size(array: zarr.Array, files: Mapping[str, bytes], is_text: bool, what: str) -> None:
    """Zarr allocates whatever is declared, so count what the chunks really hold, piece by piece."""
    grid = [-(-size // chunk) for size, chunk in zip(array.shape, array.chunks, strict=True)]
    if math.prod(grid) != len(files) - 1:
        raise ValueError(f"its shape {array.shape} does not go with its {len(files) - 1} chunks")
    items, total = math.prod(array.chunks), 0
    for place in np.ndindex(*grid) if array.size else ():
        chunk = files[array.metadata.encode_chunk_key(place)][:-_WORD]
        stream = pa.CompressedInputStream(pa.BufferReader(chunk), "zstd")
        start = stream.read(_WORD)
        size, declared = len(start), items * (_WORD if is_text else array.dtype.itemsize)
        while (is_text or size <= declared) and (piece := stream.read(2**20)):
            size += len(piece)
            check_memory(2 * (total + size), what)  # The chunks, and the array made of them.
        if is_text:
            agrees = size >= declared and int.from_bytes(start, "little") == items
        else:
            agrees = size == declared
        if not agrees:
            raise ValueError(f"a chunk does not hold the {items:,} values that it should")
        total += size + is_text * items * _STRING_BYTES
    check_memory(2 * total, what)


def _create(
    files: dict[str, Any],
    shape: Sequence[int],
    dtype: DTypeLike,
    dimensions: Sequence[str],
    chunk_rows: int,
    attributes: Mapping[str, Any] | None = None,
    separator: Literal["/", "."] = "/",
) -> zarr.Array:
    chunks = (chunk_rows, *shape[1:]) if shape else ()
    return zarr.create_array(
        MemoryStore(files),
        shape=tuple(shape),
        dtype=str if np.dtype(dtype).kind in _TEXT_KINDS else np.dtype(dtype),
        chunks=tuple(max(1, size) for size in chunks),
        chunk_key_encoding={"name": "default", "separator": separator},
        compressors=[ZstdCodec(level=1), Crc32cCodec()],
        fill_value=fill_value(dtype),
        dimension_names=tuple(dimensions),
        attributes=dict(attributes or {}),
        zarr_format=3,
        # A chunk of fill values is written too, so that a missing chunk always means damage.
        config={"write_empty_chunks": True},
    )
