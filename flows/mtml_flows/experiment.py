"""The description of an experiment, in Python or as a TOML file, checked before any work."""

# Pydantic copies a default list or table for each instance.
# ruff: noqa: RUF012

import os
import re
import reprlib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)

from mtml.exceptions import InputError, suggestion
from mtml.experiments.method import Method
from mtml.experiments.methods import get_method
from mtml.experiments.protocol import GIVEN, PER_CLASS, SHARE, UNITS, USUAL_SET_ASIDE, Protocol
from mtml.selection import ERRORS_OF_SCORERS, REGRESSION, REGRESSION_SCORING
from mtml.selection.scores import ACCURACIES, check_kind
from mtml_flows.own_estimators import Estimator, OwnMethod, default_name, load_estimator
from mtml_flows.sections import (
    Count,
    Distribution,
    Listed,
    Optimize,
    Random,
    Seconds,
    Section,
    Values,
    as_list,
)
from mtml_storage.options import TableOptions

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
LEFT_OUT_ROWS = [0, 1, 2, 5]
#: The keys of [data] that name tables.
TABLE_KEYS = ("table", "labels", "unlabelled")
_DEEP_KEY = re.compile(r"(?:\.[^.,=\n]++){200}")  # on which tomllib takes quadratic time and memory


def _method_name(name: str, info: ValidationInfo) -> str:
    return name if name in info.data.get("estimators", ()) else get_method(name).name


Words = Annotated[list[str], *Listed]
MethodName = Annotated[str, AfterValidator(_method_name)]
Ratios = Annotated[list[Annotated[float, Field(gt=0, le=1)]], *Listed]
Rows = Annotated[list[Annotated[int, Field(ge=0, le=10**9, strict=True)]], *Listed]
PathText = Annotated[str, BeforeValidator(lambda p: os.fspath(p) if isinstance(p, Path) else p)]


def _key_for(option: Any) -> tuple[Any, Any]:
    """The type and the default of an option of `mtml fit`, as a key of a file."""
    if option.default == ():
        return Words, []
    if option.type == int | None:
        return Annotated[int, Field(ge=0, strict=True)] | None, None
    return option.type, option.default


_table_keys: dict[str, Any] = {option.name: _key_for(option) for option in fields(TableOptions)}
_TableKeys: Any = create_model("_TableKeys", __base__=Section, **_table_keys)


