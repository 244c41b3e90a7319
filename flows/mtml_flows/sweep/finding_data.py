"""Finds the data that a run was made from, wherever it is now, and proves it by its checksum."""

import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml_flows.experiment import TABLE_KEYS, Data
from mtml_flows.provenance.bundles import stays_inside
from mtml_flows.provenance.experiment_file import ARCHIVE_FOLDER, EXPERIMENT_FILE
from mtml_flows.sweep.data import load_data, stored_data
from mtml_flows.sweep.record import protocols_of
from mtml_flows.sweep.releases import results_version
from mtml_storage.datasets import dataset_names
from mtml_storage.runs.reader import Run
from mtml_storage.store.locations import Location


class FoundData(NamedTuple):
    source: Data
    dataset: Dataset


@contextmanager
def archived_tables(location: Location) -> Iterator[Data | None]:
    """Copies of the tables that `mtml pack --with-data` has put beside a store, if it has."""
    try:
        text = location.get(f"{ARCHIVE_FOLDER}/{EXPERIMENT_FILE}") or b""
        data = Data(**tomllib.loads(text.decode())["data"])
    except (KeyError, TypeError, ValueError):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="mtml-") as scratch:
        copies = {}
        for key in TABLE_KEYS:
            places = [f"{ARCHIVE_FOLDER}/{path}" for path in getattr(data, key)]
            copies[key] = [_copy(location, place, Path(scratch)) for place in places]
        paths = [path for own in copies.values() for path in own]
        yield data.model_copy(update=copies) if paths and all(paths) else None


def _copy(location: Location, place: str, folder: Path) -> str | None:
    """Copy a file or a folder, and return its new path, or None if it is not there."""
    if not stays_inside(place):
        return None
    for key in filter(stays_inside, location.find(place) or [place]):
        if (content := location.get(key)) is not None:
            (folder / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(content)
    return str(folder / place) if (folder / place).exists() else None


def find_dataset(
    run: Run,
    location: Location,
    name: str,
    *,
    paths: Sequence[str] | None = None,
    described: Data | None = None,
) -> FoundData:
    """Load one of a run's data sets.

    Parameters
    ----------
    run, location
        The run, and where it is stored.
    name : str
        The data set's name in the run.
    paths : list of str, optional
        Where the user says that the tables, or the folder of named data sets, are now.
    described : Data, optional
        The section of an experiment's file, which is tried before the run's own record.
    """
    stored = stored_data(run.config, location) if run.config["data"] else None
    sections = [section for section in (described, stored) if section]
    if name in dataset_names() and sections:
        folders = paths[:1] if paths else [section.dir for section in sections]
        sources = [Data(names=[name], dir=folder) for folder in dict.fromkeys(folders)]
    else:
        sources = [section for section in sections if section.table]
        if paths:
            sources = [source.model_copy(update={"table": list(paths)}) for source in sources]
    if not sections:
        raise InputError(
            f"{location} does not say where its data is. If it was merged, give --experiment. "
            "If it was made from arrays, run the experiment again into another store, and use "
            "mtml compare"
        )
    if results_version(run.attributes) < 3:
        # Those releases neither grouped by ids nor read codes as missing.
        sources += [
            source.model_copy(update={"as_is": ["*"]}) for source in sources if source.table
        ]
    problems = []
    for source in sources:
        try:
            (dataset,) = load_data(source, lambda note: None, protocols_of(run.attributes)[name])
        except (InputError, OSError) as error:
            problems.append(f"{error} (if the run's data has moved, give --data)")
            continue
        if dataset.checksum == run.datasets[name]["checksum"]:
            return FoundData(source, dataset)
        problems.append(
            f"{', '.join(source.table) or name} is not the data that {location} was made from: "
            "its checksum differs. Give the original with --data"
        )
    problems.append(f"give the file that describes {run.title(name)} with --experiment")
    raise InputError(problems[0])
