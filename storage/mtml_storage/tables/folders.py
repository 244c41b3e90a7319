"""Finds the tables among files and folders, and names the task that each one stands for."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtml.exceptions import InputError
from mtml_storage.store.downloads import local_path
from mtml_storage.tables.source import Source, path_text

TASK_OF_FILES = "task"  # the column that can stand in where each training file was a task
_COMPRESSED = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")
_PARQUET = re.compile(r"(?i)\.(parquet|parq|pq)")
_TABLE = re.compile(r"(?i)\.(csv|tsv|tab|parquet|parq|pq|npz|mat|xls[xmb]?|ods)")
_PERHAPS_TABLE = re.compile(r"(?i)(\.(txt|(all-)?data?|train|test|arff|(lib)?svm|svmlight|npy))?")
# Published data often comes in several of these formats at once.
_PERHAPS_COPY = re.compile(
    r"(?i)\.(dta|z?sav|por|xpt|sas7bdat|rds|rda|rdata|feather|arrow|jsonl|ndjson)"
)
_NO_TABLE = re.compile(r"(?i)~\$|(read.?me|licen[cs]e|changelog)\b|(index|notes)(\.txt)?$")
_WRITERS_MARK = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_\d+)")
# How Spark, Dask, Arrow, Hugging Face, Hive, Redshift and polars name the parts of one table.
_PART = re.compile(
    r"(part[-.]\d+|.*-\d{5}-of-\d{5}|[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}_part_\d+|0000\d{2,4})([-._].*)?"
)


def given_paths(tables: Any) -> list[Path]:
    """One path or several, as local files and folders."""
    return list(map(local_path, [tables] if isinstance(tables, str | os.PathLike) else tables))


def list_files(tables: Any) -> list[Path]:
    """The given files, and those of the given folders that may be tables."""
    files: dict[Path, Path] = {}
    for path in given_paths(tables):
        for file in _files_in(path) if path.is_dir() else [path]:
            if files.setdefault(file.resolve(), file) is not file:
                raise InputError(f"{file} is given twice; name each table once")
    return list(files.values())


def is_named_as_table(file: Path) -> bool:
    """Whether a file in a folder must be read. Others are read only if they are like those."""
    return _TABLE.fullmatch(_bare(file).suffix) is not None


def is_writers_mark(file: Path) -> bool:
    """Whether a file only says that a data set is whole, as `_SUCCESS` does."""
    return _WRITERS_MARK.fullmatch(file.name) is not None


def parquet_data_sets(files: Sequence[Path], given: Sequence[Path]) -> dict[Path, list[Path]]:
    """The Parquet files that are parts of one table, by the folder of that table."""
    parts, folders = defaultdict(list), list(filter(Path.is_dir, given))
    for file in files if len(files) > 1 or folders else ():
        root = next((folder for folder in folders if partition_keys(file, folder)), None)
        if root is not None:
            parts[root].append(file)
        elif _is_parquet(file) and file.is_file() and _is_part(file):
            parts[file.parent].append(file)
    return parts


def partition_keys(file: Path, root: Path) -> list[str]:
    """The columns that folders such as `site=north` stand for, between a root and a file."""
    folders = file.relative_to(root).parts[:-1] if file.is_relative_to(root) else ()
    is_partitioned = all("=" in folder for folder in folders)
    return [folder.partition("=")[0] for folder in folders] if is_partitioned else []


def task_names(sources: Sequence[Source]) -> list[str]:
    """A name for each table: its file's, or else its sheet's or its folder's, if they differ.

    The parts of one table, such as Spark's `part-00000.csv`, share the name of their folder.
    """
    tables = [(_whole_table(source.path), source.sheet) for source in sources]
    distinct = dict(zip(tables, sources, strict=True))
    stems = [path_text(_bare(path).stem) for path, _ in distinct]
    sheets = [sheet or stem for (_, sheet), stem in zip(distinct, stems, strict=True)]
    folders = [path_text(path.resolve().parent.name) for path, _ in distinct]
    files = [source.name for source in distinct.values()]
    in_full = [f"{folder} {file}" for folder, file in zip(folders, files, strict=True)]
    choices = (names for names in (stems, sheets, folders, files) if len(set(names)) == len(names))
    name_of = dict(zip(distinct, next(choices, in_full), strict=True))
    return [name_of[table] for table in tables]


def _whole_table(path: Path) -> Path:
    if path.is_dir():
        return path.resolve()
    return path.resolve().parent if _PART.fullmatch(path.name) else path


def _bare(path: Path) -> Path:
    return Path(_COMPRESSED.sub("", path.name))


def _is_parquet(file: Path) -> bool:
    return _PARQUET.fullmatch(file.suffix) is not None


def _is_part(file: Path) -> bool:
    beside = file.with_name
    is_duckdbs = re.fullmatch(r"data_\d+\.parquet", file.name) and beside("data_0.parquet").exists()
    is_marked = any(beside(name).exists() for name in ("_SUCCESS", "_metadata"))
    return bool(_PART.fullmatch(file.name) or is_duckdbs or is_marked or _is_parquet(file.parent))


def _partitioned_parts(folder: Path) -> list[Path]:
    parts = []
    for partition in filter(Path.is_dir, sorted(folder.glob("[!._]*=*"))):
        files = filter(Path.is_file, sorted(partition.glob("[!._]*")))
        parts += [file for file in files if _is_parquet(file) or not file.suffix]
        parts += _partitioned_parts(partition)
    return parts


def _files_in(folder: Path) -> list[Path]:
    if (folder / "zarr.json").exists():
        raise InputError(f"{folder} is a store, and a table is expected here")
    if (folder / "_delta_log").exists():
        raise InputError(
            f"{folder} is a Delta Lake table, whose files also hold deleted rows; convert it with "
            "polars.read_delta(...).write_parquet(...)"
        )
    files = [
        file
        for file in sorted(folder.glob("[!.]*"))
        if file.is_file() and not _NO_TABLE.match(file.name) and not is_writers_mark(file)
    ]
    stems = {_bare(file).stem for file in files if is_named_as_table(file)}
    tables = []
    for file in files:
        name = _bare(file)
        is_no_copy = _PERHAPS_COPY.fullmatch(name.suffix) and name.stem not in stems
        if is_named_as_table(file) or _PERHAPS_TABLE.fullmatch(name.suffix) or is_no_copy:
            tables.append(file)
            stems.add(name.stem)
    tables += _partitioned_parts(folder)
    if not tables:
        raise InputError(f"no file in the folder {folder} is named like a table; name the files")
    return tables