class Data(_TableKeys, Section):
    """The data: either named public data sets, or a table with the options of `mtml fit`.

    Attributes
    ----------
    names : str or list of str
        The public data sets to use. For one, the key may be spelled `name`.
    dir : path
        A folder with a copy of those data sets, so that nothing is downloaded.
    table : path or list of paths
        Your own table, or one table for each task. The results call this data set "table".
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)  # as in label = 14, missing = [-9]
    names: Words = []
    dir: PathText | None = None
    table: Words = []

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
        if self.goal not in (None, REGRESSION):
            raise ValueError(
                f'`goal` can only be "{REGRESSION}"; for search, give a `scoring` such as "map" '
                "under [protocol]"
            )
        given = {key for key, value in self if value or value == 0}
        if unused := sorted(given & {"dir"} if self.table else given - {"names", "dir"}):
            source = "a table" if self.table else "a named data set"
            raise ValueError(f"`{unused[0]}` does not apply to {source}")
        return self


class Limits(Section):
    """What one cell may take before it is stopped and recorded as failed.

    Attributes
    ----------
    seconds : float
        The longest that a cell may run. This includes its tuning, but not compilation.
    memory : str or int
        The most memory that a cell's process may hold, as in "4GB". The libraries take about 0.3 GB
        of it. By default it is a Dask worker's memory, divided by its threads.
    """

    seconds: Seconds | None = None
    memory: Annotated[ByteSize, Field(gt=0)] | None = None


class Sizes(Section):
    """How many rows to train on, in one of three units.

    Attributes
    ----------
    ratios : list of float
        The training sizes, as shares of the rows.
    rows_per_class : list of int
        The training sizes as rows of each class in each task, in place of `ratios`. A class that
        cannot spare so many gives fewer.
    rows_per_task : list of int
        The training sizes as rows of each task, in place of `ratios`. Each task gets two rows of
        every class, and the rest are drawn in proportion to its class sizes. Rows that are given as
        a number come from half of the groups, if those have enough.
    """

    ratios: Ratios = []
    rows_per_task: Rows = []
    rows_per_class: Rows = []

    @property
    def units(self) -> list[str]:
        return [unit for unit in UNITS if getattr(self, unit)]

    @property
    def sizes(self) -> list[float]:
        return [float(size) for unit in self.units for size in getattr(self, unit)]


class DatasetKeys(Sizes):
    """The settings in which the data set NAME differs from the rest of the experiment.

    Attributes
    ----------
    scoring : str
        In place of the same key under `[protocol]`.
    standardize, center_tasks, normalize : bool
        In place of the same key under `[protocol]`.
    pca : int or float
        In place of the same key under `[protocol]`.
    """

    scoring: str | None = None
    standardize: bool | None = None
    center_tasks: bool | None = None
    normalize: bool | None = None
    pca: int | float | None = None

    @property
    def protocol_keys(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(UNITS), exclude_none=True)


class _File(NamedTuple):
    text: str
    keys: dict[str, Any]


class Experiment(Sizes):
    """An experiment crosses data with methods, their parameters, training sizes and repeats.

    Its arguments are the keys of an experiment file. `methods` and `estimators` may also hold
    estimators or their classes. A mistake raises `InputError`.

    Parameters
    ----------
    name : str
        The title in reports. That of a file is by default the file's name.
    data : section
        The rows to learn from.
    methods : list of str
        The built-in methods to compare, by name. Everything under `estimators` runs too.
    estimators : sections
        Your own estimators, each under its name.
    partly_scored : list of str
        Methods that may run although they cannot give every score, for lack of probabilities.
    repeats : int
        The number of random splits at each training size. They are the same for every method. With
        `folds` or `leave_out`, the default tests each fold or task once.
    protocol : section
        How the rows are split, prepared and scored, and how methods are tuned.
    by_dataset : sections
        Settings that apply to one data set only.
    parameters : section
        Fixed values of parameters. Each goes to every method that has a parameter of that name.
    method_parameters : sections
        Fixed values for one method, as in `method_parameters.frobenius.gamma = 1000`. They take the
        place of any other value.
    grid : section
        A list of values for each parameter. Every combination is fitted.
    random : section
        Parameters to draw at random.
    optimize : section
        Parameters to search for adaptively.
    warm_start : bool
        Whether fits that differ only in `gamma` and `gamma0` start from each other.
    checkpoint_seconds : float
        How often a running fit is saved.
    limits : section
        The time and memory that one cell may take.
    code_dir : path
        The folder of the modules that `estimators` names. By default it is the file's own folder.
    """

    name: str = "sweep"
    data: Data | None = None
    estimators: dict[Annotated[str, Field(min_length=1)], Estimator] = {}
    methods: Annotated[list[MethodName], Field(min_length=1), *Listed]
    partly_scored: Annotated[list[MethodName], *Listed] = []
    repeats: Count = 1
    protocol: Protocol = Protocol()
    by_dataset: dict[str, DatasetKeys] = {}
    parameters: dict[str, JsonValue] = {}
    method_parameters: dict[MethodName, dict[str, JsonValue]] = {}
    grid: dict[str, Values] = {}
    random: Random | None = None
    optimize: Optimize | None = None
    warm_start: bool = True
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 30.0
    limits: Limits = Limits()
    code_dir: Annotated[Path, Field(exclude=True)] = Path()
    _own: dict[str, OwnMethod] = PrivateAttr(default_factory=dict)
    _file: _File | None = PrivateAttr(default=None)

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    @property
    def distributions(self) -> dict[str, Distribution]:
        """Those of `random` or of `optimize`."""
        section = self.random or self.optimize
        return section.distributions if section else {}

    @property
    def own_methods(self) -> dict[str, OwnMethod]:
        return self._own

    @property
    def file_text(self) -> str | None:
        """The TOML file that this was read from, unless a key has been changed since."""
        return self._file.text if self._file and self._file.keys == self.model_dump() else None

    def method(self, name: str) -> Method:
        """A user's estimator hides a built-in method of the same name."""
        if name in self._own:
            return self._own[name].method
        return get_method(name, is_numeric=self.protocol.is_regression)

    def protocol_for(self, dataset: str) -> Protocol:
        return replace(self.protocol, **self.by_dataset.get(dataset, DatasetKeys()).protocol_keys)

    def sizes_for(self, dataset: str) -> list[float]:
        return self.by_dataset.get(dataset, self).sizes or self.sizes

    @model_validator(mode="before")
    @classmethod
    def _estimators_are_methods(cls, given: Any) -> Any:
        """Each of `estimators` is run, and `methods` may also hold estimators or their classes."""
        estimators, methods = given.get("estimators", {}), given.get("methods", [])
        if not isinstance(estimators, dict) or isinstance(methods, dict):
            return given
        estimators, names = dict(estimators), []
        for method in as_list(methods):
            if ":" in method if isinstance(method, str) else callable(getattr(method, "fit", None)):
                if (name := default_name(method)) in estimators:
                    raise ValueError(f"two methods are called {name!r}; name them in `estimators`")
                estimators[name], method = method, name
            names.append(method)
        names += [name for name in estimators if name not in names]
        return given | {"estimators": estimators, "methods": names} if estimators else given

    @model_validator(mode="before")
    @classmethod
    def _regression_has_its_own_scoring(cls, given: Any) -> Any:
        data, protocol = given.get("data"), given.get("protocol", {})
        goal = data.get("goal") if isinstance(data, dict) else getattr(data, "goal", None)
        if goal != REGRESSION or not isinstance(protocol, dict):
            return given
        scoring = protocol.get("scoring") or REGRESSION_SCORING
        return given | {"protocol": protocol | {"scoring": scoring}}

    @model_validator(mode="after")
    def _scores_suit_the_label(self) -> Self:
        """Of data sets that are given in Python, that shows only later."""
        if self.data is not None:
            for key, names in {
                "scoring": [self.protocol.scoring],
                "scores": self.protocol.scores,
            }.items():
                for name in filter(None, names):
                    try:
                        check_kind(name, is_numeric=self.data.goal == REGRESSION)
                    except InputError as error:
                        raise ValueError(f"{key}: {error}") from None
        return self

    @model_validator(mode="after")
    def _one_kind_of_size(self) -> Self:
        protocol = self.protocol
        if folds := protocol.folds:
            own: list[Sizes] = [keys for keys in self.by_dataset.values() if keys.sizes]
            if own or self.sizes not in ([], [(folds - 1) / folds]):
                key = (own or [self])[0].units[-1]
                raise ValueError(f"`folds` sets the share of training rows: leave `{key}` out")
            object.__setattr__(self, "ratios", [(folds - 1) / folds])
            if "repeats" not in self.model_fields_set:
                object.__setattr__(self, "repeats", folds)
        if protocol.leave_out and not self.units:
            object.__setattr__(self, PER_CLASS, LEFT_OUT_ROWS)
        if not self.units:
            raise ValueError(
                "give `ratios`, the shares of rows to train on, as in ratios = [0.3]; or their "
                "number, as `rows_per_task` or `rows_per_class`"
            )
        parts: list[Sizes] = [self, *self.by_dataset.values()]
        unit, *others = dict.fromkeys(unit for part in parts for unit in part.units)
        if others or protocol.unit not in (SHARE, unit):
            raise ValueError(f"give either `{unit}` or `{[*others, protocol.unit][0]}`")
        if protocol.leave_out and unit == SHARE:
            raise ValueError("with `leave_out`, give `rows_per_class` in place of `ratios`")
        if not protocol.leave_out and any(0 in part.sizes for part in parts):
            raise ValueError(f'`{unit}` can be 0 only with leave_out = "task" under [protocol]')
        always_stored = (*ACCURACIES, *ERRORS_OF_SCORERS)
        aims = (self.protocol_for(name).scoring for name in ("", *self.by_dataset))
        scores = (*protocol.scores, *(aim for aim in aims if aim and aim not in always_stored))
        object.__setattr__(self, "protocol", replace(protocol, unit=unit, scores=scores))
        return self

    @model_validator(mode="after")
    def _rows_are_set_aside_to_score_a_winner(self) -> Self:
        if self.random and self.optimize:
            raise ValueError("[optimize] takes the place of [random]: keep one of them")
        if (self.grid or self.distributions) and self.protocol.set_aside is None:
            object.__setattr__(self, "protocol", replace(self.protocol, set_aside=USUAL_SET_ASIDE))
        return self

    @model_validator(mode="after")
    def _unlabelled_tables_are_used(self) -> Self:
        if self.data and self.data.unlabelled and self.protocol.unlabelled is None:
            object.__setattr__(self, "protocol", replace(self.protocol, unlabelled=GIVEN))
        return self

    @model_validator(mode="after")
    def _parameters_exist(self) -> Self:
        self._own = {
            name: load_estimator(name, keys, self.code_dir, is_numeric=self.protocol.is_regression)
            for name, keys in self.estimators.items()
        }
        for method, parameters in self.method_parameters.items():
            if method not in self.methods:
                raise ValueError(f"`method_parameters` has {method!r}, which `methods` has not")
            self.method(method).check(parameters)
        names = [*self.parameters, *self.grid, *self.distributions]
        taken = {name for method in self.methods for name in self.method(method).parameter_names()}
        for name in names:
            if names.count(name) > 1:
                drawn = "optimize" if self.optimize else "random"
                raise ValueError(f"{name!r} is in more than one of parameters, grid and {drawn}")
            if name not in taken:
                hint = _elsewhere(name) or suggestion(name, taken)
                if any(name in keys.parameters for keys in self.estimators.values()):
                    hint = "an estimator's own `parameters` fix it, so take it out there"
                raise ValueError(f"none of the methods has a parameter {name!r}: {hint}")
        return self


