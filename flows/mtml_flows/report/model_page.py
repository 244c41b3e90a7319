"""The report of a model: how it converged, what each task stresses, and what the metrics do."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from sklearn.base import is_regressor

from mtml.geometry import geometry_preserving_probability
from mtml.selection.held_out import HeldOut
from mtml_flows.report import drawing
from mtml_flows.report.drawing import MARKERS, PALETTE, label, svg
from mtml_flows.report.figures import MOST_TASKS
from mtml_flows.report.formats import setting
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Block, Facts, Figure, Folded, Page, Section, Table, Text
from mtml_flows.report.residuals import residual_blocks, scores_by_task
from mtml_flows.report.results import describe
from mtml_flows.report.trade_offs import trade_offs
from mtml_storage.models import model_view

MOST_FEATURES = 20
CLEAR = 2
MOST_POINTS = 400
TASKS_PER_PICTURE = 5
MOST_PICTURES = 3
MOST_STEPS = 10


def model_page(store: str | Path) -> Page:
    """The page of any stored model, with the sections that its kind allows."""
    view = model_view(store)
    sections = [
        Section("Summary", [Facts(view.facts), *(Text(note, "note") for note in view.notes)]),
        Section("Members", _members(view)),
        Section("Held-out errors", _held_out_errors(view)),
        Section("Decisions", trade_offs(view)),
        Section("Features", _features(view)),
        Section("Before and after", _before_and_after(view)),
        Section("Geometry preservation", _geometry(view)),
        Section("Task covariance", _task_covariance(view)),
        Section("Tuning", _tuning(view)),
        Section("Convergence", _convergence(view)),
    ]
    method = describe(view.method, is_numeric=is_regressor(view.estimator))
    return Page(Path(store).name or "Model", f"A fitted model: {method.title}", sections)


def _members(view: Any) -> list[Block]:
    if not hasattr(view.estimator, "members_"):
        return []
    data = pd.DataFrame(view.estimator.members_)
    if is_regressor(view.estimator):
        shown = {
            "Member": data["name"],
            "Held-out RMSE": data["held_out_rmse"].map(Measure("rmse").text),
            "Weight, %": (100 * data["weight"]).map("{:.1f}".format),
        }
        caption = (
            "The model averages these members, with the weights that do best on held-out rows."
        )
        return [Table("members", caption, pd.DataFrame(shown), data=data)]
    frame = data.assign(
        held_out_loss=data["held_out_loss"].map("{:.3f}".format),
        weight=(100 * data["weight"]).map("{:.1f}".format),
    ).set_axis(["Metric", "Rule", "Held-out loss", "Weight, %"], axis=1)
    caption = (
        "The model averages these members' probabilities, weighted by their Brier score on "
        "held-out rows. The metrics on this page, and the proof, are those of the von Neumann fit."
    )
    return [Table("members", caption, frame, data=data)]


def _held_out_errors(view: Any) -> list[Block]:
    model = view.estimator
    if not hasattr(model, "held_out_predictions_"):
        return []
    rows = np.flatnonzero(~np.isnan(model.held_out_predictions_))
    held = HeldOut(
        labels=model.train_labels_[rows],
        tasks=model.train_tasks_[rows],
        predicted=model.held_out_predictions_[rows],
        n_classes=0,
        shares_labels=True,
    )
    pictures = residual_blocks("model", {"All tasks": held}, view.tasks)
    note = "Each point is a training row, so share this page only as you would the data."
    return [scores_by_task(held, view.tasks), *pictures, Text(note, "note")]


def _features(view: Any) -> list[Block]:
    stress: list[Block] = []
    if view.feature_stress is not None:
        about = (
            "Each feature's share of a task's metric in %, per standard deviation. A metric stays "
            "near the Euclidean one where the rows say little, so even noise can keep an equal "
            f"share, {100 / len(view.feature_names):.2g}%."
        )
        shares = np.stack([view.feature_stress, 0 * view.feature_stress])
        stress = _feature_map(view, shares, about, "feature stress", "features", "share")
    if view.importance is None or not np.isfinite(view.importance).any():
        return stress
    about = (
        "By how many points the Brier score of held-out rows rises when a feature is shuffled "
        f"within its task, from rough refits. Blank: within {CLEAR} standard errors of no rise, so "
        "the model may not need the feature, or another stands in for it."
    )
    names = "feature importance", "important features", "rise"
    shuffled = _feature_map(view, view.importance, about, *names)
    return [*shuffled, *([Folded("The metrics' weights", stress)] if stress else [])]


def _feature_map(
    view: Any, found: np.ndarray, about: str, figure: str, table: str, column: str
) -> list[Block]:
    """Of values by task and feature, and their standard errors. The highest mean comes first."""
    (values, errors), names = found, np.array(view.feature_names)
    tasks, counted = view.tasks[: len(values)], np.isfinite(values).sum(axis=0)
    mean, mean_error = np.nanmean(values, axis=0), np.sqrt(np.nansum(errors**2, axis=0)) / counted
    overall, by_task = (
        np.where(v > CLEAR * e, 100 * v, np.nan) for v, e in ((mean, mean_error), (values, errors))
    )
    shown = np.lexsort((-mean, np.isnan(overall)))[:MOST_FEATURES]
    drawn, columns = by_task[:MOST_TASKS, shown].T, tasks[:MOST_TASKS]
    if len(tasks) > 1:
        drawn, columns = np.column_stack([overall[shown], drawn]), ["mean", *columns]

    def draw(canvas: Canvas) -> None:
        axes, limits = canvas.subplots(), (0, np.nan_to_num(drawn).max())
        axes.set_facecolor("#f5f7fa")
        drawing.heat_map(axes, drawn, names[shown].tolist(), columns, limits=limits)

    picture = svg(draw, 1.4 + 0.26 * len(shown), min(drawing.WIDTH, 2 + 0.6 * len(columns)))
    leading = [
        ", ".join(f"{names[at]} ({own[at]:.1f})" for at in np.argsort(-own)[:5] if own[at] > 0)
        for own in by_task
    ]
    data = {"task": np.repeat(tasks, len(names)), "feature": np.tile(names, len(tasks))}
    data |= {column: values.ravel()} | ({"standard_error": errors.ravel()} if errors.any() else {})
    caption = (
        f"{about} Shown: {len(shown)} of {len(names)} features, "
        f"{len(tasks[:MOST_TASKS])} of {len(view.tasks)} tasks."
    )
    return [
        Figure(figure, caption, picture),
        Table(
            table,
            "The leading features of each task. The CSV has every feature.",
            pd.DataFrame({"Task": tasks, "Features": [text or "none clearly" for text in leading]}),
            data=pd.DataFrame(data),
        ),
    ]


def _before_and_after(view: Any) -> list[Block]:
    if view.row_labels is None or view.embedded is None or not len(view.rows):
        return []
    tasks = [task for task in view.tasks if (view.row_tasks == task).any()]
    starts = range(0, len(tasks), TASKS_PER_PICTURE)[:MOST_PICTURES]
    first, *others = (_picture(view, tasks[at : at + TASKS_PER_PICTURE]) for at in starts)
    note = Text(
        "Each point is a training row, so share this page only as you would the data.", "note"
    )
    return [first, *([Folded("More tasks", others)] if others else []), note]


def _picture(view: Any, tasks: list[str]) -> Figure:
    def draw(canvas: Canvas) -> None:
        grid = canvas.subplots(2, len(tasks), squeeze=False)
        handles: dict[str, Any] = {}
        for column, task in enumerate(tasks):
            rows = np.flatnonzero(view.row_tasks == task)
            rows = np.random.default_rng(0).permutation(rows)[:MOST_POINTS]
            for axes, points in zip(grid[:, column], (view.rows, view.embedded), strict=True):
                handles |= _scatter(axes, _plane(points[rows]), view.row_labels[rows], view.classes)
            grid[0, column].set_title(label(task, 22))
        grid[0, 0].set_ylabel("before")
        grid[1, 0].set_ylabel("after")
        names = [name for name in view.classes if name in handles]
        if len(names) <= 30:
            legend = [handles[name] for name in names], [label(name, 20) for name in names]
            canvas.legend(*legend, loc="outside right center", ncols=-(-len(names) // 15))

    return Figure(
        "before and after",
        "Each task's training rows on their two leading principal components, before and after the "
        "learned map. Training rows look better separated than new rows will.",
        svg(draw, 4.8, min(drawing.WIDTH, 3.5 + 2.4 * len(tasks))),
    )


def _plane(points: np.ndarray) -> np.ndarray:
    left, lengths, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return np.pad(left * lengths, ((0, 0), (0, 1)))[:, :2]


def _scatter(axes: Axes, plane: np.ndarray, labels: np.ndarray, classes: list[str]) -> dict:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=drawing.LINE)
    handles = {}
    for at, name in enumerate(classes):
        if (labels == name).any():
            colour, marker = PALETTE[at % len(PALETTE)], MARKERS[at // len(PALETTE) % len(MARKERS)]
            (handles[name],) = axes.plot(
                *plane[labels == name].T, marker, color=colour, ms=4, mew=0, alpha=0.8
            )
    return handles


def _geometry(view: Any) -> list[Block]:
    if view.metrics is None or view.common_metric is None or len(view.tasks) < 2:
        return []
    rows = getattr(view.estimator, "train_rows_", np.empty((0, 0)))
    table = []
    for at, (task, metric) in enumerate(zip(view.tasks, view.metrics, strict=True)):
        own = rows[view.estimator.train_tasks_ == at] if len(rows) else rows
        points = own if len(own) > 2 else None
        others = view.common_metric, np.eye(len(metric))
        agreement = [
            geometry_preserving_probability(metric, B, points, max_pairs=5000) for B in others
        ]
        table.append((task, *(f"{value:.3f}" for value in agreement)))
    caption = (
        "The probability that a task's metric and another agree on which of two pairs of points is "
        "closer. The points are the task's training rows, or Gaussian if the model holds none."
    )
    columns = ["Task", "With the common metric", "With the Euclidean metric"]
    return [Table("geometry", caption, pd.DataFrame(table, columns=columns))]


def _task_covariance(view: Any) -> list[Block]:
    covariance = getattr(view.estimator, "task_covariance_", None)
    if covariance is None:
        return []
    tasks = view.tasks[: len(covariance)]
    reach = float(np.abs(covariance).max())
    side = min(9.0, 2.5 + 0.55 * len(tasks))

    def draw(canvas: Canvas) -> None:
        drawing.heat_map(
            canvas.subplots(),
            covariance,
            tasks,
            tasks,
            limits=(-reach, reach),
            colours="RdBu",
            digits=3,
        )

    caption = "The learned covariance between the tasks' metrics. Its trace is 1."
    frame = pd.DataFrame(covariance, index=tasks, columns=tasks)
    frame = frame.reset_index(names="Task", allow_duplicates=True)
    numbers = Table("task covariance table", caption, frame.map(setting), data=frame)
    return [
        Figure("task covariance", caption, svg(draw, side, side + 1.5)),
        Folded("Values", [numbers]),
    ]


def _tuning(view: Any) -> list[Block]:
    results = getattr(view.estimator, "cv_results_", None)
    if not results or np.isfinite(results["mean_test_score"]).sum() < 2:
        return []
    if hasattr(view.estimator, "best_params_"):
        return [_steps(view.estimator)]
    points = pd.DataFrame({key: results[key] for key in ("gamma0", "gamma", "mean_test_score")})
    scores = points.pivot_table("mean_test_score", "gamma0", "gamma")

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        down, across = ([setting(value) for value in axis] for axis in scores.axes)
        drawing.heat_map(axes, scores.to_numpy(), down, across, digits=3)
        axes.set(xlabel="gamma", ylabel="gamma0")

    chosen = f"gamma {view.estimator.gamma_:.3g} and gamma0 {view.estimator.gamma0_:.3g}"
    caption = f"The cross-validated score. Darker is better. The model uses {chosen}."
    return [Figure("tuning", caption, svg(draw, 1.2 + 0.4 * len(scores), 7.5))]


def _steps(estimator: Any) -> Table:
    data = pd.DataFrame(estimator.cv_results_).rename(columns={"mean_test_score": "score"})
    data = data.sort_values("score", ascending=False, kind="stable")
    frame = data[:MOST_STEPS].astype(str).assign(score=data["score"].map("{:.3f}".format))
    caption = (
        f"The best settings by {estimator.scoring_} on held-out rows; the CSV has all {len(data)}. "
        "The model uses the first, whose score is optimistic, since it was chosen by it."
    )
    return Table("tuning", caption, frame, data=data)


def _convergence(view: Any) -> list[Block]:
    history = view.history or {}
    if not len(history.get("objective", ())):
        return []
    rounds = np.arange(1, len(history["objective"]) + 1)
    certified = np.isfinite(history.get("gap", np.nan)).any()

    def draw(canvas: Canvas) -> None:
        objective, *gap = drawing.panels(canvas, 1 + certified, 1 + certified)
        objective.plot(rounds, history["objective"], ".-", color=PALETTE[0], label="objective")
        if certified:
            objective.plot(
                rounds, history["lower_bound"], ".-", color=PALETTE[1], label="lower bound"
            )
            gap[0].plot(rounds, np.maximum(history["gap"], 1e-12), ".-", color=PALETTE[0])
            gap[0].set_title("Relative duality gap")
            drawing.log_scale(gap[0])
            drawing.round_axis(gap[0])
        drawing.round_axis(objective)
        objective.set_title("Objective")
        objective.legend()

    caption = "The global optimum lies between the objective and the proven lower bound."
    caption = caption if certified else "This model has no proof of how near the optimum it is."
    return [Figure("convergence", caption, svg(draw, 3, 5 + 4.5 * certified))]
