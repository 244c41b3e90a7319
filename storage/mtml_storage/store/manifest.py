"""The list of a store's files and their checksums, which is also its commit marker.

Zarr reads a missing chunk as fill values, silently; every read here is checked against the list.
A store that grows commits in three steps: the next manifest as an *intent*, the files, then the
*marker*. A file is sound if it matches either, so a crash between any two writes loses nothing,
and a reader needs no lock. Only what the marker counts is committed.

A store that is replaced whole is first staged: see `staging`.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from mtml.exceptions import InputError
from mtml_storage.store.arrays import METADATA, group_attributes, group_metadata
from mtml_storage.store.base import Location

MARKER = f"manifest/{METADATA}"
INTENT = f"manifest/next/{METADATA}"
STAGED = "manifest/staged"
POINTER = f"{STAGED}/{MARKER}"
_FILES_AT_ONCE = 32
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


@dataclass(frozen=True)
class Staged:
    """A committed store whose files may still be in `folder`, as the pointer describes it.

    `obsolete` are the keys of earlier stores that it has no use for.
    """

    manifest: Manifest
    folder: str
    obsolete: list[str]

    @classmethod
    def decode(cls, data: bytes | None) -> "Staged | None":
        if (pointer := Manifest.decode(data)) is None:
            return None
        # Before format 3, all writers staged in one folder, and the pointer had no state.
        folder, obsolete = pointer.state.get("folder", STAGED), pointer.state.get("obsolete", [])
        if not isinstance(obsolete, list):
            return None
        if not all(isinstance(name, str) and is_key(name) for name in [folder, *obsolete]):
            return None
        return cls(replace(pointer, state={}), folder, obsolete)

    def encode(self) -> bytes:
        state = {"folder": self.folder, "obsolete": self.obsolete}
        return replace(self.manifest, state=state).encode()

    def key(self, key: str) -> str:
        """Where a file is until it is published."""
        return f"{self.folder}/{key}"


def current_files(
    location: Location, keys: Sequence[str], staged: Staged | None
) -> list[bytes | None]:
    """Each file from the staged folder if it is still there, and else from its own place."""
    if staged is None:
        return location.get_many(keys)
    found = dict(zip(keys, location.get_many([staged.key(key) for key in keys]), strict=True))
    published = [key for key in keys if found[key] is None]
    found.update(zip(published, location.get_many(published), strict=True))
    return [found[key] for key in keys]


class CheckedFiles:
    """A store's files, read and written through its manifest."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._marker: Manifest | None
        self._intent: Manifest | None
        self._staged: Staged | None
        self._read_manifests()
        self.manifest = self._marker or self._intent or Manifest()

    @property
    def is_new(self) -> bool:
        """Whether no commit has ever been finished."""
        return self._marker is None and self.manifest.sequence <= 1

    @property
    def interrupted(self) -> bool:
        """Whether the last commit was begun and not finished."""
        return self._intent is not None and self._intent != self._marker

    @property
    def outdated(self) -> bool:
        """Whether reading has come upon a later commit than `manifest`."""
        return (self._marker or self.manifest) != self.manifest

    def get(self, key: str) -> bytes:
        while not self._is_sound(key, data := self._fetch([key])[0]):
            if not self._catch_up():
                raise DamagedStoreError(self.location, [_describe(key, data)])
        assert data is not None
        return data

    def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        """These files, fetched together."""
        return {
            key: data if data is not None and self._is_sound(key, data) else self.get(key)
            for key, data in zip(keys, self._fetch(keys), strict=True)
        }

    def damage(self) -> dict[str, str]:
        """What is wrong with each unsound file. Reads the whole store."""
        found = {} if self._marker else {MARKER: _describe(MARKER, self.location.get(MARKER))}
        keys = list(self.manifest.files)
        for start in range(0, len(keys), _FILES_AT_ONCE):
            batch = keys[start : start + _FILES_AT_ONCE]
            for key, data in zip(batch, self._fetch(batch), strict=True):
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
        settled = replace(self.manifest, files=files)
        self.location.put({MARKER: settled.encode()})
        self.manifest = self._marker = self._intent = settled

    def commit(
        self, files: Mapping[str, bytes], state: dict[str, Any], remove: Iterable[str] = ()
    ) -> None:
        if self.is_new:
            self.manifest = Manifest()
        elif self.interrupted:  # Our own last commit failed, and may have replaced some files.
            self.settle(())
        removed = set(remove) - set(files)
        kept = {key: value for key, value in self.manifest.files.items() if key not in removed}
        following = Manifest(self.manifest.sequence + 1, kept | Manifest.of(files).files, state)
        encoded = following.encode()
        self._intent = following
        self.location.put_in_order([{INTENT: encoded}, files, {MARKER: encoded}])
        self.manifest = self._marker = following
        self.location.delete(removed)

    def _fetch(self, keys: Sequence[str]) -> list[bytes | None]:
        return current_files(self.location, keys, self._staged)

    def _is_sound(self, key: str, data: bytes | None) -> bool:
        known = (m.files.get(key) for m in (self._marker, self._intent) if m is not None)
        return data is not None and checksum(data) in known

    def _catch_up(self) -> bool:
        """Follow a live writer. Its files only gain rows, so ours are still in them."""
        before = (self._marker, self._intent, self._staged)
        self._read_manifests()
        return (self._marker, self._intent, self._staged) != before

    def _read_manifests(self) -> None:
        self._staged = Staged.decode(self.location.get(POINTER))
        marker, self._intent = map(Manifest.decode, self.location.get_many([MARKER, INTENT]))
        self._marker = self._staged.manifest if self._staged else marker


def _describe(key: str, data: bytes | None) -> str:
    return f"{key} is missing" if data is None else f"{key} does not match its checksum"
