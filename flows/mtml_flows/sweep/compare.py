"""Two runs side by side: what differs in how they were made, and in the cells that they share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mtml.exceptions import InputError
from mtml_flows.report.results import Results, read_results
from mtml_flows.sweep.record import differences
from mtml_storage.runs.reader import Run, read_run
from mtml_storage.runs.schema import OK
from mtml_storage.store.locations import Target

_GROUP = ["dataset", "method", "ratio"]


@dataclass(frozen=True)
class Comparison:
    """`table` has the mean error in percent, over the shared cells of each method and ratio."""

    table: pd.DataFrame
    shared: int
    identical: int
    only_first: int
    only_second: int
    notes: list[str]

    def regressions(self, tolerance: float) -> list[str]:
        """How the second run is worse than the first, by more than `tolerance` points."""
        if not tolerance >= 0:
            raise InputError(f"the tolerance must be 0 or more, not {tolerance}")
        found = [
            f"{row.method} on {row.dataset} at ratio {row.ratio:g}: error rose from "
            f"{row.first:.2f}% to {row.second:.2f}%"
            for row in self.table[self.table.change > tolerance + 1e-9].itertuples()
        ]
        if self.only_first:
            found.append(f"{self.only_first} cells of the first run have no result in the second")
        return found

    def text(self) -> str:
        verdict = f"{self.identical} with identical errors, {self.shared - self.identical} differ"
        lines = [
            f"{self.shared} cells in both runs: {verdict}. "
            f"{self.only_first} only in the first, {self.only_second} only in the second.",
            *self.notes,
            "",
            "Test error in %; the change has its 95% interval over repeats.",
            self.table.to_string(
                index=False,
                na_rep="-",
                float_format="{:.2f}".format,
                formatters={"ratio": "{:g}".format, "change": "{:+.2f}".format},
            ),
        ]
        return "\n".join(lines)


def compare_runs(first: Target, second: Target) -> Comparison:
    """Match the finished cells of two runs by method, parameters, ratio and repeat."""
    runs = read_run(first), read_run(second)
    tasks = sorted({*runs[0].tasks, *runs[1].tasks})
    errors, other_errors = (_errors(run, tasks) for run in runs)
    keys = errors.index.intersection(other_errors.index, sort=False)
    if keys.empty:
        raise InputError(
            f"{first} and {second} have no finished cell in common: a cell is a data set, "
            "a method, the values of its grid, a ratio and a repeat"
        )
    ours, theirs = ({r.dataset: r for r in read_results(run, keys=keys)[0]} for run in runs)
    rows = [row for name in ours for row in _rows(ours[name], theirs[name])]
    same = np.isclose(errors.loc[keys], other_errors.loc[keys], 0, 1e-12, equal_nan=True)
    return Comparison(
        pd.DataFrame(rows, columns=[*_GROUP, "cells", "first", "second", "change", "+/-"]),
        len(keys),
        int(same.all(axis=1).sum()),
        len(errors) - len(keys),
        len(other_errors) - len(keys),
        list(_notes(*runs)),
    )


def _errors(run: Run, tasks: list[str]) -> pd.DataFrame:
    cells = run.cells()
    cells = cells.isel(cell=cells.status.values == OK)
    return pd.DataFrame(cells.error.values, cells.key.values, run.tasks).reindex(columns=tasks)


def _rows(first: Results, second: Results) -> Iterator[tuple]:
    """Each method and ratio, over all its settings."""
    pairs = first.cells.merge(second.cells[["key", "error"]], on="key")
    for (method, ratio), own in pairs.groupby(_GROUP[1:], sort=False):
        by_repeat = own.groupby("repeat")[["error_x", "error_y"]].mean()
        change = first.estimate(by_repeat["error_y"] - by_repeat["error_x"], ratio, measure="error")
        yield first.title, method, ratio, len(own), *100 * np.array([*by_repeat.mean(), *change])


def _notes(first: Run, second: Run) -> Iterator[str]:
    for difference in differences(first.attributes, second.attributes):
        yield f"The first was made with {difference}."
    then, now = (_environment(run) for run in (first, second))
    changed = (name for name in then if then[name] != now.get(name, then[name]))
    if changes := ", ".join(f"{name} {then[name]} -> {now[name]}" for name in changed):
        yield f"Versions: {changes}."


def _environment(run: Run) -> dict[str, str]:
    last = run.attributes["executions"][-1]
    return {"Python": last["python"], **last["packages"], "source": last["code"]["sha256"][:12]}
