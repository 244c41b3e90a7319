"""What all stores share: a kind and a format version, and being written and read as a whole."""

import json
import re
import zipfile
from collections.abc import Mapping, Sequence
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
from mtml_storage.store.locations import PARTIAL, Folder, Location, PackedFile, Target, locate
from mtml_storage.store.manifest import (
    INTENT,
    MARKER,
    CheckedFiles,
    DamagedStoreError,
    Manifest,
    checksum,
)
from mtml_storage.store.output import atomic_file, atomic_folder, check_output

#: What new stores are written in. Every earlier format opens too.
FORMAT_VERSION = 2
Variables = Mapping[str, tuple[Sequence[str], np.ndarray]]
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)


@dataclass(frozen=True)
class Contents:
    attributes: dict[str, Any]
    arrays: dict[str, np.ndarray]


def header(kind: str) -> dict[str, Any]:
    """The root attributes that every store begins with."""
    return {"kind": kind, "format_version": FORMAT_VERSION, "mtml_version": version("mtml")}


def read_header(location: Location, kind: str | None = None) -> dict[str, Any]:
    """The root attributes, once they show a store of this kind that this release can read."""
    attributes = group_attributes(location.get(METADATA))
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


def is_vacant(location: Location) -> bool:
    """Whether nothing is there, but for what a writer left that died before its first commit."""
    return all(lease.is_lease_file(key) or key.endswith(PARTIAL) for key in location.find())


def store_kind(target: Target) -> str:
    return str(read_header(locate(target))["kind"])


def check_target(target: Target, kind: str, *, force: bool) -> None:
    """Refuse, before any long work, a place that `write_store` would refuse."""
    location = locate(target)
    if isinstance(location, PackedFile):
        raise InputError(f"{location} is a packed store and cannot change; choose another name")
    if not is_vacant(location):
        if not force:
            raise InputError(f"{location} exists; use --force to replace it")
        if (group_attributes(location.get(METADATA)) or {}).get("kind") != kind:
            raise InputError(
                f"{location} exists and is not an mtml {kind}, so even --force leaves it alone; "
                "choose another name"
            )
    if isinstance(location, Folder) and not location.path.is_dir():
        check_output(location.path, force=force)


def write_store(
    target: Target,
    kind: str,
    variables: Variables,
    attributes: Mapping[str, Any],
    *,
    force: bool = False,
) -> None:
    """Write a whole store. In a folder, it appears or replaces the old one all at once."""
    location = locate(target)
    check_target(location, kind, force=force)
    files = encode_store(kind, variables, attributes)
    if isinstance(location, Folder):
        with atomic_folder(location.path, force=force or location.path.is_dir()) as partial:
            put_store(Folder(partial), files)
        return
    with lease.hold(location):
        check_target(location, kind, force=force)
        put_store(location, files)


def encode_store(
    kind: str, variables: Variables, attributes: Mapping[str, Any]
) -> dict[str, bytes]:
    files = {METADATA: group_metadata({**attributes, **header(kind)})}
    for name, (dimensions, values) in variables.items():
        if not _NAME.fullmatch(name) or name.split("/")[0] in ("manifest", lease.FOLDER):
            raise ValueError(f"{name!r} cannot name an array")
        for group in PurePosixPath(name).parents[:-1]:
            files[f"{group}/{METADATA}"] = group_metadata()
        encoded = encode_array(np.asarray(values), dimensions)
        files |= {f"{name}/{key}": data for key, data in encoded.items()}
    return files


def put_store(location: Location, files: Mapping[str, bytes]) -> None:
    """Write the files, then their manifest, then drop those of the store that was there."""
    old = Manifest.decode(location.get(MARKER)) or Manifest()
    location.put(files)
    location.put({MARKER: Manifest.of(files).encode()})
    location.delete(old.files.keys() - files.keys())


def read_store(target: Target, kind: str) -> Contents:
    """Every array of a store, each file checked against the manifest."""
    location = locate(target)
    read_header(location, kind)
    checked = CheckedFiles(location)
    if not checked.manifest.files:
        raise DamagedStoreError(location, list(checked.damage().values()))
    files = {key: checked.get(key) for key in checked.manifest.files}
    arrays = {name: _read_array(files, name) for name in _array_names(files)}
    return Contents(group_attributes(files[METADATA]) or {}, arrays)


def _array_names(files: Mapping[str, bytes]) -> list[str]:
    nodes = {key: json.loads(data) for key, data in files.items() if key.endswith(f"/{METADATA}")}
    return [key.rpartition("/")[0] for key, node in nodes.items() if node["node_type"] == "array"]


def _read_array(files: Mapping[str, bytes], name: str) -> np.ndarray:
    start = f"{name}/"
    own = {key.removeprefix(start): data for key, data in files.items() if key.startswith(start)}
    values = decode_array(own)
    return values.astype(str) if values.dtype == object else values


def verify_store(target: Target) -> list[str]:
    """What is wrong with the store's files; nothing, for a sound one."""
    location = locate(target)
    with suppress(DamagedStoreError):  # The manifest's check names the file, and any others.
        read_header(location)
    return list(CheckedFiles(location).damage().values())


def pack_store(target: Target, path: Path, *, force: bool = False) -> None:
    """Write a store into one zip file, which opens like the store itself."""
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
        archive.writestr(MARKER, replace(checked.manifest, files=checksums).encode())
