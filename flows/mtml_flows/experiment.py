"""The description of an experiment, in Python or as a TOML file, checked before any work."""

import difflib
import math
import os
import re
import reprlib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    model_validator,
)

from mtml.exceptions import InputError, suggestion
from mtml.experiments.methods import get_method
from mtml.experiments.protocol import Protocol

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
_DEEP_KEY = re.compile(r"(?:\.[^.,=\n]++){200}")  # on which tomllib takes quadratic time and memory


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    values = value if isinstance(value, list | tuple | range) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in values]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        twice = next(value for at, value in enumerate(values) if value in values[:at])
        raise ValueError(f"{twice!r} is listed twice")
    return values


def _single_value(value: Any) -> Any:
    if not isinstance(value, bool | int | float | str):
        raise ValueError("give a number, a string, true or false")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("give a finite number")
    return value


Listed = (BeforeValidator(_as_list), AfterValidator(_distinct))
Words = Annotated[list[str], *Listed]
Values = Annotated[
    list[Annotated[Any, AfterValidator(_single_value)]], Field(min_length=1), *Listed
]
Count = Annotated[int, Field(ge=1, strict=True)]
Seconds = Annotated[float, Field(gt=0)]
MethodName = Annotated[str, AfterValidator(lambda name: get_method(name).name)]
PathText = Annotated[str, BeforeValidator(lambda p: os.fspath(p) if isinstance(p, Path) else p)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Data(_Section):
    """Named data sets, or a table with the options of `mtml fit`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # as in label = 14, missing = [-9]
    names: Words = []
    dir: PathText | None = None
    table: Words = []
    label: str | None = None
    task: str | None = None
    group: str | None = None
    features: Words = []
    ignore: Words = []
    categorical: Words = []
    sheets: Words = []
    missing: Words = []
    decimal: str | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=0, strict=True)] | None = None
    labels: Words = []

    @model_validator(mode="before")
    @classmethod
    def _one_name(cls, given: Any) -> Any:
        if isinstance(given, dict) and "name" in given and "names" not in given:
            return {"names" if key == "name" else key: value for key, value in given.items()}
        return given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.names) == bool(self.table):
            raise ValueError("give either `name` for a named data set, or `table` and `label`")
        given = {key for key, value in self if value or value == 0}
        if unused := sorted(given & {"dir"} if self.table else given - {"names", "dir"}):
            source = "a table" if self.table else "a named data set"
            raise ValueError(f"`{unused[0]}` does not apply to {source}")
        return self


class Distribution(_Section):
    """Uniform between `low` and `high`, or in their logarithms, or over `choices`."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    choices: Values | None = None

    @model_validator(mode="after")
    def _range_or_choices(self) -> Self:
        if self.choices is not None and self.low is None and self.high is None:
            return self
        if self.choices is not None or self.low is None or self.high is None:
            raise ValueError("give either `low` and `high`, or `choices`")
        if not self.low < self.high:
            raise ValueError("`low` must be below `high`")
        if self.log and self.low <= 0:
            raise ValueError("with `log`, `low` must be above 0")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("with `integer`, `low` and `high` must be whole numbers")
        return self


class Random(BaseModel):
    """The number of `draws`, and a distribution under the name of each parameter."""

    model_config = ConfigDict(extra="allow", frozen=True)
    __pydantic_extra__: dict[str, Distribution]
    draws: Count

    @model_validator(mode="before")
    @classmethod
    def _something_to_draw(cls, given: Any) -> Any:
        if isinstance(given, dict) and "draws" not in given:
            for near in difflib.get_close_matches("draws", given, n=1):
                raise ValueError(f"unknown key {near!r}: did you mean 'draws'?")
        if isinstance(given, dict) and given.keys() == {"draws"}:
            raise ValueError("name a parameter to draw, as in gamma = {low = 1, high = 100}")
        return given


class Limits(_Section):
    """What one cell may take before it is stopped and recorded as failed."""

    seconds: Seconds | None = None
    memory: Annotated[ByteSize, Field(gt=0)] | None = None


class Experiment(_Section):
    """Data sets, crossed with methods, their parameters, training ratios and repeats.

    The arguments are the keys of an experiment's TOML file. A mistake raises `InputError`.
    """

    name: str = "sweep"
    data: Data | None = None
    methods: Annotated[list[MethodName], Field(min_length=1), *Listed]
    ratios: Annotated[list[Annotated[float, Field(gt=0, le=1)]], *Listed] = []
    repeats: Count = 1
    protocol: Protocol = Protocol()
    parameters: dict[str, JsonValue] = {}
    method_parameters: dict[MethodName, dict[str, JsonValue]] = {}
    grid: dict[str, Values] = {}
    random: Random | None = None
    warm_start: bool = True
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 30.0
    limits: Limits = Limits()

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    @property
    def distributions(self) -> dict[str, Distribution]:
        return dict(self.random.model_extra or {}) if self.random else {}

    @model_validator(mode="after")
    def _ratios_or_folds(self) -> Self:
        if folds := self.protocol.folds:
            if self.ratios not in ([], [(folds - 1) / folds]):
                raise ValueError("`folds` sets the share of training rows: leave `ratios` out")
            object.__setattr__(self, "ratios", [(folds - 1) / folds])
            if "repeats" not in self.model_fields_set:
                object.__setattr__(self, "repeats", folds)
        if not self.ratios:
            raise ValueError("give `ratios`, the shares of rows to train on, as in ratios = [0.3]")
        return self

    @model_validator(mode="after")
    def _parameters_exist(self) -> Self:
        for method, parameters in self.method_parameters.items():
            if method not in self.methods:
                raise ValueError(f"`method_parameters` has {method!r}, which `methods` has not")
            get_method(method).check(parameters)
        names = [*self.parameters, *self.grid, *self.distributions]
        taken = {name for method in self.methods for name in get_method(method).parameter_names()}
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name!r} is in more than one of parameters, grid and random")
            if name not in taken:
                hint = _elsewhere(name) or suggestion(name, taken)
                raise ValueError(f"none of the methods has a parameter {name!r}: {hint}")
        return self


