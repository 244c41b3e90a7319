"""The tables of a run: errors, paired tests, tasks that sharing harms, and the ranking."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mtml.experiments.evaluation import SET_ASIDE
from mtml.experiments.statistics import ranking_points
from mtml_flows.report.formats import p_value, setting
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Table
from mtml_flows.report.results import SIGNIFICANCE, Difference, Results
from mtml_storage.runs.schema import CELL_LABELS

_FAMILIES = {
    "metric": "nearest-neighbour methods",
    "svm": "support vector machines",
    "baseline": "plain classifiers",
    "own": "other estimators",
}
_LEADERS = "the best, and those that a paired t-test at 5% cannot tell from it"


def error_table(results: Results, measure: str | None = None) -> Table:
    """Methods down, training sizes across."""
    shown = Measure(measure or results.measure)
    columns = {results.training(ratio): (ratio, shown.name) for ratio in results.ratios}
    table = _by_method(results, columns, f"{shown.name} table", shown.with_unit)
    assert table.data is not None
    return replace(
        table, data=table.data.drop(columns="measure").rename(columns={"mean": shown.name})
    )


def score_tables(results: Results) -> list[Table]:
    """The deciding measure and every further score: in one table if there is one size."""
    (ratio, *others), names = results.ratios, [results.measure, *results.further_scores]
    if others or not results.further_scores:
        return [error_table(results, name) for name in dict.fromkeys(names)]
    columns = {m.heading + " in %" * m.is_share: (ratio, m.name) for m in map(Measure, names)}
    return [_by_method(results, columns, "scores", f"scores with {results.training(ratio)}")]


def _by_method(
    results: Results, columns: dict[str, tuple[float, str]], name: str, what: str
) -> Table:
    shown = {"Method": [results.name(method) for method in results.methods]}
    bold, data = set(), []
    for column, (heading, (ratio, measure)) in enumerate(columns.items(), start=1):
        intervals = [results.interval(method, ratio, measure) for method in results.methods]
        shown[heading] = [Measure(measure).text(*interval) for interval in intervals]
        bold |= {(row, column) for row in _leaders(results, ratio, measure)}
        data += [
            (results.dataset, method, ratio, len(results.select(method, ratio)), measure, *interval)
            for method, interval in zip(results.methods, intervals, strict=True)
        ]
    over = "averaged over tasks, with the 95% interval over repeats"
    if results.left_out:
        over = "on a task that was left out, with the 95% interval over those tasks"
    labels = ["dataset", "method", "ratio", "repeats", "measure", "mean", "half_width"]
    return Table(
        f"{results.dataset} {name}",
        f"{results.title}: {what}, {over}.",
        pd.DataFrame(shown),
        frozenset(bold),
        pd.DataFrame(data, columns=labels),
        _LEADERS,
    )


def paired_table(results: Results, ratio: float) -> Table:
    """Every other method against the reference, with both t-tests."""
    reference, measure, rows, data = results.reference, Measure(results.measure), [], []
    for name in (name for name in results.methods if name != reference):
        test = results.compare(name, reference, ratio)
        rows.append((results.name(name), *_tested(test, measure, "worse", "better")))
        data.append((results.dataset, ratio, name, reference, *test))
    columns = ["dataset", "ratio", "method", "reference", "difference", "half_width", "p_value"]
    return Table(
        f"{results.dataset} paired tests {results.size(ratio)}",
        f"{results.where(ratio)}: each method's {measure.title} minus that of "
        f"{results.name(reference)} on the same splits{', in points' * measure.is_share}.",
        pd.DataFrame(rows, columns=["Method", "Difference", "p", "Corrected p", "Verdict"]),
        data=pd.DataFrame(data, columns=[*columns, "corrected_p_value"]),
    )


def task_table(results: Results, ratio: float, score: str | None = None) -> Table:
    """Tasks down, methods across."""
    tasks, measure = range(len(results.tasks)), Measure(score or results.measure)
    intervals = {
        name: [results.interval(name, ratio, score, task) for task in tasks]
        for name in results.methods
    }
    shown = {results.name(name): [measure.text(*i) for i in intervals[name]] for name in intervals}
    means = np.array([[mean for mean, _ in column] for column in intervals.values()]).T
    means *= measure.sign
    best = np.argwhere(means == np.fmax.reduce(means, axis=1, keepdims=True))
    data = [
        (results.dataset, ratio, name, task, *interval)
        for name, column in intervals.items()
        for task, interval in zip(results.tasks, column, strict=True)
    ]
    return Table(
        " ".join(filter(None, [results.dataset, "tasks", score, results.size(ratio)])),
        f"{results.where(ratio)}: {measure.with_unit} by task.",
        pd.DataFrame({"Task": results.tasks, **shown}),
        frozenset((int(row), int(column) + 1) for row, column in best),
        pd.DataFrame(
            data, columns=["dataset", "ratio", "method", "task", measure.name, "half_width"]
        ),
        f"the {measure.top}",
    )


def sharing_table(results: Results, method: str, ratio: float) -> Table:
    """What sharing does to each task: a multi-task method against Single Task."""
    rows, measure = [], Measure(results.measure)
    for task, name in enumerate(results.tasks):
        test = results.compare(method, "single_task", ratio, task=task)
        errors = (results.interval(m, ratio, task=task) for m in ("single_task", method))
        rows.append(
            (name, *(measure.text(*e) for e in errors), *_tested(test, measure, "harmed", "helped"))
        )
    titles = [results.name(m) for m in ("single_task", method)]
    return Table(
        f"{results.dataset} sharing {results.size(ratio)}",
        f"{results.where(ratio)}: {measure.with_unit} without and with sharing.",
        pd.DataFrame(rows, columns=["Task", *titles, "Difference", "p", "Corrected p", "Verdict"]),
    )


def chosen_table(results: Results, ratio: float) -> Table | None:
    """The values that tuning chose: for each parameter, the middle one over the repeats."""
    rows = []
    for name in results.methods:
        if choices := results.details(name, ratio, "chosen"):
            values = {key: [c[key] for c in choices if key in c] for key in choices[0]}
            rows.append({"Method": results.name(name)} | {k: _middle(values[k]) for k in values})
    if not rows:
        return None
    return Table(
        f"{results.dataset} chosen {results.size(ratio)}",
        f"{results.where(ratio)}: the median of the values that tuning chose.",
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
            (results.name(name), len(cells), f"{cells['fit_seconds'].median():.2f}", *proof)
        )
    return Table(
        f"{results.dataset} solver",
        f"{results.title}: the final fits, without tuning.",
        pd.DataFrame(rows, columns=["Method", "Fits", "Median seconds", "Median gap", "Worst gap"]),
    )


def cell_table(run: Any) -> Table:
    """A row for every stored cell: its labels, its values, and its results averaged over tasks."""
    cells = run.cells()
    columns = {
        name: values if values.ndim == 1 else pd.DataFrame(values).mean(axis=1)
        for name in dict.fromkeys([*CELL_LABELS, "status", "error", *cells.data_vars])
        for values in [cells[name].values]
    }
    for name in ("n_train", "n_test", f"{SET_ASIDE}n_test"):  # Rows add up over the tasks.
        if name in columns:
            columns[name] = np.nansum(cells[name].values, axis=1)
    settings = pd.DataFrame([json.loads(text) for text in columns["parameters"]], dtype=object)
    as_text = settings.map(lambda value: "" if pd.isna(value) else str(value))
    frame = pd.DataFrame(columns).join(as_text.add_prefix("param_"))
    return Table("cells", "Every cell of the run.", frame)


def ranking_tables(all_results: Sequence[Results]) -> dict[str, Table]:
    """A ranking over several data sets for each family of methods."""
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for results in all_results for name in results.methods):
        family = _FAMILIES[all_results[0].describe(name).family]
        families.setdefault("regressors" if all_results[0].is_regression else family, []).append(
            name
        )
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
        ratio, measure = results.ratios[0], Measure(results.measure)
        errors = -measure.sign * pd.DataFrame({m: results.scores(m, ratio) for m in methods})
        for corrected, total in points.items():
            overlap = results.test_to_train(ratio) if corrected else 0.0
            total += pd.Series(ranking_points(dict(errors.items()), overlap, SIGNIFICANCE))
        rows.append([results.title, *(measure.text(*results.interval(m, ratio)) for m in methods)])
        if errors.notna().any(axis=None):
            bold.add((row, 1 + methods.index(results.best(ratio, among=methods))))
    for corrected, total in points.items():
        test = "corrected t-test" if corrected else "paired t-test"
        bold |= {(len(rows), 1 + int(at)) for at in np.flatnonzero(total == total.max())}
        rows.append([f"Points, {test}", *(f"{value:g}" for value in total)])
    return Table(
        f"ranking {family}",
        f"The {measures_of(all_results)} of the {family}. On each data set and for each pair of "
        "methods, the significantly better one gets 1 point and the other 0, or else both get 0.5.",
        pd.DataFrame(rows, columns=["Data set", *(results.name(name) for name in methods)]),
        frozenset(bold),
        bold_means="the best of each row",
    )


def measures_of(all_results: Sequence[Results]) -> str:
    return " or ".join(dict.fromkeys(Measure(results.measure).with_unit for results in all_results))


def _leaders(results: Results, ratio: float, measure: str) -> list[int]:
    best, present = results.best(ratio, measure), results.present(ratio, measure)
    return [
        row
        for row, name in enumerate(results.methods)
        if name in present
        and (name == best or results.compare(name, best, ratio, measure).p_value >= SIGNIFICANCE)
    ]


def _tested(test: Difference, measure: Measure, worse: str, better: str) -> list[str]:
    """The difference, both p-values and the verdict."""
    side = worse if measure.sign * test.mean < 0 else better
    if np.isnan(test.p_value):
        side = "too few repeats"
    elif not test.is_clear:
        is_plain = test.p_value < SIGNIFICANCE
        side = f"{side}, by the plain test only" if is_plain else "no clear difference"
    p_values = map(p_value, (test.p_value, test.corrected_p_value))
    return [measure.text(test.mean, test.half_width, sign="+"), *p_values, side]


def _middle(values: list[Any]) -> str:
    numeric = all(isinstance(value, int | float) for value in values)
    return setting(sorted(values, key=float if numeric else str)[len(values) // 2])
