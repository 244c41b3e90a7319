"""Makes a table of the variables of a MATLAB file, which pymatreader loads, up to version 7.3."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from mtml.exceptions import InputError
from mtml_storage.tables.arrays import check_variable, choose_tables, tabulate
from mtml_storage.tables.names import column_key
from mtml_storage.tables.source import Source, refusing

#: An array, or a list with one for each cell of a cell array or each element of a struct array.
Variable = np.ndarray | list[np.ndarray]
_OUTSIDE_STRUCTS = "workspace"
_INTERNAL = ["#refs#", "#subsystem#"]


def open_matlab(file: Source) -> list[Source]:
    """Structs whose fields differ make one table. Those that share a field are separate ones."""
    structs: dict[str, dict[str, Variable]] = defaultdict(dict)
    for path, variable in _variables(file, (), _load(file)):
        structs[".".join(path[:-1]) or _OUTSIDE_STRUCTS][path[-1]] = variable
    owners = defaultdict(list)
    for struct, fields in structs.items():
        for field, variable in fields.items():
            if isinstance(variable, list) or variable.size > 1:
                owners[field].append(struct)
    rivals = [
        name for name in structs if any(name in each and each[1:] for each in owners.values())
    ]
    common: dict[str, Variable] = {}
    for struct in (struct for struct in structs if struct not in rivals):
        for field, variable in structs[struct].items():
            if struct in owners.get(field, [struct]):  # A lone value never replaces an array.
                common[field] = variable
    sources = choose_tables(file, rivals, "structs") if rivals else {"": file}
    for struct, source in sources.items():
        tabulate(source, _stacked(source, common | structs.get(struct, {})))
    return list(sources.values())


def _load(source: Source) -> dict[str, Any]:
    import h5py
    import pymatreader

    with refusing(f"{source} is not a readable MATLAB file"):
        is_hdf5 = h5py.is_hdf5(source.path)
        if is_hdf5:
            with h5py.File(source.path, "r") as file:
                file.visititems(lambda path, node: _check_node(source, path, node))
        listed = [each for each in pymatreader.whosmat(source.path) if each[0] not in _INTERNAL]
        for name, shape, kind in listed:
            check_variable(source, name, shape)
            if kind == "struct" and min(shape) > 1:  # pymatreader would drop most of its elements.
                raise InputError(f"{source}: {name!r} is a matrix of structs; save {name}(:)")
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            loaded = pymatreader.read_mat(source.path, ignore_fields=_INTERNAL)
    if not is_hdf5 and any("pymatreader" in complaint.filename for complaint in complaints):
        raise _only_for_matlab(source)
    # pymatreader squeezes each array, and gives those of version 7.3 in no fixed order.
    variables = {name: _unsqueezed(loaded[name], shape) for name, shape, _ in listed}
    return _sorted(variables) if is_hdf5 else variables


def _check_node(source: Source, path: str, node: Any) -> None:
    """In version 7.3 the size and class of every nested array is known before it is read."""
    check_variable(source, path, getattr(node, "shape", ()))
    if "MATLAB_object_decode" in node.attrs:
        raise _only_for_matlab(source)


def _only_for_matlab(source: Source) -> InputError:
    return InputError(
        f"{source} holds a MATLAB table, string or categorical, which only MATLAB can read; "
        "save plain matrices and cellstr(...) instead, or use writetable to make a CSV file"
    )


def _unsqueezed(value: Any, shape: tuple[int, ...]) -> Any:
    if isinstance(value, str) and shape[1:] == (1,) and len(value) == shape[0]:
        return np.array(list(value))  # a letter for each row
    is_whole = isinstance(value, np.ndarray) and value.size == math.prod(shape)
    return value.reshape(shape) if is_whole else value


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {field: _sorted(value[field]) for field in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _variables(
    source: Source, path: tuple[str, ...], value: Any
) -> Iterator[tuple[tuple[str, ...], Variable]]:
    """Each variable with its path of names. A struct array comes as a list for each field."""
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        fields = dict.fromkeys(field for item in value for field in item)
        value = {field: [item.get(field, []) for item in value] for field in fields}
    if isinstance(value, dict):
        for field, member in value.items():
            yield from _variables(source, (*path, field), member)
    elif (array := _as_array(source, path[-1], value)) is not None:
        yield path, array
    else:
        cells = [_as_array(source, path[-1], cell) for cell in value]
        if all(cell is not None and cell.ndim <= 2 for cell in cells):
            yield path, [cell for cell in cells if cell is not None]
        else:
            source.note(f"left out {path[-1]!r}, a cell array of mixed content")


def _as_array(source: Source, name: str, value: Any) -> np.ndarray | None:
    """An array, or a cell array of single values as a vector. None for any other cell array."""
    if isinstance(value, dict):
        return None
    if isinstance(value, list):
        if any(isinstance(cell, list | dict) or math.prod(np.shape(cell)) > 1 for cell in value):
            return None
        return np.array([np.asarray(c).item() if np.size(c) else None for c in value], dtype=object)
    check_variable(source, name, np.shape(value))
    return value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)


def _stacked(source: Source, variables: dict[str, Variable]) -> dict[str, np.ndarray]:
    """Each cell or element is a task, or else a row if it has only vectors of measurements."""
    lists = {name: cells for name, cells in variables.items() if isinstance(cells, list)}
    arrays = {name: array for name, array in variables.items() if not isinstance(array, list)}
    asked = set(map(column_key, source.wanted))
    if all(_are_rows(cells) and column_key(name) not in asked for name, cells in lists.items()):
        return arrays | {name: np.stack(cells) for name, cells in lists.items()}

    # Multi-task toolboxes keep a matrix `X{t}` and a vector `Y{t}` for each task.
    widest = max(lists.values(), key=lambda cells: sum(cell.size for cell in cells))
    sizes = [len(matrix) for matrix in _as_matrices(widest)]
    for name, array in arrays.items():
        if array.size == len(sizes) != sum(sizes) and column_key(name) in asked:
            arrays[name] = np.repeat(array.ravel(), sizes)  # such as the name of each task
    for name, cells in lists.items():
        parts = _as_matrices(cells, sizes)
        if [len(part) for part in parts] != sizes or len({p.shape[1] for p in parts if p.size}) > 1:
            raise InputError(
                f"{source}: the matrices in {name!r} do not line up; give each "
                "task one row for each example, and all tasks the same columns"
            )
        arrays[name] = np.concatenate([part for part in parts if part.size])
    source.roles["--task"] = "task"
    if "task" in arrays and arrays["task"].size == sum(sizes):
        return arrays
    source.note("each cell or element is a task; their numbers are in the column 'task'")
    return arrays | {"task": np.repeat(np.arange(1, len(sizes) + 1), sizes)}


def _are_rows(cells: list[np.ndarray]) -> bool:
    return cells[0].ndim == 1 and all(cell.shape == cells[0].shape for cell in cells)


def _as_matrices(cells: list[np.ndarray], sizes: list[int] | None = None) -> list[np.ndarray]:
    """A vector among matrices is the only row of its task. Otherwise it is a column."""
    is_row = any(cell.ndim == 2 for cell in cells) or (sizes is not None and max(sizes) == 1)
    shape = (1, -1) if is_row else (-1, 1)
    return [
        cell if cell.ndim == 2 else cell.reshape(shape if cell.size else (0, 0)) for cell in cells
    ]
