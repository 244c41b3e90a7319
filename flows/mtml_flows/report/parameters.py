"""What the parameters of a sweep do: their importance, the error along each, a search's progress.

All of it is measured on the splits' test rows, which are the rows that choose.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from sklearn.ensemble import RandomForestRegressor

from mtml_flows.report import drawing, figures
from mtml_flows.report.drawing import svg
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Block, Figure, Table
from mtml_flows.report.results import Results, standings
from mtml_flows.report.styles import style
from mtml_storage.runs.schema import NO_DRAW, POSITION

MOST_POINTS = 1000  # In one panel. More would only swell the page.
MOST_LEVELS = 12
_COLUMNS = 3


@dataclass(frozen=True)
class Settings:
    """One method's settings, the winner first: a row of `values` and a loss for each."""

    method: str
    values: pd.DataFrame
    losses: np.ndarray
    is_drawn: bool

    @classmethod
    def of(cls, results: Results, method: str, ratio: float) -> "Settings | None":
        """None unless the method has several settings with a result."""
        cells = results.all_settings(method, ratio).dropna(subset="choosing_loss")
        order = standings(cells).index
        if len(order) < 2:
            return None
        by_repeat = cells.pivot_table("choosing_loss", "setting", "repeat").loc[order]
        # A search gives settings different repeats, so each is held against the winner on its own.
        winner = by_repeat.iloc[0]
        losses = (by_repeat - winner).mean(axis=1) + winner.mean()
        texts = cells.drop_duplicates("setting").set_index("setting")["parameters"].loc[order]
        values = pd.DataFrame([json.loads(text) for text in texts])[losses.notna().to_numpy()]
        varied = values.loc[:, values.astype(str).nunique() > 1]
        if varied.empty:
            return None
        return cls(method, varied, losses.dropna().to_numpy(), (cells["draw"] != NO_DRAW).any())

    @cached_property
    def importance(self) -> pd.Series:
        """Each parameter's share of what a random forest explains of the losses, largest first."""
        ranks = self.values.apply(lambda column: _sortable(column).rank(method="dense"))
        forest = RandomForestRegressor(64, min_samples_leaf=1 + len(ranks) // 30, random_state=0)
        shares = forest.fit(ranks.to_numpy(), self.losses).feature_importances_
        return pd.Series(shares, ranks.columns).sort_values(ascending=False, kind="stable")

    @cached_property
    def shown(self) -> np.ndarray:
        """The positions of the points to draw: the winner, and evenly from there to the last."""
        return np.unique(np.linspace(0, len(self.losses) - 1, MOST_POINTS).round().astype(int))


def parameter_blocks(results: Results, ratio: float) -> list[Block | None]:
    """The figures and the table of one data set at one size."""
    found = [each for name in results.methods if (each := Settings.of(results, name, ratio))]
    if not found:
        return []
    grids = [(s.method, s.values.assign(error=s.losses)) for s in found if not s.is_drawn]
    return [
        progress_figure(results, ratio),
        figures.grid_figure(results, ratio, grids),
        _points_figure(results, ratio, [each for each in found if each.is_drawn]),
        _importance_table(results, ratio, found),
        *(_profile_figure(results, ratio, each) for each in found),
    ]


def tuned_draws_figures(results: Results, ratio: float) -> Iterator[Figure]:
    """The validation result along each parameter, where tuning has drawn random settings."""
    for search in figures.tuning_searches(results, ratio):
        if search.is_drawn and search.points["error"].notna().sum() > 1:
            points = search.points.dropna(subset="error").sort_values("error", kind="stable")
            values, losses = points.drop(columns="error"), points["error"].to_numpy()
            settings = Settings(search.method, values, losses, is_drawn=True)
            yield _profile_figure(results, ratio, settings, search.measure)


def progress_figure(results: Results, ratio: float) -> Figure | None:
    """For each adaptive search, the result of its leader against the fits spent."""
    if POSITION not in results.cells:
        return None
    measure = results.grid_measure
    searched = {m: results.all_settings(m, ratio).dropna(subset=POSITION) for m in results.methods}
    curves = {m: leaders(cells, measure) for m, cells in searched.items() if len(cells)}
    if not curves:
        return None

    def draw(canvas: Canvas) -> None:
        all_axes = drawing.panels(canvas, 2 if results.has_set_aside else 1, 2, sharey=True)
        titles = {"choosing": "On the test rows, which choose", "reported": "On the rows set aside"}
        for axes, (column, title) in zip(all_axes, titles.items(), strict=False):
            for method, curve in curves.items():
                look = style(results, method, marker="", drawstyle="steps-post")
                name = drawing.label(results.name(method))
                axes.plot(curve["fits"], measure.scale * curve[column], label=name, **look)
            axes.set(title=title, xlabel="fits spent", xlim=(0, None))
            axes.grid(axis="y")
        all_axes[0].set_ylabel(measure.with_unit)
        figures.legend(all_axes[0])

    return Figure(
        f"{results.dataset} search {results.size(ratio)}",
        f"{results.where(ratio)}: the {measure.title} of the best setting so far, from when one "
        "has all its repeats.",
        svg(draw, 3.2 + 0.2 * len(curves), 8.5),
    )


def leaders(cells: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """After each number of `fits` of a search, the winner's `choosing` and `reported` result."""
    settings = cells.groupby("setting").agg(
        repeats=("repeat", "size"),
        fits=(POSITION, "max"),
        loss=("choosing_loss", "mean"),
        reported=(measure.name, "mean"),
    )
    complete = settings[settings["repeats"] == settings["repeats"].max()].round({"loss": 12})
    rows, best = [], (np.inf, "")
    for setting in complete.sort_values("fits").itertuples():
        if (setting.loss, setting.Index) < best:  # Ties fall as they do in `standings`.
            best = (setting.loss, setting.Index)
            rows.append((setting.fits + 1, measure.loss(setting.loss), setting.reported))
    if rows:
        rows.append((cells[POSITION].max() + 1, *rows[-1][1:]))
    return pd.DataFrame(rows, columns=["fits", "choosing", "reported"])


def _importance_table(results: Results, ratio: float, found: list[Settings]) -> Table:
    rows = [
        (each.method, name, share, each.values[name].iloc[0])
        for each in found
        for name, share in each.importance.items()
    ]
    data = pd.DataFrame(rows, columns=["method", "parameter", "importance", "winner"], dtype=object)
    shown = {
        "Method": data["method"].map(results.name),
        "Parameter": data["parameter"],
        "Importance in %": [f"{100 * share:.0f}" for share in data["importance"]],
        "Winning value": data["winner"].map(str),
    }
    return Table(
        f"{results.dataset} importance {results.size(ratio)}",
        f"{results.where(ratio)}: each parameter's share of the differences between the settings "
        "that were tried, as a random forest explains them.",
        pd.DataFrame(shown),
        data=data.astype({"importance": float, "winner": str}),
    )


def _profile_figure(
    results: Results, ratio: float, settings: Settings, tuned_by: Measure | None = None
) -> Figure:
    measure, names = tuned_by or results.grid_measure, list(settings.importance.index)
    scores, columns = measure.scale * measure.loss(settings.losses), min(len(names), _COLUMNS)
    what = measure.with_unit.replace("test", "validation") if tuned_by else measure.with_unit
    colour = style(results, settings.method)["color"]

    def draw(canvas: Canvas) -> None:
        all_axes = drawing.panels(canvas, len(names), columns, sharey=True)
        for axes, name in zip(all_axes, names, strict=True):
            places = _place_on_axis(axes, "x", settings.values[name])
            axes.plot(places[settings.shown], scores[settings.shown], ".", color=colour, alpha=0.4)
            axes.plot(*_medians(places, scores), color=colour, lw=1.5)
            _ring(axes, places[0], scores[0])
            axes.set_title(f"importance {100 * settings.importance[name]:.0f}%")
            axes.grid(axis="y")
        for axes in all_axes[::columns]:
            axes.set_ylabel(what)

    kind = "tuning" if tuned_by else "parameters"
    return Figure(
        f"{results.dataset} {kind} {settings.method} {results.size(ratio)}",
        f"{results.where(ratio)}, {results.name(settings.method)}: the {what} along each "
        "parameter. A dot is a setting, the line follows their median, and the best is ringed.",
        svg(draw, 2.6 * -(-len(names) // columns), 0.8 + 3.1 * columns),
    )


def _points_figure(results: Results, ratio: float, found: list[Settings]) -> Figure | None:
    found = [each for each in found if len(each.importance) > 1]
    if not found:
        return None
    measure, columns = results.grid_measure, min(len(found), 2)

    def draw(canvas: Canvas) -> None:
        for axes, each in zip(drawing.panels(canvas, len(found), columns), found, strict=True):
            first, second = each.importance.index[:2]
            across = _place_on_axis(axes, "x", each.values[first])
            up = _place_on_axis(axes, "y", each.values[second])
            scores, shown = measure.scale * measure.loss(each.losses), each.shown[::-1]
            colours = "viridis" if measure.sign < 0 else "viridis_r"
            dots = axes.scatter(across[shown], up[shown], c=scores[shown], s=22, cmap=colours)
            bar = canvas.colorbar(dots, ax=axes, label=measure.with_unit).solids
            assert bar is not None
            bar.set(rasterized=False, edgecolor="face")
            _ring(axes, across[0], up[0])
            axes.set_title(drawing.label(results.name(each.method)))

    return Figure(
        f"{results.dataset} draws {results.size(ratio)}",
        f"{results.where(ratio)}: the settings that were tried, by their two most important "
        "parameters. Darker is better, and the winner is ringed.",
        svg(draw, 3.6 * -(-len(found) // columns), 5 * columns),
    )


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf" and bool(values.notna().all())


def _sortable(values: pd.Series) -> pd.Series:
    return values if _is_numeric(values) else values.map(str)


def _place_on_axis(axes: Axes, which: str, values: pd.Series) -> np.ndarray:
    """Set up an axis for a parameter, and return where each of its values lies."""
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(drawing.label(values.name))
    if not _is_numeric(values):
        levels, places = np.unique(values.map(str).to_numpy(str), return_inverse=True)
        axis.set_ticks(range(len(levels)), [drawing.label(level, 14) for level in levels])
        return places
    low, high = values.min(), values.max()
    # Values that were spread evenly in their logarithms crowd at the low end.
    if low > 0 and high > 20 * low and values.median() < (low + high) / 4:
        axes.set(**{f"{which}lim": (low, high)})
        drawing.log_scale(axes, which)
    elif values.dtype.kind != "f":
        axis.get_major_locator().set_params(integer=True)
    return values.to_numpy(float)


def _medians(places: np.ndarray, scores: np.ndarray) -> tuple[Any, Any]:
    """At each value, or within a few equally filled ranges if there are many."""
    points = pd.DataFrame({"place": places, "score": scores})
    is_few = points["place"].nunique() <= MOST_LEVELS
    ranges = points["place"] if is_few else pd.qcut(places, 6, labels=False, duplicates="drop")
    medians = points.groupby(np.asarray(ranges)).median()
    return medians["place"], medians["score"]


def _ring(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", ms=11, mfc="none", mec=drawing.PALETTE[1], mew=2, clip_on=False)
