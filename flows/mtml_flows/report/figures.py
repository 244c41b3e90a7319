"""The figures of a run: errors, tuning, convergence and geometry."""

from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from mtml.experiments.protocol import SHARE
from mtml_flows.report import drawing
from mtml_flows.report.drawing import svg
from mtml_flows.report.formats import setting
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Figure
from mtml_flows.report.results import Results
from mtml_flows.report.styles import DOT, style

MOST_TASKS = 40
MOST_CURVES = 10


def error_figure(results: Results) -> Figure:
    """The deciding measure against the training size, or a ranking when there is one size."""
    name, measure = f"{results.dataset} error", Measure(results.measure)
    if len(results.ratios) == 1:
        caption = f"{results.title}: {measure.title} with its 95% interval."
        height = 0.8 + 0.27 * len(results.methods)
        return Figure(name, caption, svg(lambda c: _ranking(c.subplots(), results), height, 4.6))

    groups = _method_groups(results)

    def draw(canvas: Canvas) -> None:
        all_axes = drawing.panels(canvas, len(groups), len(groups), sharey=True)
        for axes, (title, methods) in zip(all_axes, groups.items(), strict=True):
            error_curves(axes, results, methods)
            axes.set_title(title)
            legend(axes)
        all_axes[0].set_ylabel(measure.with_unit)

    height = 3.9 + 0.19 * max(map(len, groups.values()))
    caption = f"{results.title}: {measure.title} against training size. Bands are 95% intervals."
    return Figure(name, caption, svg(draw, height, min(drawing.WIDTH, 0.8 + 3.8 * len(groups))))


def error_curves(axes: Axes, results: Results, methods: list[str]) -> None:
    """A line with its confidence band for each method."""
    is_share, ratios = results.unit == SHARE, results.ratios
    places = 100 * np.array(ratios) if is_share else np.arange(len(ratios))
    for name in methods:
        intervals = np.array([results.interval(name, ratio) for ratio in ratios])
        (mean, width), look = Measure(results.measure).scale * intervals.T, style(results, name)
        axes.plot(places, mean, label=drawing.label(results.name(name)), **look)
        axes.fill_between(places, mean - width, mean + width, color=look["color"], alpha=0.13, lw=0)
    if len(ratios) <= 8 or not is_share:
        axes.set_xticks(places, [results.size(ratio) for ratio in ratios])
    counted = f"labelled {results.unit.replace('_', ' ')}"
    axes.set_xlabel("share of rows trained on" if is_share else counted)
    axes.grid(axis="y")


def legend(axes: Axes, columns: int = 1) -> None:
    """Below the axes, which leaves their width to a narrow screen."""
    lines = list(axes.lines)  # Named outright, since Matplotlib hides a label that begins with _.
    names = [str(line.get_label()) for line in lines]
    axes.legend(
        lines, names, loc="upper left", bbox_to_anchor=(0, -0.17), fontsize=8, ncols=columns
    )


def time_figure(results: Results, ratio: float) -> Figure | None:
    """The deciding measure against each method's time."""
    methods, measure = results.ranked(ratio, among=results.present(ratio)), Measure(results.measure)
    if len(results.present(ratio)) < 2 or results.left_out:
        return None

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        for name in methods:
            mean, width = measure.scale * np.array(results.interval(name, ratio))
            seconds = max(results.seconds(name, ratio), 1e-3)
            look = style(results, name, **DOT)
            axes.vlines(seconds, mean - width, mean + width, color=look["color"], lw=1, alpha=0.4)
            axes.plot(seconds, mean, label=drawing.label(results.name(name), 28), **look)
        drawing.log_scale(axes, "x")
        axes.set(xlabel="seconds", ylabel=measure.with_unit)
        axes.grid()
        legend(axes, 2)

    return Figure(
        f"{results.dataset} time {results.size(ratio)}",
        f"{results.where(ratio)}: {measure.title}, with its 95% interval, against the median time "
        "to tune, fit and test on one split, in one thread.",
        svg(draw, 3.7 + 0.1 * len(methods), 4.6),
    )


