"""The tables of a run: errors, paired tests, tasks that sharing harms, and the ranking."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mtml.experiments.statistics import ranking_points
from mtml_flows.report.formats import p_value, percent, setting, share
from mtml_flows.report.page import Table
from mtml_flows.report.results import MEASURES, SIGNIFICANCE, Difference, Results, describe

_FAMILIES = {
    "metric": "nearest-neighbour methods",
    "svm": "support vector machines",
    "baseline": "plain classifiers",
}
_BOLD = "Bold: the lowest, and those that a paired t-test at 5% cannot tell from it."


def error_table(results: Results, measure: str = "error") -> Table:
    """Methods down, training ratios across."""
    shown = {"Method": [describe(name).title for name in results.methods]}
    bold, data = set(), []
    for column, ratio in enumerate(results.ratios, start=1):
        intervals = [results.interval(name, ratio, measure) for name in results.methods]
        shown[f"{share(ratio)} training"] = [percent(*interval) for interval in intervals]
        bold |= {(row, column) for row in _leaders(results, ratio, measure)}
        data += [
            (results.dataset, name, ratio, len(results.select(name, ratio)), *interval)
            for name, interval in zip(results.methods, intervals, strict=True)
        ]
    return Table(
        f"{results.dataset} {measure} table",
        f"{results.dataset}: {MEASURES[measure]} in %, averaged over tasks, with the 95% interval "
        f"over repeats. {_BOLD}",
        pd.DataFrame(shown),
        frozenset(bold),
        pd.DataFrame(
            data, columns=["dataset", "method", "ratio", "repeats", measure, "half_width"]
        ),
    )


def paired_table(results: Results, ratio: float) -> Table:
    """Every other method against the reference, with both t-tests."""
    reference, rows, data = results.reference, [], []
    for name in (name for name in results.methods if name != reference):
        test = results.compare(name, reference, ratio)
        rows.append((describe(name).title, *_tested(test, "worse", "better")))
        data.append((results.dataset, ratio, name, reference, *test))
    columns = ["dataset", "ratio", "method", "reference", "difference", "half_width", "p_value"]
    return Table(
        f"{results.dataset} paired tests {share(ratio)}",
        f"{results.dataset}, {share(ratio)} training: each method's error minus that of "
        f"{describe(reference).title} on the same splits, in percentage points.",
        pd.DataFrame(rows, columns=["Method", "Difference", "p", "Corrected p", "Verdict"]),
        data=pd.DataFrame(data, columns=[*columns, "corrected_p_value"]),
    )


def task_table(results: Results, ratio: float) -> Table:
    """Tasks down, methods across."""
    tasks = range(len(results.tasks))
    intervals = {
        name: [results.interval(name, ratio, "error", task) for task in tasks]
        for name in results.methods
    }
    shown = {describe(name).title: [percent(*i) for i in intervals[name]] for name in intervals}
    means = np.array([[mean for mean, _ in column] for column in intervals.values()]).T
    lowest = np.argwhere(means == np.fmin.reduce(means, axis=1, keepdims=True))
    data = [
        (results.dataset, ratio, name, task, *interval)
        for name, column in intervals.items()
        for task, interval in zip(results.tasks, column, strict=True)
    ]
    return Table(
        f"{results.dataset} tasks {share(ratio)}",
        f"{results.dataset}, {share(ratio)} training: test error in % by task. Bold: the lowest.",
        pd.DataFrame({"Task": results.tasks, **shown}),
        frozenset((int(row), int(column) + 1) for row, column in lowest),
        pd.DataFrame(data, columns=["dataset", "ratio", "method", "task", "error", "half_width"]),
    )


def sharing_table(results: Results, method: str, ratio: float) -> Table:
    """What sharing does to each task: a multi-task method against Single Task."""
    rows = []
    for task, name in enumerate(results.tasks):
        test = results.compare(method, "single_task", ratio, "error", task)
        errors = (results.interval(m, ratio, "error", task) for m in ("single_task", method))
        rows.append((name, *(percent(*e) for e in errors), *_tested(test, "harmed", "helped")))
    titles = [describe(m).title for m in ("single_task", method)]
    return Table(
        f"{results.dataset} sharing {share(ratio)}",
        f"{results.dataset}, {share(ratio)} training: test error in % without and with sharing.",
        pd.DataFrame(rows, columns=["Task", *titles, "Difference", "p", "Corrected p", "Verdict"]),
    )


def chosen_table(results: Results, ratio: float) -> Table | None:
    """The values that tuning chose: for each parameter, the middle one over the repeats."""
    rows = []
    for name in results.methods:
        if choices := results.details(name, ratio, "chosen"):
            values = {key: [c[key] for c in choices if key in c] for key in choices[0]}
            rows.append({"Method": describe(name).title} | {k: _middle(values[k]) for k in values})
    if not rows:
        return None
    return Table(
        f"{results.dataset} chosen {share(ratio)}",
        f"{results.dataset}, {share(ratio)} training: the median of the values that tuning chose.",
        pd.DataFrame(rows).fillna(""),
    )


def solver_table(results: Results) -> Table:
    """How long the final fits took, and how near the optimum they are proven to be."""
    rows = []
    for name in results.methods:
        cells = results.cells[results.cells["method"] == name]
        gaps = cells["duality_gap"].dropna()
        proof = [f"{gaps.median():.1e}", f"{gaps.max():.1e}"] if len(gaps) else ["n/a", "n/a"]
        rows.append(
            (describe(name).title, len(cells), f"{cells['fit_seconds'].median():.2f}", *proof)
        )
    return Table(
        f"{results.dataset} solver",
        f"{results.dataset}: the final fits, without tuning.",
        pd.DataFrame(rows, columns=["Method", "Fits", "Median seconds", "Median gap", "Worst gap"]),
    )


def ranking_tables(all_results: Sequence[Results]) -> dict[str, Table]:
    """A ranking over several data sets for each family of methods."""
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for results in all_results for name in results.methods):
        families.setdefault(_FAMILIES[describe(name).family], []).append(name)
    return {
        family: _ranking_table(all_results, methods, family)
        for family, methods in families.items()
        if len(all_results) > 1
    }


def _ranking_table(all_results: Sequence[Results], methods: list[str], family: str) -> Table:
    """Data sets down, methods across, and each method's points under both t-tests."""
    rows, bold = [], set()
    points = {corrected: pd.Series(0.0, index=methods) for corrected in (False, True)}
    for row, results in enumerate(all_results):
        ratio = results.ratios[0]
        errors = pd.DataFrame({name: results.scores(name, ratio) for name in methods})
        for corrected, total in points.items():
            overlap = results.test_to_train(ratio) if corrected else 0.0
            total += pd.Series(ranking_points(dict(errors.items()), overlap, SIGNIFICANCE))
        rows.append([results.dataset, *(percent(*results.interval(m, ratio)) for m in methods)])
        if errors.notna().any(axis=None):
            bold.add((row, 1 + methods.index(results.best(ratio, among=methods))))
    for corrected, total in points.items():
        test = "corrected t-test" if corrected else "paired t-test"
        bold |= {(len(rows), 1 + int(at)) for at in np.flatnonzero(total == total.max())}
        rows.append([f"Points, {test}", *(f"{value:g}" for value in total)])
    return Table(
        f"ranking {family}",
        f"Test error in % of the {family}. On each data set and for each pair of methods, the "
        "significantly better one gets 1 point and the other 0, or else both get 0.5.",
        pd.DataFrame(rows, columns=["Data set", *(describe(name).title for name in methods)]),
        frozenset(bold),
    )


def _leaders(results: Results, ratio: float, measure: str) -> list[int]:
    best = results.best(ratio, measure)
    return [
        row
        for row, name in enumerate(results.methods)
        if name == best or results.compare(name, best, ratio, measure).p_value >= SIGNIFICANCE
    ]


def _tested(test: Difference, above: str, below: str) -> list[str]:
    """The difference, both p-values and the verdict."""
    side = above if test.mean > 0 else below
    if np.isnan(test.p_value):
        side = "too few repeats"
    elif not test.is_clear:
        is_plain = test.p_value < SIGNIFICANCE
        side = f"{side}, by the plain test only" if is_plain else "no clear difference"
    p_values = map(p_value, (test.p_value, test.corrected_p_value))
    return [percent(test.mean, test.half_width, sign="+"), *p_values, side]


def _middle(values: list[Any]) -> str:
    numeric = all(isinstance(value, int | float) for value in values)
    return setting(sorted(values, key=float if numeric else str)[len(values) // 2])