_KEYS: dict[str, Iterable[str]] = {
    "": list(Experiment.model_fields),
    "data": ["name", *Data.model_fields],
    "protocol": [field.name for field in fields(Protocol)],
    "limits": list(Limits.model_fields),
    "random": list(Distribution.model_fields),
}


def load_experiment(path: str | os.PathLike[str], data_dir: str | None = None) -> Experiment:
    """Read an experiment's TOML file. Paths in it are relative to the file.

    `data_dir` takes the place of the file's `data.dir`.
    """
    from mtml_storage.tables.source import path_text

    path = Path(path)
    try:
        keys = _keys_in(path)
        if data_dir and isinstance(keys.get("data"), dict):
            keys["data"]["dir"] = str(Path(data_dir).expanduser().absolute())
        keys = _with_file_defaults(keys, path.parent)
        return Experiment(**{"name": path_text(path.stem), **keys})
    except InputError as error:
        raise InputError(f"{path_text(path)}: {error}") from None


def _keys_in(path: Path) -> dict[str, Any]:
    from mtml_storage.tables.source import ReadOptions, Source
    from mtml_storage.tables.text import read_lines, take_lines

    try:
        text = "\n".join(take_lines(read_lines(Source(path, ReadOptions())), MAX_CHARACTERS + 2))
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from None
    except InputError:
        raise InputError("not lines of text; an experiment is a TOML file in UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"longer than the limit of {MAX_CHARACTERS:,} characters; shorten it")
    try:
        if not _DEEP_KEY.search(text) and _is_shallow(keys := tomllib.loads(text), MAX_DEPTH):
            return keys
    except RecursionError:
        pass
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = f" in {text.split(chr(10))[int(found[1]) - 1][:80]!r}" if found else ""
        raise InputError(f"not valid TOML: {error}{line}") from None
    raise InputError(f"lists or tables are nested more than {MAX_DEPTH} deep; flatten them")


def _is_shallow(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return levels >= 0 and all(_is_shallow(item, levels - 1) for item in inner)


def _with_file_defaults(keys: dict[str, Any], folder: Path) -> dict[str, Any]:
    data, protocol = keys.get("data"), keys.get("protocol", {})
    if not isinstance(data, dict) or not isinstance(protocol, dict):
        return keys

    def beside_the_file(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        if min(name, default=" ") < " ":  # "data\new.csv" holds a line break
            raise InputError(f"the path {name!r} has a control character; write / for each \\")
        return str(folder / os.path.expanduser(name))  # noqa: PTH111 (keeps an unknown ~name)

    if "dir" in data:
        data["dir"] = beside_the_file(data["dir"])
    for key in data.keys() & {"table", "labels"}:
        data[key] = [beside_the_file(name) for name in _as_list(data[key])]
    if "table" in data:
        protocol = {"standardize": True, **protocol}  # As `mtml fit` does.
    return {**keys, "protocol": protocol}


def _explain(error: ValidationError) -> str:
    """One mistake. A misspelt key comes first, since it also leaves the right one missing."""
    unknown = ("extra_forbidden", "unexpected_keyword_argument")
    first = min(error.errors(), key=lambda found: found["type"] not in unknown)
    parts = [part for part in first["loc"] if isinstance(part, str) and part != "[key]"]
    where = repr(".".join(parts))[1:-1]  # A key may hold a line break.
    if first["type"] in unknown:
        section = parts[0] if len(parts) > 1 else ""
        hint = _elsewhere(parts[-1]) or suggestion(parts[-1], _KEYS[section])
        return f"unknown key {where!r}: {hint}"
    if first["type"] == "missing":
        return f"the key {where!r} is missing"
    return f"{where}: {_reason(first)}" if where else _reason(first)


def _reason(error: Mapping[str, Any]) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] in ("model_type", "dataclass_type", "dict_type"):
        return f"must be a table of keys, not {reprlib.repr(error['input'])}"
    return f"{error['msg'].removeprefix('Input ')}, not {reprlib.repr(error['input'])}"


def _elsewhere(key: str) -> str | None:
    """In TOML, a key belongs to the last [section] above it, which is easy to overlook."""
    for section, keys in _KEYS.items():
        if key in keys:
            return (
                f"it belongs under [{section}]" if section else "put it above the first [section]"
            )
    return None
