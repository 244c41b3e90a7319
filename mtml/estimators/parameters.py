"""What each constructor parameter may be. A name means the same in every estimator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from mtml.ensemble.plans import RULES
from mtml.estimators.glossary import with_shared_entries
from mtml.exceptions import InputError
from mtml.solver.divergences import BY_NAME, Divergence

Kind = TypeVar("Kind")


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(kind: type[Kind]) -> type[Kind]:
    """Give an estimator scikit-learn's constructor, which takes its fields by keyword.

    The shared entries that its docstring names are filled in from `mtml.estimators.glossary`.
    """
    estimator: Any = dataclass(kw_only=True, eq=False, repr=False, match_args=False)(kind)
    defaults = {field.name: field.default for field in fields(estimator)}
    estimator.__doc__ = with_shared_entries(estimator.__doc__ or "", defaults)
    return estimator


class Allowed(NamedTuple):
    """A set of values, in words and as a test."""

    words: str
    holds: Callable[[Any], Any]

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(f"{self.words} or {other.words}", lambda v: self.holds(v) or other.holds(v))


def one_of(*names: str) -> Allowed:
    return Allowed(" or ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names)


def _number(words: str, holds: Callable[[Any], Any], kind: type = Real) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, kind) and holds(value))


NONE = Allowed("None", lambda value: value is None)
TEXT = Allowed("a name", lambda value: isinstance(value, str))
FLAG = Allowed("a boolean", lambda value: isinstance(value, bool | np.bool_))
ARRAY = Allowed("an array", lambda v: hasattr(v, "__len__") and not isinstance(v, str))
WHOLE = _number("a whole number", lambda _: True, Integral)
NATURAL = _number("a whole number of at least 0", lambda value: value >= 0, Integral)
COUNT = _number("a whole number of at least 1", lambda value: value >= 1, Integral)
POSITIVE = _number("a positive number", lambda value: 0 < value < inf)
NOT_NEGATIVE = _number("a number of at least 0", lambda value: 0 <= value < inf)
SHARE = _number("a number between 0 and 1", lambda value: 0 < value < 1)
DIVERGENCE = one_of(*BY_NAME) | Allowed("a Divergence", lambda v: isinstance(v, Divergence))
_SPLITS = Allowed("a splitter", lambda v: hasattr(v, "get_n_splits") or hasattr(v, "__iter__"))
_BY_CLASS = Allowed(
    "a dict of each class's weight",
    lambda value: isinstance(value, Mapping) and all(map(NOT_NEGATIVE.holds, value.values())),
)
_STATE = Allowed("a RandomState", lambda value: isinstance(value, np.random.RandomState))

_NAMES = {
    POSITIVE: "tol upper lower lambda1 lambda2 slack learning_rate alpha1 bend bend_penalty C1 C2",
    POSITIVE | one_of("auto"): "gamma gamma0",
    NOT_NEGATIVE: "alpha2 locality smoothness",
    COUNT: "n_neighbors max_iter n_votes max_pairs n_estimators max_depth n_impostors",
    COUNT | NONE: "n_components rank n_pairs n_kernel_components",
    FLAG: "pooled warm_start per_task unseen_classes",
    FLAG | NATURAL: "verbose l2_normalize center_tasks standardize",
    ARRAY | NONE: "gammas gamma0s",
}
ALLOWED = {name: allowed for allowed, names in _NAMES.items() for name in names.split()} | {
    "C": _number("a positive number", lambda value: value > 0),
    "basis": one_of("energy", "weights"),
    "class_weight": one_of("balanced") | _BY_CLASS | NONE,
    "cv": WHOLE | _SPLITS | NONE,
    "divergence": DIVERGENCE,
    "kernel": one_of("linear", "rbf"),
    "loss": one_of("lmnn", "printed"),
    "mu": SHARE,
    "n_anchors": COUNT | _number("a share of the rows", lambda value: 0 < value <= 1) | NONE,
    "n_jobs": WHOLE | NONE,
    "n_refreshes": NATURAL,
    "pca": COUNT | SHARE | NONE,
    "prior": ARRAY | POSITIVE | one_of("within_class") | NONE,
    "random_state": _number("a seed", lambda seed: 0 <= seed < 2**32, Integral) | _STATE | NONE,
    "rule": one_of("votes", *RULES),
    "scoring": TEXT | Allowed("a scorer", callable) | NONE,
    "shared_classes": FLAG | one_of("auto"),
    "shrinkage": _number("a number from 0 to 1", lambda value: 0 <= value <= 1) | NONE,
    "task_column": WHOLE | TEXT | NONE,
    "unknown_task": one_of("error", "common"),
    "width": POSITIVE | NONE,
}


def check_parameters(owner: str, values: Mapping[str, Any], own: Mapping[str, Allowed]) -> None:
    """Refuse a value that is not allowed: by the owner's `own` rules, or else the usual ones."""
    for name, value in values.items():
        allowed = own.get(name) or ALLOWED.get(name)
        if allowed and not allowed.holds(value):
            raise InputError(
                f"The {name!r} parameter of {owner} must be {allowed.words}, not {value!r}."
            )
