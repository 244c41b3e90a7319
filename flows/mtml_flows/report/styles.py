"""How each method of a run looks: no two alike, and the same in every figure."""

from collections.abc import Iterator
from colorsys import hls_to_rgb
from itertools import chain, count
from typing import Any

import numpy as np
from matplotlib.colors import to_hex, to_rgb

from mtml_flows.report.drawing import MARKERS, PALETTE, SOFT
from mtml_flows.report.results import Results

# These keep their colours from one report to the next.
_USUAL = {"euclidean": SOFT, "auto": PALETTE[7]} | dict(
    zip(("von_neumann", "frobenius", "mtlmnn", "unique_task", "single_task"), PALETTE, strict=False)
)
DOT: dict[str, Any] = {"markersize": 7, "linestyle": ""}
_GOLDEN = 0.618


def style(results: Results, method: str, **changes: Any) -> dict[str, Any]:
    """A pooled variant is its method in a lighter shade, dashed and with hollow markers."""
    described = results.describe(method)
    keys = list(dict.fromkeys(results.describe(name).fit_key for name in results.method_order))
    taken = {_USUAL[key] for key in keys if key in _USUAL}
    spare = (colour for colour in chain(PALETTE, _further_colours()) if colour not in taken)
    colour = {key: _USUAL.get(key) or next(spare) for key in keys}[described.fit_key]
    look = {"marker": MARKERS[keys.index(described.fit_key) % len(MARKERS)], "markersize": 4.5}
    if not described.pooled:
        return look | {"color": colour, "linestyle": "-"} | changes
    lighter = to_hex(tuple(0.3 + 0.7 * np.array(to_rgb(colour))))
    return look | {"color": lighter, "linestyle": "--", "markerfacecolor": "white"} | changes


def _further_colours() -> Iterator[str]:
    return (
        to_hex(hls_to_rgb((0.47 + turn * _GOLDEN) % 1, 0.3 + turn % 2 / 4, 0.7)) for turn in count()
    )
