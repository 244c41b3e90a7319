"""Each method's best settings, with the scores that chose them and the scores that they earn."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Table
from mtml_flows.report.results import Results, standings


def leaderboard(results: Results, top: int = 1) -> pd.DataFrame:
    """The `top` settings of each method and size, ranked by the score that chooses.

    `error`, `balanced_error` and the further scores are means over the repeats, on the rows that
    `scored_on` names. `half_width` is that of the 95% interval of the deciding `measure`, and
    `choosing_score` is that measure on the splits' test rows.
    """
    rows = [
        row
        for ratio in results.ratios
        for method in results.methods
        for row in _ranked_settings(results, method, ratio, top)
    ]
    return pd.DataFrame(rows)


def winner_tables(all_results: Sequence[Results], top: int = 1) -> list[Table]:
    """The leaderboard of each data set, for people to read."""
    return [_winner_table(results, top) for results in all_results]


def values_in_words(parameters: str) -> str:
    """A setting's JSON as in "gamma = 10, mu = 0.5"."""
    return ", ".join(f"{name} = {value}" for name, value in json.loads(parameters).items())


def _ranked_settings(
    results: Results, method: str, ratio: float, top: int
) -> Iterator[dict[str, Any]]:
    cells, measure = results.all_settings(method, ratio), results.grid_measure
    names = dict.fromkeys(["error", "balanced_error", *results.further_scores])
    for rank, standing in enumerate(standings(cells).head(top).itertuples(), start=1):
        alone = replace(results, cells=cells[cells["setting"] == standing.Index])
        yield {
            "dataset": results.dataset,
            "method": method,
            "ratio": ratio,
            "rank": rank,
            "parameters": alone.cells["parameters"].iloc[0],
            "repeats": standing.repeats,
            **{name: alone.scores(method, ratio, name).mean() for name in names},
            "measure": measure.name,
            "half_width": alone.interval(method, ratio, measure.name).half_width,
            "choosing_score": measure.loss(standing.loss),
            "scored_on": "rows set aside" if results.has_set_aside else "test rows",
        }


def _winner_table(results: Results, top: int) -> Table:
    data, measure = leaderboard(results, top), results.grid_measure
    shown = {
        "Method": data["method"].map(results.name),
        "Size": data["ratio"].map(results.size),
        "Rank": data["rank"],
        "Values": [values_in_words(text) or "none varied" for text in data["parameters"]],
        "Repeats": data["repeats"],
        "Chosen by": data["choosing_score"].map(measure.text),
        measure.heading: list(map(measure.text, data[measure.name], data["half_width"])),
    }
    for name in (name for name in results.further_scores if name != measure.name):
        shown[Measure(name).heading] = data[name].map(Measure(name).text)
    if top == 1:
        del shown["Rank"]
    caption = f"{results.title}: the best {'setting' if top == 1 else 'settings'} of each method"
    if results.has_set_aside:
        caption += f". {measure.heading} is measured on the rows set aside"
    else:
        del shown["Chosen by"]
    unit = ", in %" if measure.is_share else ""
    name = f"{results.dataset} {'winners' if top == 1 else 'leaderboard'}"
    return Table(name, f"{caption}{unit}.", pd.DataFrame(shown), data=data)
