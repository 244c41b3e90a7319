"""The part of a model's report that shows what each decision of `mtml predict` costs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from mtml.decisions.cutoffs import cutoff, rows_needed, sensitivity_cutoff
from mtml.decisions.rates import flag_rates, set_rates
from mtml.decisions.typicality import Typicality
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml_flows.report import drawing
from mtml_flows.report.drawing import PALETTE, label, svg
from mtml_flows.report.page import Block, Figure, Row, Text

#: The coverages and sensitivities that are drawn, as far as the held-out rows allow.
SHARES = np.arange(50, 100) / 100
MOST_CLASSES = 6
MOST_REJECTED = 0.25
_HEIGHT, _WIDTH = 3.0, 4.6


def trade_offs(view: Any) -> list[Block]:
    """A picture for each decision that the model can make."""
    held_out = getattr(getattr(view.estimator, "rule_", None), "held_out", None)
    figures: list[Block] = []
    if held_out is not None:
        figures += [*_coverage(held_out), *_sensitivity(held_out, view.classes)]
    if (typicality := getattr(view.estimator, "typicality_", None)) is not None:
        figures += _rejection(typicality)
    note = Text(
        "These are counted on the rows that the fit held out. The same rows chose the members' "
        "weights, so they are estimates and not guarantees.",
        "note",
    )
    return [Row(figures), note] if figures else []


def _coverage(held_out: HeldOutProbabilities) -> list[Block]:
    of_truth = held_out.probability_of(held_out.labels)
    if len(shares := _allowed_shares(len(of_truth))) < 2:
        return []
    referred, errors = np.transpose([set_rates(held_out, cutoff(of_truth, s)) for s in shares])

    def draw(canvas: Canvas) -> None:
        axes = _axes(canvas, "--coverage", "coverage, %", "%")
        axes.plot(100 * shares, 100 * referred, color=PALETTE[0], label="rows referred")
        axes.plot(100 * shares, 100 * errors, color=PALETTE[1], label="error on the others")
        axes.legend()

    caption = (
        "A row is referred unless its set holds exactly one class. Below the model's accuracy, "
        "the referred sets are empty; above it, they hold several classes."
    )
    return [Figure("coverage", caption, svg(draw, _HEIGHT, _WIDTH))]


def _sensitivity(held_out: HeldOutProbabilities, classes: list[str]) -> list[Block]:
    sizes, curves = np.bincount(held_out.labels), {}
    for positive in np.argsort(-sizes, kind="stable")[:MOST_CLASSES].tolist():
        # The rows of a task that cannot have the class would flatter the specificity.
        rows = held_out[held_out.probability_of(positive) > 0]
        if len(shares := _allowed_shares(int(np.sum(rows.labels == positive)))) > 1:
            thresholds = [sensitivity_cutoff([rows], s, positive, positive) for s in shares]
            rates = [flag_rates(rows, positive, threshold) for threshold in thresholds]
            curves[classes[positive]] = 100 * shares, [100 * r.specificity.share for r in rates]
    if not curves:
        return []

    def draw(canvas: Canvas) -> None:
        axes = _axes(canvas, "--sensitivity", "sensitivity, %", "specificity, %")
        lines = [
            axes.plot(*curve, color=colour)[0]
            for curve, colour in zip(curves.values(), PALETTE, strict=False)
        ]
        axes.legend(lines, [label(name, 20) for name in curves], title="--positive")

    caption = "The more rows of a class are to be found, the more other rows are flagged too."
    if len(classes) > MOST_CLASSES:
        caption += f" Shown: the {len(curves)} largest of {len(classes):,} classes."
    return [Figure("sensitivity", caption, svg(draw, _HEIGHT, _WIDTH))]


def _rejection(typicality: Typicality) -> list[Block]:
    distances = np.sort(typicality.pooled)[::-1]
    shares = np.arange(1, len(distances) + 1) / (len(distances) + 1)
    if np.count_nonzero(is_shown := shares <= MOST_REJECTED) < 2:
        return []

    def draw(canvas: Canvas) -> None:
        axes = _axes(canvas, "--reject", "usual rows rejected, %", "distance (usual: 1)")
        axes.plot(100 * shares[is_shown], distances[is_shown], color=PALETTE[0])

    caption = (
        "A row is rejected if it lies above the curve, as measured from its task's nearest "
        "training rows. Catching strange rows that lie nearer costs more of the usual ones."
    )
    return [Figure("rejection", caption, svg(draw, _HEIGHT, _WIDTH))]


def _allowed_shares(n_rows: int) -> np.ndarray:
    return SHARES[[rows_needed(share) <= n_rows for share in SHARES]]


def _axes(canvas: Canvas, title: str, across: str, up: str) -> Axes:
    [axes] = drawing.panels(canvas, 1, 1)
    axes.set(title=title, xlabel=across, ylabel=up)
    axes.grid(axis="y")
    return axes
