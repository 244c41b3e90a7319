"""Opens files, folders and data frames with the reader that their content calls for."""

import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from mtml.data.frames import as_frame
from mtml.exceptions import InputError
from mtml_storage.options import ReadOptions
from mtml_storage.store.access import remember_input
from mtml_storage.store.addresses import require_local
from mtml_storage.store.downloads import local_path
from mtml_storage.tables import (
    arff_libsvm,
    arrays,
    arrow_files,
    delimited,
    folders,
    json_lines,
    matlab,
    r_data,
    statistics_packages,
    typed,
    workbooks,
)
from mtml_storage.tables.folders import list_files
from mtml_storage.tables.header import header_matches
from mtml_storage.tables.layout import HEAD_ROWS
from mtml_storage.tables.names import listing
from mtml_storage.tables.signatures import START_BYTES, Format, conversion_advice, find_format
from mtml_storage.tables.source import Source, path_text, refusing
from mtml_storage.tables.text import read_lines, take_lines, unpacked

# A reader fills in its source, or returns several if the file may hold several tables.
_READERS: dict[Format, Callable[[Source], list[Source] | None]] = {
    Format.NUMPY: arrays.open_numpy,
    Format.ZIP: workbooks.open_workbook,
    Format.OLD_OFFICE: workbooks.open_workbook,
    Format.PARQUET: arrow_files.open_parquet,
    Format.FEATHER: arrow_files.open_feather,
    Format.MATLAB: matlab.open_matlab,
    Format.STATA: statistics_packages.open_stata,
    Format.SPSS: statistics_packages.open_spss,
    Format.SPSS_PORTABLE: statistics_packages.open_spss_portable,
    Format.SAS: statistics_packages.open_sas,
    Format.SAS_TRANSPORT: statistics_packages.open_sas_transport,
    Format.R: r_data.open_r,
}
_JSON = re.compile(r'\s*(\[\s*([{[]|$)|{\s*")')
_MARKUP = re.compile(r"(?i)\s*<(\?xml|!doctype|html|table)")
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

    if isinstance(tables, json_lines.JsonLine):
        return [json_lines.open_json_line(new_source(Path("stdin")), tables)]
    if (frame := as_frame(tables)) is not None:
        return [typed.open_frame(new_source(Path("the data frame")), frame)]
    labels = {local_path(path).resolve() for path in options.labels}
    sources = _open_paths(folders.given_paths(tables), labels, new_source)
    names = dict.fromkeys(chain(*(source.header for source in sources), wanted))
    for source in (source for source in sources if source.is_sparse):
        absent = names.keys() - source.header
        source.header += [n for n in names if n in absent and re.fullmatch(r"feature_\d{1,5}", n)]
    return sources


def _open_paths(
    given: list[Path], labels: set[Path], new_source: Callable[[Path], Source]
) -> list[Source]:
    files = [file for file in list_files(given) if file in given or file.resolve() not in labels]
    data_sets = folders.parquet_data_sets(files, given)
    roots = {part: root for root, parts in data_sets.items() for part in parts}
    paths = list(dict.fromkeys(roots.get(file, file) for file in files))
    if not paths:
        raise InputError("no table was given")

    def open_path(path: Path) -> list[Source]:
        source = new_source(path)
        if path not in data_sets:
            return open_file(source)
        source.parts = data_sets[path]
        for part in source.parts:
            remember_input(part)
        keys = (key for part in source.parts for key in folders.partition_keys(part, path))
        arrow_files.open_parquet_parts(source, list(dict.fromkeys(keys)))
        return [source]

    # Beside the usual kinds of table, a folder's notes.txt is read only if it is like them.
    usual = {path for path in paths if path in data_sets or folders.is_named_as_table(path)}
    has_usual_in_folder = bool(data_sets or usual - set(given))
    sure = [path for path in paths if path in usual or path in given or not has_usual_in_folder]
    opened = {path: open_path(path) for path in sure}
    first = opened[sure[0]][0]
    for path in (path for path in paths if path not in opened):
        try:
            found = open_path(path)
            if _is_like(found[0], first):
                opened[path] = found
        except InputError as error:
            first.notes.append(str(error).replace(path_text(path), path_text(path.name)))

    read = {*opened, *roots, *(folder for part in roots for folder in part.parents)}
    for folder in filter(Path.is_dir, given):
        skipped = [
            path_text(file.name)
            for file in sorted(folder.glob("[!.]*"))
            if not (file in read or file.resolve() in labels or folders.is_writers_mark(file))
        ]
        if skipped:
            first.notes.append(f"skipped {listing(skipped, 50)} in the folder; name one to read it")
    return [source for path in paths for source in opened.get(path, ())]


def open_file(source: Source) -> list[Source]:
    """The tables of one file: one, unless several sheets are asked for."""
    path = source.path
    require_local(path)
    if not path.is_file():
        raise InputError(f"{source} is a pipe, a device or a folder; save the table to a file")
    remember_input(path)
    kind = _find_format(source)
    return (_open_text if kind is None else _READERS[kind])(source) or [source]


def _find_format(source: Source) -> Format | None:
    """The binary format of a file, or None for text. Refuses a format that is not read."""
    with source.path.open("rb") as file:
        stored = file.read(START_BYTES)
    with unpacked(source) as file:
        start = file.read(START_BYTES)
    kind = find_format(start)
    if kind not in (None, Format.R) and start != stored:
        raise InputError(f"{source} is compressed, and only text may be; unpack it first")
    members = []
    if kind is Format.ZIP:
        with (
            refusing(f"{source} is cut short or damaged", "copy it again"),
            zipfile.ZipFile(source.path) as archive,
        ):
            members = archive.namelist()
    if kind in (None, Format.ZIP) and (advice := conversion_advice(start, members)):
        raise InputError(f"{source} {advice}")
    if members and all(member.endswith(".npy") for member in members):
        return Format.NUMPY
    if members and not {"[Content_Types].xml", "mimetype"} & set(members):
        raise InputError(f"{source} is a zip archive; unpack it first")
    if kind is None and start and source.path.suffix.lower() == ".mat":
        return Format.MATLAB  # Version 4 has no signature.
    return kind


def _open_text(source: Source) -> None:
    lines = read_lines(source)
    sample = list(take_lines(lines, HEAD_ROWS + (source.options.header_row or 0)))
    if not (start := "\n".join(sample)[:4096]):
        raise InputError(f"{source} is empty")
    if len(re.findall("[\0-\x08\x0e-\x19]", start.rstrip("\0"))) > len(start) / 30 + 1:
        raise InputError(f"{source} is not a table that mtml reads; save it as CSV or Parquet")
    if _MARKUP.match(start):
        raise InputError(
            f"{source} is a web page or an XML document; open it in a spreadsheet and save it as "
            "CSV, or convert it with pandas.read_html or pandas.read_xml"
        )
    rows = [line for line in map(str.strip, sample) if line and line[0] not in "#%"]
    if _JSON.match(start):
        json_lines.open_json_lines(source, rows)
    elif rows[0][:9].lower() == "@relation" if rows else start.lstrip().startswith("%"):
        arff_libsvm.open_arff(source, chain(sample, lines))
    elif any(":" in row for row in rows) and all(map(_LIBSVM_ROW.fullmatch, rows)):
        arff_libsvm.open_libsvm(source, chain(sample, lines))
    else:
        delimited.open_delimited(source, sample, lines)


def _is_like(source: Source, other: Source) -> bool:
    if source.numbered or other.numbered:
        return source.header == other.header
    return 2 * header_matches(source.header, other.header) > len(other.header)
