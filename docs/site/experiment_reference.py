"""Writes the reference of the experiment file from the classes that check it.

A key's description is its entry in the docstring of its class, or of a base class. The keys for
reading a table are described once for commands and files, by `TableOptions`.
"""

import dataclasses
import inspect
import json
import typing
from collections.abc import Iterator
from typing import Any

from numpydoc.docscrape import NumpyDocString
from pydantic import BaseModel

from mtml_flows.experiment import Data, Experiment
from mtml_storage.options import TableOptions

#: An experiment sets this itself.
_NOT_KEYS = {"protocol.unit"}


@dataclasses.dataclass(frozen=True)
class Key:
    name: str
    kind: str
    default: Any
    description: str
    annotation: Any


@dataclasses.dataclass(frozen=True)
class Section:
    path: str
    summary: str
    keys: list[Key]


def sections(model: type = Experiment, path: str = "") -> Iterator[Section]:
    """The keys of a class, and then the sections that those keys hold."""
    keys = [key for key in _keys(model) if f"{path}.{key.name}" not in _NOT_KEYS]
    doc = NumpyDocString(inspect.getdoc(model) or "")
    yield Section(path, " ".join(doc["Summary"]), keys)
    for key in keys:
        for inner, by_name in _inner_models(key.annotation):
            name = f"{key.name}.NAME" if by_name else key.name
            yield from sections(inner, f"{path}.{name}".lstrip("."))
    if issubclass(model, BaseModel):
        # The other keys of [random] are named after parameters.
        extra = typing.get_type_hints(model).get("__pydantic_extra__")
        for inner, _ in _inner_models(extra):
            yield from sections(inner, f"{path}.PARAMETER")


def experiment_file() -> str:
    """A section of Markdown for each section of the file."""
    lines = []
    for section in sections():
        title = f"`[{section.path}]`" if section.path else "Keys above the first section"
        lines += [f"## {title}", "", section.summary, ""]
        for key in section.keys:
            facts = [key.kind] if key.kind else []
            if isinstance(key.default, bool | int | float | str):
                facts.append(f"default `{json.dumps(key.default)}`")
            term = f"`{key.name}` ({'; '.join(facts)})" if facts else f"`{key.name}`"
            lines += [term, f": {key.description}", ""]
    return "\n".join(lines)


def _keys(model: type) -> Iterator[Key]:
    entries = {}
    for home in reversed([*model.__mro__, *(TableOptions.__mro__ if model is Data else ())]):
        if home.__module__.startswith("mtml"):
            doc = NumpyDocString(inspect.cleandoc(home.__doc__ or ""))
            for entry in (*doc["Parameters"], *doc["Attributes"]):
                entries |= dict.fromkeys(entry.name.split(", "), entry)
    if issubclass(model, BaseModel):
        fields = {
            f.alias or name: (f.default, f.annotation) for name, f in model.model_fields.items()
        }
    else:
        fields = {field.name: (field.default, field.type) for field in dataclasses.fields(model)}
    for name in [*(name for name in entries if name in fields), *fields.keys() - entries.keys()]:
        entry, (default, annotation) = entries.get(name), fields[name]
        kind = entry.type.removesuffix(", optional") if entry else ""
        description = " ".join(entry.desc) if entry else ""
        yield Key(name, kind=kind, default=default, description=description, annotation=annotation)


def _inner_models(annotation: Any, by_name: bool = False) -> Iterator[tuple[type, bool]]:
    """The classes of sections in a type, and whether there is one under each of several names."""
    if isinstance(annotation, type) and annotation.__module__.startswith("mtml"):
        yield annotation, by_name
    for argument in typing.get_args(annotation):
        yield from _inner_models(argument, by_name or typing.get_origin(annotation) is dict)
