"""What all stores share: a kind and a format version, and being written and read as a whole."""

import json
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any, Literal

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
from mtml_storage.store.base import TOMBSTONE
from mtml_storage.store.drafts import is_draft
from mtml_storage.store.locations import Folder, Location, PackedFile, Seen, Target, locate
from mtml_storage.store.manifest import (
    INTENT,
    MARKER,
    POINTER,
    STAGED,
    CheckedFiles,
    DamagedStoreError,
    Manifest,
    Staged,
    checksum,
    current_files,
    is_key,
)
from mtml_storage.store.output import atomic_file, check_output
from mtml_storage.store.staging import named_files, replace_files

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
    location.remember_as_input()
    attributes, marker = _root_attributes(location), location.get(MARKER)
    intent = None if marker else Manifest.decode(location.get(INTENT))
    if intent is not None and intent.sequence == 1:
        raise InputError(
            f"there is no store at {location} yet: the command that began it has stored nothing. "
            "If that has ended, run it again"
        )
    if attributes is None and (marker or intent):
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
    staged = Staged.decode(location.get(POINTER))
    return group_attributes(current_files(location, [METADATA], staged)[0])


def is_vacant(location: Location) -> bool:
    """Whether nothing is there, but for what a killed writer left of a store that is not."""
    keys = [key for key in location.find() if key == POINTER or not _is_scaffolding(key)]
    if keys == [METADATA]:
        return (location.get(METADATA) or b"").startswith(TOMBSTONE)
    return not keys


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
        found, named = location.find(), {MARKER, *named_files(location)}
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
    """Write a whole store. It appears, or replaces the old one, all at once.

    An error means that the new store is not there.
    """
    location = check_target(target, kind, force=force).location
    files = encode_store(kind, variables, attributes)
    with lease.hold(location) as held:
        check_target(target if isinstance(target, Seen) else location, kind, force=force)
        replace_files(held, files)
    if held.is_lost and CheckedFiles(location).manifest != Manifest.of(files):
        raise lease.taken_over(location)


def encode_store(
    kind: str, variables: Variables, attributes: Mapping[str, Any]
) -> dict[str, bytes]:
    files = {METADATA: group_metadata({**attributes, **header(kind)})}
    for name, (dimensions, values) in variables.items():
        if not is_key(name) or name.split("/")[0] in ("manifest", lease.FOLDER):
            raise ValueError(f"{name!r} cannot name an array")
        for group in PurePosixPath(name).parents[:-1]:
            files[f"{group}/{METADATA}"] = group_metadata()
        # A numbered array may have fewer axes in the next store, and SeaweedFS cannot put a file
        # where a folder has just been. So its chunks get no folders.
        separator: Literal["/", "."] = "." if name[-1].isdigit() else "/"
        encoded = encode_array(np.asarray(values), dimensions, separator=separator)
        files |= {f"{name}/{key}": data for key, data in encoded.items()}
    return files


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
            files = checked.get_many(list(checked.manifest.files))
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
