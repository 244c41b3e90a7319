"""The trend page of a folder of runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from mtml.exceptions import InputError
from mtml_flows.nightly.figure import trend_svg
from mtml_flows.nightly.nights import History, Night, Series, read_history
from mtml_flows.nightly.steps import ERROR, LEAST_TIME_STEP, TIME, Step, Trend
from mtml_flows.report import formats, write_page
from mtml_flows.report.page import Block, Facts, Figure, Folded, Page, Section, Table, Text
from mtml_flows.report.results import describe
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.locations import Target
from mtml_storage.tables.names import count

NOTHING_CHANGED = "no change that a run records"


@remembering_inputs()
def write_trend(
    stores: Mapping[str, Target],
    out: str | Path,
    *,
    force: bool = False,
    export: str | Path | None = None,
) -> Path | str:
    """Write the page of these runs, as `stores_in` names them, and return its place."""
    inputs = [str(store) for store in stores.values()]
    return write_page(
        lambda: trend_page(read_history(stores)), out, inputs=inputs, force=force, export=export
    )


def trend_page(history: History) -> Page:
    if not history.nights:
        name, reason = next(iter(history.left_out.items()))
        raise InputError(f"the folder has no finished run to draw ({name}: {reason})")
    trend = Trend(history.nights)
    first, last = history.nights[0], history.nights[-1]
    sections = [
        Section("Summary", list(_summary(history, trend))),
        Section("Steps", _steps(trend)),
        *_datasets(trend),
        Section("Nights", _nights(trend)),
    ]
    subtitle = f"{count(len(history.nights), 'night')}, from {first.date} to {last.date}"
    return Page(f"{last.conditions.record['config']['name']} over the nights", subtitle, sections)


def _summary(history: History, trend: Trend) -> Iterator[Block]:
    last = history.nights[-1]
    if trend.steps:
        latest = [step for step in trend.steps if step.night == trend.steps[-1].night]
        methods = ", ".join(dict.fromkeys(step.series.method for step in latest))
        yield Text(
            f"The latest step was on {trend.nights[latest[0].night].date}, in {methods} "
            f"({_what_changed(latest[0])}).",
            "lead",
        )
    else:
        yield Text("No method's error or time has made a step.", "lead")
    execution = last.conditions.execution
    yield Facts(
        {
            "Last night": last.name,
            "Commit": _commit(last),
            "Machine": " and ".join(last.conditions.machines) or execution["platform"],
        }
    )
    if history.left_out:
        yield Text(f"Left out: {count(len(history.left_out), 'night')}.", "warning")
        frame = pd.DataFrame(history.left_out.items(), columns=["Run", "Reason"])
        yield Table("left-out", "The runs that are damaged or unfinished.", frame)
    if failures := [
        [night.name, ", ".join(night.failed)] for night in trend.nights if night.failed
    ]:
        frame = pd.DataFrame(failures[::-1], columns=["Night", "Methods"])
        yield Table(
            "failures", "Methods with a failed cell, which have no point at its size.", frame
        )


def _steps(trend: Trend) -> list[Block]:
    if not trend.steps:
        return []
    titles = _titles(trend)
    rows = [
        {
            "Night": trend.nights[step.night].name,
            "Method": step.series.method,
            "Data": f"{titles[step.series.dataset]}, {step.series.size}",
            "Step": _movement(step),
            "What changed": _what_changed(step),
        }
        for step in sorted(trend.steps, key=lambda step: -step.night)
    ]
    caption = (
        f"The latest first. A step is a change of the error, or of the time by a factor of "
        f"{LEAST_TIME_STEP}, that is larger than the noise between unchanged nights."
    )
    return [Table("steps", caption, pd.DataFrame(rows))]


def _movement(step: Step) -> str:
    if step.measure == ERROR and step.series.is_regression:
        return f"RMSE {step.before:.4g} -> {step.after:.4g}"
    if step.measure == ERROR:
        return f"error {formats.percent(step.before)}% -> {formats.percent(step.after)}%"
    fast, slow = sorted([step.before, step.after])
    factor = f"{slow / max(fast, 1e-6):,.1f} times {'slower' if step.after == slow else 'faster'}"
    return f"time {step.before:.3g} s -> {step.after:.3g} s, {factor}"


def _what_changed(step: Step) -> str:
    return "; ".join(map(str, step.changes)) or NOTHING_CHANGED


def _datasets(trend: Trend) -> Iterator[Section]:
    sizes: dict[str, dict[str, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for series in trend.series:
        sizes[series.dataset][series.method].append(series)
    for dataset, title in _titles(trend).items():
        blocks: list[Block] = []
        for method, lines in sizes[dataset].items():
            steps = {step.night for step in trend.steps if step.series in lines}
            marks = f"Dotted lines mark its steps, on {count(len(steps), 'night')}"
            caption = f"{method} on {title}. {marks if steps else 'It has made no step'}."
            svg = trend_svg(trend, _method_title(trend, method), lines)
            blocks.append(Figure(f"{title}-{method}", caption, svg))
        note = (
            "Each point is a mean over a method's cells. Times allow for each night's machine "
            "and load, and are at the last night's speed."
        )
        yield Section(title, [Text(note, "note"), *blocks] if blocks else [])


def _nights(trend: Trend) -> list[Block]:
    rows = [
        {
            "Night": night.name,
            "Commit": _commit(night),
            "Fixed work, ms": formats.number(1000 * night.reference_seconds),
            "What changed": "; ".join(map(str, trend.changes(at - 1, at))) if at else "",
        }
        for at, night in enumerate(trend.nights)
    ]
    caption = "The latest first. The CSV file has every error, as a share, and every time."
    table = Table("nights", caption, pd.DataFrame(rows[::-1]), data=_all_points(trend))
    return [Folded("Every night, and what changed since the one before", [table])]


def _all_points(trend: Trend) -> pd.DataFrame:
    frames = [
        pd.DataFrame(
            {
                "night": [night.name for night in trend.nights],
                **{name: getattr(series, name) for name in ("dataset", "method", "size")},
                "error": trend.values(series, ERROR),
                "cpu_seconds": trend.values(series, TIME),
            }
        ).dropna(subset="error")
        for series in trend.series
    ]
    return pd.concat(frames or [pd.DataFrame({"night": []})], ignore_index=True)


def _titles(trend: Trend) -> dict[str, str]:
    """What each data set was last called."""
    datasets = (night.conditions.record["datasets"] for night in trend.nights)
    return {name: about.get("title") or name for each in datasets for name, about in each.items()}


def _method_title(trend: Trend, method: str) -> str:
    rules = trend.nights[-1].conditions.record["settings"]["methods"]
    return method if "estimator" in rules.get(method, ()) else describe(method).title


def _commit(night: Night) -> str:
    code = night.conditions.execution["code"]
    return code["commit"][:12] if code["commit"] else f"unknown, source {code['sha256'][:12]}"
