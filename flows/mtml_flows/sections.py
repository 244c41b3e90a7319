"""The parts of an experiment that give parameters their values: lists, draws and searches."""

import difflib
import math
import os
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

SMALLEST_GENERATION = 6


def as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    values = value if isinstance(value, list | tuple | range) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in values]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        twice = next(value for at, value in enumerate(values) if value in values[:at])
        raise ValueError(f"{twice!r} is listed twice")
    return values


def _single_value(value: Any) -> Any:
    if not isinstance(value, bool | int | float | str):
        raise ValueError("give a number, a string, true or false")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("give a finite number")
    return value


Listed = (BeforeValidator(as_list), AfterValidator(_distinct))
Values = Annotated[
    list[Annotated[Any, AfterValidator(_single_value)]], Field(min_length=1), *Listed
]
Count = Annotated[int, Field(ge=1, strict=True)]
Seconds = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Distribution(Section):
    """The values that one parameter may take, as in `gamma = { low = 1, high = 1e5, log = true }`.

    Attributes
    ----------
    low, high : float
        The ends of the range.
    log : bool
        Whether the values are spread evenly in their logarithm.
    integer : bool
        Whether the values are whole numbers.
    choices : list
        The values themselves, in place of a range.
    """

    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    choices: Values | None = None

    @model_validator(mode="after")
    def _range_or_choices(self) -> Self:
        if self.choices is not None and self.low is None and self.high is None:
            return self
        if self.choices is not None or self.low is None or self.high is None:
            raise ValueError("give either `low` and `high`, or `choices`")
        if not self.low < self.high:
            raise ValueError(
                f"the range from {self.low:g} to {self.high:g} is empty: `low` must be below `high`"
            )
        if self.log and self.low <= 0:
            raise ValueError("with `log`, `low` must be above 0")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("with `integer`, `low` and `high` must be whole numbers")
        return self


class _Varied(BaseModel):
    """A section with keys of its own, beside a distribution under the name of each parameter."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, Distribution]

    @model_validator(mode="before")
    @classmethod
    def _something_to_vary(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        parameters = [name for name in given if name not in cls.model_fields]
        for name in (name for name in parameters if not isinstance(given[name], dict | Section)):
            for near in difflib.get_close_matches(name, cls.model_fields, n=1):
                raise ValueError(f"unknown key {name!r}: did you mean {near!r}?")
        if not parameters:
            raise ValueError("name a parameter to draw, as in gamma = {low = 1, high = 100}")
        return given

    @property
    def distributions(self) -> dict[str, Distribution]:
        return dict(self.model_extra or {})


class Random(_Varied):
    """Random settings, which are crossed with the grid. Every other key names a parameter.

    Attributes
    ----------
    draws : int
        The number of settings to draw. They are the same for every method and data set.
    """

    draws: Count


class Optimize(_Varied):
    """An adaptive search for the best setting. Every other key names a parameter.

    Attributes
    ----------
    fits : int
        The number of fits to spend on each method, data set and training size.
    seconds : float
        A budget in seconds of fitting, in place of `fits`.
    generation : int
        The number of fits that are planned together. By default it grows as the search goes on.
    """

    fits: Count | None = None
    seconds: Seconds | None = None
    generation: Count | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if (self.fits is None) == (self.seconds is None):
            raise ValueError("give one budget, either `fits` or `seconds`, as in fits = 200")
        generation = self.generation or SMALLEST_GENERATION
        if self.fits is not None and self.fits < generation:
            raise ValueError(
                f"`fits` is {self.fits}, too few for one generation of {generation}; give at least "
                f"fits = {generation}, or a smaller `generation`"
            )
        return self

    def for_the_plan(self) -> dict[str, Any]:
        distributions = {name: each.model_dump() for name, each in self.distributions.items()}
        budget = self.model_dump(include=set(Optimize.model_fields))
        return {"budget": budget, "distributions": distributions}
