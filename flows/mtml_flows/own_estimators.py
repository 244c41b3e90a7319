"""A user's estimator in an experiment: its keys, its checks, and the method that it becomes."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from sklearn.base import RegressorMixin, clone
from sklearn.utils import get_tags

from mtml.exceptions import InputError, suggestion
from mtml.experiments.method import Candidates, Drawn, Method
from mtml_flows.own_code import Code, Shipment, import_object, syntax_checksum, text_checksum
from mtml_flows.sections import Distribution

USUAL_DRAWS, MOST_DRAWS = 20, 10_000


class Estimator(BaseModel):
    """One of your own estimators, which the results call NAME.

    Attributes
    ----------
    class : str
        "module:name" of a scikit-learn estimator's class, of an object such as a pipeline, or of a
        function that returns one. Its code is run. In Python it may be that object itself, and an
        estimator may stand for the whole section.
    tasks : {"separate", "pooled", "indicator", "column"}
        How it meets several tasks. "separate", the default, fits one model for each task. "pooled"
        fits one model for all; where tasks have their own classes, it predicts among those.
        "indicator" also adds a column for each task, if the tasks share their classes. "column"
        fits one model with the task's code as the last column, and is the default for an estimator
        that has the parameter `task_column`.
    parameters : section
        Fixed arguments of the estimator.
    tune : section
        A list of values, or a distribution as under `[random]`, for each argument that `tuning`
        should choose. All distributions are drawn from together, and the draws are crossed with the
        lists. A key `draws` among them gives their number, which is 20 by default.
    when_balanced : section
        Further arguments that apply if `scoring` is "balanced_accuracy".
    """

    model_config = ConfigDict(extra="forbid", frozen=True)
    source: Any = Field(alias="class")
    tasks: Literal["separate", "pooled", "indicator", "column"] | None = None
    parameters: dict[str, Any] = {}
    tune: dict[str, Any] = {}
    when_balanced: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _the_estimator_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"class": given}

    @field_validator("tune")
    @classmethod
    def _lists_or_distributions(cls, tune: dict[str, Any]) -> dict[str, Any]:
        is_drawn = any(isinstance(values, dict) for values in tune.values())
        return {name: _checked_candidates(name, values, is_drawn) for name, values in tune.items()}

    @property
    def tuning_stage(self) -> dict[str, Candidates]:
        """What `tune` says, as the candidates of each argument."""
        draws = next((each for each in self.tune.values() if isinstance(each, int)), USUAL_DRAWS)
        return {
            name: values
            if isinstance(values, list)
            else Drawn(Distribution(**values).model_dump(), draws)
            for name, values in self.tune.items()
            if not isinstance(values, int)
        }

    @model_serializer
    def _plain(self) -> dict[str, Any]:
        source = self.source if hasattr(self.source, "__qualname__") else type(self.source)
        name = f"{source.__module__}:{source.__qualname__}"
        keys = {key: getattr(self, key) for key in ("tasks", "parameters", "tune", "when_balanced")}
        keys = {"class": self.source if isinstance(self.source, str) else name, **keys}
        return json.loads(json.dumps(keys, default=lambda v: type(v).__name__, skipkeys=True))


def _checked_candidates(name: str, values: Any, is_drawn: bool) -> Any:
    if name == "draws" and is_drawn and not isinstance(values, list | dict):
        if type(values) is not int or not 1 <= values <= MOST_DRAWS:
            raise ValueError(f"`draws` must be a whole number from 1 to {MOST_DRAWS:,}")
        return values
    if isinstance(values, dict):
        try:
            return Distribution(**values).model_dump(exclude_defaults=True)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join([name, *map(str, first["loc"])])
            raise ValueError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from None
    if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := list(values)):
        raise ValueError(
            f"{name}: give a list of values, or a distribution such as {{ low = 1, high = 100 }}"
        )
    return listed


@dataclass(frozen=True)
class OwnMethod:
    """`record` is what must be equal to add to its results.

    `code` goes to the workers. `reached` also has what it imports from elsewhere, for an archive.
    """

    method: Method
    code: Code
    reached: Code
    record: dict[str, Any]


def shipment(own: Mapping[str, OwnMethod]) -> Shipment:
    code = Code()
    for each in own.values():
        code.files |= each.code.files
        code.packages |= each.code.packages
    return Shipment({name: each.method for name, each in own.items()}, code)


def default_name(source: Any) -> str:
    if isinstance(source, str):
        return source.rpartition(":")[2]
    return getattr(source, "__name__", type(source).__name__)


def load_estimator(name: str, section: Estimator, folder: Path, *, is_numeric: bool) -> OwnMethod:
    """This runs the code that the section names."""
    code, key = Code(), f"estimators.{repr(name)[1:-1]}"
    with redirect_stdout(sys.stderr):
        source = _source(section, folder, code, key)
        with code.importable():
            estimator = _made(source, section.parameters, key, is_numeric=is_numeric)
            method = replace(_method(name, section, estimator, key), is_numeric=is_numeric)
            made_of = [estimator, section.tune, section.when_balanced]
            checksums = {"checksum": text_checksum([source, *made_of], code)}
            reached = code.with_all_imports()
            checksums["syntax_checksum"] = syntax_checksum(made_of, reached)
    record = section.model_dump() | {"tasks": method.tasks or "column"}
    return OwnMethod(method, code, reached, record | {"packages": code.packages, **checksums})


def _source(section: Estimator, folder: Path, code: Code, key: str) -> Any:
    if not isinstance(reference := section.source, str):
        return reference
    if ":" not in reference:
        reference = ":".join(reference.rsplit(".", 1))
    module, _, attribute = reference.partition(":")
    module = module.removesuffix(".py")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise InputError(
            f'{key}.class: write "module:Class", as in "sklearn.svm:SVC" or "mine:Model" for '
            f"mine.py, not {section.source!r}"
        )
    try:
        return import_object(f"{module}:{attribute}", folder, code)
    except (Exception, SystemExit) as error:
        fix = "mend its code"
        if isinstance(error, ModuleNotFoundError):
            fix = "install that package, or put its file beside the experiment"
        elif isinstance(error, AttributeError) and module in sys.modules:
            public = (name for name in vars(sys.modules[module]) if name[0] != "_")
            fix = suggestion(attribute, public)
        problem = str(error) if isinstance(error, InputError) else f"{_told(error)}; {fix}"
        raise InputError(f"{key}.class: cannot import {section.source!r}: {problem}") from error


def _made(source: Any, parameters: dict[str, Any], key: str, *, is_numeric: bool) -> Any:
    is_estimator = hasattr(source, "fit") and not isinstance(source, type)
    try:
        estimator = source if is_estimator or not callable(source) else source(**parameters)
    except (Exception, SystemExit) as error:
        if isinstance(error, TypeError) and "unexpected keyword" in str(error):
            _require_known(f"{key}.parameters", parameters, [*signature(source).parameters])
        raise InputError(f"{key}: {_told(error)}; check `parameters`") from error
    _require_kind("regressor" if is_numeric else "classifier", estimator, key)
    if is_estimator:
        _require_known(f"{key}.parameters", parameters, list(estimator.get_params()))
    try:
        return clone(estimator).set_params(**parameters if is_estimator else {})
    except Exception as error:
        raise InputError(
            f"{key}.class: scikit-learn cannot copy it ({_told(error)}); let __init__ only keep "
            "each argument under its own name"
        ) from error


def _require_kind(wanted: str, estimator: Any, key: str) -> None:
    name = type(estimator).__name__
    if lacking := [m for m in ("fit", "predict", "get_params") if not hasattr(estimator, m)]:
        raise InputError(
            f"{key}.class: {name} has no {lacking[0]}; give a {wanted} that derives from "
            f"scikit-learn's {wanted.title()}Mixin and BaseEstimator, and has fit and predict"
        )
    kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
    kind = "regressor" if isinstance(estimator, RegressorMixin) else kind
    if kind not in (None, wanted):
        other = ", or the goal regression" if kind == "regressor" else ""
        raise InputError(f"{key}.class: {name} is a {kind}; give a {wanted}{other}")


def _method(name: str, section: Estimator, estimator: Any, key: str) -> Method:
    known = estimator.get_params()
    has_column = bool(Method(name, name, estimator).named("task_column"))
    tasks = section.tasks or ("column" if has_column else "separate")
    if tasks == "column" and not has_column:
        raise InputError(
            f'{key}.tasks: "column" needs a parameter task_column, which '
            f'{type(estimator).__name__} has not; use "separate" or "pooled"'
        )
    method = Method(
        name,
        name,
        estimator,
        fixed={name: known[name] for name in section.parameters if name in known},
        search=(section.tuning_stage,) if section.tune else (),
        when_balanced=section.when_balanced,
        tasks="" if tasks == "column" else tasks,
        family="own",
    )
    for twice in section.tuning_stage.keys() & section.parameters.keys():
        raise InputError(f"{key}: {twice!r} is in both parameters and tune; keep one")
    _require_known(f"{key}.tune", section.tuning_stage, method.parameter_names())
    _require_known(f"{key}.when_balanced", section.when_balanced, list(known))
    return method


def _require_known(key: str, names: dict[str, Any], known: list[str]) -> None:
    for name in (name for name in names if name not in known):
        raise InputError(f"{key}: there is no parameter {name!r}: {suggestion(name, known)}")


def _told(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
