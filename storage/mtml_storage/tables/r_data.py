"""Reads the data frames, matrices and lists that R saves with `saveRDS` and `save`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mtml.exceptions import InputError
from mtml_storage.tables.arrays import choose_tables, tabulate
from mtml_storage.tables.source import Source, check_size, import_extra, refusing
from mtml_storage.tables.text import unpacked
from mtml_storage.tables.typed import matrix_names, to_arrow
from mtml_storage.tables.value_labels import ValueLabels, hold_labelled

MAX_R_BYTES = 500_000_000
Attributes = Mapping[str, Any]


@dataclass(frozen=True)
class _Frame:
    names: list[str]
    columns: list[Any]


@dataclass(frozen=True)
class _Labelled:
    """A column that haven imported from Stata, SPSS or SAS."""

    values: np.ndarray
    labels: ValueLabels


def open_r(file: Source) -> list[Source]:
    saved = _load(file)
    objects = saved if isinstance(saved, dict) else {"X": saved}
    frames = {str(name): it for name, it in objects.items() if isinstance(it, _Frame)}
    if not frames:
        arrays = {str(name): _as_array(it) for name, it in objects.items()}
        tabulate(file, {name: array for name, array in arrays.items() if array.ndim})
        return [file]
    sources = choose_tables(file, list(frames), "data frames")
    for name, source in sources.items():
        _hold(source, frames[name])
    return list(sources.values())


def _load(source: Source) -> Any:
    rdata = import_extra("rdata", source, "R")
    with unpacked(source) as file:
        content = file.read(MAX_R_BYTES + 1)
    if len(content) > MAX_R_BYTES:
        raise InputError(
            f"{source} unpacks to more than the limit of {MAX_R_BYTES // 10**6} MB; save the "
            "table alone, or as CSV or Parquet"
        )
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _frame,
        "haven_labelled": _labelled,
        "Date": lambda days, _: _dates(days, 86_400),
        "POSIXct": lambda seconds, _: _dates(seconds, 1),
        "integer64": _long_integers,
    }
    fix = "save the data frame alone with saveRDS(), or use write.csv()"
    with refusing(f"{source} is not a readable R file", fix), warnings.catch_warnings():
        # It warns of each class that it passes over, such as a tibble's own.
        warnings.simplefilter("ignore")
        parsed = rdata.parser.parse_data(content)
        encoding = source.options.encoding or parsed.extra.encoding or "utf-8"
        return rdata.conversion.convert(parsed, constructors, default_encoding=encoding)


def _frame(columns: Any, attributes: Attributes) -> _Frame:
    values = list(columns.values() if isinstance(columns, dict) else columns)
    names = [str(name) for name in attributes["names"]]
    if len(set(names)) < len(names):
        raise ValueError("two columns of a data frame have the same name")
    return _Frame(names, values)


def _labelled(values: np.ndarray, attributes: Attributes) -> _Labelled:
    """`na_values` and `na_range` are the missing values that an SPSS file declared."""
    is_missing = np.isin(values, attributes.get("na_values", []))
    if "na_range" in attributes:
        low, high = attributes["na_range"]
        is_missing |= np.ma.filled((low <= values) & (values <= high), False)
    labels = {}
    codes = attributes.get("labels")  # a named vector, which rdata gives as a DataArray
    if codes is not None and len(codes):
        texts = codes[codes.dims[0]].values.tolist()
        labels = dict(zip(codes.values.tolist(), texts, strict=True))
    return _Labelled(np.ma.masked_where(is_missing, values), labels)


def _dates(values: np.ndarray, seconds_each: int) -> np.ndarray:
    """R keeps a date as a number, which would pass for a measurement."""
    return (np.ma.filled(values.astype(float), np.nan) * seconds_each).astype("datetime64[s]")


def _long_integers(values: np.ndarray, _: Attributes) -> np.ndarray:
    """The package bit64 keeps the bits of each integer in a float."""
    return np.ma.masked_equal(np.asarray(values, np.float64).view(np.int64), -(2**63))


def _as_array(value: Any) -> np.ndarray:
    """A vector or a matrix, with NaN or None for NA. Anything else gets no dimensions."""
    value = value.values if isinstance(value, _Labelled) else value
    if isinstance(value, np.ma.MaskedArray):
        is_number = value.dtype.kind in "if"
        return np.where(value.mask, np.nan if is_number else None, value.data)  # type: ignore[arg-type]
    return np.asarray(value if hasattr(value, "shape") else None)


def _hold(source: Source, frame: _Frame) -> None:
    columns: dict[str, pa.Array] = {}
    labels = {}
    for name, values in zip(frame.names, frame.columns, strict=True):
        if isinstance(values, _Labelled):
            labels[name] = values.labels
            values = values.values
        if isinstance(values, _Frame | dict):
            source.note(f"left out {name!r}, which holds a table of its own")
        elif getattr(values, "ndim", 1) == 2:
            matrix = _as_array(values).T
            names = matrix_names(name, len(matrix)) if len(matrix) > 1 else [name]
            columns.update(zip(names, map(to_arrow, matrix), strict=True))
        else:
            columns[name] = to_arrow(values)
    check_size(source, max(map(len, columns.values()), default=0), len(columns))
    hold_labelled(source, columns, labels)
