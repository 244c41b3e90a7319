"""The stores that lie side by side in a folder, on disk or on S3."""

import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.addresses import PathLike, s3_address
from mtml_storage.store.arrays import METADATA
from mtml_storage.store.base import Location
from mtml_storage.store.locations import Target
from mtml_storage.store.manifest import MARKER

_SUFFIXES = (".zarr", ".zip")
_SIGNS_OF_A_STORE = (METADATA, MARKER)
_FILES_REMEMBERED = 1000
_LARGEST_REMEMBERED = 2**20


def stores_in(folder: PathLike) -> dict[str, Target]:
    """What is a store, or is named like one, by its name. A store itself holds none."""
    if address := s3_address(folder):
        return {} if address.endswith(_SUFFIXES) else _stores_on_s3(address)
    path = Path(folder).expanduser()
    if not path.is_dir() or any((path / sign).exists() for sign in _SIGNS_OF_A_STORE):
        return {}
    children = (child for child in sorted(path.iterdir()) if not child.name.startswith("."))
    return {
        child.name: child
        for child in children
        if child.name.endswith(_SUFFIXES) or os.path.isfile(child / MARKER)  # noqa: PTH113 (never raises)
    }


def _stores_on_s3(address: str) -> dict[str, Target]:
    from mtml_storage.store import s3

    etags = s3.listing(address)
    if any(sign in etags for sign in _SIGNS_OF_A_STORE):
        return {}
    children: dict[str, dict[str, str]] = defaultdict(dict)
    for path, etag in sorted(etags.items()):
        name, _, key = path.partition("/")
        children[name][key] = etag
    contents = _Contents()
    stores: dict[str, Target] = {}
    for name, files in children.items():
        if "" in files and name.endswith(".zip"):
            stores[name] = f"{address}/{name}"
        elif name.endswith(_SUFFIXES) or MARKER in files:
            stores[name] = _Listed(s3.S3Prefix(f"{address}/{name}"), files, contents)
    return stores


class _Contents:
    """The files that were used last, by their ETags."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, etag: str) -> bytes | None:
        with self._lock:
            if etag in self._files:
                self._files.move_to_end(etag)
            return self._files.get(etag)

    def add(self, etag: str, content: bytes | None) -> None:
        with self._lock:
            if etag and content is not None and len(content) <= _LARGEST_REMEMBERED:
                self._files[etag] = content
            if len(self._files) > _FILES_REMEMBERED:
                self._files.popitem(last=False)


class _Listed(Location):
    """A store on S3 as one listing showed it, which can only be read.

    Runs of one experiment have most of their files in common. Files with one ETag are equal, so
    each is fetched once, and every store can still be checked whole.
    """

    def __init__(self, store: Location, etags: Mapping[str, str], contents: _Contents) -> None:
        self._store, self._etags, self._contents = store, etags, contents

    def __str__(self) -> str:
        return str(self._store)

    def get(self, key: str) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        found = {key: self._contents.get(self._etags[key]) for key in keys if key in self._etags}
        if missing := [key for key, content in found.items() if content is None]:
            for key, content in zip(missing, self._store.get_many(missing), strict=True):
                found[key] = content
                self._contents.add(self._etags[key], content)
        return [found.get(key) for key in keys]

    def find(self, folder: str = "") -> list[str]:
        return [key for key in self._etags if not folder or key.startswith(f"{folder}/")]

    def child(self, folder: str) -> Location:
        return self._store.child(folder)

    def remember_as_input(self) -> None:
        self._store.remember_as_input()

    def put(self, files: Mapping[str, bytes]) -> None:
        raise InputError(f"{self} was opened only to be read")

    def delete(self, keys: Iterable[str]) -> None:
        raise InputError(f"{self} was opened only to be read")
