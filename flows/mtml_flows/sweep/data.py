"""Loads the data that an experiment names, and records where it was."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mtml.experiments.dataset import Dataset
from mtml.experiments.protocol import Protocol
from mtml_flows.experiment import TABLE_KEYS, Data, Experiment
from mtml_storage.datasets import load_dataset
from mtml_storage.options import TableOptions
from mtml_storage.runs.reader import files_title
from mtml_storage.store.addresses import s3_address
from mtml_storage.store.locations import Folder, Location, PackedFile
from mtml_storage.tables import read_table
from mtml_storage.tables.source import path_text

_USUAL = Protocol()


def load_data(
    data: Data, note: Callable[[str], None], protocol: Protocol = _USUAL
) -> list[Dataset]:
    if data.names:
        return [load_dataset(name, data.dir) for name in data.names]
    options, keeps = TableOptions.pick(dict(data)), protocol.unlabelled is not None
    table = read_table(data.table, options=options, folds=protocol.folds, keep_unlabelled=keeps)
    for text in table.with_copies_noted().notes:
        note(text)
    # One name for every table, so that a file may be renamed or moved between two runs.
    columns = (table.X, table.labels, table.tasks, table.groups)
    about: dict[str, Any] = {"feature_names": table.feature_names, "title": title_of(data.table)}
    about |= {"is_numeric": table.schema.is_numeric, "unlabelled": table.unlabelled}
    return [Dataset("table", *columns, **about)]


def title_of(tables: Sequence[str]) -> str:
    return files_title([path_text(Path(table).resolve().name) for table in tables])


def portable_config(experiment: Experiment, location: Location | None) -> dict[str, Any]:
    """The config with paths relative to the store: they hold when both are moved together."""
    config = experiment.model_dump(mode="json")
    if experiment.data is not None:
        home = _home(location)
        config["data"] = _with_paths(config["data"], lambda path: _relative(path, home))
    return config


def stored_data(config: dict[str, Any], location: Location) -> Data:
    home = _home(location)

    def absolute(path: str) -> str:
        return s3_address(path) or os.path.normpath(home / path)

    return Data(**_with_paths(config["data"], absolute))


def moved_config(config: dict[str, Any], source: Location, target: Location) -> dict[str, Any]:
    """A store's config, with its paths relative to another store."""
    if config["data"] is None:
        return config
    data, home = stored_data(config, source).model_dump(mode="json"), _home(target)
    return config | {"data": _with_paths(data, lambda path: _relative(path, home))}


def _with_paths(data: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    files = {key: [change(path) for path in data.get(key, [])] for key in TABLE_KEYS}
    return data | files | {"dir": data["dir"] and change(data["dir"])}


def _home(location: Location | None) -> Path:
    if isinstance(location, Folder | PackedFile):
        return location.path.resolve().parent
    return Path.cwd()


def _relative(path: str, home: Path) -> str:
    if address := s3_address(path):
        return address
    resolved = Path(path).expanduser().resolve()
    same_drive = resolved.drive == home.drive
    return Path(os.path.relpath(resolved, home) if same_drive else resolved).as_posix()
