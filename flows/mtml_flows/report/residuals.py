"""What predictions of a number show: predicted against observed, and the residuals."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from mtml.selection.held_out import HeldOut
from mtml.selection.scores import USUAL_FOR_NUMBERS, score_tasks
from mtml_flows.report import drawing
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Block, Figure, Folded, Table

MOST_POINTS, MOST_PANELS, COLUMNS = 400, 12, 4


def residual_blocks(name: str, by_method: dict[str, HeldOut], tasks: Sequence[str]) -> list[Block]:
    """Both pictures for each method, and then for each task under the first method."""
    blocks: list[Block] = [*_figures(name, "", by_method)]
    (method, held), *_ = by_method.items()
    if len(tasks) > 1:
        by_task = {tasks[task]: part for task, part in held.by_task()}
        blocks.append(Folded("By task", _figures(f"{name} by task", f"{method}. ", by_task)))
    return blocks


def scores_by_task(held: HeldOut, tasks: Sequence[str]) -> Table:
    """RMSE, MAE and R² of one set of predictions."""
    scores, _ = score_tasks(USUAL_FOR_NUMBERS, held, len(tasks))
    data = pd.DataFrame({"task": tasks, "rows": np.bincount(held.tasks, minlength=len(tasks))})
    shown = {"Task": data["task"], "Rows": data["rows"]}
    shown |= {Measure(name).heading: map(Measure(name).text, scores[name]) for name in scores}
    frame = pd.DataFrame({heading: list(cells) for heading, cells in shown.items()})
    return Table("scores by task", "On held-out rows.", frame, data=data.assign(**scores))


def _figures(name: str, lead: str, parts: dict[str, HeldOut]) -> list[Figure]:
    shown = dict(list(parts.items())[:MOST_PANELS])
    columns = min(len(shown), COLUMNS)
    limits = f" A panel has at most {MOST_POINTS} rows."
    if len(shown) < len(parts):
        limits += f" Shown: {len(shown)} of {len(parts):,}."

    def picture(*, of_residuals: bool) -> drawing.Svg:
        def draw(canvas: Canvas) -> None:
            all_axes = drawing.panels(canvas, len(shown), columns)
            for axes, (title, held) in zip(all_axes, shown.items(), strict=True):
                _scatter(axes, held, of_residuals=of_residuals)
                axes.set_title(drawing.label(title, 26))

        return drawing.svg(draw, 0.2 + 2.4 * -(-len(shown) // columns), 0.4 + 2.5 * columns)

    return [
        Figure(
            f"{name} predicted against observed",
            f"{lead}Predicted against observed, on held-out rows. Perfect predictions would lie on "
            f"the line.{limits}",
            picture(of_residuals=False),
        ),
        Figure(
            f"{name} residuals",
            f"{lead}Residuals, observed less predicted. A bend shows a bias, and a funnel an error "
            f"that grows with the prediction.{limits}",
            picture(of_residuals=True),
        ),
    ]


def _scatter(axes: Axes, held: HeldOut, *, of_residuals: bool) -> None:
    rows = np.random.default_rng(0).permutation(len(held.labels))[:MOST_POINTS]
    observed, predicted = held.labels[rows], held.predicted[rows]
    dots = partial(axes.plot, color=drawing.PALETTE[0], markersize=3, markeredgewidth=0, alpha=0.5)
    if of_residuals:
        dots(predicted, observed - predicted, "o")
        axes.axhline(0, color=drawing.SOFT, linewidth=1)
        axes.set(xlabel="predicted", ylabel="residual")
    else:
        dots(observed, predicted, "o")
        ends = [observed.min(), observed.max()]
        axes.plot(ends, ends, color=drawing.SOFT, linewidth=1)
        axes.set(xlabel="observed", ylabel="predicted")
