"""What a named method is: an estimator, its defining arguments, and the values to tune."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mtml.exceptions import InputError, suggestion
from mtml.selection import is_search_score


@dataclass(frozen=True)
class Drawn:
    """A parameter's random values. All those of a stage are drawn together, `draws` times."""

    distribution: Mapping[str, Any]
    draws: int


# Values to try, or a function of (features, labels, tasks) for values that follow the data.
Candidates = Sequence[Any] | Drawn | Callable[..., Sequence[Any]]
Stage = Mapping[str, Candidates]


@dataclass(frozen=True)
class Method:
    """A recipe for an estimator.

    Attributes
    ----------
    name, title : str
        As typed in commands, and as shown in reports.
    estimator : str or estimator
        ``"module:Class"``, imported on first use, or an unfitted estimator to copy.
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
    when_balanced : mapping
        Further arguments when the aim is balanced accuracy, such as class weights.
    tunes_for_search : bool
        Whether the estimator tunes itself for a `scoring` of search, and takes `unseen_classes`.
    multi_task : bool
        Whether the method is given the task column. If not, it gets the features alone.
    tasks : str
        How `TaskWise` serves the tasks with an estimator that has no `task_column`.
    pooled : bool
        Whether it predicts from other tasks' rows, which needs tasks that share labels.
    alone : bool
        Whether, unless it is pooled, it learns each task from that task's rows alone.
    family : str
        How reports group it: "metric", "baseline", "svm" or a user's "own".
    is_numeric : bool
        Whether it predicts a number, and not a class.
    """

    name: str
    title: str
    estimator: Any
    fixed: Mapping[str, Any] = field(default_factory=dict)
    search: tuple[Stage, ...] = ()
    quick_search: tuple[Stage, ...] | None = None
    while_tuning: Mapping[str, Any] = field(default_factory=dict)
    tunes_itself: tuple[str, Mapping[str, Any]] | None = None
    inherits: tuple[str, tuple[str, ...]] | None = None
    when_balanced: Mapping[str, Any] = field(default_factory=dict)
    multi_task: bool = True
    tasks: str = ""
    pooled: bool = False
    alone: bool = False
    family: str = "metric"
    tunes_for_search: bool = False
    is_numeric: bool = False

    @property
    def fit_key(self) -> str:
        """The name that a method shares with its pooled variant."""
        return self.name.removesuffix("_pooled") if self.is_built_in else self.name

    @property
    def learns_alone(self) -> bool:
        return self.tasks == "separate" or (self.alone and not self.pooled)

    @property
    def scales_columns(self) -> bool:
        """Whether the estimator has a rule of its own for the columns' scales."""
        return bool(getattr(self._class_or_estimator, "_scales_columns", False))

    @property
    def learns_from_unlabelled(self) -> bool:
        """Whether `fit` takes None for the label of an unlabelled row."""
        from mtml.data.unlabelled_rows import takes_unlabelled

        return self.tasks in ("", "separate") and takes_unlabelled(self._class_or_estimator)

    @property
    def _class_or_estimator(self) -> Any:
        return pkgutil.resolve_name(self.estimator) if self.is_built_in else self.estimator

    @property
    def is_built_in(self) -> bool:
        return isinstance(self.estimator, str)

    def stages(self, quick: bool) -> tuple[Stage, ...]:
        """The grids to search."""
        return self.quick_search if quick and self.quick_search is not None else self.search

    def parameter_names(self) -> list[str]:
        """The constructor arguments that a user may set."""
        return sorted(self._defaults().keys() - {*self.named("task_column"), *self.fixed})

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse a parameter that the method does not have."""
        known = self.parameter_names()
        for name in params:
            if name not in known:
                raise InputError(
                    f"method {self.name!r} has no parameter {name!r}: {suggestion(name, known)}"
                )

    def build(
        self,
        params: Mapping[str, Any] | None = None,
        *,
        task_column: Any = -1,
        seed: int = 0,
        scoring: str | None = None,
        unseen_classes: bool = False,
    ) -> Any:
        """An unfitted estimator, with nothing tuned."""
        self.check(params or {})
        is_named, defaults = self.is_built_in, self._defaults()
        seeded = (name for name in self.named("random_state") if is_named or defaults[name] is None)
        arguments = dict.fromkeys(seeded, seed) | dict(self.fixed)
        if self.multi_task and not self.tasks:
            arguments |= dict.fromkeys(self.named("task_column"), task_column)
        arguments |= self.when_balanced if scoring == "balanced_accuracy" else {}
        if self.tunes_for_search and is_search_score(scoring):
            arguments |= {"scoring": scoring, "unseen_classes": unseen_classes}
        arguments |= params or {}
        if is_named:
            estimator = pkgutil.resolve_name(self.estimator)(**arguments)
        else:
            from sklearn.base import clone

            estimator = clone(clone(self.estimator).set_params(**arguments))
        if not self.tasks:
            return estimator
        from mtml.baselines.regressors import TaskWiseRegressor
        from mtml.baselines.taskwise import TaskWise

        wrapper = TaskWiseRegressor if self.is_numeric else TaskWise
        return wrapper(estimator=estimator, tasks=self.tasks, task_column=task_column)

    def path(self, name: str) -> str:
        """What a parameter is called in the estimator that `build` returns."""
        return f"estimator__{name}" if self.tasks else name

    def named(self, name: str) -> list[str]:
        """That parameter, also of a pipeline's steps."""
        return [path for path in self._defaults() if path.rpartition("__")[2] == name]

    def _defaults(self) -> dict[str, Any]:
        if not self.is_built_in:
            return self.estimator.get_params()
        parameters = inspect.signature(pkgutil.resolve_name(self.estimator)).parameters
        return {name: parameter.default for name, parameter in parameters.items()}
