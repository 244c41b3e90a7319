"""The files that a run keeps beside its results, each as an array of bytes in `sources`."""

from collections.abc import Collection, Mapping

import numpy as np

from mtml_storage.runs.schema import SOURCES
from mtml_storage.store.arrays import METADATA, decode_array, encode_array, group_metadata
from mtml_storage.store.manifest import CheckedFiles


def read(files: CheckedFiles) -> dict[str, bytes]:
    found = {}
    for name, keys in _keys_by_name(files).items():
        parts = {key.removeprefix(f"{SOURCES}/{name}/"): files.get(key) for key in keys}
        found[name] = decode_array(parts, f"the source {name} of {files.location}").tobytes()
    return found


def keep(files: CheckedFiles, contents: Mapping[str, bytes]) -> None:
    new: dict[str, bytes] = {}
    for name in contents.keys() - _keys_by_name(files).keys():
        parts = encode_array(np.frombuffer(contents[name], np.uint8), [f"byte_of_{name}"])
        new |= {f"{SOURCES}/{name}/{key}": part for key, part in parts.items()}
    if new:
        files.commit(new | {f"{SOURCES}/{METADATA}": group_metadata()}, files.manifest.state)


def drop_damaged(files: CheckedFiles, damaged: Collection[str]) -> None:
    if any(key.startswith(f"{SOURCES}/") for key in damaged):
        harmed = (keys for keys in _keys_by_name(files).values() if set(keys) & set(damaged))
        lost = [key for keys in harmed for key in keys]
        files.commit({f"{SOURCES}/{METADATA}": group_metadata()}, files.manifest.state, lost)


def _keys_by_name(files: CheckedFiles) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for key in files.manifest.files:
        group, *inside = key.split("/")
        if group == SOURCES and len(inside) > 1:
            keys.setdefault(inside[0], []).append(key)
    return keys
