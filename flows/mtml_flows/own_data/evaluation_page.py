"""The report of `mtml evaluate`."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure as Canvas

from mtml_flows.own_data.evaluation import Findings
from mtml_flows.report import drawing, figures, tables, verdict
from mtml_flows.report.diagnostics import prediction_blocks
from mtml_flows.report.findings import missing_scores
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Block, Facts, Figure, Page, Row, Section, Text
from mtml_flows.report.results import Results
from mtml_flows.report.run_page import estimator_tables
from mtml_flows.report.styles import style
from mtml_flows.report.verdict import ALONE, SHARED

_METHODS = (
    "The Multi-task classifier is mtml's default, an average of several metrics and rules. "
    "Default, each task alone, is the same classifier fitted on one task's rows at a time. "
    "The nearest-neighbour methods differ in the distance: Single Task learns one for each task "
    "alone, Unique Task one for all, and MT von Neumann one for each, tied to a common one. A "
    "pooled method uses the rows of all tasks. Each is what mtml fit builds from the same splits."
)
_SEARCH_METHODS = (
    "Each held-out row searches the other held-out rows outside its group: those of its task, or "
    "for a score that ends in _across, those of the other tasks. The Search metric chooses among "
    "closed forms and a von Neumann fit. Cosine is taken of centred rows. Each method is what mtml "
    "fit builds from the same splits."
)
_REGRESSION_METHODS = (
    "The Multi-task regressor is mtml's default. Ridge is fitted to each task alone, or pooled "
    "with a column for each task. The mixed model has a random intercept and slopes for each task, "
    "and boosting sees each task's mean. R² compares the squared error with the variance within a "
    "task, so the task's mean scores about 0. Each is what mtml fit builds from the same splits."
)
_INTERVALS = (
    "The splits overlap, so intervals and tests use the correction of Nadeau and Bengio. They are "
    "not adjusted for the number of tasks and methods. With few rows they are wide: an unclear "
    "result does not show that there is no effect."
)
_NEXT = (
    "For the features that each task needs, and the rows before and after, fit a model with "
    "mtml fit and give it to mtml report."
)
_CURVE = (
    "Each task in turn is left out of tuning and fitting. It is then given a few labelled rows, as "
    "by mtml add-task, and tested on others. With no labels, the other tasks' rows "
    "decide. A method that shares nothing learns from those few rows alone."
)


def evaluation_page(found: Findings) -> Page:
    results, curve, ratio = found.results, found.curve, found.results.ratios[0]
    lead, *rest = verdict.verdict(results)
    pictures = [figures.error_figure(results), figures.time_figure(results, ratio)]
    overall: list[Block] = [verdict.method_table(results), Row(list(filter(None, pictures)))]
    overall += [Text(note, "note") for note in (*missing_scores(results), _INTERVALS)]
    new_task: list[Block] = []
    if curve is not None:
        # In the same order, the methods get the same colours.
        order = dict.fromkeys([*results.method_order, *curve.method_order])
        curve = replace(curve, method_order=list(order))
        new_task = [Text(_CURVE, "note"), figures.error_figure(curve), tables.error_table(curve)]
        new_task += [Text(note, "note") for note in missing_scores(curve)]
    notes = (Text(note, "note") for note in (*found.notes, *found.failures))
    tuning = figures.tuning_figure(results, ratio)
    question = "Does a learned metric help?" if results.searches else "Does sharing help?"
    about = _SEARCH_METHODS if results.searches else _METHODS
    if results.is_regression:
        question, about = "Which regressor does best?", _REGRESSION_METHODS
    sections = [
        Section(question, [Text(lead, "lead"), *map(Text, rest), Text(_NEXT, "note")]),
        Section("Methods", [Text(about, "note"), *overall]),
        Section("Tasks", [*_gain_figure(results), *verdict.task_tables(results)]),
        Section("Predictions", prediction_blocks(found.run, results, ratio)),
        Section("A new task", new_task),
        Section("Tuning", [tuning] if tuning else []),
        Section("Data and splits", [Facts(found.facts), *notes, *estimator_tables(found.run)]),
    ]
    return Page(results.title, f"Methods compared by {Measure(results.measure).title}", sections)


def _gain_figure(results: Results) -> list[Figure]:
    if len(results.tasks) < 2 or not {SHARED, ALONE} <= set(results.methods):
        return []
    gains, measure = verdict.sharing_gains(results), Measure(results.measure)
    tasks = sorted(gains, key=lambda task: np.nan_to_num(gains[task].mean, nan=np.inf))
    tasks = tasks[: figures.MOST_TASKS]
    means, widths = measure.scale * np.array([gains[task] for task in tasks]).T[:2]

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        drawing.dots_by_task(axes, tasks, {"": (means, widths)}, {"": style(results, SHARED)})
        axes.set_xlabel(f"gain in {measure.title}{', points' * measure.is_share}")
        axes.axvline(0, color=drawing.SOFT, linewidth=1)

    caption = "Multi-task minus single-task, the lowest first. Left of zero, sharing costs a task."
    return [Figure("gain", caption, drawing.svg(draw, 0.9 + 0.3 * len(tasks), 4.6))]
