"""Names for problems, under which checkpoints and remembered results are kept."""

import hashlib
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
        else:
            whole = np.asarray(part).tolist() if hasattr(part, "shape") else part
            state.update(f"|{whole!r}|".encode())
    return state.hexdigest()
