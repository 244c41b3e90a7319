"""Fitted estimators to and from JSON and arrays. Nothing in a store can name code to run."""

import math
import os
import re
import warnings
from collections import UserList
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mtml.exceptions import InputError
from mtml_storage.models.forms import FORMS, OURS, find_class, stored_name
from mtml_storage.models.migrations import FORMS_SINCE, StoredObject, upgrade_object, upgrade_tree

_KEPT = re.compile(r"[^_].*_|_sklearn_output_config")  # other private attributes are caches
# Parameters that name a folder, from which a later fit would unpickle.
_PATHS = {"memory"}
MOST_VALUES_IN_JSON = 1000


class UnsavableError(InputError):
    """A part of the model is neither data nor one of the known classes."""


class Packer:
    """Collects `arrays` while it turns values into JSON.

    An array among `named` is referred to by that name, and not collected again.
    """

    def __init__(self, named: Mapping[str, np.ndarray]) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names = {id(array): name for name, array in named.items()}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return {"is": "scalar", "dtype": value.dtype.str, "value": self.pack(value.item())}
        if isinstance(value, float) and not math.isfinite(value):
            return {"is": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, list | UserList | range):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"is": "tuple", "items": self.pack(list(value))}
        if isinstance(value, dict):
            return {"is": "dict", "items": [self.pack(list(item)) for item in value.items()]}
        return self._object(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        items = array.ravel().tolist() if array.dtype == object else []
        if not all(isinstance(item, str) for item in items):
            return {"is": "objects", "shape": list(array.shape), "items": self.pack(items)}
        if array.dtype.kind not in "biufUO":
            raise UnsavableError(f"an array of type {array.dtype} cannot be saved")
        # The order in memory decides how BLAS rounds, and predictions must not change.
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        layout = {"dtype": array.dtype.str, "order": order}
        if id(array) not in self._names and _is_small(array):
            shape, values = list(array.shape), array.ravel().tolist()
            return {"is": "small_array", "shape": shape, "values": values, **layout}
        if id(array) not in self._names:
            self._names[id(array)] = f"state/array_{len(self.arrays)}"
            # NumPy has two types for 64-bit integers, and Zarr knows only one.
            is_integer = array.dtype.kind in "iu"
            self.arrays[self._names[id(array)]] = (
                array.view(array.dtype.str) if is_integer else array
            )
        return {"is": "array", "name": self._names[id(array)], **layout}

    def _object(self, value: Any) -> Any:
        if isinstance(value, slice):
            return {"is": "slice", "items": self.pack([value.start, value.stop, value.step])}
        if isinstance(value, np.random.RandomState):
            return {"is": "random_state", "state": self.pack(value.get_state())}
        if isinstance(value, np.dtype):
            return {"is": "dtype", "value": value.str}
        if any(value is number for number in (float, int, np.float64, np.float32, np.int64)):
            return {"is": "number_type", "value": np.dtype(value).str}
        kind = type(value)
        if (found := stored_name(kind)) is None:
            raise UnsavableError(
                f"a model that holds a {kind.__name__} cannot be saved; stores hold mtml's "
                "estimators, and Pipelines of them with scikit-learn's transformers (of a "
                "search, save best_estimator_)"
            )
        module, name = found
        node: dict[str, Any] = {"is": "object", "module": module, "class": name}
        if module != OURS:
            state = {key: None if key in _PATHS else item for key, item in vars(value).items()}
            return node | {"state": self._fields(state)}
        if isinstance(value, BaseEstimator):
            params = value.get_params(deep=False)
            node["params"] = {key: self._parameter(key, item) for key, item in params.items()}
        return node | {"state": self._fields(_in_stored_form(name, value))}

    def _fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.pack(value) for name, value in values.items()}

    def _parameter(self, name: str, value: Any) -> Any:
        try:
            return self.pack(os.fspath(value) if isinstance(value, os.PathLike) else value)
        except UnsavableError:
            warnings.warn(
                f"The parameter {name!r} is code, which a store does not hold. The loaded model "
                f"predicts as before; call set_params({name}=...) before fitting it further.",
                stacklevel=2,
            )
            return f"unsaved {type(value).__name__}"


def _is_small(array: np.ndarray) -> bool:
    """An ensemble has hundreds of small arrays, and each would be two files of its own."""
    is_numbers = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
    return is_numbers and array.size <= MOST_VALUES_IN_JSON and bool(np.isfinite(array).all())


def _in_stored_form(name: str, value: Any) -> dict[str, Any]:
    """The state of one of our objects, under its stored names."""
    if isinstance(value, BaseEstimator):
        attributes = [attribute for attribute in vars(value) if _KEPT.fullmatch(attribute)]
    else:
        attributes = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
    stored = {attribute: key for key, attribute in FORMS[name].attributes.items()}
    if lacking := sorted(set(attributes) - stored.keys()):
        raise UnsavableError(
            f"this {name} has the attribute {lacking[0]!r}, which is not part of its stored form; "
            "delete the attribute, or add it in mtml_storage/models/forms.py"
        )
    return {stored[attribute]: getattr(value, attribute) for attribute in attributes}


class Unpacker:
    """Turns what a `Packer` made back into values, migrating those of an older format."""

    def __init__(self, arrays: Mapping[str, np.ndarray], format_version: int) -> None:
        self._arrays, self._is_old = arrays, format_version < FORMS_SINCE

    def restore(self, tree: dict[str, Any]) -> Any:
        return self._unpack(upgrade_tree(tree) if self._is_old else tree)

    def _unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        items = self._unpack(node.get("items"))
        match node["is"]:
            case "scalar":
                return np.dtype(node["dtype"]).type(self._unpack(node["value"]))
            case "float":
                return float(node["value"])
            case "array":
                array = self._arrays[node["name"]]
                return np.asarray(array, dtype=node["dtype"], order=node["order"])
            case "small_array":
                array = np.array(node["values"], dtype=node["dtype"]).reshape(node["shape"])
                return np.asarray(array, order=node["order"])
            case "objects":
                return np.fromiter(items, dtype=object, count=len(items)).reshape(node["shape"])
            case "tuple":
                return tuple(items)
            case "dict":
                return dict(items)
            case "slice":
                return slice(*items)
            case "dtype":
                return np.dtype(node["value"])
            case "number_type":
                return np.dtype(node["value"]).type
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(self._unpack(node["state"]))
                return generator
            case "object":
                params = self._fields(node["params"]) if "params" in node else None
                state = self._fields(node["state"])
                stored = StoredObject(node["module"], node["class"], params, state)
                return _build(upgrade_object(stored) if self._is_old else stored)
        raise InputError(f"the model holds a {node['is']!r}, which needs a newer mtml")

    def _fields(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self._unpack(node) for name, node in nodes.items()}


def _build(stored: StoredObject) -> Any:
    kind, state = find_class(stored.module, stored.name), stored.state
    if stored.module == OURS:
        attributes = FORMS[stored.name].attributes
        state = {attributes[name]: value for name, value in state.items()}
    # Through the constructor where it can be, so that what a later release adds has its default.
    if stored.params is not None:
        built = kind(**stored.params)
    elif stored.module == OURS:
        return kind(**state)
    else:
        built = object.__new__(kind)
    vars(built).update(state)
    vars(built).update(dict.fromkeys(_PATHS & vars(built).keys()))
    return built
