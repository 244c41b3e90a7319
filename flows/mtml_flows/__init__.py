"""Orchestration and the command line. The commands are the public interface."""

from importlib import import_module
from typing import Any

__all__ = ["evaluate"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line and the workers start without it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.own_data.in_python").evaluate
