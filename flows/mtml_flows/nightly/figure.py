"""One method's error and time over the nights, side by side, with a mark at each step."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from mtml_flows.nightly.nights import Series
from mtml_flows.nightly.steps import ERROR, TIME, Step, Trend
from mtml_flows.report import drawing

_HEIGHT = 2.3
_DATES_SHOWN = 4
_MOST_NIGHTS_WITH_DOTS = 60
# A label stands upright, and takes about this share of a panel's width.
_LABEL_WIDTH = 0.03
_STEP_COLOUR = "#b2182b"


def trend_svg(trend: Trend, title: str, lines: Sequence[Series]) -> drawing.Svg:
    """`lines` are one method's sizes."""

    def draw(canvas: Canvas) -> None:
        # Fixed margins keep a page of many figures quick, and their nights aligned.
        canvas.set_layout_engine(None)
        canvas.subplots_adjust(left=0.06, right=0.83, bottom=0.13, top=0.87, wspace=0.2)
        left, right = canvas.subplots(1, 2)
        _panel(left, trend, lines, ERROR)
        _panel(right, trend, lines, TIME)
        error = "test RMSE" if lines[0].is_regression else "test error in %"
        left.set_title(f"{drawing.label(title, 30)}: {error}")
        right.set_title("CPU seconds of a cell")
        right.legend(loc="upper left", bbox_to_anchor=(1.02, 1), fontsize=8)

    return drawing.svg(draw, _HEIGHT)


def _panel(axes: Axes, trend: Trend, lines: Sequence[Series], measure: str) -> None:
    nights = len(trend.nights)
    scale = 100 if measure == ERROR and not lines[0].is_regression else 1
    values = np.array([scale * trend.values(series, measure) for series in lines])
    for at, series in enumerate(lines):
        present = np.flatnonzero(np.isfinite(values[at]))
        marker = "o" if len(present) <= _MOST_NIGHTS_WITH_DOTS else ""
        colour = drawing.PALETTE[at % len(drawing.PALETTE)]
        style: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 3}
        axes.plot(present, values[at, present], label=series.size, linewidth=1.1, **style)
    known = values[np.isfinite(values)]
    if not len(known):
        axes.set_yticks([])
        axes.text(0.5, 0.5, "not recorded", ha="center", transform=axes.transAxes)
    elif measure == ERROR:
        least = 0.01 * (known.max() or 1) if lines[0].is_regression else 0.5
        margin = max(least, 0.1 * np.ptp(known))
        axes.set_ylim(max(known.min() - margin, -0.05 * margin), known.max() + margin)
    elif known.max() > 30 * known.min() > 0:
        drawing.log_scale(axes)
    else:
        axes.set_ylim(0, 1.15 * max(known.max(), 1e-3))
    shown = np.unique(np.linspace(0, nights - 1, _DATES_SHOWN).round().astype(int))
    axes.set_xticks(shown, [trend.nights[at].date for at in shown], fontsize=8)
    axes.set_xlim(-0.5 - 0.02 * nights, nights - 0.5 + 0.02 * nights)
    axes.grid(axis="y")
    _mark(axes, [s for s in trend.steps if s.series in lines and s.measure == measure], nights)


def _mark(axes: Axes, steps: Sequence[Step], nights: int) -> None:
    kinds: dict[int, list[str]] = defaultdict(list)
    for step in steps:
        kinds[step.night] += [change.kind for change in step.changes]
    if not kinds:
        return
    across = axes.get_xaxis_transform()
    axes.vlines(list(kinds), 0, 1, _STEP_COLOUR, ":", linewidth=1, transform=across)
    labelled = np.inf
    for night in sorted(kinds, reverse=True):  # Where labels would overlap, the latest is kept.
        if labelled - night >= _LABEL_WIDTH * nights:
            labelled = night
            axes.annotate(
                drawing.label(", ".join(dict.fromkeys(kinds[night])) or "no change", 26),
                (night, 0.98),
                xycoords=across,
                xytext=(-2, 0),
                textcoords="offset points",
                ha="right",
                va="top",
                rotation=90,
                size=8,
                color=_STEP_COLOUR,
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
            )
