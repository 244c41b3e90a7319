"""The report of the toy benchmark: the multi-task paper's Figs. 3 and 4, redrawn."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from scipy.special import kl_div

from mtml.experiments.statistics import mean_interval
from mtml.numerics.linalg import square_root
from mtml_flows.report.drawing import INK, PALETTE, SOFT, svg
from mtml_flows.report.page import Figure, Page, Section, Table, Text
from mtml_storage.store.whole import read_store

Arrays = dict[str, np.ndarray]
_METRICS = ("B", "A1", "A2")
_STAGES = ("Original data", "Single task", "Transfer: von Neumann", "Transfer: Frobenius")
_CLASS_COLOURS = (PALETTE[1], PALETTE[2])
_OWN_COLOUR = PALETTE[4]
# Each measure's title, and the values that the paper prints for A1 and A2.
_PAPER = {
    "frobenius": ("Squared Frobenius norm", "0.1225, 0.0900"),
    "von_neumann": ("von Neumann divergence", "0.0213, 0.1167"),
    "probability": ("Geometry preserving probability, Gaussian", ""),
    "probability_sample": ("The same, on 50 points", "0.990, 0.936"),
    "geometry_error": ("E(A, B), as a mean angle", ""),
}


def toy_page(store: str | Path) -> Page:
    """Both figures, each with its numbers."""
    arrays = read_store(store, "toy").arrays
    scales, transfer = toy_tables(arrays)
    impostors = _impostors(arrays)
    as_in_paper = (impostors[..., 2] == 0).all(axis=1) & (impostors[..., 3] > 0).all(axis=1)
    draw = int(as_in_paper.argmax())
    scales_caption = (
        "Fig. 3. Above: the same 50 points as each metric sees them, with B's view as rings. "
        "Below: contours of the two divergences between scale vectors, through A1 and A2."
    )
    transfer_caption = (
        f"Fig. 4, draw {draw}. The dashed line is the distance of the target (a triangle) "
        "plus the margin. "
        "Squares are impostors, inside it. Outlined points are training rows."
    )
    scales_text = (
        "A1 changes B's large scale by 0.35, and A2 its small one by 0.30. The Frobenius norm "
        "calls A2 the nearer. The von Neumann divergence calls A1 the nearer, and A1 does keep "
        "more of B's geometry."
    )
    transfer_text = (
        "Each task has a single training row of one class, and borrows from the other task: "
        "it takes the metric nearest to the other's that meets its own constraints (equation 18)."
    )
    honesty = (
        "The paper gives no coordinates, so this layout was picked to let the effect appear. Its "
        "outcome, no impostor under von Neumann and some under Frobenius in both tasks, occurs in "
        f"{as_in_paper.sum()} of {len(as_in_paper)} random draws. The figure shows the first."
    )
    scales_figure = Figure("figure 3", scales_caption, svg(lambda c: _scales(c, arrays), 6.2))
    transfer_svg = svg(lambda canvas: _transfer(canvas, arrays, draw), 6)
    transfer_figure = Figure("figure 4", transfer_caption, transfer_svg)
    sections = [
        Section("Which metric is nearer?", [Text(scales_text, "lead"), scales_figure, scales]),
        Section(
            "Transfer between two tasks",
            [Text(transfer_text, "lead"), transfer_figure, transfer, Text(honesty, "note")],
        ),
    ]
    return Page(
        "toy", "Figs. 3 and 4 of “Geometry preserving multi-task metric learning”", sections
    )


def toy_tables(arrays: Arrays) -> tuple[Table, Table]:
    """The numbers behind Fig. 3, and behind Fig. 4."""
    measures = [
        (_PAPER[name][0], *(f"{value:.4f}" for value in values), _PAPER[name][1])
        for name, values in zip(arrays["scales/measure"], arrays["scales/measures"].T, strict=True)
    ]
    impostors = _impostors(arrays).sum(axis=1).T
    counts = [
        (stage, "{:.2f} ± {:.2f}".format(*mean_interval(found)), f"{np.sum(found == 0)}")
        for stage, found in zip(_STAGES, impostors, strict=True)
    ]
    return (
        Table(
            "figure 3 table",
            "How far A1 and A2 are from B.",
            pd.DataFrame(measures, columns=["Measure", "A1", "A2", "In the paper"]),
        ),
        Table(
            "figure 4 table",
            f"Impostors in both tasks over {impostors.shape[1]} draws, with the 95% interval.",
            pd.DataFrame(counts, columns=["Metric", "Impostors", "Draws without any"]),
        ),
    )


def _impostors(arrays: Arrays) -> np.ndarray:
    """Counts by draw, task and stage."""
    return arrays["transfer/is_impostor"].sum(axis=(-2, -1))


def _scales(canvas: Canvas, arrays: Arrays) -> None:
    layout = canvas.add_gridspec(2, 1, height_ratios=(1, 1.25))
    above, below = canvas.add_subfigure(layout[0]), canvas.add_subfigure(layout[1])
    points, metrics = arrays["scales/points"], arrays["scales/metrics"]
    scales = np.diagonal(metrics, axis1=1, axis2=2)
    views = above.subplots(1, 3, sharex=True, sharey=True)
    for axes, name, metric, colour in zip(views, _METRICS, metrics, PALETTE, strict=False):
        axes.plot(*(points @ square_root(metrics[0])).T, "o", ms=6, mfc="none", mec=SOFT, mew=0.5)
        axes.plot(*(points @ square_root(metric)).T, "o", ms=3.5, color=colour)
        axes.set_aspect("equal")
        axes.set_title(f"{name} = diag({metric[0, 0]:g}, {metric[1, 1]:g})")
    grid = np.stack(np.meshgrid(np.linspace(1.9, 4.1, 150), np.linspace(0.01, 1.1, 100)), axis=-1)
    divergences = {
        "Squared distance (Frobenius)": lambda a: np.sum((a - scales[0]) ** 2, axis=-1),
        "Kullback-Leibler (von Neumann)": lambda a: kl_div(a, scales[0]).sum(axis=-1),
    }
    for axes, (title, divergence) in zip(below.subplots(1, 2), divergences.items(), strict=True):
        for name, scale, colour in zip(_METRICS, scales, PALETTE, strict=False):
            if name != "B":
                axes.contour(*grid.T, divergence(grid).T, [divergence(scale)], colors=colour)
            axes.plot(*scale, "o", color=colour)
            axes.annotate(name, scale, xytext=(5, 5), textcoords="offset points")
        axes.set(title=title, xlabel="first scale", ylabel="second scale", aspect="equal")


def _transfer(canvas: Canvas, arrays: Arrays, draw: int) -> None:
    grid = canvas.subplots(2, len(_STAGES), sharex=True, sharey=True)
    for (task, stage), axes in np.ndenumerate(grid):
        target = arrays["transfer/targets"][task]
        is_impostor = arrays["transfer/is_impostor"][draw, task, stage]
        _perimeter(axes, arrays["transfer/metrics"][draw, task, stage], target)
        for label, colour in enumerate(_CLASS_COLOURS):
            points = arrays["transfer/points"][draw, task, label]
            edges = np.where(arrays["transfer/is_training"][draw, task, label], INK, "none")
            for marker, chosen in (("s", is_impostor[label]), ("o", ~is_impostor[label])):
                edge = edges[chosen].tolist() or "none"
                axes.scatter(*points[chosen].T, 14, colour, marker=marker, edgecolors=edge, lw=0.7)
        axes.plot(0, 0, "o", *target, "^", color=_OWN_COLOUR, mec=INK, ms=7)
        axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal", xticks=[], yticks=[])
        axes.set_title(f"({'abcdefgh'[4 * task + stage]}) {_STAGES[stage]}")
        axes.set_xlabel(f"task {task + 1}; impostors: {is_impostor.sum()}")


def _perimeter(axes: Axes, metric: np.ndarray, target: np.ndarray) -> None:
    angles = np.linspace(0, 2 * np.pi, 361)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    scales = np.maximum(np.sum(directions @ metric * directions, axis=1), 1e-3)
    outline = directions.T * np.sqrt((target @ metric @ target + 1) / scales)
    axes.fill(*outline, facecolor=_OWN_COLOUR, alpha=0.12, lw=0)
    axes.plot(*outline, "--", color=SOFT, lw=1)
