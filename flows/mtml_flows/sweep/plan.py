"""Which cells an experiment has, and the fixed order in which they pass on warm starts.

A store keeps every plan that it was run with. A cell's place is in the first plan that has it, so
the order depends neither on the workers nor on where a run was interrupted.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from mtml.exceptions import InputError
from mtml.experiments.methods import get_method
from mtml.experiments.settings import draw_values, setting_identity
from mtml.selection import PATH_PARAMETERS, PREDICTION_PARAMETERS
from mtml_flows.sweep.jobs import Cell, Setting, Step
from mtml_storage.runs.reader import SplitName, datasets_of, ratios_of
from mtml_storage.runs.schema import NO_DRAW

# Longer paths save little more, leave workers idle, and cost more to take up after a crash.
PATH_POINTS = 8
_CHEAP_TO_CHANGE = PATH_PARAMETERS | PREDICTION_PARAMETERS
Point = tuple[float, ...]


@dataclass(frozen=True)
class Plan:
    """The extent of an experiment: all that may grow from one run of it to the next."""

    methods: list[str]
    ratios: list[float]
    repeats: int
    grid: dict[str, list[Any]]
    draws: int
    own_ratios: dict[str, list[float]] = field(default_factory=dict)  # By data set.
    datasets: list[str] = field(default_factory=list)
    #: The `budget` and the `distributions` of an adaptive search.
    optimize: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def all_of(cls, record: Mapping[str, Any]) -> list["Plan"]:
        return [cls(**plan | {"datasets": datasets_of(plan, record)}) for plan in record["plans"]]

    @classmethod
    def current(cls, record: Mapping[str, Any]) -> "Plan":
        return cls.all_of(record)[record["plan"]]

    def has_split(self, dataset: str, ratio: float, repeat: int) -> bool:
        is_sized = ratio in self.ratios_of(dataset)
        return dataset in self.datasets and is_sized and repeat < self.repeats

    def ratios_of(self, dataset: str) -> list[float]:
        return ratios_of(vars(self), dataset)


class Shard(NamedTuple):
    """One of `total` shares of a plan's chains. `number` counts from 1."""

    number: int
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        if not (found := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))):
            raise InputError(f"--shard takes K/N, such as 2/4 for the second of four, not {text!r}")
        shard = cls(int(found[1]), int(found[2]))
        if not 1 <= shard.number <= shard.total:
            raise InputError(
                f"--shard {text} is outside its count: K of K/N runs from 1 to N, as in 1/4 to 4/4"
            )
        return shard

    def takes(self, chain: int) -> bool:
        """Chains are dealt in turn. Each round starts one further on, to mix the methods."""
        return (chain + chain // self.total) % self.total == self.number - 1


class Schedule:
    """The cells of a run's current plan, or of its shard, in chains.

    The cells of an adaptive search are not known beforehand, and are not among them.
    """

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._rules = record["settings"]
        self._shard = Shard(*record["shard"]) if record.get("shard") else None
        self._left_out = max(len(data.get("left_out", ())) for data in record["datasets"].values())
        self._plans = Plan.all_of(record)
        self._plan = self._plans[record["plan"]]
        self._datasets = self._plan.datasets
        self._settings = [self._settings_of(plan) for plan in self._plans]
        self.settings = self._settings[record["plan"]]
        self._chains = cache(self._chains_for)

    def __len__(self) -> int:
        if self._shard:
            return sum(1 for _ in self.cells())
        sizes = sum(len(self._plan.ratios_of(dataset)) for dataset in self._datasets)
        return sizes * self._plan.repeats * len(self.settings)

    def splits(self) -> Iterator[SplitName]:
        """Repeat by repeat, so that a run in progress has something on everything.

        The repeats that leave out one task come together, since one fit serves them all.
        """
        for repeat in sorted(range(self._plan.repeats), key=lambda r: r % (self._left_out or 1)):
            for dataset in self._datasets:
                yield from ((dataset, ratio, repeat) for ratio in self._plan.ratios_of(dataset))

    def cells(self) -> Iterator[Cell]:
        if self._shard:
            return (
                cell for chain in self._whole_chains() for cell, is_wanted in chain if is_wanted
            )
        return (Cell(*split, *setting) for split in self.splits() for setting in self.settings)

    def chains(self, parents: Mapping[str, str | None]) -> Iterator[tuple[Step, ...]]:
        """The chains with work left. `parents` has the settled cells, with None if one failed."""
        for cells in self._whole_chains():
            yield from filter(None, map(_up_to_last_pending, _stretches(cells, parents)))

    def _whole_chains(self) -> Iterator[list[tuple[Cell, bool]]]:
        """Each cell of a chain, with whether the current plan has it."""
        wanted, number = {_identity(setting) for setting in self.settings}, 0
        for split in self.splits():
            for chain in self._chains(tuple(plan.has_split(*split) for plan in self._plans)):
                if not any(name in wanted for name, _ in chain):
                    continue
                if self._shard is None or self._shard.takes(number):
                    yield [(Cell(*split, *setting), name in wanted) for name, setting in chain]
                number += 1

    def _chains_for(self, has_split: tuple[bool, ...]) -> list[list[tuple[str, Setting]]]:
        chains, placed = [], set[str]()
        for settings, applies in zip(self._settings, has_split, strict=True):
            if applies:
                new = [setting for setting in settings if _identity(setting) not in placed]
                chains += [[(_identity(s), s) for s in chain] for chain in self._in_chains(new)]
                placed.update(map(_identity, new))
        return chains

    def _in_chains(self, settings: Sequence[Setting]) -> Iterator[list[Setting]]:
        paths: dict[str, dict[Point, list[Setting]]] = defaultdict(lambda: defaultdict(list))
        for setting in settings:
            rules = self._rules["methods"][setting.method]
            if "estimator" in rules:  # There a gamma may be anything.
                yield [setting]
                continue
            values = rules["fixed"] | json.loads(setting.parameters)
            others = {name: values[name] for name in values.keys() - _CHEAP_TO_CHANGE}
            numbers = {name for name, value in values.items() if value != "auto"}
            on_path = sorted(numbers & PATH_PARAMETERS, reverse=True)
            path = json.dumps([get_method(setting.method).fit_key, on_path, others], sort_keys=True)
            paths[path][tuple(values[name] for name in on_path)].append(setting)
        longest = PATH_POINTS if self._rules["warm_start"] else 1
        for at_point in paths.values():
            for points in _in_even_parts(_snake(list(at_point)), longest):
                yield [setting for point in points for setting in at_point[point]]

    def _settings_of(self, plan: Plan) -> list[Setting]:
        """Values that are drawn again make no new setting: they belong to their first draw."""
        settings: dict[tuple[str, str], Setting] = {}
        for method in plan.methods:
            rules = self._rules["methods"][method]
            if rules.get("optimize"):
                continue
            for draw in range(plan.draws) if rules["random"] else [NO_DRAW]:
                drawn = draw_values(rules["random"], self._rules["protocol"]["seed"], draw)
                for point in product(*(plan.grid[name] for name in rules["grid"])):
                    values = drawn | dict(zip(rules["grid"], point, strict=True))
                    parameters = json.dumps(values, sort_keys=True)
                    setting = Setting(method, parameters, draw)
                    settings.setdefault((method, setting_identity(parameters)), setting)
        return list(settings.values())


def _identity(setting: Setting) -> str:
    return Cell("", 0.0, 0, *setting).key


def _stretches(
    cells: Sequence[tuple[Cell, bool]], parents: Mapping[str, str | None]
) -> Iterator[list[Step]]:
    """Cut a chain where there is no warm start to pass on, or where none was taken."""
    steps: list[Step] = []
    previous = ""
    for cell, is_wanted in cells:
        key = cell.key
        parent = parents.get(key, previous if is_wanted else None)
        if parent != previous:
            yield steps
            steps, previous = [], ""
        if parent == previous:
            steps.append(Step(cell, key in parents))
            previous = key
    yield steps


def _up_to_last_pending(steps: list[Step]) -> tuple[Step, ...]:
    while steps and steps[-1].is_stored:
        steps.pop()
    return tuple(steps)


def _snake(points: list[Point]) -> list[Point]:
    """From the strongest regularisation down, to and fro, so that each step is short."""
    points = sorted(points, reverse=True)
    if len(points[0]) < 2:
        return points
    firsts = dict.fromkeys(point[0] for point in points)
    if len(firsts) < len(points):
        bands = [[point for point in points if point[0] == first] for first in firsts]
    else:  # Random draws lie on no grid.
        bands = _in_even_parts(points, math.isqrt(len(points)))
    return [
        point
        for turn, band in enumerate(bands)
        for point in sorted(band, key=lambda point: point[1], reverse=turn % 2 == 0)
    ]


def _in_even_parts(points: list[Point], longest: int) -> list[list[Point]]:
    size, parts = len(points), math.ceil(len(points) / longest)
    return [points[part * size // parts : (part + 1) * size // parts] for part in range(parts)]
