"""What a named method is: an estimator, its defining arguments, and the values to tune."""

import difflib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mtml.exceptions import InputError

# Values to try, or a function of (features, labels, tasks) for values that follow the data.
Candidates = Sequence[Any] | Callable[..., Sequence[Any]]
Stage = Mapping[str, Candidates]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, or else all of them."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known) or 'none'}"


@dataclass(frozen=True)
class Method:
    """A recipe for an estimator.

    Attributes
    ----------
    name, title : str
        As typed in commands, and as shown in reports.
    estimator : str
        ``"module:Class"``, imported on first use.
    fixed : mapping
        The constructor arguments that define the method.
    search, quick_search : tuple of mappings
        Grids, tuned one after another. Ties go to the value listed first.
    while_tuning : mapping
        Arguments that make the fits of a search cheaper, such as a looser tolerance.
    tunes_itself : (str, mapping), optional
        An estimator that does the search in its own `fit`, and its defining arguments.
        `mtml fit` takes it, with each tuned parameter that a user gives as a grid of one.
    inherits : (str, tuple of str), optional
        Another method, and the parameters to take from its tuning on the same rows.
    multi_task : bool
        Whether the estimator takes `task_column`. If not, it gets the features alone.
    pooled : bool
        Whether it predicts from other tasks' rows, which needs tasks that share labels.
    family : str
        How reports group it: "metric", "baseline" or "svm".
    """

    name: str
    title: str
    estimator: str
    fixed: Mapping[str, Any] = field(default_factory=dict)
    search: tuple[Stage, ...] = ()
    quick_search: tuple[Stage, ...] | None = None
    while_tuning: Mapping[str, Any] = field(default_factory=dict)
    tunes_itself: tuple[str, Mapping[str, Any]] | None = None
    inherits: tuple[str, tuple[str, ...]] | None = None
    multi_task: bool = True
    pooled: bool = False
    family: str = "metric"

    @property
    def fit_key(self) -> str:
        """The name that a method shares with its pooled variant."""
        return self.name.removesuffix("_pooled")

    def stages(self, quick: bool) -> tuple[Stage, ...]:
        """The grids to search."""
        return self.quick_search if quick and self.quick_search is not None else self.search

    def parameter_names(self) -> list[str]:
        """The constructor arguments that a user may set."""
        return sorted(self._accepted() - {"task_column", *self.fixed})

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse a parameter that the method does not have."""
        known = self.parameter_names()
        for name in params:
            if name not in known:
                raise InputError(
                    f"method {self.name!r} has no parameter {name!r}: {suggestion(name, known)}"
                )

    def build(
        self, params: Mapping[str, Any] | None = None, *, task_column: Any = -1, seed: int = 0
    ) -> Any:
        """An unfitted estimator, with nothing tuned."""
        self.check(params or {})
        arguments = dict(self.fixed)
        if self.multi_task:
            arguments["task_column"] = task_column
        if "random_state" in self._accepted():
            arguments.setdefault("random_state", seed)
        return self._class()(**{**arguments, **(params or {})})

    def _class(self) -> type:
        return pkgutil.resolve_name(self.estimator)

    def _accepted(self) -> set[str]:
        return set(inspect.signature(self._class()).parameters)
