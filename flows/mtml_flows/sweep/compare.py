"""Two runs side by side: what differs in how they were made, and in the cells that they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mtml.exceptions import InputError
from mtml_flows.report import formats
from mtml_flows.report.measures import Measure
from mtml_flows.report.results import Estimate, Results, read_results
from mtml_flows.sweep.changes import Change, Conditions, changes
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Target

#: A change in a cell's CPU time that is too small to tell from noise.
NEGLIGIBLE_SECONDS = 0.005
#: How much longer a cell may take for being the first in its process.
COLD_START_SECONDS = 0.05


class Pair(NamedTuple):
    first: float
    second: float


@dataclass(frozen=True)
class MethodComparison:
    """One method on one data set and size, over the cells that both runs have.

    `seconds` are the mean CPU times of a cell, both at the speed of the second run's machine.
    `median_slowdown` is the lower median of the cells' own factors.
    """

    dataset: str
    method: str
    ratio: float
    cells: int
    errors: Pair
    change: Estimate
    seconds: Pair
    median_slowdown: float
    #: Whether the errors are RMSEs in the outcome's unit, and not shares of wrong classes.
    is_regression: bool = False

    @property
    def points(self) -> Estimate:
        """The change in points of error or, for an RMSE, in percent of the first run's."""
        whole = (self.errors.first or 1.0) if self.is_regression else 1.0
        return Estimate(*(100 * value / whole for value in self.change))

    def error_text(self, error: float) -> str:
        return Measure("rmse" if self.is_regression else "error").text(error)

    @property
    def name(self) -> str:
        return formats.one_line(f"{self.method} on {self.dataset} at ratio {self.ratio:g}")

    @property
    def slowdown(self) -> float:
        return self.seconds.second / max(self.seconds.first, 1e-6)

    def is_slower(self, factor: float) -> bool:
        growth = self.seconds.second - self.seconds.first
        may_be_cold_starts = growth <= COLD_START_SECONDS and self.median_slowdown <= factor
        return self.slowdown > factor and growth > NEGLIGIBLE_SECONDS and not may_be_cold_starts


@dataclass(frozen=True)
class Comparison:
    """The counts are of finished cells. `lost` ones should be in the second run, and are not."""

    methods: list[MethodComparison]
    shared: int
    identical: int
    only_first: int
    only_second: int
    lost: int
    changes: list[Change]

    @property
    def has_times(self) -> bool:
        return any(np.isfinite(method.slowdown) for method in self.methods)

    def regressions(self, tolerance: float | None, slowdown: float | None = None) -> list[str]:
        """How the second run is worse: by `tolerance` points of error, or `slowdown` times."""
        found = []
        for each in self.methods:
            if tolerance is not None and each.points.mean > tolerance + 1e-9:
                before, after = map(each.error_text, each.errors)
                what, unit = ("RMSE", "") if each.is_regression else ("error", "%")
                found.append(f"{each.name}: {what} rose from {before}{unit} to {after}{unit}")
            if slowdown is not None and each.is_slower(slowdown):
                before, after = (f"{seconds:.3g} s" for seconds in each.seconds)
                times = f"{each.slowdown:.1f} times slower"
                found.append(f"{each.name}: {times}, its CPU time rose from {before} to {after}")
        if self.lost:
            found.append(f"{self.lost} cells of the first run have no result in the second")
        return found

    def text(self) -> str:
        verdict = f"{self.identical} with identical errors, {self.shared - self.identical} differ"
        is_regression = any(method.is_regression for method in self.methods)
        measured = "Test RMSE, and its change in %" if is_regression else "Test error in %"
        lines = [
            f"{self.shared} cells in both runs: {verdict}. "
            f"{self.only_first} only in the first, {self.only_second} only in the second.",
            *(formats.one_line(f"Changed {change}.") for change in self.changes),
            "",
            f"{measured}; the change has its 95% interval over repeats.",
        ]
        table = pd.DataFrame([_row(method) for method in self.methods])
        if self.has_times:
            lines.append(
                "CPU time is a cell's in the second run, and then as a multiple of the first's."
            )
        else:
            table = table.drop(columns=["CPU s", "times"])
        return "\n".join([*lines, formats.plain(table)])


def check_limits(tolerance: float | None, slowdown: float | None) -> None:
    """Refuse limits that could judge nothing, before any work."""
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
    if slowdown is not None and not slowdown >= 1:
        raise InputError(f"the slowdown is a factor of 1 or more, such as 2, not {slowdown}")