class TuningSearch(NamedTuple):
    """One stage of a method's tuning. `points` has each setting's values, and its mean "error"."""

    method: str
    measure: Measure
    points: pd.DataFrame
    is_drawn: bool


def tuning_searches(results: Results, ratio: float) -> list[TuningSearch]:
    """Each grid or set of draws that tuning has searched, averaged over the repeats."""
    searches: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for name in results.methods:
        for stages in results.details(name, ratio, "tuning"):
            for stage in stages:
                loss = stage["error"] if "error" in stage else np.negative(stage["score"])
                searches[stage["method"], *stage["axes"], np.shape(loss)].append(
                    stage | {"error": loss}
                )
    return [
        TuningSearch(
            method=stages[0]["method"],
            measure=Measure(stages[0].get("scoring", "error")),
            points=_mean_search(stages),
            is_drawn="drawn" in stages[0],
        )
        for stages in searches.values()
    ]


def tuning_figure(results: Results, ratio: float) -> Figure | None:
    """The validation error over each grid that was searched."""
    grids = [search for search in tuning_searches(results, ratio) if not search.is_drawn]
    if not grids:
        return None
    maps = [(search.method, search.points) for search in grids]
    return _heat_maps(results, ratio, "tuning", "validation", maps, grids[-1].measure)


def grid_figure(
    results: Results, ratio: float, maps: list[tuple[str, pd.DataFrame]]
) -> Figure | None:
    """The test result over the grids of a sweep, from each method's settings and their "error"."""
    return _heat_maps(results, ratio, "grid", "test", maps, results.grid_measure)


