"""Names for problems, under which checkpoints and remembered results are kept."""

import hashlib
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from mtml.solver import SOLVER_VERSION


def digest(*parts: Any) -> str:
    """A hash of arrays and settings, also of those inside lists, tuples and dicts."""
    state = hashlib.sha256(f"solver {SOLVER_VERSION}".encode())
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype != object:
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, dict | list | tuple):
            state.update(digest(*part.items() if isinstance(part, dict) else part).encode())
        elif hasattr(part, "identity"):
            state.update(part.identity().encode())
        elif isinstance(part, partial):
            state.update(digest(part.func, part.args, part.keywords).encode())
        elif isinstance(part, FunctionType) and _is_ours_by_name(part):
            state.update(f"|{part.__module__}.{part.__qualname__}|".encode())
        elif is_dataclass(part) and not isinstance(part, type):
            values = [getattr(part, field.name) for field in fields(part)]
            state.update(digest(type(part), values).encode())
        else:
            whole = np.asarray(part).tolist() if hasattr(part, "shape") else part
            state.update(f"|{whole!r}|".encode())
    return state.hexdigest()


def _is_ours_by_name(function: FunctionType) -> bool:
    """A lambda or a user's function may change under its name, so those go by their address."""
    return function.__module__.startswith("mtml.") and "<" not in function.__qualname__
