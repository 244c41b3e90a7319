"""The files of a user's tables, and the places that they take beside an archived experiment."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mtml_flows.experiment import TABLE_KEYS, Data
from mtml_flows.provenance.bundles import stays_inside
from mtml_storage.store.downloads import local_path
from mtml_storage.tables import ReadOptions
from mtml_storage.tables.folders import list_files
from mtml_storage.tables.formats import open_sources
from mtml_storage.tables.source import path_text


@dataclass(frozen=True)
class PlacedTables:
    """`keys` are the experiment's that name tables, and `files` has each file by its place."""

    keys: dict[str, list[str]]
    files: dict[str, Path]

    def checksums(self) -> dict[str, str]:
        return {place: _sha256(path) for place, path in self.files.items()}


def place_tables(data: Data, written: Sequence[str]) -> PlacedTables:
    """`written` are the tables and label files as an experiment's file names them.

    They stay as they are if they lead nowhere outside its folder.
    """
    given = [local_path(path) for key in TABLE_KEYS for path in getattr(data, key)]
    places = _places(given, written)
    files: dict[str, Path] = {}
    for place, path in zip(places, given, strict=True):
        if path.is_dir():
            inside = (file for file in _files_read(data) if file.is_relative_to(path))
            files |= {f"{place}/{path_text(f.relative_to(path).as_posix())}": f for f in inside}
        else:
            (files[place],) = list_files([path])
    in_turn = iter(places)
    keys = {key: [next(in_turn) for _ in getattr(data, key)] for key in TABLE_KEYS}
    return PlacedTables(keys=keys, files=files)


def _places(paths: list[Path], written: Sequence[str]) -> list[str]:
    names = [path_text(p.resolve().name if p.is_dir() else p.name) for p in paths]
    if len({name.partition(".")[0] for name in names}) < len(names):
        # Tables of one name are told apart by their folders, which then name the tasks.
        folders = (path_text(path.resolve().parent.name) or "root" for path in paths)
        pairs = enumerate(zip(folders, names, strict=True), start=1)
        return [f"data/{number}/{folder}/{name}" for number, (folder, name) in pairs]
    if all(map(stays_inside, written)) and [PurePosixPath(p).name for p in written] == names:
        return [str(PurePosixPath(path)) for path in written]
    return [f"data/{name}" for name in names]


def _files_read(data: Data) -> list[Path]:
    """A folder may hold other files beside its tables, and those are nobody else's business."""
    options = ReadOptions.pick(dict(data))
    wanted = [name for name in (data.label, data.task, data.group) if name]
    sources = open_sources(data.table, wanted, options)
    if data.unlabelled:
        sources += open_sources(data.unlabelled, sources[0].header, options)
    return list(dict.fromkeys(file for each in sources for file in each.parts or [each.path]))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
