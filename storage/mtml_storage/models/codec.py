"""Fitted estimators to and from JSON and arrays. Nothing in a store can name code to run."""

import math
import re
import warnings
from collections import UserList
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mtml.estimators.base import Estimator
from mtml.estimators.released import upgraded
from mtml.exceptions import InputError
from mtml_storage.models.classes import OURS, find_class, stored_module

_KEPT = re.compile(r"[^_].*_|_sklearn_output_config")  # other private attributes are caches
# Parameters that name a folder, from which a later fit would unpickle.
_PATHS = {"memory"}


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
        if id(array) not in self._names:
            self._names[id(array)] = f"state/array_{len(self.arrays)}"
            # NumPy has two types for 64-bit integers, and Zarr knows only one.
            is_integer = array.dtype.kind in "iu"
            self.arrays[self._names[id(array)]] = (
                array.view(array.dtype.str) if is_integer else array
            )
        # The order in memory decides how BLAS rounds, and predictions must not change.
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        name = self._names[id(array)]
        return {"is": "array", "name": name, "dtype": array.dtype.str, "order": order}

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
        if (module := stored_module(kind)) is None:
            raise UnsavableError(
                f"a model that holds a {kind.__name__} cannot be saved; stores hold mtml's "
                "estimators, and Pipelines of them with scikit-learn's transformers (of a "
                "search, save best_estimator_)"
            )
        node = {"is": "object", "module": module, "class": kind.__name__}
        if module == OURS and isinstance(value, BaseEstimator):
            params = {k: self._parameter(k, v) for k, v in value.get_params(deep=False).items()}
            fitted = {name: item for name, item in vars(value).items() if _KEPT.fullmatch(name)}
            return node | {"params": params, "state": self._fields(fitted)}
        names = [field.name for field in fields(value)] if is_dataclass(value) else vars(value)
        state = {name: None if name in _PATHS else vars(value)[name] for name in names}
        return node | {"state": self._fields(state)}

    def _fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.pack(value) for name, value in values.items()}

    def _parameter(self, name: str, value: Any) -> Any:
        try:
            return self.pack(value)
        except UnsavableError:
            warnings.warn(
                f"The parameter {name!r} is code, which a store does not hold. The loaded model "
                f"predicts as before; call set_params({name}=...) before fitting it further.",
                stacklevel=2,
            )
            return f"unsaved {type(value).__name__}"


def unpack(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The value that `Packer.pack` made this node of."""
    if isinstance(node, list):
        return [unpack(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    items = unpack(node.get("items"), arrays)
    match node["is"]:
        case "scalar":
            return np.dtype(node["dtype"]).type(unpack(node["value"], arrays))
        case "float":
            return float(node["value"])
        case "array":
            return np.asarray(arrays[node["name"]], dtype=node["dtype"], order=node["order"])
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
            generator.set_state(unpack(node["state"], arrays))
            return generator
        case "object":
            return _build(node, arrays)
    raise InputError(f"the model holds a {node['is']!r}, which needs a newer mtml")


def _build(node: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
    kind = find_class(node["module"], node["class"])
    if "params" in node:
        # Through the constructor, so that a parameter added by a later release has its default.
        built = kind(**{name: unpack(value, arrays) for name, value in node["params"].items()})
    else:
        built = object.__new__(kind)
    state = {name: unpack(value, arrays) for name, value in node["state"].items()}
    vars(built).update(upgraded(state) if isinstance(built, Estimator) else state)
    vars(built).update(dict.fromkeys(_PATHS & vars(built).keys()))
    return built
