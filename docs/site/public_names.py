"""Reads the list of public names, for the Python reference and for the test of its docstrings."""

import inspect
import pkgutil
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

LIST = Path(__file__).parents[1] / "reference" / "public_names.toml"


@dataclass(frozen=True)
class PublicName:
    """A class or function, under the path that users import it from."""

    path: str
    section: str
    listed_methods: list[str]

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def target(self) -> Any:
        return pkgutil.resolve_name(self.path)

    @property
    def is_estimator(self) -> bool:
        kinds = (BaseEstimator, BaseCrossValidator)
        return inspect.isclass(self.target) and issubclass(self.target, kinds)

    @property
    def methods(self) -> list[str]:
        """The public methods that mtml defines, `fit` first. scikit-learn documents its own."""
        if not self.is_estimator:
            return self.listed_methods
        functions = inspect.getmembers(self.target, inspect.isfunction)
        ours = [name for name, function in functions if function.__module__.startswith("mtml")]
        public = [name for name in ours if not name.startswith("_")]
        return sorted(public, key=lambda name: (name != "fit", not name.startswith("predict")))


def public_names() -> list[PublicName]:
    listed = tomllib.loads(LIST.read_text(encoding="utf-8"))
    return [
        PublicName(path, section, listed["methods"].get(path, []))
        for section, paths in listed["sections"].items()
        for path in paths
    ]
