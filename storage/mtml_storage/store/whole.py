"""What all stores share: a kind and a format version, and being written and read as a whole."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.arrays import (
    METADATA,
    decode_array,
    encode_array,
    group_attributes,
    group_metadata,
)
from mtml_storage.store.locations import Folder, Location, PackedFile, Seen, Target, locate
from mtml_storage.store.manifest import (
    INTENT,
    MARKER,
    STAGED,
    CheckedFiles,
    DamagedStoreError,
    Manifest,
    checksum,
    current_file,
    is_key,
)
from mtml_storage.store.output import atomic_file, check_output, is_draft

#: What new stores are written in. Every earlier format opens too.
FORMAT_VERSION = 3
Variables = Mapping[str, tuple[Sequence[str], np.ndarray]]
# File managers leave these in any folder that they show. They stay, and stop nothing.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Contents:
    attributes: dict[str, Any]
    arrays: dict[str, np.ndarray]


def header(kind: str) -> dict[str, Any]:
    """The root attributes that every store begins with."""
    return {"kind": kind, "format_version": FORMAT_VERSION, "mtml_version": version("mtml")}


def read_header(location: Location, kind: str | None = None) -> dict[str, Any]:
    """The root attributes, once they show a store of this kind that this release can read."""
    attributes = _root_attributes(location)
    if attributes is None and (location.get(MARKER) or location.get(INTENT)):
        raise DamagedStoreError(location, [f"{METADATA} is missing or unreadable"])
    if attributes is None and is_vacant(location):
        raise InputError(f"there is no store at {location}")
    if attributes is None or not {"kind", "format_version"} <= attributes.keys():
        raise InputError(f"{location} is not an mtml store")
    if attributes["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{location} has format version {attributes['format_version']}, and mtml "
            f"{version('mtml')} reads up to version {FORMAT_VERSION}; install a newer mtml"
        )
    if kind is not None and attributes["kind"] != kind:
        raise InputError(f"{location} holds a {attributes['kind']}, not a {kind}")
    return attributes


def _root_attributes(location: Location) -> dict[str, Any] | None:
    is_staged = location.get(f"{STAGED}/{MARKER}") is not None
    return group_attributes(current_file(location, METADATA, is_staged))


def is_vacant(location: Location) -> bool:
    """Whether nothing is there, but for what a writer left that died before its first commit."""
    keys = location.find()
    return all(map(_is_scaffolding, keys)) and f"{STAGED}/{MARKER}" not in keys


def _is_scaffolding(key: str) -> bool:
    is_ours = lease.is_lease_file(key) or is_draft(key) or key.startswith(f"{STAGED}/")
    return (is_ours and not key.endswith("/")) or key.rpartition("/")[2] in _LITTER


def store_kind(target: Target) -> str:
    return str(read_header(locate(target))["kind"])


def check_target(target: Target, kind: str, *, force: bool) -> Seen:
    """Refuse, before any long work, a place that `write_store` would refuse.

    A command that reads a store and then replaces it writes to what this returns.
    """
    location = locate(target)
    if isinstance(location, PackedFile):
        raise InputError(f"{location} is a packed store and cannot change; choose another name")
    if isinstance(location, Folder):
        check_output(location.path, force=True)
    manifest = CheckedFiles(location).manifest
    if isinstance(target, Seen) and target.manifest != manifest.files:
        raise InputError(
            f"another command has changed {location} meanwhile, so this one wrote nothing; "
            "run it again"
        )
    if manifest.files or not is_vacant(location):
        if (_root_attributes(location) or {}).get("kind") != kind:
            raise InputError(
                f"{location} exists and is not an mtml {kind}, so even --force leaves it alone; "
                "choose another name"
            )
        if not force:
            raise InputError(f"{location} exists; use --force to replace it")
        found, named = location.find(), {MARKER, *manifest.files, *_committed(location).files}
        if others := [key for key in found if key not in named and not _is_scaffolding(key)]:
            more = f" (and {len(others) - 1} more)" if len(others) > 1 else ""
            raise InputError(
                f"{location} holds {others[0]}{more}, which the {kind}'s manifest does not name, "
                "so even --force leaves it alone; move that away, or choose another name"
            )
    return Seen(location, manifest.files)


def write_store(
    target: Target,
    kind: str,
    variables: Variables,
    attributes: Mapping[str, Any],
    *,
    force: bool = False,
) -> None:
    """Write a whole store. It appears, or replaces the old one, all at once."""
    location = check_target(target, kind, force=force).location
    files = encode_store(kind, variables, attributes)
    with lease.hold(location) as held:
        check_target(target if isinstance(target, Seen) else location, kind, force=force)
        _unstage(location)
        try:
            put_store(location.child(STAGED), files, held.check)
            _unstage(location)
        except BaseException:
            with suppress(OSError, InputError):  # The first error is the one to show.
                held.check()
                _unstage(location)
                if is_vacant(location):
                    location.delete(location.find(lease.FOLDER))
            raise


def _unstage(location: Location) -> None:
    """Move a staged store into place, or drop an unfinished one. Safe to break off and repeat."""
    staged = location.child(STAGED)
    if new := Manifest.decode(staged.get(MARKER)):
        location.delete(_committed(location).files.keys() - new.files.keys())
        for keys in (new.files, [MARKER]):
            location.move({f"{STAGED}/{key}": key for key in keys})
    left = (key for key in location.find() if is_draft(key) or key.startswith(f"{STAGED}/"))
    location.delete(key for key in left if not key.startswith(f"{lease.FOLDER}/"))
    location.delete([f"{STAGED}/{MARKER}"])  # Its folders may have outlasted it.


def _committed(location: Location) -> Manifest:
    return Manifest.decode(location.get(MARKER)) or Manifest()


def encode_store(
    kind: str, variables: Variables, attributes: Mapping[str, Any]
) -> dict[str, bytes]:
    files = {METADATA: group_metadata({**attributes, **header(kind)})}
    for name, (dimensions, values) in variables.items():
        if not is_key(name) or name.split("/")[0] in ("manifest", lease.FOLDER):
            raise ValueError(f"{name!r} cannot name an array")
        for group in PurePosixPath(name).parents[:-1]:
            files[f"{group}/{METADATA}"] = group_metadata()
        encoded = encode_array(np.asarray(values), dimensions)
        files |= {f"{name}/{key}": data for key, data in encoded.items()}
    return files


def put_store(
    location: Location, files: Mapping[str, bytes], check_lease: Callable[[], None]
) -> None:
    """Write the files, then their manifest, in a place that no reader relies on meanwhile."""
    check_lease()
    location.delete(_committed(location).files.keys() - files.keys())
    location.put(files)
    check_lease()
    location.put({MARKER: Manifest.of(files).encode()})


def read_store(target: Target, kind: str) -> Contents:
    """Every array of a store, each file checked against the manifest. Text has dtype object."""
    location = locate(target)
    read_header(location, kind)
    files = _read_files(location)
    arrays = {}
    for name in _array_names(files):
        start = f"{name}/"
        own = {key.removeprefix(start): files[key] for key in files if key.startswith(start)}
        arrays[name] = decode_array(own, f"the array {name} of {location}")
    return Contents(group_attributes(files.get(METADATA)) or {}, arrays)


def _read_files(location: Location) -> dict[str, bytes]:
    """The files of one commit, also when the store is replaced meanwhile."""
    while True:
        checked = CheckedFiles(location)
        if not checked.manifest.files:
            raise DamagedStoreError(location, list(checked.damage().values()))
        try:
            files = {key: checked.get(key) for key in checked.manifest.files}
            if not checked.outdated:
                return files
        except DamagedStoreError:
            if not checked.outdated:
                raise


def _array_names(files: Mapping[str, bytes]) -> Iterator[str]:
    """Every node that is not plainly a group: `decode_array` says what is wrong with it."""
    for key, data in files.items():
        if key.endswith(f"/{METADATA}"):
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                if json.loads(data)["node_type"] == "group":
                    continue
            yield key.rpartition("/")[0]


def verify_store(target: Target) -> list[str]:
    """What is wrong with the store's files; nothing, for a sound one."""
    location = locate(target)
    with suppress(DamagedStoreError):  # The manifest's check names the file, and any others.
        read_header(location)
    return list(CheckedFiles(location).damage().values())


def pack_store(
    target: Target,
    path: str | Path,
    *,
    force: bool = False,
    beside: Mapping[str, bytes | Path] | None = None,
) -> None:
    """Write a store into one zip file, which opens like the store itself.

    `beside` has plain files to add, by their names in the zip: their contents, or their paths.
    """
    location = locate(target)
    read_header(location)
    if writer := lease.current_writer(location):
        raise InputError(f"{location} is being written by {writer}; pack it when that has ended")
    checked = CheckedFiles(location)
    if damage := checked.damage():
        raise DamagedStoreError(location, list(damage.values()))
    checksums = {}
    with atomic_file(path, force=force) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key in checked.manifest.files:
            data = checked.get(key)
            checksums[key] = checksum(data)
            archive.writestr(key, data)
        if checked.outdated:
            raise InputError(f"{location} changed while it was being packed; pack it again")
        archive.writestr(MARKER, replace(checked.manifest, files=checksums).encode())
        for name, content in (beside or {}).items():
            content = content.read_bytes() if isinstance(content, Path) else content
            archive.writestr(name, content, zipfile.ZIP_DEFLATED)
