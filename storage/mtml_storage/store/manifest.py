"""The list of a store's files and their checksums, which is also its commit marker.

Zarr reads a missing chunk as fill values, silently; every read here is checked against the list.
A store that grows commits in three steps: the next manifest as an *intent*, the files, then the
*marker*. A file is sound if it matches either, so a crash between any two writes loses nothing,
and a reader needs no lock. Only what the marker counts is committed.

A store that is replaced whole is first *staged*, as a complete store inside the old one. From the
moment that the staged manifest exists it is the store, and its files then move into place.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mtml.exceptions import InputError
from mtml_storage.store.arrays import METADATA, group_attributes, group_metadata
from mtml_storage.store.locations import Location

MARKER = f"manifest/{METADATA}"
INTENT = f"manifest/next/{METADATA}"
STAGED = "manifest/staged"
_FILES_AT_ONCE = 16
# Keys become paths, and a repair deletes them: none may lead out of the store.
_KEY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


class DamagedStoreError(InputError):
    """A file of a store is missing or is not what was written."""

    def __init__(self, location: Location, problems: list[str], repairable: bool = False) -> None:
        problems = problems or ["its manifest is incomplete"]
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        fix = "Restore it from a copy, or make it again"
        if repairable:
            fix = "The command that made it repairs it, and computes only what was lost"
        super().__init__(f"{location} is damaged: {problems[0]}{more}. {fix}")


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_key(name: str) -> bool:
    return _KEY.fullmatch(name) is not None


def current_file(location: Location, key: str, is_staged: bool) -> bytes | None:
    staged = location.get(f"{STAGED}/{key}") if is_staged else None
    return location.get(key) if staged is None else staged


@dataclass(frozen=True)
class Manifest:
    sequence: int = 0
    files: dict[str, str] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, files: Mapping[str, bytes]) -> "Manifest":
        return cls(1, {key: checksum(data) for key, data in files.items()})

    @classmethod
    def decode(cls, data: bytes | None) -> "Manifest | None":
        fields = group_attributes(data) or {}
        with suppress(RecursionError):
            is_intact = fields.pop("sha256", None) == _own_checksum(fields)
            shape = {name: type(value) for name, value in fields.items()}
            if is_intact and shape == {"sequence": int, "files": dict, "state": dict}:
                return cls(**fields) if all(map(is_key, fields["files"])) else None
        return None

    def encode(self) -> bytes:
        fields = asdict(self)
        return group_metadata({**fields, "sha256": _own_checksum(fields)})


def _own_checksum(fields: Mapping[str, Any]) -> str:
    return checksum(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


class CheckedFiles:
    """A store's files, read and written through its manifest."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.before_writing: Callable[[], None] = lambda: None  # A writer checks its lease here.
        self._marker: Manifest | None
        self._intent: Manifest | None
        self._read_manifests()
        self.manifest = self._marker or self._intent or Manifest()

    @property
    def interrupted(self) -> bool:
        """Whether the last commit was begun and not finished."""
        return self._intent is not None and self._intent != self._marker

    @property
    def outdated(self) -> bool:
        """Whether reading has come upon a later commit than `manifest`."""
        return (self._marker or self.manifest) != self.manifest

    def get(self, key: str) -> bytes:
        while not self._is_sound(key, data := current_file(self.location, key, self._is_staged)):
            if not self._catch_up():
                raise DamagedStoreError(self.location, [_describe(key, data)])
        assert data is not None
        return data

    def damage(self) -> dict[str, str]:
        """What is wrong with each unsound file. Reads the whole store."""
        found = {} if self._marker else {MARKER: _describe(MARKER, self.location.get(MARKER))}
        keys = list(self.manifest.files)
        for start in range(0, len(keys), _FILES_AT_ONCE):
            batch = keys[start : start + _FILES_AT_ONCE]
            for key, data in zip(batch, self.location.get_many(batch), strict=True):
                if not self._is_sound(key, data):
                    try:
                        self.get(key)
                    except DamagedStoreError:
                        found[key] = _describe(key, data)
        return found

    def settle(self, damaged: Collection[str]) -> None:
        """Record the files as an interrupted commit left them, before its intent is replaced."""
        files = {
            key: digest if key in damaged else checksum(self.get(key))
            for key, digest in self.manifest.files.items()
        }
        self.manifest = self._marker = replace(self.manifest, files=files)
        self.before_writing()
        self.location.put({MARKER: self.manifest.encode()})

    def commit(
        self, files: Mapping[str, bytes], state: dict[str, Any], remove: Iterable[str] = ()
    ) -> None:
        removed = set(remove) - set(files)
        kept = {key: value for key, value in self.manifest.files.items() if key not in removed}
        following = Manifest(self.manifest.sequence + 1, kept | Manifest.of(files).files, state)
        encoded = following.encode()
        self.before_writing()
        self.location.put({INTENT: encoded})
        self.location.put(files)
        self.location.put({MARKER: encoded})
        self.manifest = self._marker = self._intent = following
        self.location.delete(removed)

    def _is_sound(self, key: str, data: bytes | None) -> bool:
        known = (m.files.get(key) for m in (self._marker, self._intent) if m is not None)
        return data is not None and checksum(data) in known

    def _catch_up(self) -> bool:
        """Follow a live writer. Its files only gain rows, so ours are still in them."""
        before = (self._marker, self._intent)
        self._read_manifests()
        return (self._marker, self._intent) != before

    def _read_manifests(self) -> None:
        staged = Manifest.decode(self.location.get(f"{STAGED}/{MARKER}"))
        marker, self._intent = map(Manifest.decode, self.location.get_many([MARKER, INTENT]))
        self._marker, self._is_staged = staged or marker, staged is not None


def _describe(key: str, data: bytes | None) -> str:
    return f"{key} is missing" if data is None else f"{key} does not match its checksum"