def cell_work(cells: pd.DataFrame) -> pd.Series:
    """Each cell's CPU time in units of the fixed work beside it, and NaN where it is not known."""
    times = cells.reindex(columns=["cpu_seconds", "reference_seconds", "machine"])
    # One measurement is noisy, so it is drawn halfway towards the mean on its machine.
    usual = times.groupby("machine", dropna=False)["reference_seconds"].transform("mean")
    return times["cpu_seconds"] / np.sqrt(times["reference_seconds"] * usual)


def compare_runs(first: Target, second: Target) -> Comparison:
    """Match the finished cells of two runs by method, parameters, ratio and repeat."""
    before, after = read_run(first), read_run(second)
    tasks = sorted({*before.tasks, *after.tasks})
    errors, other_errors = _errors(before, tasks), _errors(after, tasks)
    keys = errors.index.intersection(other_errors.index, sort=False)
    if keys.empty:
        raise InputError(
            f"{first} and {second} have no finished cell in common: a cell is a data set, "
            "a method, the values of its grid, a ratio and a repeat"
        )
    ours, theirs = (
        {r.dataset: r for r in read_results(run, keys=keys)[0]} for run in (before, after)
    )
    same = np.isclose(errors.loc[keys], other_errors.loc[keys], 0, 1e-12, equal_nan=True)
    return Comparison(
        methods=[method for name in ours for method in _methods(ours[name], theirs[name])],
        shared=len(keys),
        identical=int(same.all(axis=1).sum()),
        only_first=len(errors) - len(keys),
        only_second=len(other_errors) - len(keys),
        lost=_count_lost(before, keys),
        changes=changes(Conditions.of(before), Conditions.of(after)),
    )


def _errors(run: Run, tasks: list[str]) -> pd.DataFrame:
    cells = run.columns("key", "status", "error")
    errors = pd.DataFrame(cells["error"], cells["key"], run.tasks)
    return errors[cells["status"] == OK].reindex(columns=tasks)


def _count_lost(run: Run, shared: pd.Index) -> int:
    """An adaptive search may go another way, so its cells are lost only if none is shared."""
    cells = pd.DataFrame(run.columns("key", "status", "dataset", "method", "ratio"))
    cells = cells[cells["status"] == OK]
    is_shared = cells["key"].isin(shared)
    rules = run.attributes["settings"]["methods"]
    is_search = cells["method"].isin([name for name in rules if rules[name].get("optimize")])
    has_any = is_shared.groupby([cells["dataset"], cells["method"], cells["ratio"]]).transform(
        "any"
    )
    return int((~is_shared & ~(is_search & has_any)).sum())


def _methods(first: Results, second: Results) -> Iterator[MethodComparison]:
    """Each method and ratio, over all its settings."""
    before, after = (each.cells.set_index("key") for each in (first, second))
    work = pd.DataFrame({"first": cell_work(before), "second": cell_work(after)}).dropna()
    speed = after["reference_seconds"].median() if len(work) else np.nan
    for (method, ratio), own in before.groupby(["method", "ratio"], sort=False):
        # No setting is chosen here, so the cells' own test rows serve, also beside rows set aside.
        errors = pd.DataFrame(
            {"first": own["test_error"], "second": after["test_error"][own.index]}
        )
        by_repeat = errors.groupby(own["repeat"]).mean()
        change = first.estimate(
            by_repeat["second"] - by_repeat["first"], ratio, measure=first.error_measure
        )
        timed = work.reindex(own.index)
        yield MethodComparison(
            dataset=first.title,
            method=method,
            ratio=ratio,
            cells=len(own),
            errors=Pair(*by_repeat.mean()),
            change=change,
            seconds=Pair(*speed * timed.mean()),
            median_slowdown=(timed["second"] / timed["first"]).quantile(0.5, interpolation="lower"),
            is_regression=first.is_regression,
        )


def _row(method: MethodComparison) -> dict[str, str]:
    return {
        "dataset": method.dataset,
        "method": method.method,
        "ratio": f"{method.ratio:g}",
        "cells": str(method.cells),
        "first": method.error_text(method.errors.first),
        "second": method.error_text(method.errors.second),
        "change": formats.number(method.points.mean, sign="+"),
        "+/-": formats.number(method.points.half_width),
        "CPU s": formats.number(method.seconds.second, digits=3),
        "times": formats.number(method.slowdown),
    }
