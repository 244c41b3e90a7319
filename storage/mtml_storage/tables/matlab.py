"""Loads the variables of a MATLAB file, up to version 7.3."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from mtml.exceptions import InputError
from mtml_storage.tables.arrays import check_variable, tabulate
from mtml_storage.tables.source import Source, refusing

_HDF5_VERSION = 2


def open_matlab(source: Source) -> None:
    with refusing(f"{source} is not a readable MATLAB file"), source.path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == _HDF5_VERSION:
            loaded = _load_hdf5(source)
        else:
            for name, shape, _ in scipy.io.whosmat(file):
                check_variable(source, name, shape)
            loaded = {n: v for n, v in scipy.io.loadmat(file).items() if not n.startswith("__")}
    found = dict(pair for name, value in loaded.items() for pair in _flatten(source, name, value))
    per_task = {name: cells for name, cells in found.items() if isinstance(cells, list)}
    variables = {name: array for name, array in found.items() if name not in per_task}
    tabulate(source, variables | (_stack_tasks(source, per_task) if per_task else {}))


def _load_hdf5(source: Source) -> dict[str, Any]:
    import h5py

    def load(name: str, node: Any) -> Any:
        if isinstance(node, h5py.Group):
            if "MATLAB_sparse" not in node.attrs:
                return {field: load(field, child) for field, child in node.items()}
            shape = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1)
            return scipy.sparse.csc_array((node["data"][:], node["ir"][:], node["jc"][:]), shape)
        check_variable(source, name, node.shape)
        kind, array = node.attrs.get("MATLAB_class"), node[()].T
        if "MATLAB_object_decode" in node.attrs:
            return None
        if node.attrs.get("MATLAB_empty"):
            return np.array([], dtype=str)
        if kind == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        if kind == b"cell":
            cells = np.empty(array.size, dtype=object)
            for position, reference in enumerate(array.ravel()):
                cells[position] = load(name, node.file[reference])
            return cells
        return array

    with h5py.File(source.path, "r") as file:
        return {name: load(name, node) for name, node in file.items() if not name.startswith("#")}


def _flatten(source: Source, name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays in a value by name. A cell array of matrices gives a list of them."""
    if value is None or isinstance(value, scipy.io.matlab.MatlabOpaque):
        raise InputError(
            f"{source} holds a MATLAB table, string or categorical, which only MATLAB can read; "
            "save plain matrices and cellstr(...) instead, or use writetable to make a CSV file"
        )
    value = _dense(source, name, value)
    if not isinstance(value, dict) and value.dtype.names and value.size == 1:
        value = {field: value[field].item() for field in value.dtype.names}
    if isinstance(value, dict):
        for field, member in value.items():
            yield from _flatten(source, field, member)
    elif value.dtype != object:
        yield name, value
    else:
        cells = [np.asarray(_dense(source, name, cell)) for cell in value.ravel()]
        if all(cell.size <= 1 for cell in cells):
            items = [cell.item() if cell.size else None for cell in cells]
            yield name, np.array(items, dtype=object).reshape(value.shape)
        elif all(cell.ndim == 2 and cell.dtype.kind in "fiub" for cell in cells):
            yield name, cells
        else:
            source.note(f"left out {name!r}, a cell array of mixed content")


def _dense(source: Source, name: str, value: Any) -> Any:
    if not scipy.sparse.issparse(value):
        return value
    check_variable(source, name, value.shape)
    return value.toarray()


def _stack_tasks(source: Source, per_task: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    """Multi-task toolboxes keep a matrix `X{t}` and a vector `Y{t}` for each task."""
    widest = max(per_task.values(), key=lambda cells: sum(cell.size for cell in cells))
    sizes = [len(cell) for cell in widest]
    stacked = {}
    for name, cells in per_task.items():
        parts = [cell.T if len(cell) == 1 and cells is not widest else cell for cell in cells]
        if [len(part) for part in parts] != sizes or len({part.shape[1] for part in parts}) > 1:
            raise InputError(
                f"{source}: the matrices in the cell array {name!r} do not line up; give each "
                "task one row for each example, and all tasks the same columns"
            )
        stacked[name] = np.concatenate(parts)
    source.roles["--task"] = "task"
    source.note("each cell is a task; their numbers are in the column 'task'")
    return stacked | {"task": np.repeat(np.arange(1, len(sizes) + 1), sizes)}
