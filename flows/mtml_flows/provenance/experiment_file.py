"""An experiment as a TOML file and the modules beside it, which work in any folder."""

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from mtml_flows.experiment import TABLE_KEYS, Experiment
from mtml_flows.own_code import GENERATED_MODULE
from mtml_flows.provenance.tables import PlacedTables, place_tables

ARCHIVE_FOLDER, EXPERIMENT_FILE = "reproduce", "experiment.toml"
_USERS_VALUES = ("parameters", "method_parameters", "tune", "when_balanced")


@dataclass(frozen=True)
class PortableExperiment:
    """`tables` has each table's SHA-256. `left_out` says why a method is not in the files."""

    files: dict[str, bytes]
    tables: dict[str, str]
    left_out: dict[str, str]


class _NoSourceError(Exception):
    """An object that no Python expression can make again."""


def portable_experiment(experiment: Experiment) -> PortableExperiment:
    """The user's own file with only its paths changed, or else a file that says the same."""
    files: dict[str, bytes] = {}
    left_out: dict[str, str] = {}
    if experiment.file_text is not None:
        document = tomlkit.parse(experiment.file_text)
    else:
        config = experiment.model_dump(mode="json")
        left_out = _spell_out_estimators(experiment, config, files)
        document = document_of(config)
    document.pop("code_dir", None)
    tables = {}
    if experiment.data and experiment.data.table:
        placed = place_tables(experiment.data, written_tables(document))
        point_at(document, placed)
        tables = placed.checksums()
    elif experiment.data:
        document["data"].pop("dir", None)
    for own in experiment.own_methods.values():
        for name, file in own.reached.files.items():
            ending = "/__init__.py" if Path(file.path).name == "__init__.py" else ".py"
            files[name.replace(".", "/") + ending] = file.text
    text = document.as_string().encode(errors="backslashreplace")
    return PortableExperiment({EXPERIMENT_FILE: text, **files}, tables, left_out)


def document_of(config: Mapping[str, Any]) -> tomlkit.TOMLDocument:
    """The file of an experiment that is given as plain values, with its defaults filled in."""
    document = tomlkit.document()
    document.update(_without_unset(config))
    return tomlkit.parse(document.as_string())


def written_tables(document: Mapping[str, Any]) -> list[str]:
    """The paths of the tables, of the label files and of the unlabelled tables."""
    keys = (_as_list(document["data"].get(key, [])) for key in TABLE_KEYS)
    return [path for paths in keys for path in paths]


def point_at(document: Mapping[str, Any], placed: PlacedTables) -> None:
    for key, places in placed.keys.items():
        if _as_list(document["data"].get(key, [])) != places:
            document["data"][key] = places


def _as_list(paths: Any) -> list[str]:
    return [str(path) for path in (paths if isinstance(paths, list) else [paths])]


def _without_unset(section: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no None. It stands for a key's default, except among a user's own values."""
    kept = {}
    for key, value in section.items():
        if isinstance(value, dict) and key in _USERS_VALUES:
            value = {name: each for name, each in value.items() if _fits_toml(each)}
        elif isinstance(value, dict):
            value = _without_unset(value)
        if value not in (None, [], {}):
            kept[key] = value
    return kept


def _fits_toml(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _fits_toml(each) for key, each in value.items())
    if isinstance(value, list):
        return all(map(_fits_toml, value))
    return isinstance(value, bool | int | float | str)


def _spell_out_estimators(
    experiment: Experiment, config: dict[str, Any], files: dict[str, bytes]
) -> dict[str, str]:
    """Give each estimator that is an object a module. Returns those that cannot have one."""
    left_out = {}
    for number, (name, section) in enumerate(experiment.estimators.items(), start=1):
        try:
            if not _fits_toml([section.tune, section.when_balanced]):
                raise _NoSourceError("it is tuned over values that a TOML file cannot hold")
            if not (isinstance(section.source, str) and _fits_toml(section.parameters)):
                module = f"{GENERATED_MODULE}{number}"
                files[f"{module}.py"] = _module_making(experiment.method(name).estimator)
                keys = config["estimators"][name]
                keys["class"] = f"{module}:estimator"
                known = experiment.method(name).fixed
                keys["parameters"] = {key: known[key] for key in known if _fits_toml(known[key])}
        except _NoSourceError as error:
            left_out[name] = str(error)
            del config["estimators"][name]
            config["methods"].remove(name)
            config["partly_scored"] = [each for each in config["partly_scored"] if each != name]
            config["method_parameters"].pop(name, None)
    return left_out


def _module_making(estimator: Any) -> bytes:
    modules = set[str]()
    expression = _expression(estimator, modules)
    imports = "".join(f"import {module}\n" for module in sorted(modules))
    return f"{imports}\nestimator = {expression}\n".encode()


def _expression(thing: Any, modules: set[str]) -> str:
    """Python that makes an equal object. The modules that it needs are added to `modules`."""
    if isinstance(thing, np.generic):
        thing = thing.item()
    if isinstance(thing, float) and not np.isfinite(thing):
        return f'float("{thing}")'
    if thing is None or type(thing) in (bool, int, float, str):
        return repr(thing)
    if isinstance(thing, list | tuple):
        items = "".join(f"{_expression(item, modules)}, " for item in thing)
        return f"[{items.removesuffix(', ')}]" if isinstance(thing, list) else f"({items.strip()})"
    if isinstance(thing, dict):
        pairs = (f"{_expression(k, modules)}: {_expression(v, modules)}" for k, v in thing.items())
        return "{" + ", ".join(pairs) + "}"
    if hasattr(thing, "get_params") and not isinstance(thing, type):
        parameters = thing.get_params(deep=False).items()
        arguments = (f"{name}={_expression(value, modules)}" for name, value in parameters)
        return f"{_expression(type(thing), modules)}({', '.join(arguments)})"
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if not (module and name):
        raise _NoSourceError(f"one of its parameters is an object ({type(thing).__name__})")
    is_in_a_file = module != "__main__" and module in sys.modules and "<" not in name
    if not is_in_a_file or pkgutil.resolve_name(f"{module}:{name}") is not thing:
        raise _NoSourceError(f"{name} was defined in a script, a notebook or a function")
    modules.add(module)
    return f"{module}.{name}"
