"""Answers "does sharing help on my data?" from an evaluation, in sentences and tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mtml_flows.report.findings import against_plain, harmed_tasks, versus
from mtml_flows.report.formats import percent
from mtml_flows.report.page import Table
from mtml_flows.report.results import MEASURES, Results, describe
from mtml_storage.tables.names import listing

#: The name of the runs that `mtml evaluate` makes.
EVALUATION = "evaluate"
SHARED, ALONE, ONE_METRIC, UNLEARNED = "von_neumann", "single_task", "unique_task", "euclidean"
_ACCURACIES = ("accuracy", "balanced_accuracy")


def evaluation_of(run: Any, all_results: Sequence[Results]) -> Results | None:
    """The finished methods of an evaluation, by the measure that decides. None for other runs."""
    protocol = run.config["protocol"]
    if run.config["name"] != EVALUATION or not protocol["folds"] or len(all_results) != 1:
        return None
    results = all_results[0].complete(run.config["repeats"])
    measure = protocol["scoring"] or _ACCURACIES[run.datasets[results.dataset]["skewed"]]
    return replace(results, measure=measure) if SHARED in results.methods else None


def verdict(results: Results) -> list[str]:
    """The answer first, then what qualifies it."""
    methods, ratio, sentences = results.methods, results.ratios[0], []
    if len(results.tasks) < 2:
        sentences.append("There is one task, so nothing to share: name the tasks with --task.")
    elif ALONE in methods:
        answers = {1: "Sharing helps.", -1: "Sharing harms.", 0: "Sharing has no clear effect."}
        answer = answers[results.compare(SHARED, ALONE, ratio).side]
        sentences += [f"{answer} {versus(results, SHARED, ALONE)}", _harm(results)]
    tested = zip(results.tasks, results.per_task["n_test"].sum(axis=0), strict=True)
    if untested := [task for task, rows in tested if not rows]:
        sentences.append(f"Not tested, for having one row or group only: {listing(untested)}.")
    if UNLEARNED in methods:
        sentences.append(versus(results, SHARED, UNLEARNED))
    for method, what in (
        (ONE_METRIC, "One metric for all"),
        (f"{SHARED}_pooled", "Pooling the rows"),
    ):
        if method in methods and (harmed := harmed_tasks(results, method, SHARED)):
            sentences.append(f"{what}, in place of multi-task, would harm {listing(harmed)}.")
    best = results.best(ratio)
    highest = f"Highest score: {describe(best).title} (mtml fit --method {best})."
    return [*sentences, *against_plain(results), highest]


def method_table(results: Results) -> Table:
    ratio, methods = results.ratios[0], results.methods
    data = [
        (m, measure, *results.interval(m, ratio, measure))
        for m in methods
        for measure in _ACCURACIES
    ]
    shown = {"Method": [describe(name).title for name in methods]} | {
        MEASURES[measure].capitalize(): [percent(*row[2:]) for row in data if row[1] == measure]
        for measure in _ACCURACIES
    }
    return Table(
        "methods",
        "On held-out rows, in %, averaged over tasks, ± the 95% interval",
        pd.DataFrame(shown),
        frozenset({(methods.index(results.best(ratio)), 1 + _ACCURACIES.index(results.measure))}),
        pd.DataFrame(data, columns=["method", "measure", "mean", "half_width"]),
    )


def task_tables(results: Results) -> list[Table]:
    if len(results.tasks) < 2:
        return []
    metrics = [m for m in results.methods if m in (UNLEARNED, ALONE, ONE_METRIC, SHARED)]
    others = [m for m in results.methods if m not in metrics]
    tables = [_task_table(results, metrics, "tasks", "By task")]
    if {SHARED, ALONE} <= set(metrics):
        words = {1: "helps", -1: "harms", 0: "unclear"}
        gains = sharing_gains(results).values()
        tables[0].frame["Gain"] = [percent(*gain[:2], sign="+") for gain in gains]
        tables[0].frame["Sharing"] = [
            "untested" if np.isnan(gain.mean) else words[gain.side] for gain in gains
        ]
    if others:
        tables.append(_task_table(results, others, "tasks other methods", "By task, continued"))
    return tables


def sharing_gains(results: Results) -> dict[str, Any]:
    """For each task, the multi-task model's score less the single-task one's."""
    tasks = enumerate(results.tasks)
    return {task: results.compare(SHARED, ALONE, results.ratios[0], task=at) for at, task in tasks}


def _task_table(results: Results, methods: Sequence[str], name: str, caption: str) -> Table:
    """Tasks down, these methods across."""
    data = [
        (task, method, measure, *results.interval(method, results.ratios[0], measure, at))
        for at, task in enumerate(results.tasks)
        for method in methods
        for measure in _ACCURACIES
    ]
    shown = {
        describe(m).title: [percent(*row[3:]) for row in data if row[1:3] == (m, results.measure)]
        for m in methods
    }
    return Table(
        name,
        f"{caption}: {MEASURES[results.measure]} in %",
        pd.DataFrame({"Task": results.tasks, **shown}),
        data=pd.DataFrame(data, columns=["task", "method", "measure", "mean", "half_width"]),
    )


def _harm(results: Results) -> str:
    harmed, gains = harmed_tasks(results, SHARED, ALONE), sharing_gains(results)
    behind = [task for task, gain in gains.items() if task not in harmed and gain.mean <= -0.005]
    doubtful = f" Lower with sharing, but maybe by chance: {listing(behind)}." if behind else ""
    return f"Tasks that sharing harms: {listing(harmed, 20) or 'none'}.{doubtful}"
