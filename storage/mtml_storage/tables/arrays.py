"""Puts the variables of a NumPy, MATLAB or R file side by side as one table."""

import math
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from mtml.exceptions import InputError
from mtml_storage.tables.names import column_key, listing, match_value
from mtml_storage.tables.source import CELL_BYTES, MAX_CELLS, Source, check_size, refusing
from mtml_storage.tables.typed import matrix_names, to_column

_NAME_VARIABLES = {"featurenames", "features", "columns", "columnnames", "names", "varnames"}


def open_numpy(source: Source) -> None:
    with refusing(f"{source} is not a readable NumPy file"):
        if zipfile.is_zipfile(source.path):
            with zipfile.ZipFile(source.path) as archive:
                members = {name.removesuffix(".npy"): name for name in archive.namelist()}
                loaded = {n: _read_array(source, n, archive.open(m)) for n, m in members.items()}
        else:
            loaded = {"X": _read_array(source, "X", source.path.open("rb"))}
    tabulate(source, loaded)


def _read_array(source: Source, name: str, file: IO[bytes]) -> np.ndarray:
    with file:
        is_old = npy.read_magic(file) == (1, 0)
        shape, _, kind = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
        check_variable(source, name, shape)
        long_text = kind.itemsize - CELL_BYTES * len(kind.names or [name])
        check_size(source, 0, 0, math.prod(shape) * long_text)
        if not kind.hasobject:
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)
    if len(shape) > 1 or column_key(name) in map(column_key, ["X", *source.wanted]):
        raise InputError(
            f"{source}: {name!r} holds pickled Python objects, which are unsafe to load; "
            f"save it as {name}.astype(str) or {name}.astype(float)"
        )
    source.note(f"left out {name!r}, which holds pickled Python objects")
    return np.empty(0)


def choose_tables(file: Source, names: Sequence[str], kind: str) -> dict[str, Source]:
    """A source for each of a file's tables that is to be read. They are chosen like sheets."""
    if len(names) == 1:
        return {names[0]: file}
    if not file.options.sheets:
        raise InputError(
            f"{file}: the {kind} {listing(names, 12)} are separate tables; choose with "
            "--sheet NAME, and repeat it to read one task from each"
        )
    chosen = {}
    for asked in file.options.sheets:
        if (position := match_value(asked, names)) is None:
            raise InputError(f"{file} has no table {asked!r} (--sheet), but {listing(names, 12)}")
        chosen[names[position]] = replace(file, sheet=names[position], notes=[], roles={})
    next(iter(chosen.values())).notes += file.notes
    return chosen


def check_variable(source: Source, name: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"{source}: {name!r} has {math.prod(shape):,} cells and the limit is {MAX_CELLS:,}; "
            "use a sample of the rows (predict and transform take CSV and Parquet of any length)"
        )


def tabulate(source: Source, variables: dict[str, np.ndarray]) -> None:
    """Make a column of each vector and several of each matrix that has the table's rows."""
    for name, array in list(variables.items()):
        if array.dtype.names:
            del variables[name]
            variables.update({field: array[field] for field in array.dtype.names})
    variables = {name: array for name, array in variables.items() if array.size}
    keys = {column_key(name) for name in [*source.wanted, *source.roles.values()]}
    titles = {n: a for n, a in variables.items() if column_key(n) in _NAME_VARIABLES - keys}
    titles = {name: array.ravel() for name, array in titles.items() if array.dtype.kind in "USO"}
    variables = {name: array for name, array in variables.items() if name not in titles}
    if not variables:
        raise InputError(f"{source} holds no arrays of numbers or text")
    rows = _count_rows(variables, keys)

    columns: list[pa.Array] = []
    header: list[str] = []
    unused = []
    for name, array in variables.items():
        if array.size == 1 and column_key(name) in keys:
            array = np.repeat(array.ravel(), rows)
        if array.shape[:1] == (rows,) or array.size == rows == max(array.shape, default=1):
            matrix = array.reshape(rows, -1)
        elif array.ndim == 2 and array.shape[1] == rows:
            source.note(f"{name!r} has one column for each example, so it was transposed")
            matrix = array.T
        elif column_key(name) in keys:
            raise InputError(
                f"{source}: {name!r} has shape {array.shape} but the largest variable has "
                f"{rows:,} rows; save one value for each row"
            )
        else:
            unused.append(name)
            continue
        check_size(source, 0, len(columns) + (width := matrix.shape[1]))
        named = [_as_column(texts).to_pylist() for texts in titles.values() if len(texts) == width]
        header += [name] if width == 1 else next(iter(named), matrix_names(name, width))
        columns += map(_as_column, matrix.T)
    if unused:
        source.note(f"left out {listing(unused)}: not {rows:,} rows long")
    source.hold(header, columns)


def _count_rows(variables: dict[str, np.ndarray], keys: set[str]) -> int:
    name, largest = max(variables.items(), key=lambda item: (item[1].ndim > 1, item[1].size))
    shape = largest.shape or (1,)
    lengths = {array.size for other, array in variables.items() if column_key(other) in keys}
    expected_columns = sum(column_key(column) in keys for column in matrix_names(name, max(shape)))
    is_transposed = len(shape) == 2 and (
        (shape[1] in lengths and shape[0] not in lengths)
        or shape[0] == expected_columns != shape[1]
    )
    return shape[1] if is_transposed else shape[0]


def _as_column(vector: np.ndarray) -> pa.Array:
    if vector.dtype.kind == "S":
        return to_column(np.char.decode(vector, "utf-8", "replace"))
    return to_column(np.ascontiguousarray(vector, dtype=vector.dtype.newbyteorder("=")))
