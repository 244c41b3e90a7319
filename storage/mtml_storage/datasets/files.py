"""Find a public data file in a folder, the cache or at its home, and check what it holds."""

import gzip
import hashlib
import io
import os
import re
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from zipfile import BadZipFile

import numpy as np

from mtml.exceptions import InputError

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
CACHE_VARIABLE = "MTML_DATA_CACHE"
MIRROR_VARIABLE = "MTML_DATA_MIRROR"
TIMEOUT_SECONDS = 30


class NoDownloadError(InputError):
    """A file is not at hand, and is published nowhere."""


@dataclass(frozen=True)
class DataFile:
    """A file's place in a data folder, its public address, its parser and its checksum.

    The checksum covers the parsed numbers, because the same data circulates with other
    separators, line ends and compression.
    """

    path: str
    url: str | None
    parse: Callable[[bytes], np.ndarray]
    checksum: str

    def read(self, data_dir: Path | None) -> np.ndarray:
        """The file's table, from `data_dir` if given, or else from the cache or a download."""
        target = (data_dir or cache_folder()) / self.path
        if target.is_file():
            return self._checked(target, f"{target}", "replace it or delete it")
        if self.url is None and (data_dir or not os.environ.get(MIRROR_VARIABLE)):
            raise NoDownloadError(
                f"{target} is missing, and has no public download: pass --data-dir with a folder "
                f"that holds {self.path}"
            )
        if data_dir is not None:
            raise InputError(f"{target} is missing: put a copy of {self.url} there")
        return self._download(target)

    def _download(self, target: Path) -> np.ndarray:
        from pooch import HTTPDownloader

        mirror = os.environ.get(MIRROR_VARIABLE)
        url = f"{mirror.rstrip('/')}/{quote(self.path)}" if mirror else self.url
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch) / target.name
            try:
                HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(partial), None)
            except OSError as error:
                raise InputError(
                    f"cannot download {url} ({_reason(error)}): put a copy at {target}, "
                    f"or pass --data-dir with a folder that holds {self.path}"
                ) from error
            table = self._checked(partial, f"{url}", f"put a good copy at {target}")
            partial.replace(target)
        return table

    def _checked(self, file: Path, origin: str, remedy: str) -> np.ndarray:
        content = file.read_bytes()
        try:
            table = self.parse(_unpacked(content))
        except (ValueError, LookupError, EOFError, OSError, zlib.error, BadZipFile) as error:
            raise InputError(f"{origin} is damaged, so it fails its checksum: {remedy}") from error
        if table_checksum(table) != self.checksum:
            raise InputError(f"{origin} fails its checksum, so it is other data: {remedy}")
        return table


def cache_folder() -> Path:
    """Where downloads are kept."""
    from pooch import os_cache

    return Path(os.environ.get(CACHE_VARIABLE) or os_cache("mtml"))


def table_checksum(table: np.ndarray) -> str:
    """The SHA-256 of a table's shape and numbers, in millionths, with -1 for a missing one."""
    millionths = np.rint(np.nan_to_num(table, nan=-1.0) * 1e6).astype("<i8")
    return hashlib.sha256(repr(table.shape).encode() + millionths.tobytes()).hexdigest()


def parse_numbers(content: bytes, words: tuple[str, ...] = ()) -> np.ndarray:
    """Lines of numbers between commas or blanks. `words` count from 0, and a gap is "?"."""
    text = content.decode("ascii")
    for number, word in enumerate(words):
        text = text.replace(word, str(number))
    if not text.strip():
        raise ValueError("the file is empty")
    text = re.sub(",(?=,)", ",?", text).replace(",", " ").replace("?", "nan")
    return np.loadtxt(io.StringIO(text), comments=("%", "@"), ndmin=2)


def parse_matlab(content: bytes) -> dict[str, np.ndarray]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return loadmat(io.BytesIO(content))
    except (MatReadError, TypeError) as error:
        raise ValueError("not a MATLAB file") from error


def _unpacked(content: bytes) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        return gzip.decompress(content)
    if content.startswith(b"\x1f\x9d"):
        from ncompress import decompress

        return decompress(content)
    return content


def _reason(error: OSError) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else "no connection"
