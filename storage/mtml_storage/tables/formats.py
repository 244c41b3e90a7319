"""Opens files and folders with the reader that their content calls for."""

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from mtml.exceptions import InputError
from mtml_storage.store.access import remember_input
from mtml_storage.store.downloads import local_path
from mtml_storage.tables import arff_libsvm, arrays, delimited, matlab, typed, workbooks
from mtml_storage.tables.header import header_matches
from mtml_storage.tables.layout import HEAD_ROWS
from mtml_storage.tables.names import listing, suggestion
from mtml_storage.tables.source import ReadOptions, Source, path_text, refusing
from mtml_storage.tables.text import read_lines, take_lines

_COMPRESSED = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")
_TABLE = re.compile(r"(?i)\.(csv|tsv|tab|parquet|pq|npz|mat|xls[xmb]?|ods)")
_PERHAPS_TABLE = re.compile(r"(?i)(\.(txt|(all-)?data?|train|test|arff|(lib)?svm|svmlight|npy))?")
_NO_TABLE = re.compile(r"(?i)~\$|(read.?me|licen[cs]e|changelog)\b|(index|notes)(\.txt)?$")
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON_OR_MARKUP = re.compile(r'(?i)\s*(\[\s*[{[]|{\s*"|<(\?xml|!doctype|html|table))|%PDF')
_LIBSVM_ROW = re.compile(r"[-+]?[.\d]+(e[-+]?\d+)?(\s+(qid|\d+):[-+.\w]+)*+\s*(#.*)?")


def open_sources(
    tables: Any,
    wanted: Sequence[str],
    options: ReadOptions,
    *,
    single_quotes: bool = True,
    known_levels: Mapping[str, Sequence[str]] | None = None,
) -> list[Source]:
    """Open a path, a folder, a list of them, or a data frame, whose header should have `wanted`."""

    def new_source(path: Path) -> Source:
        return Source(path, options, wanted, single_quotes, known_levels=known_levels or {})

    if hasattr(tables, "columns"):
        return [typed.open_frame(new_source(Path("the data frame")), tables)]
    given = _paths(tables)
    labels = {local_path(path).resolve() for path in options.labels}
    files = [file for file in list_files(given) if file in given or file.resolve() not in labels]
    # Beside the usual kinds of table, a folder's notes.txt is read only if it is like them.
    sure = [file for file in files if file in given or _TABLE.fullmatch(_bare(file).suffix)]
    sure = sure if set(sure) - set(given) else files
    opened = {file: open_file(new_source(file)) for file in sure}
    if not opened:
        raise InputError("no table was given")
    first, *_ = opened[sure[0]]
    for file in (file for file in files if file not in opened):
        try:
            found = open_file(new_source(file))
            if _is_like(found[0], first):
                opened[file] = found
        except InputError as error:
            first.notes.append(str(error).replace(path_text(file), path_text(file.name)))
    for folder in filter(Path.is_dir, given):
        entries = [file for file in sorted(folder.glob("[!.]*")) if file.resolve() not in labels]
        if skipped := [path_text(file.name) for file in entries if file not in opened]:
            first.notes.append(f"skipped {listing(skipped, 50)} in the folder; name one to read it")
    sources = [source for file in files for source in opened.get(file, ())]
    names = dict.fromkeys(chain(*(source.header for source in sources), wanted))
    for source in (source for source in sources if source.is_sparse):
        absent = names.keys() - source.header
        source.header += [n for n in names if n in absent and re.fullmatch(r"feature_\d{1,5}", n)]
    return sources


def list_files(tables: Any) -> list[Path]:
    """The given files, and those of the given folders that may be tables."""
    files: dict[Path, Path] = {}
    for path in _paths(tables):
        for file in _files_in(path) if path.is_dir() else [path]:
            if files.setdefault(file.resolve(), file) is not file:
                raise InputError(f"{file} is given twice; name each table once")
    return list(files.values())


