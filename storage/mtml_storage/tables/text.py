"""Streams the lines of a text file, whatever its compression and encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO

import chardet
from xopen import xopen

from mtml.exceptions import InputError
from mtml_storage.tables.names import quote
from mtml_storage.tables.source import BATCH_BYTES, MAX_COLUMNS, Source, refusing

MAX_LINE = 50 * MAX_COLUMNS
_CHUNK = 1 << 20
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "ascii", "cp1252"]


def read_lines(source: Source) -> Iterator[str]:
    return chain.from_iterable(_lines_by_chunk(source))


def _lines_by_chunk(source: Source) -> Iterator[list[str]]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    number, rest = 0, ""
    for text in _texts(source):
        *lines, rest = (rest + newlines.decode(text)).split("\n")
        if max(map(len, [*lines, rest])) > MAX_LINE:
            number += next(n for n, line in enumerate([*lines, rest], 1) if len(line) > MAX_LINE)
            raise InputError(
                f"{source}, row {number} is past the limit of {MAX_LINE:,} characters or "
                f"{MAX_COLUMNS:,} columns; keep fewer, or reduce them with PCA first"
            )
        number += len(lines)
        yield lines
    if rest:
        yield [rest]


def take_lines(lines: Iterator[str], most: int | None) -> Iterator[str]:
    """The next lines, and fewer than `most` if they are long."""
    size = 0
    for line in islice(lines, most):
        yield line
        if (size := size + len(line) + 1) > BATCH_BYTES:
            break


def take_block(lines: Iterator[str], most: int) -> list[str]:
    """What `take_lines` gives, without a Python step for each line."""
    block: list[str] = []
    room = BATCH_BYTES
    # No line is longer than MAX_LINE, so this many fit for certain.
    while room >= 0 and (more := list(islice(lines, min(most - len(block), room // MAX_LINE + 1)))):
        block += more
        room -= sum(map(len, more)) + len(more)
    return block


def _texts(source: Source) -> Iterator[str]:
    """The decoded chunks. The first one that goes beyond ASCII settles the encoding."""
    encoding = source.options.encoding
    with refusing(f"unknown encoding {encoding!r}", "try utf-8, cp1250 or cp932"):
        "".encode(encoding or "ascii")
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    is_settled = encoding is not None
    for chunk in _chunks(source):
        if chunk and not is_settled:
            encoding, is_settled = _detect_encoding(source, chunk), not chunk.isascii()
            decoder = codecs.getincrementaldecoder(encoding)()
        with refusing(f"{source} is not {encoding} text", "name its encoding with --encoding"):
            text = decoder.decode(chunk, final=not chunk)
        if encoding == "Windows-1252" and not source.options.encoding and not text.isascii():
            _note_windows_1252(source, text)
        yield text.replace("\ufeff", "")


def _detect_encoding(source: Source, chunk: bytes) -> str:
    encoding = chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))["encoding"]
    if encoding is None:
        raise InputError(
            f"{source} is not a table that mtml reads; save it as CSV or Parquet. If it is text "
            "after all, name its encoding with --encoding"
        )
    return encoding


def _note_windows_1252(source: Source, text: str) -> None:
    """Almost any bytes are valid in it, so show a word by which the user can tell."""
    if not any("Windows-1252" in note for note in source.notes):
        word = next(word for word in re.split(r"[\t\n\r ,;|]", text) if not word.isascii())
        source.note(
            f"not UTF-8, so read as Windows-1252, which gives {quote(word)}; if that looks wrong, "
            "save the file as UTF-8, or name its encoding with --encoding"
        )


@contextmanager
def unpacked(source: Source) -> Iterator[IO[bytes]]:
    """The bytes of a file that may be compressed."""
    with (
        source.path.open("rb") as named,
        open(named.fileno(), "rb", closefd=False) as nameless,  # or xopen goes by the suffix
        refusing(f"{source} is cut short or damaged", "copy it again"),
        xopen(nameless, "rb", threads=0) as file,
    ):
        yield file


def _chunks(source: Source) -> Iterator[bytes]:
    """Chunks that end on a whole character, and then an empty one."""
    with unpacked(source) as file:
        while chunk := bytearray(file.read(_CHUNK)):
            while chunk[-1] > 127 and len(chunk) < 2 * _CHUNK and (more := file.read(4)):
                chunk += more
            yield bytes(chunk)
    yield b""
