"""Answers "does sharing help on my data?" from an evaluation, in sentences and tables."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from mtml.selection.scores import ACCURACIES
from mtml_flows.report.by_class import TWO_CLASS_SCORES
from mtml_flows.report.findings import against_plain, harmed_tasks, own_against_built_in, versus
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Table
from mtml_flows.report.results import REFERENCES, SEARCH, Results
from mtml_storage.tables.names import listing, quote

#: The name of the runs that `mtml evaluate` makes.
EVALUATION = "evaluate"
DEFAULT = REFERENCES[0]
# Sharing is judged by two methods that differ in nothing else.
SHARED, ALONE, ONE_METRIC, UNLEARNED = "von_neumann", "single_task", "unique_task", "euclidean"
DEFAULT_ALONE = "auto_alone"
COSINE = "cosine"
_COLUMNS = 5
_ANSWERS = {1: "helps", -1: "harms", 0: "has no clear effect"}
_BY_TASK = {1: "helps", -1: "harms", 0: "unclear"}


def evaluation_of(run: Any, all_results: Sequence[Results]) -> Results | None:
    """The finished methods of an evaluation, by the measure that decides. None for other runs."""
    protocol = run.config["protocol"]
    if run.config["name"] != EVALUATION or not protocol["folds"] or len(all_results) != 1:
        return None
    results = all_results[0].complete(run.config["repeats"])
    return judged(run, results) if results.methods else None


def judged(run: Any, results: Results) -> Results:
    """By the scoring that was asked for, or else by balanced accuracy if classes are skewed."""
    if results.is_regression:
        return results
    is_skewed = run.datasets[results.dataset].get("skewed", False)
    usual = "balanced_accuracy" if is_skewed else "accuracy"
    return replace(results, measure=run.config["protocol"]["scoring"] or usual)


def measures(results: Results) -> list[Measure]:
    usual = () if results.searches or results.is_regression else ACCURACIES
    return list(map(Measure, dict.fromkeys([*usual, *results.further_scores])))


def task_measures(results: Results) -> list[Measure]:
    """The one that decides, the others, and with two classes sensitivity and specificity."""
    names = [results.measure, *(measure.name for measure in measures(results))]
    if not results.searches:
        names += [name for name in TWO_CLASS_SCORES if name in results.per_task]
    return list(map(Measure, dict.fromkeys(names)))


def verdict(results: Results) -> list[str]:
    """The answer first, then what qualifies it."""
    methods, ratio, sentences = results.methods, results.ratios[0], []
    plain = [name for name in methods if name in (UNLEARNED, COSINE)]
    if is_of_search := results.searches and SEARCH in methods and bool(plain):
        rival = results.best(ratio, among=plain)
        answer = _ANSWERS[results.compare(SEARCH, rival, ratio).side]
        worse = listing(harmed_tasks(results, SEARCH, rival), 20) or "none"
        sentences.append(f"Learning a metric {answer}. {versus(results, SEARCH, rival)}")
        if len(results.tasks) > 1:
            sentences.append(f"Tasks that it harms: {worse}.")
    if len(results.tasks) < 2 and not results.searches:
        sentences.append("There is one task, so nothing to share: name the tasks with --task.")
    elif len(results.tasks) > 1 and {SHARED, ALONE} <= set(methods):
        answer = _ANSWERS[results.compare(SHARED, ALONE, ratio).side]
        sentences += [f"Sharing {answer}. {versus(results, SHARED, ALONE)}", _harm(results)]
    if len(results.tasks) > 1 and {DEFAULT, DEFAULT_ALONE} <= set(methods):
        sentences.append(_sharing_in_the_default(results))
    tested = zip(results.tasks, results.per_task["n_test"].sum(axis=0), strict=True)
    if untested := [task for task, rows in tested if not rows]:
        lack = "no class to hold out" if results.unseen_classes else "one row or group only"
        sentences.append(f"Not tested, for having {lack}: {listing(untested)}.")
    if UNLEARNED in methods and results.reference != UNLEARNED and not is_of_search:
        sentences.append(versus(results, results.reference, UNLEARNED))
    for method, what in (
        (ONE_METRIC, "One metric for all"),
        (f"{SHARED}_pooled", "Pooling the rows"),
    ):
        if {method, SHARED} <= set(methods) and (harmed := harmed_tasks(results, method, SHARED)):
            sentences.append(f"{what}, in place of multi-task, would harm {listing(harmed)}.")
    best = results.best(ratio)
    flags = f" --scoring {results.measure}" if results.searches else ""
    if results.is_regression:
        flags = " --goal regression"
    if results.unseen_classes:
        flags += " --unseen-classes"
    command = "" if best in results.own_methods else f" (mtml fit --method {best}{flags})"
    top = "Highest score" if Measure(results.measure).sign > 0 else "Lowest error"
    highest = f"{top}: {results.name(best)}{command}."
    return [*sentences, *against_plain(results), *own_against_built_in(results), highest]


def method_table(results: Results) -> Table:
    ratio, methods, columns = results.ratios[0], results.methods, measures(results)
    data = [(m, c.name, *results.interval(m, ratio, c.name)) for m in methods for c in columns]
    shown = {"Method": [results.name(name) for name in methods]} | {
        c.heading: [c.text(*row[2:]) for row in data if row[1] == c.name] for c in columns
    }
    deciding = Measure(results.measure)
    return Table(
        "methods",
        "On held-out rows, averaged over tasks, ± the 95% interval"
        + ("; accuracies in %." if any(column.is_share for column in columns) else "."),
        pd.DataFrame(shown),
        frozenset({(methods.index(results.best(ratio)), 1 + columns.index(deciding))}),
        pd.DataFrame(data, columns=["method", "measure", "mean", "half_width"]),
        f"the {deciding.top} {deciding.title}",
    )


def task_tables(results: Results) -> list[Table]:
    """Every score of every task. Many methods take several tables, the paper's first."""
    if len(results.tasks) < 2:
        return []
    papers = [m for m in results.methods if m in (UNLEARNED, ALONE, ONE_METRIC, SHARED)]
    others = [m for m in results.methods if m not in papers]
    parts = [papers, *(others[at : at + _COLUMNS] for at in range(0, len(others), _COLUMNS))]
    if len(results.methods) <= (
        _COLUMNS + 1 if results.searches or results.is_regression else _COLUMNS
    ):
        parts = [results.methods]
    first, *rest = filter(None, parts)
    return [
        _task_table(results, first, "tasks", "By task"),
        *(_task_table(results, part, "tasks other methods", "By task, continued") for part in rest),
    ]


