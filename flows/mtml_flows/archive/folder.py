"""Gathers the files of `reproduce/` from what a run has kept. It runs none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from mtml.exceptions import InputError
from mtml_flows.archive.readme import Part, readme
from mtml_flows.archive.setups import Execution, Setup, experiment_of, find_setups
from mtml_flows.experiment import TABLE_KEYS, Data
from mtml_flows.provenance.bundles import stays_inside, unbundle, wheel_name
from mtml_flows.provenance.experiment_file import (
    ARCHIVE_FOLDER,
    EXPERIMENT_FILE,
    document_of,
    point_at,
    written_tables,
)
from mtml_flows.provenance.tables import PlacedTables, place_tables
from mtml_flows.report.formats import one_line
from mtml_flows.sweep.finding_data import find_dataset
from mtml_storage.datasets import dataset_names
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.store.locations import Folder, Location


@dataclass(frozen=True)
class Reproduction:
    """`files` are by their names in the zip. `gaps` say what the zip is not enough for."""

    files: dict[str, bytes | Path]
    tables: list[Path]
    gaps: list[str]

    @property
    def modules(self) -> list[str]:
        return [
            name.removeprefix(f"{ARCHIVE_FOLDER}/") for name in self.files if name.endswith(".py")
        ]


def reproduction(
    location: Location, *, with_data: bool = False, paths: Sequence[str] | None = None
) -> Reproduction:
    """Gather the folder for a run. `paths` say where its tables are now."""
    run = read_run(location)
    sources = run.sources()
    files: dict[str, bytes | Path] = {}
    parts = []
    for number, setup in enumerate(find_setups(run), start=1):
        folder = ARCHIVE_FOLDER if number == 1 else f"{ARCHIVE_FOLDER}/part-{number}"
        software = _software_files(setup.execution, sources)
        kept = sources.get(experiment_of(setup.execution))
        experiment = unbundle(kept) if kept else {EXPERIMENT_FILE: _from_config(run).encode()}
        document = tomlkit.parse(experiment[EXPERIMENT_FILE])
        has_table = "table" in document.get("data", ())
        checksums = setup.execution.get("tables", {})
        tables = {}
        if with_data and has_table:
            placed = _find_tables(run, location, setup, document, paths, folder)
            point_at(document, placed)
            experiment[EXPERIMENT_FILE] = document.as_string().encode()
            tables, checksums = placed.files, placed.checksums()
        elif has_table and not checksums:
            checksums = dict.fromkeys(written_tables(document), "")
        contents: dict[str, bytes | Path] = {**tables, **experiment, **software}
        files |= {f"{folder}/{name}": content for name, content in contents.items()}
        part = Part(
            setup=setup,
            folder=folder,
            has_wheel=any(name.endswith(".whl") for name in software),
            has_modules=kept is not None,
            has_data_section="data" in document,
            tables=checksums,
            holds_tables=bool(tables),
        )
        parts.append(part)
    if with_data and not all(part.has_data_section for part in parts):
        raise InputError(f"{location} was made from arrays, so it names no table for --with-data")
    experiment_files = _experiment_files(run, sources, parts, files)
    for name in files:
        if not stays_inside(name):
            raise InputError(f"{name!r} cannot be a file's name in a zip on every system")
    files[f"{ARCHIVE_FOLDER}/README.md"] = readme(run, parts, experiment_files).encode(
        errors="backslashreplace"
    )
    tables_held = list(dict.fromkeys(path for path in files.values() if isinstance(path, Path)))
    return Reproduction(files, tables_held, [gap for part in parts for gap in part.gaps(run)])


def _experiment_files(
    run: Run, sources: Mapping[str, bytes], parts: Sequence[Part], files: dict[str, bytes | Path]
) -> dict[str, str]:
    """The place of each kept experiment, by its source's name. It adds those of no part to `files`.

    A run may have grown, or a search have gone on, under other files than its last.
    """
    places = {}
    for part in reversed(parts):
        places[experiment_of(part.setup.execution)] = f"{part.folder}/{EXPERIMENT_FILE}"
    kept = dict.fromkeys(map(experiment_of, run.attributes["executions"]))
    others = [name for name in kept if name in sources and name not in places]
    for number, name in enumerate(others, start=1):
        places[name] = f"{ARCHIVE_FOLDER}/other-experiments/{number}.toml"
        files[places[name]] = unbundle(sources[name])[EXPERIMENT_FILE]
    return {name: place for name, place in places.items() if name in sources}


def _software_files(execution: Execution, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """The requirements name mtml by its wheel alone: in an index, the name may be a stranger's."""
    files = {}
    lines = [f"# The versions that ran, on Python {execution['python']} ({execution['platform']})."]
    if wheel := sources.get(execution.get("sources", {}).get("wheel")):
        name = wheel_name(execution["packages"]["mtml"])
        files[name] = wheel
        lines.append(f"./{name}")
    for package, version in execution["packages"].items():
        if package in execution.get("not_from_an_index", ()):
            lines.append(f"# {package} {version} came from no index. Ask the run's author for it.")
        elif package != "mtml":
            lines.append(f"{package}=={version.partition('+')[0]}")  # No index has local versions.
    return files | {"requirements.txt": "".join(f"{one_line(line)}\n" for line in lines).encode()}


def _from_config(run: Run) -> str:
    """An experiment's file for a run that has not kept one."""
    config = dict(run.config)
    if data := config["data"]:
        names = {key: [Path(path).name for path in data.get(key, ())] for key in TABLE_KEYS}
        config["data"] = data | names | {"dir": None}
    return document_of(config).as_string()


def _find_tables(
    run: Run,
    location: Location,
    setup: Setup,
    document: tomlkit.TOMLDocument,
    paths: Sequence[str] | None,
    folder: str,
) -> PlacedTables:
    described = Data(**document.unwrap()["data"])
    # An archive that was unzipped has them in its own folder.
    home = location.path / folder if isinstance(location, Folder) else Path()
    there = {key: [str(home / path) for path in getattr(described, key)] for key in TABLE_KEYS}
    described = described.model_copy(update=there)
    (name, *_) = (name for name in setup.datasets if name not in dataset_names())
    is_there = all(Path(path).exists() for path in described.table)
    # Otherwise an error would name a place where the user has never had the tables.
    tried = described if is_there or not (run.config["data"] or {}).get("table") else None
    found = find_dataset(run, location, name, paths=paths, described=tried)
    return place_tables(found.source, written_tables(document))
