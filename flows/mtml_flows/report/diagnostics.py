"""What kept predictions show: confusion matrices, ROC and precision-recall curves, calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure as Canvas
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from mtml.selection.held_out import HeldOut
from mtml_flows.report import drawing, figures
from mtml_flows.report.drawing import label, svg
from mtml_flows.report.page import Block, Figure, Folded, Row, Table, Text
from mtml_flows.report.residuals import residual_blocks
from mtml_flows.report.results import Results
from mtml_flows.report.styles import style

MOST_PANELS = 12
MOST_METHODS = 6
MOST_CLASSES = 40
MOST_VALUES = 5_000_000  # rows times classes, for each method
POINTS, BINS = 150, 10
ROC, PRECISION, CALIBRATION = "ROC", "precision-recall", "calibration"
_AXES = {
    ROC: ("false positive rate", "true positive rate"),
    PRECISION: ("recall", "precision"),
    CALIBRATION: ("predicted probability", "observed share"),
}
_ALL = -1
Line = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _Summary:
    """One method's counts by task, label and prediction, and its lines by task and kind."""

    counts: pd.DataFrame
    lines: dict[int, dict[str, Line]]


def prediction_blocks(run: Any, results: Results, ratio: float) -> list[Block]:
    """The reference method comes first, and then the best of the others."""
    present = results.present(ratio, "error")
    if not (run.keeps_predictions and present):
        return []
    about = run.datasets[results.dataset]
    methods = sorted(results.ranked(ratio, among=present), key=lambda m: m != results.reference)
    if results.is_regression:
        by_method = {
            results.name(m): _joined(run, results, m, ratio) for m in methods[:MOST_PANELS]
        }
        return residual_blocks(f"{results.dataset} {results.size(ratio)}", by_method, results.tasks)
    found: dict[str, _Summary] = {}
    for method in methods:
        held = _joined(run, results, method, ratio)
        found[method] = _Summary(_counts(held), _lines(held) if len(found) < MOST_METHODS else {})
    exhibits = _Exhibits(results, ratio, about["classes"], found)
    by_task: list[Any] = []
    if len(results.tasks) > 1:
        kinds = (PRECISION if about["skewed"] else ROC), CALIBRATION
        by_task = [exhibits.confusion_by_task(), *map(exhibits.curves_by_task, kinds)]
    two = f"{about['classes'][-1]!r} is the positive class. " * (len(about["classes"]) == 2)
    note = (
        f"The predictions of all repeats are taken together. {two}Where a task has more than two "
        "classes, the curves pool each class against the rest, and calibration is that of the most "
        f"probable class. Curves are drawn for up to {MOST_METHODS} methods, if they grade their "
        "predictions."
    )
    blocks: list[Block | None] = [
        Text(note, "note"),
        Row(list(filter(None, map(exhibits.curves, _AXES)))),
        exhibits.confusion_by_method(),
        Folded("By task", list(filter(None, by_task))) if any(by_task) else None,
        Folded("The most frequent mistakes", [exhibits.mistakes()]),
    ]
    return list(filter(None, blocks))