def sharing_gains(results: Results) -> dict[str, Any]:
    """For each task, the multi-task model's score less the single-task one's."""
    tasks = enumerate(results.tasks)
    return {task: results.compare(SHARED, ALONE, results.ratios[0], task=at) for at, task in tasks}


def _task_table(results: Results, methods: Sequence[str], name: str, caption: str) -> Table:
    """Tasks and their scores down, and these methods across."""
    ratio, scores = results.ratios[0], task_measures(results)
    lines, data = [], []
    for (at, task), score in product(enumerate(results.tasks), scores):
        line = {"Task": task, "Score": score.title}
        for method in methods:
            estimate = results.interval(method, ratio, score.name, at)
            line[results.name(method)] = score.text(*estimate)
            data.append((task, method, score.name, *estimate))
        if {SHARED, ALONE} <= set(methods):
            gain = results.compare(SHARED, ALONE, ratio, score.name, at)
            line["Gain"] = score.text(gain.mean, gain.half_width, sign="+")
            line["Sharing"] = "no score" if np.isnan(gain.mean) else _BY_TASK[gain.side]
        lines.append(line)
    if any(score.is_share for score in scores):
        caption += ": shares in %"
    if scores[-1].name in TWO_CLASS_SCORES and results.positive_class is not None:
        caption += f"; sensitivity is the recall of {quote(results.positive_class)}"
    columns = ["task", "method", "measure", "mean", "half_width"]
    return Table(name, caption, pd.DataFrame(lines), data=pd.DataFrame(data, columns=columns))


def _sharing_in_the_default(results: Results) -> str:
    answer = _ANSWERS[results.compare(DEFAULT, DEFAULT_ALONE, results.ratios[0]).side]
    kind = "regressor" if results.is_regression else "classifier"
    harmed = listing(harmed_tasks(results, DEFAULT, DEFAULT_ALONE), 20) or "none"
    return (
        f"For the default {kind}, which mtml fit makes, sharing {answer}. "
        f"{versus(results, DEFAULT, DEFAULT_ALONE)} Tasks that it harms there: {harmed}."
    )


def _harm(results: Results) -> str:
    harmed, gains = harmed_tasks(results, SHARED, ALONE), sharing_gains(results)
    behind = [task for task, gain in gains.items() if task not in harmed and gain.mean <= -0.005]
    doubtful = f" Lower with sharing, but maybe by chance: {listing(behind)}." if behind else ""
    return f"Tasks that sharing harms: {listing(harmed, 20) or 'none'}.{doubtful}"