def convergence_figure(results: Results, ratio: float) -> Figure | None:
    """The proven gap, round by round, of each method's fits."""
    histories = {name: results.details(name, ratio, "history") for name in _own_fits(results)}
    histories = {name: curves[:MOST_CURVES] for name, curves in histories.items() if curves}
    if not histories:
        return None
    columns = min(len(histories), 5)

    def draw(canvas: Canvas) -> None:
        all_axes = drawing.panels(canvas, len(histories), columns, sharey=True)
        for axes, (name, curves) in zip(all_axes, histories.items(), strict=True):
            for curve in curves:
                gaps = np.maximum(curve["gap"], 1e-8)
                axes.plot(
                    curve["round"], gaps, ".-", color=style(results, name)["color"], lw=1, alpha=0.6
                )
            drawing.round_axis(axes)
            axes.set_title(results.name(name))
        drawing.log_scale(all_axes[0])
        all_axes[0].set_ylabel("relative duality gap")

    return Figure(
        f"{results.dataset} convergence",
        f"{results.where(ratio)}: the proven distance from the optimum. Each line is one repeat.",
        svg(draw, 2.5 * -(-len(histories) // columns), min(drawing.WIDTH, 3 + 2 * columns)),
    )


def geometry_figure(results: Results, ratio: float) -> Figure | None:
    """How well each task's metric preserves the geometry of the common one."""
    tasks = results.tasks[:MOST_TASKS]
    series, styles = {}, {}
    for name in _own_fits(results):
        if results.scores(name, ratio, "geometry").notna().any():
            rows = [results.interval(name, ratio, "geometry", task) for task in range(len(tasks))]
            means, widths = np.array(rows).T
            series[results.name(name)], styles[results.name(name)] = (
                (means, widths),
                style(results, name),
            )
    if not series:
        return None

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        drawing.dots_by_task(axes, tasks, series, styles)
        axes.set_xlabel("geometry preserving probability")
        axes.ticklabel_format(axis="x", useOffset=False)

    scope = "" if tasks == results.tasks else f", for the first {MOST_TASKS} tasks"
    return Figure(
        f"{results.dataset} geometry {results.size(ratio)}",
        f"{results.where(ratio)}: {', '.join(series)}, with 95% intervals{scope}.",
        svg(draw, 1.1 + (0.18 + 0.07 * len(series)) * len(tasks), 8.5),
    )


def _mean_search(stages: list[dict[str, Any]]) -> pd.DataFrame:
    """Grids follow a repeat's rows, so are averaged by position and named by the first."""
    axes = stages[0]["axes"]
    errors = np.mean([stage["error"] for stage in stages], axis=0)
    points = pd.DataFrame(product(*axes.values()), columns=list(axes))
    if drawn := stages[0].get("drawn"):
        points = points.join(pd.DataFrame(drawn), on="draw").drop(columns="draw")
    return points.assign(error=np.where(np.isfinite(errors), errors, np.nan).ravel())


def _own_fits(results: Results) -> list[str]:
    """The methods, without pooled variants whose plain twin is there."""
    return [
        m for m in results.methods if results.describe(m).fit_key not in set(results.methods) - {m}
    ]


def _method_groups(results: Results) -> dict[str, list[str]]:
    if len(results.methods) <= 6:
        return {"": results.methods}
    groups: dict[str, list[str]] = defaultdict(list)
    for name in results.methods:
        method = results.describe(name)
        own = "Neighbours from all tasks" if method.pooled else "Neighbours from the same task"
        other = "Other estimators" if method.family == "own" else "Plain classifiers"
        groups[own if method.family == "metric" else other].append(name)
    for methods in groups.values():
        if results.reference not in methods:
            methods.append(results.reference)
    return groups


def _ranking(axes: Axes, results: Results) -> None:
    ratio, measure = results.ratios[0], Measure(results.measure)
    order = results.ranked(ratio)
    for row, name in enumerate(order):
        mean, width = measure.scale * np.array(results.interval(name, ratio))
        look = style(results, name, **DOT)
        axes.errorbar(mean, row, xerr=width, lw=2, **look)
    axes.set_yticks(range(len(order)), [drawing.label(results.name(name)) for name in order])
    axes.set(xlabel=measure.with_unit, ylim=(len(order) - 0.5, -0.5))
    axes.grid(axis="x")


def _heat_maps(
    results: Results,
    ratio: float,
    name: str,
    rows: str,
    maps: list[tuple[str, pd.DataFrame]],
    measure: Measure,
) -> Figure | None:
    """The maps' "error" is lower where the measure is better."""
    maps = [(method, points) for method, points in maps if points["error"].notna().any()]
    if not maps:
        return None
    tables = [(method, _error_grid(points)) for method, points in maps]
    columns = min(len(tables), 3 if max(table.shape[1] for _, table in tables) <= 7 else 2)

    def draw(canvas: Canvas) -> None:
        all_axes = drawing.panels(canvas, len(tables), columns)
        for axes, (method, table) in zip(all_axes, tables, strict=True):
            values = -measure.sign * measure.scale * table.to_numpy()
            down, across = ([setting(value) for value in axis] for axis in table.axes)
            colours, best = (
                ("Blues_r", np.nanargmin) if measure.sign < 0 else ("Blues", np.nanargmax)
            )
            digits = 1 if measure.is_share else 3
            drawing.heat_map(axes, values, down, across, colours=colours, digits=digits, best=best)
            axes.set(xlabel=table.columns.name, ylabel=table.index.name)
            axes.set_title(results.name(method))
            if len(table) == 1 < len(tables):
                axes.set(box_aspect=0.15, anchor="N")

    height = (1.1 + 0.27 * max(len(table) for _, table in tables)) * -(-len(tables) // columns)
    return Figure(
        f"{results.dataset} {name} {results.size(ratio)}",
        f"{results.where(ratio)}: mean {rows} {measure.with_unit.removeprefix('test ')}. Darker is "
        "better, and the best is boxed. "
        "With more than two parameters, a cell shows the best of the others.",
        svg(draw, height, min(drawing.WIDTH, 2 + 3.5 * columns)),
    )


def _error_grid(points: pd.DataFrame) -> pd.DataFrame:
    """Mean errors by the first two parameters."""
    names = [name for name in points if name != "error"]
    points = points.assign(**{name: _levels(points[name]) for name in names})
    means = points.groupby(names)["error"].mean()
    if len(names) == 1:
        return means.to_frame("").T
    return means.groupby(names[:2]).min().unstack()


def _levels(values: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values) or values.isna().any():
        return values.map(lambda value: "None" if value is None or value != value else str(value))
    return values
