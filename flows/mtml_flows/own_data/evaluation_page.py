"""The report of `mtml evaluate`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from mtml.experiments.statistics import mean_interval
from mtml_flows.own_data.new_task_curve import Curve
from mtml_flows.report import drawing, figures, verdict
from mtml_flows.report.formats import percent
from mtml_flows.report.page import Block, Facts, Figure, Page, Section, Table, Text
from mtml_flows.report.results import MEASURES, Results, describe
from mtml_flows.report.verdict import ALONE, SHARED

_METHODS = (
    "The nearest-neighbour methods differ in the distance: Single Task learns one for each task "
    "alone, Unique Task one for all, and MT von Neumann one for each, tied to a common one. A "
    "pooled method uses the rows of all tasks. Each is what mtml fit builds from the same splits."
)
_INTERVALS = (
    "The splits overlap, so intervals and tests use the correction of Nadeau and Bengio. They are "
    "not adjusted for the number of tasks and methods. With few rows they are wide: an unclear "
    "result does not show that there is no effect."
)
_NEXT = (
    "For the features that each task stresses, and the rows before and after, fit a model with "
    "mtml fit and give it to mtml report."
)
_CURVE = (
    "Each task in turn is left out of tuning and fitting. It is then given a few labelled rows of "
    "each class, and tested on others. With no labels, the other tasks' rows decide."
)


def evaluation_page(
    name: str,
    results: Results,
    curve: Curve | None,
    facts: dict[str, str],
    notes: Sequence[str],
) -> Page:
    lead, *rest = verdict.verdict(results)
    by_task: list[Block] = [*_gain_figure(results), *verdict.task_tables(results)]
    new_task: list[Block] = []
    if curve is not None:
        table = curve_table(curve, results.measure)
        new_task = [Text(_CURVE, "note"), _curve_figure(curve, results.measure), table]
    tuning = figures.tuning_figure(results, results.ratios[0])
    overall: list[Block] = [_method_figure(results), verdict.method_table(results)]
    sections = [
        Section("Does sharing help?", [Text(lead, "lead"), *map(Text, rest), Text(_NEXT, "note")]),
        Section("Methods", [Text(_METHODS, "note"), *overall, Text(_INTERVALS, "note")]),
        Section("Tasks", by_task),
        Section("A new task", new_task),
        Section("Tuning", [tuning] if tuning else []),
        Section("Data and splits", [Facts(facts), *(Text(note, "note") for note in notes)]),
    ]
    return Page(name, f"Methods compared by {MEASURES[results.measure]}", sections)


def curve_intervals(curve: Curve) -> dict[str, np.ndarray]:
    """For each series, the mean over held-out tasks and half its interval, by size."""
    return {
        name: np.array([mean_interval(column) for column in scores.T])
        for name, scores in curve.scores.items()
    }


def curve_table(curve: Curve, measure: str) -> Table:
    shown = {name: [percent(*row) for row in rows] for name, rows in curve_intervals(curve).items()}
    data = [
        (task, size, name, scores[t, s])
        for name, scores in curve.scores.items()
        for t, task in enumerate(curve.tasks)
        for s, size in enumerate(curve.sizes)
    ]
    return Table(
        "new task",
        f"Leave one task out: {MEASURES[measure]} in % on a task that the model had not seen, "
        f"± the 95% interval over {len(curve.tasks)} tasks",
        pd.DataFrame({"Labels per class": curve.sizes, **shown}),
        data=pd.DataFrame(data, columns=["task", "labels_per_class", "method", measure]),
    )


def _dots(
    names: Sequence[str], intervals: Sequence[tuple[float, ...]], axis: str, zero: bool
) -> str:
    means, widths = 100 * np.array(intervals).T[:2]

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        drawing.dots_by_task(axes, names, {"": (means, widths)}, {"": figures.style(SHARED)})
        axes.set_xlabel(axis)
        if zero:
            axes.axvline(0, color=drawing.SOFT, linewidth=1)

    return drawing.svg(draw, 0.9 + 0.3 * len(names), 7.5)


def _method_figure(results: Results) -> Figure:
    titles = [describe(name).title for name in results.methods]
    intervals = [results.interval(name, results.ratios[0]) for name in results.methods]
    picture = _dots(titles, intervals, f"{MEASURES[results.measure]} (%)", zero=False)
    return Figure("methods figure", "Each method's score with its 95% interval.", picture)


def _gain_figure(results: Results) -> list[Figure]:
    if len(results.tasks) < 2 or not {SHARED, ALONE} <= set(results.methods):
        return []
    gains = verdict.sharing_gains(results)
    tasks = sorted(gains, key=lambda task: np.nan_to_num(gains[task].mean, nan=np.inf))
    tasks = tasks[: figures.MOST_TASKS]
    picture = _dots(tasks, [gains[task] for task in tasks], "gain (points)", zero=True)
    caption = "Multi-task minus single-task, the lowest first. Left of zero, sharing costs a task."
    return [Figure("gain", caption, picture)]


def _curve_figure(curve: Curve, measure: str) -> Figure:
    def draw(canvas: Canvas) -> None:
        axes, places = canvas.subplots(), np.arange(len(curve.sizes))
        styles = zip(drawing.PALETTE, drawing.MARKERS, strict=False)
        for (name, rows), (colour, marker) in zip(
            curve_intervals(curve).items(), styles, strict=False
        ):
            axes.plot(places, 100 * rows[:, 0], color=colour, marker=marker, label=name)
        axes.set_xticks(places, [str(size) for size in curve.sizes])
        axes.set(xlabel="labelled rows per class", ylabel=f"{MEASURES[measure]} (%)")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    caption = "The leave-one-task-out curve: the mean over the tasks left out."
    return Figure("new task curve", caption, drawing.svg(draw, 3.4, 7.5))
