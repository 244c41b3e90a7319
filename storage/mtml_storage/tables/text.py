"""Streams the lines of a text file, whatever its compression and encoding."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from itertools import islice

from charset_normalizer import from_bytes
from xopen import xopen

from mtml.exceptions import InputError
from mtml_storage.tables.source import BATCH_BYTES, MAX_COLUMNS, Source, refusing

MAX_LINE = 50 * MAX_COLUMNS
_CHUNK = 1 << 20
_ENCODINGS = ["utf_32", "utf_16", "ascii", "utf_8", "cp1252", "utf_16_le", "utf_16_be"]
_FIRST_LINE = re.compile(r"[\r\n]*+[^\0\r\n]++[\r\n]")


def read_lines(source: Source) -> Iterator[str]:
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
        yield from lines
    if rest:
        yield rest


def take_lines(lines: Iterator[str], most: int | None) -> Iterator[str]:
    """The next lines, and fewer than `most` if they are long."""
    size = 0
    for line in islice(lines, most):
        yield line
        if (size := size + len(line) + 1) > BATCH_BYTES:
            break


def _texts(source: Source) -> Iterator[str]:
    encoding, decoder = source.options.encoding, None
    with refusing(f"unknown encoding {encoding!r}", "try utf-8, cp1250 or cp932"):
        "".encode(encoding or "ascii")
    for chunk in _chunks(source):
        if decoder is None or (encoding == "ascii" and not chunk.isascii()):
            encoding = source.options.encoding or _find_encoding(source, chunk)
            decoder = codecs.getincrementaldecoder(encoding)()
        with refusing(f"{source} is not {encoding} text", "name its encoding with --encoding"):
            text = decoder.decode(chunk, final=not chunk)
        yield text.replace("\ufeff", "")


def _find_encoding(source: Source, chunk: bytes) -> str:
    # The library ranks by likeness to prose, which puts valid UTF-8 last for some tables.
    matches = from_bytes(chunk, cp_isolation=_ENCODINGS, threshold=math.inf)
    ranks = [(not _FIRST_LINE.match(str(m)), _ENCODINGS.index(m.encoding)) for m in matches]
    has_no_line, rank = min(ranks, default=(True, -1))
    encoding = _ENCODINGS[rank]
    is_mixed = encoding == "cp1252" and re.search(rb"[\xc2\xc3][\x80-\xbf]", chunk)
    if is_mixed or (has_no_line and encoding in _ENCODINGS[-2:]):
        raise InputError(
            f"{source} is not a table that mtml reads, or its text is neither all Unicode nor all "
            "Windows-1252; save it as UTF-8, or name its encoding with --encoding"
        )
    if encoding == "cp1252":
        source.note("not UTF-8, so read as Windows-1252 (--encoding chooses another)")
    return encoding


def _chunks(source: Source) -> Iterator[bytes]:
    """Chunks that end on a whole character, and then an empty one."""
    with (
        source.path.open("rb") as named,
        open(named.fileno(), "rb", closefd=False) as nameless,  # or xopen goes by the suffix
        refusing(f"{source} is cut short or damaged", "copy it again"),
        xopen(nameless, "rb", threads=0) as file,
    ):
        while chunk := bytearray(file.read(_CHUNK)):
            while chunk[-1] > 127 and len(chunk) < 2 * _CHUNK and (more := file.read(4)):
                chunk += more
            yield bytes(chunk)
    yield b""
