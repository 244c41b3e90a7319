"""How each method looks. That follows from its name alone, so it is the same in every report."""

import zlib
from colorsys import hls_to_rgb
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from mtml.experiments.method import Method
from mtml_flows.report.drawing import MARKERS, PALETTE, SOFT
from mtml_flows.report.results import Results

# The methods that are most often compared have the colours that are easiest to tell apart.
_USUAL = (
    *("von_neumann", "frobenius", "mtlmnn", "unique_task", "single_task"),
    *("logistic", "lda", "auto", "forest", "svm"),
)
DOT: dict[str, Any] = {"markersize": 7, "linestyle": ""}


def style(results: Results, method: str, **changes: Any) -> dict[str, Any]:
    """A pooled variant is its method in a lighter shade, dashed and with hollow markers."""
    described = results.describe(method)
    colour, marker = _colour_and_marker(described)
    look = {"marker": marker, "markersize": 4.5}
    if not described.pooled:
        return look | {"color": colour, "linestyle": "-"} | changes
    lighter = to_hex(tuple(0.3 + 0.7 * np.array(to_rgb(colour))))
    return look | {"color": lighter, "linestyle": "--", "markerfacecolor": "white"} | changes


def _colour_and_marker(method: Method) -> tuple[str, str]:
    name = method.fit_key
    if method.family != "own" and name in _USUAL:
        return PALETTE[_USUAL.index(name)], MARKERS[_USUAL.index(name)]
    # Two names may get colours that are close, and then their markers tell them apart.
    hue, lightness, saturation, shape = zlib.crc32(name.encode(errors="replace")).to_bytes(4)
    colour = hls_to_rgb(hue / 256, 0.28 + 0.24 * lightness / 256, 0.6 + 0.35 * saturation / 256)
    return SOFT if name == "euclidean" else to_hex(colour), MARKERS[shape % len(MARKERS)]