_KEYS: dict[str, Iterable[str]] = {
    "": list(Experiment.model_fields),
    "data": ["name", *Data.model_fields],
    "protocol": [field.name for field in fields(Protocol) if field.name != "unit"],
    "limits": list(Limits.model_fields),
    "random": list(Distribution.model_fields),
    "optimize": [*Optimize.model_fields, *Distribution.model_fields],
    "estimators": [field.alias or name for name, field in Estimator.model_fields.items()],
    "by_dataset": list(DatasetKeys.model_fields),
}


def load_experiment(path: str | os.PathLike[str], data_dir: str | None = None) -> Experiment:
    """Read an experiment file, and import any estimators that it names.

    Parameters
    ----------
    path : str or Path
        The TOML file. Paths in it are relative to it.
    data_dir : str, optional
        A folder with a copy of the public data sets, in place of the file's ``data.dir``.

    Returns
    -------
    Experiment
        The checked experiment, for `run_experiment`.
    """
    from mtml_storage.tables.source import path_text

    path = Path(path)
    try:
        text = _text_of(path)
        keys = _keys_in(text)
        if data_dir and isinstance(keys.get("data"), dict):
            keys["data"]["dir"] = str(Path(data_dir).expanduser().absolute())
        keys = _with_file_defaults(keys, path.parent)
        folder = keys.get("code_dir", "")
        keys["code_dir"] = path.parent / folder if isinstance(folder, str) else folder
        experiment = Experiment(**{"name": path_text(path.stem), **keys})
    except InputError as error:
        raise InputError(f"{path_text(path)}: {error}") from None
    experiment._file = _File(text, experiment.model_dump())
    return experiment


def _text_of(path: Path) -> str:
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
    return text


def _keys_in(text: str) -> dict[str, Any]:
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
    from mtml_storage.store.addresses import s3_address

    data, protocol = keys.get("data"), keys.get("protocol", {})
    if not isinstance(data, dict) or not isinstance(protocol, dict):
        return keys

    def beside_the_file(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        if min(name, default=" ") < " ":  # "data\new.csv" holds a line break
            raise InputError(f"the path {name!r} has a control character; write / for each \\")
        expanded = os.path.expanduser(name)  # noqa: PTH111 (keeps an unknown ~name)
        return s3_address(name) or str(folder / expanded)

    if "dir" in data:
        data["dir"] = beside_the_file(data["dir"])
    if isinstance(data.get("encoder"), str) and (folder / data["encoder"]).is_dir():
        data["encoder"] = str((folder / data["encoder"]).resolve())  # Else it names a repository.
    for key in data.keys() & TABLE_KEYS:
        data[key] = [beside_the_file(name) for name in as_list(data[key])]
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
        if section == "estimators" and "did you mean" not in hint:
            hint += "; an argument of the estimator goes into parameters = { ... }"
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
