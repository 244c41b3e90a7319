"""One look for all figures, and the plots that several reports share."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from mtml_flows.report.formats import one_line

WIDTH = 10.6
INK, SOFT, LINE = "#1c2430", "#566170", "#dfe3e9"
# It begins with Okabe and Ito's, for readers who are colour-blind, and has one blue.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#7b3294", "#8c6d31", "#b2182b", "#7f8a19", "#111111"),
)
MARKERS = "osD^vP<>X*"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Many journals refuse the default, Type 3.
    "svg.hashsalt": "mtml",
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": SOFT,
    "axes.edgecolor": SOFT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": LINE,
    "xtick.color": SOFT,
    "ytick.color": SOFT,
    "legend.frameon": False,
}


class Svg(str):
    """An SVG document, which keeps its canvas so that it can be written as PDF too."""

    canvas: Canvas

    def pdf(self) -> bytes:
        buffer = io.BytesIO()
        with _house_style():
            self.canvas.savefig(buffer, format="pdf", metadata={"CreationDate": None})
        return buffer.getvalue()


@contextmanager
def _house_style() -> Iterator[None]:
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        # In SVG text stays text, so the reader's fonts supply what Matplotlib's lacks.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def svg(draw: Callable[[Canvas], Any], height: float, width: float = WIDTH) -> Svg:
    """Call `draw` on a new canvas of that many inches, and return it as SVG."""
    with _house_style():
        canvas = Canvas(figsize=(width, height), layout="constrained")
        draw(canvas)
        buffer = io.StringIO()
        canvas.savefig(buffer, format="svg")
    document = buffer.getvalue()
    document = re.sub(r"<metadata>.*?</metadata>\s*", "", document, count=1, flags=re.DOTALL)
    # Groups have the same ids in every figure, and ids must be unique in a page.
    document = re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])
    picture = Svg(re.sub(r"\n\s+", "\n", document))
    picture.canvas = canvas
    return picture


def label(text: Any, most: int = 34) -> str:
    """A user's text, short enough for an axis. Similar names often differ only at the end."""
    line = one_line(text)
    return line if len(line) <= most else f"{line[: most - 9]}…{line[-8:]}"


def panels(canvas: Canvas, count: int, columns: int, **sharing: Any) -> list[Axes]:
    """That many axes, in rows of `columns`."""
    axes = canvas.subplots(-(-count // columns), columns, squeeze=False, **sharing).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def log_scale(axes: Axes, which: str = "y") -> None:
    """A logarithmic axis over whole decades, with labels that need no typesetting."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
    low, high = np.log10(axis.get_view_interval())
    getattr(axes, f"set_{which}lim")(10 ** np.floor(low), 10 ** np.ceil(high), auto=None)


def round_axis(axes: Axes) -> None:
    """A solver's rounds across."""
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.set_xlabel("round")
    axes.grid(axis="y")


def heat_map(
    axes: Axes,
    values: np.ndarray,
    rows: Sequence[Any],
    columns: Sequence[Any],
    *,
    limits: tuple[float, float] | None = None,
    colours: str = "Blues",
    digits: int = 1,
    best: Callable[[np.ndarray], Any] | None = None,
) -> None:
    """A coloured table, with the numbers written in where there is room, and the `best` boxed."""
    low, high = limits or (np.nanmin(values), np.nanmax(values))
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(values), cmap=colours, vmin=low, vmax=max(high, low + 1e-9)
    )
    for axis, names in ((axes.yaxis, rows), (axes.xaxis, columns)):
        shown = range(0, len(names), -(-len(names) // 40))
        axis.set_ticks([at + 0.5 for at in shown], [label(names[at], 24) for at in shown])
    axes.invert_yaxis()
    axes.tick_params(length=0, labelsize=8)
    axes.spines[:].set_visible(False)
    inches = axes.bbox.width / axes.figure.dpi
    if len(columns) * max(len(label(name, 24)) for name in columns) > 14 * inches:
        axes.tick_params(axis="x", labelrotation=90)
    if values.shape[1] <= 12:
        for row, column in np.argwhere(np.isfinite(values)):
            red, green, blue, _ = mesh.cmap(mesh.norm(values[row, column]))
            colour = "white" if 0.3 * red + 0.6 * green + 0.1 * blue < 0.5 else INK
            text = f"{values[row, column]:z.{digits}f}"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8, color=colour)
    if best:
        row, column = np.unravel_index(best(values), values.shape)
        box = mpl.patches.Rectangle((float(column), float(row)), 1, 1, fill=False, clip_on=False)
        axes.add_patch(box).set(edgecolor=PALETTE[1], linewidth=2)


def dots_by_task(
    axes: Axes,
    tasks: Sequence[str],
    series: Mapping[str, tuple[np.ndarray, np.ndarray]],
    styles: Mapping[str, Mapping[str, Any]],
) -> None:
    """For each named series, a dot with its interval on each task's line."""
    offsets = np.linspace(-0.3, 0.3, len(series) + 2)[1:-1]
    handles = [
        axes.errorbar(
            means, np.arange(len(tasks)) + offset, xerr=widths, **{**styles[name], "linestyle": ""}
        )
        for offset, (name, (means, widths)) in zip(offsets, series.items(), strict=True)
    ]
    axes.set_yticks(range(len(tasks)), [label(task) for task in tasks])
    axes.set_ylim(len(tasks) - 0.5, -0.5)
    axes.grid(axis="x")
    if len(series) > 1:
        axes.legend(handles, list(series), loc="upper left", bbox_to_anchor=(1, 1))