@dataclass(frozen=True)
class _Exhibits:
    results: Results
    ratio: float
    classes: Sequence[str]
    found: dict[str, _Summary]

    def curves(self, kind: str) -> Figure | None:
        def draw(canvas: Canvas) -> None:
            self._draw_lines(axes := canvas.subplots(), _ALL, kind)
            axes.set(xlabel=_AXES[kind][0], ylabel=_AXES[kind][1])
            figures.legend(axes)

        count = sum(kind in each.lines.get(_ALL, ()) for each in self.found.values())
        title = f"{kind[0].upper()}{kind[1:]}, all tasks."
        return self._figure(kind, title, svg(draw, 3.4 + 0.18 * count, 3.4)) if count else None

    def curves_by_task(self, kind: str) -> Figure | None:
        drawn = {t for each in self.found.values() for t in each.lines if kind in each.lines[t]}
        if not (tasks := sorted(drawn - {_ALL})[:MOST_PANELS]):
            return None
        columns = min(len(tasks), 4)

        def draw(canvas: Canvas) -> None:
            all_axes = drawing.panels(canvas, len(tasks), columns, sharex=True, sharey=True)
            for axes, task in zip(all_axes, tasks, strict=True):
                self._draw_lines(axes, task, kind)
                axes.set_title(label(self.results.tasks[task], 22))
            all_axes[0].set(xlabel=_AXES[kind][0], ylabel=_AXES[kind][1])
            lines = {str(line.get_label()): line for axes in all_axes for line in axes.lines}
            canvas.legend(lines.values(), lines, loc="outside lower left", ncols=min(columns, 3))

        picture = svg(draw, 0.8 + 2.4 * -(-len(tasks) // columns), 0.5 + 2.4 * columns)
        title = f"{kind[0].upper()}{kind[1:]}, for {len(tasks)} of {len(self.results.tasks)} tasks."
        return self._figure(f"{kind} by task", title, picture)

    def confusion_by_method(self) -> Figure | None:
        panels = {self.results.name(method): each.counts for method, each in self.found.items()}
        return self._confusion("confusion", "All tasks", panels)

    def confusion_by_task(self) -> Figure | None:
        method, first = next(iter(self.found.items()))
        panels = {self.results.tasks[task]: own for task, own in first.counts.groupby("task")}
        return self._confusion("confusion by task", self.results.name(method), panels)

    def mistakes(self) -> Table:
        data = pd.concat([each.counts.assign(method=name) for name, each in self.found.items()])
        names = {"task": self.results.tasks, "label": self.classes, "prediction": self.classes}
        data = data.assign(**{key: np.array(names[key], object)[data[key]] for key in names})
        method = next(iter(self.found))
        wrong = data[(data["method"] == method) & (data["label"] != data["prediction"])]
        return Table(
            f"{self.results.dataset} confusions {self.results.size(self.ratio)}",
            f"Of {self.results.name(method)}. The CSV has every method's counts, by task.",
            wrong.nlargest(10, "rows")[[*names, "rows"]].rename(columns=str.capitalize),
            data=data[["method", *names, "rows"]],
        )

    def _confusion(self, name: str, about: str, panels: dict[str, pd.DataFrame]) -> Figure | None:
        used = {
            t: np.union1d(counts["label"], counts["prediction"]) for t, counts in panels.items()
        }
        if (most := max(map(len, used.values()))) > MOST_CLASSES:
            return None
        side = 1.2 + min(0.36 * most, 7.5)
        across = max(1, int(drawing.WIDTH // (side + 0.3)))
        titles = list(panels)[: across**2]
        columns = min(len(titles), across)

        def draw(canvas: Canvas) -> None:
            all_axes = drawing.panels(canvas, len(titles), columns)
            for axes, title in zip(all_axes, titles, strict=True):
                counts = panels[title].pivot_table("rows", "label", "prediction", "sum")
                counts = counts.reindex(used[title], columns=used[title]).fillna(0)
                shares = 100 * counts.div(counts.sum(axis=1), axis=0).to_numpy()
                names = [label(self.classes[code], 14) for code in used[title]]
                drawing.heat_map(axes, shares, names, names, limits=(0, 100), digits=0)
                axes.set_title(label(title, 30), size=8.5)
            all_axes[0].set(xlabel="predicted", ylabel="true")

        caption = (
            f"{about}: what each true class (row) was taken for, in %. "
            f"Shown: {len(titles)} of {len(panels)}."
        )
        picture = svg(draw, (side - 0.3) * -(-len(titles) // columns), (side + 0.3) * columns)
        return self._figure(name, caption, picture)

    def _draw_lines(self, axes: Axes, task: int, kind: str) -> None:
        if kind != PRECISION:
            axes.add_collection(LineCollection([[(0, 0), (1, 1)]], colors=drawing.LINE, zorder=0))
        for method, each in self.found.items():
            if line := each.lines.get(task, {}).get(kind):
                look = style(self.results, method, **{} if kind == CALIBRATION else {"marker": ""})
                axes.plot(*line, lw=1.3, label=label(self.results.name(method), 28), **look)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))

    def _figure(self, name: str, caption: str, picture: drawing.Svg) -> Figure:
        size = self.results.size(self.ratio)
        return Figure(f"{self.results.dataset} {name} {size}", caption, picture)


def _joined(run: Any, results: Results, method: str, ratio: float) -> HeldOut:
    """The test rows of as many whole rounds of splits as fit."""
    cells, turn = results.select(method, ratio), results.folds or results.left_out or 1
    classes = max(len(run.datasets[results.dataset]["classes"]), 1)
    values = results.per_task["n_test"][cells.index].sum(axis=1).mean() * classes * turn
    keys = cells["key"].iloc[: turn * max(1, int(MOST_VALUES // values))]
    parts = list(run.held_out(results.dataset, keys, set_aside=results.has_set_aside).values())
    columns = {
        name: [getattr(part, name) for part in parts]
        for name in ("labels", "tasks", "predicted", "probabilities", "decisions")
    }
    whole: dict[str, Any] = {
        name: None if any(each is None for each in column) else np.concatenate(column)
        for name, column in columns.items()
    }
    return replace(parts[0], **whole)


def _counts(held: HeldOut) -> pd.DataFrame:
    rows = pd.DataFrame({"task": held.tasks, "label": held.labels, "prediction": held.predicted})
    return rows.groupby(list(rows)).size().reset_index(name="rows")


def _lines(held: HeldOut) -> dict[int, dict[str, Line]]:
    if held.probabilities is None and held.decisions is None:
        return {}
    pairs = {task: _pairs(part) for task, part in held.by_task() if part.n_classes > 1}
    if not pairs:
        return {}
    overall = [np.concatenate(column) for column in zip(*pairs.values(), strict=True)]
    shown = {_ALL: overall} | {task: pairs[task] for task in list(pairs)[:MOST_PANELS]}
    return {task: _curves(*columns) for task, columns in shown.items()}


def _pairs(held: HeldOut) -> list[np.ndarray]:
    """Whether each pair of a row and a class is true, and its grade; then so for calibration."""
    grades = held.decisions if held.probabilities is None else held.probabilities
    assert grades is not None
    grades, is_true = grades.clip(-1e300, 1e300), held.labels[:, None] == np.arange(held.n_classes)
    if held.n_classes == 2:
        second = grades[:, 1] - (grades[:, 0] if held.probabilities is None else 0)
        pairs = stated = [is_true[:, 1], second]
    else:
        pairs = [is_true.ravel(), grades.ravel()]
        stated = [grades.argmax(axis=1) == held.labels, grades.max(axis=1)]
    return [*pairs, *(column[: 0 if held.probabilities is None else None] for column in stated)]


def _curves(
    is_true: np.ndarray, grades: np.ndarray, happened: np.ndarray, stated: np.ndarray
) -> dict[str, Line]:
    lines = {}
    if is_true.any() and not is_true.all():
        precision, recall, _ = precision_recall_curve(is_true, grades, drop_intermediate=True)
        lines = {ROC: _thinned(*roc_curve(is_true, grades)[:2])}
        lines[PRECISION] = _thinned(recall, np.append(precision[:-1], precision[-2]))
    if len(stated):
        bins = int(np.clip(len(stated) // 30, 2, BINS))
        found = calibration_curve(1 * happened, stated.clip(0, 1), n_bins=bins, strategy="quantile")
        lines[CALIBRATION] = found[1], found[0]
    return lines


def _thinned(x: np.ndarray, y: np.ndarray) -> Line:
    """At most `POINTS`, evenly along the line."""
    length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    kept = np.searchsorted(length, np.linspace(0, length[-1], POINTS)).clip(max=len(x) - 1)
    return (x, y) if len(x) <= POINTS else (x[np.unique(kept)], y[np.unique(kept)])