def task_names(sources: Sequence[Source]) -> list[str]:
    """A name for each table: its file's, or else its sheet's or its folder's, if they differ."""
    stems = [path_text(_bare(source.path).stem) for source in sources]
    sheets = [source.sheet or stem for source, stem in zip(sources, stems, strict=True)]
    folders = [path_text(source.path.resolve().parent.name) for source in sources]
    files = [source.name for source in sources]
    for names in (stems, sheets, folders, files):
        if len(set(names)) == len(names):
            return names
    return [f"{folder} {file}" for folder, file in zip(folders, files, strict=True)]


def open_file(source: Source) -> list[Source]:
    path, suffix = source.path, source.path.suffix.lower()
    if not path.exists():
        beside = [file.name for file in path.parent.glob("*")]
        raise InputError(f"{source} does not exist{suggestion(path.name, beside)}")
    remember_input(path)
    if not path.is_file():
        raise InputError(f"{source} is a pipe, a device or a folder; save the table to a file")
    with path.open("rb") as file:
        magic, members = file.read(8), []
        if magic.startswith(_ZIP):
            with refusing(f"{source} is cut short or damaged", "copy it again"):
                members = zipfile.ZipFile(file).namelist()
    if magic.startswith(b"\x93NUMPY") or (members and all(m.endswith(".npy") for m in members)):
        arrays.open_numpy(source)
    elif members and not {"[Content_Types].xml", "mimetype"} & set(members):
        raise InputError(f"{source} is a zip archive; unpack it first")
    elif magic.startswith((_ZIP, _OLD_OFFICE)):
        return workbooks.open_workbook(source)
    elif magic.startswith(b"PAR1") and suffix not in (".csv", ".tsv"):
        typed.open_parquet(source)
    elif magic.startswith(b"MATLAB ") or (magic and suffix == ".mat"):
        matlab.open_matlab(source)
    else:
        _open_text(source)
    return [source]


def _open_text(source: Source) -> None:
    lines = read_lines(source)
    sample = list(take_lines(lines, HEAD_ROWS + (source.options.header_row or 0)))
    if not (start := "\n".join(sample)[:4096]):
        raise InputError(f"{source} is empty")
    is_binary = len(re.findall("[\0-\x08\x0e-\x19]", start.rstrip("\0"))) > len(start) / 30 + 1
    if is_binary or _JSON_OR_MARKUP.match(start):
        raise InputError(f"{source} is not a table that mtml reads; save it as CSV or Parquet")
    rows = [line for line in map(str.strip, sample) if line and line[0] not in "#%"]
    if rows[0][:9].lower() == "@relation" if rows else start.lstrip().startswith("%"):
        arff_libsvm.open_arff(source, chain(sample, lines))
    elif any(":" in row for row in rows) and all(map(_LIBSVM_ROW.fullmatch, rows)):
        arff_libsvm.open_libsvm(source, chain(sample, lines))
    else:
        delimited.open_delimited(source, sample, lines)


def _paths(tables: Any) -> list[Path]:
    return list(map(local_path, [tables] if isinstance(tables, str | os.PathLike) else tables))


def _bare(path: Path) -> Path:
    return Path(_COMPRESSED.sub("", path.name))


def _files_in(folder: Path) -> list[Path]:
    if (folder / "zarr.json").exists():
        raise InputError(f"{folder} is a store, and a table is expected here")
    files = [
        file
        for file in sorted(folder.glob("[!.]*"))
        if any(kind.fullmatch(_bare(file).suffix) for kind in (_TABLE, _PERHAPS_TABLE))
        and file.is_file()
        and not _NO_TABLE.match(file.name)
    ]
    if not files:
        raise InputError(f"no file in the folder {folder} is named like a table; name the files")
    return files


def _is_like(source: Source, other: Source) -> bool:
    if source.numbered or other.numbered:
        return source.header == other.header
    return 2 * header_matches(source.header, other.header) > len(other.header)
