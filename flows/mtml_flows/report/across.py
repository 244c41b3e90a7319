"""Methods over several data sets: all their results, and at the smallest size ranks and ratios."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas
from scipy import stats

from mtml.experiments.statistics import mean_interval, nemenyi_distance, relative_deviations
from mtml_flows.report import drawing
from mtml_flows.report.formats import MISSING, number
from mtml_flows.report.measures import Measure
from mtml_flows.report.page import Figure, Table
from mtml_flows.report.results import Results
from mtml_flows.report.styles import DOT, style
from mtml_flows.report.tables import measures_of

_OVERALL = "Geometric mean"


def overview_table(all_results: Sequence[Results]) -> Table | None:
    """Data sets and sizes down, methods across."""
    if len(all_results) < 2:
        return None
    methods = list(dict.fromkeys(name for results in all_results for name in results.methods))
    rows, data, bold = list[list[str]](), [], set()
    for results in all_results:
        measure = Measure(results.measure)
        for ratio in results.ratios:
            found = {name: results.interval(name, ratio) for name in methods}
            if results.present(ratio):
                bold.add((len(rows), 1 + methods.index(results.best(ratio))))
            rows.append([results.where(ratio), *(measure.text(*each) for each in found.values())])
            data += [(results.dataset, ratio, name, measure.name, *found[name]) for name in found]
    return Table(
        "methods by data sets",
        f"The {measures_of(all_results)} of each method on each data set, with its 95% interval.",
        pd.DataFrame(rows, columns=["Data set", *map(all_results[0].name, methods)]),
        frozenset(bold),
        pd.DataFrame(data, columns=["dataset", "ratio", "method", "measure", "mean", "half_width"]),
        "the best of each row",
    )


def rank_figure(all_results: Sequence[Results]) -> Figure | None:
    """The mean rank of each method that has a result on every data set."""
    losses = pd.DataFrame([_losses(results) for results in all_results]).dropna(axis=1)
    if min(losses.shape) < 2:
        return None
    ranks = pd.DataFrame(stats.rankdata(losses.round(12), axis=1), columns=losses.columns)
    order, first = ranks.mean().sort_values(kind="stable"), all_results[0]
    distance = nemenyi_distance(*ranks.shape)

    def draw(canvas: Canvas) -> None:
        axes, spread = canvas.subplots(), np.linspace(-0.22, 0.22, len(ranks))
        for row, (name, mean) in enumerate(order.items()):
            look = style(first, name, **DOT)
            axes.plot(ranks[name], row + spread, ".", color=look["color"], alpha=0.35, ms=5)
            axes.errorbar(mean, row, xerr=distance / 2, lw=2, **look)
        axes.set_yticks(range(len(order)), [drawing.label(first.name(m)) for m in order.index])
        axes.set(xlabel="rank (1 is best)", xlim=(0.5, len(order) + 0.5))
        axes.set_xticks(range(1, len(order) + 1, -(-len(order) // 12)))
        axes.set_ylim(len(order) - 0.5, -0.5)
        axes.grid(axis="x")

    return Figure(
        "ranks",
        f"Each method's mean rank over {len(ranks)} data sets, and faintly its rank on each. Where "
        f"two bars do not overlap, the methods differ by Nemenyi's test at 5% (by {distance:.1f}).",
        drawing.svg(draw, 0.9 + 0.3 * len(order), 4.6),
    )


def ratio_tables(all_results: Sequence[Results]) -> list[Table]:
    """The reference's error and log loss, over those of the rival that turned out best."""
    if len(all_results) < 2 or len({results.reference for results in all_results}) > 1:
        return []
    tables = [
        _ratio_table(all_results, "error", _error, "rival", ""),
        _ratio_table(all_results, "log loss", _log_loss, "logistic regression", "logistic"),
        _ratio_table(all_results, "log loss", _log_loss, "rival", ""),
    ]
    return [table for table in tables if table]


def _ratio_table(
    all_results: Sequence[Results],
    loss: str,
    measure_of: Callable[[Results], str | None],
    rival: str,
    prefix: str,
) -> Table | None:
    rows, data, deviations = [], list[list[Any]](), []
    for results in all_results:
        ours, size, name = results.reference, results.ratios[0], measure_of(results)
        present = results.present(size, name) if name else []
        rivals = [method for method in present if method != ours and method.startswith(prefix)]
        if not (name and rivals and ours in present):
            continue
        best = results.best(size, name, rivals)
        pair = pd.concat(
            [results.scores(m, size, name).abs() for m in (ours, best)], axis=1
        ).dropna()
        means = pair.mean().tolist()
        ratio = width = np.nan
        if min(means) > 0:
            deviations.append(pd.Series(relative_deviations(*pair.to_numpy().T), pair.index))
            overlap = results.test_to_train(size) if results.folds else 0.0
            ratio, width = means[0] / means[1], mean_interval(deviations[-1], 0.95, overlap)[1]
        texts = [Measure(name).text(mean) for mean in means]
        rows.append([results.title, texts[0], results.name(best), texts[1], *_shown(ratio, width)])
        data.append([results.dataset, name, means[0], best, means[1], *_range(ratio, width)])
    if not deviations:
        return None
    overall = stats.gmean([row[5] for row in data], nan_policy="omit")
    # The data sets' splits are independent, so any pairing of their repeats gives the variance.
    width = mean_interval(pd.concat(deviations, axis=1).mean(axis=1), 0.95, overlap)[1]
    rows.append([_OVERALL, "", "", "", *_shown(overall, width)])
    data.append([_OVERALL, "", np.nan, "", np.nan, *_range(overall, width)])
    title = results.name(ours)
    balanced = [row[0] for row, line in zip(rows, data, strict=True) if "balanced" in line[1]]
    how = f" Classes count alike on {', '.join(balanced)}." if balanced else ""
    labels = ["dataset", "measure", "reference", "rival", "of_rival", "ratio", "low", "high"]
    return Table(
        f"{loss} ratios {rival}",
        f"The {loss}{' in %' * (loss == 'error')} of {title} over that of the best {rival}, chosen "
        f"with hindsight.{how} Intervals cover the splits, not the choice of data sets.",
        pd.DataFrame(
            rows,
            columns=["Data set", title, f"Best {rival}", f"Its {loss}", "Ratio", "95% interval"],
        ),
        data=pd.DataFrame(data, columns=labels),
    )


def _range(ratio: float, log_width: float) -> list[float]:
    return [ratio, ratio * np.exp(-log_width), ratio * np.exp(log_width)]


def _shown(ratio: float, log_width: float) -> list[str]:
    ratio, low, high = _range(ratio, log_width)
    return [number(ratio), MISSING if np.isnan(low) else f"{low:.2f} to {high:.2f}"]


def _error(results: Results) -> str:
    return "balanced_error" if results.measure == "balanced_error" else results.error_measure


def _log_loss(results: Results) -> str | None:
    names = ["neg_balanced_log_loss"] * (results.measure == "balanced_error") + ["neg_log_loss"]
    return next((name for name in names if name in results.further_scores), None)


def _losses(results: Results) -> dict[str, float]:
    sign, size = Measure(results.measure).sign, results.ratios[0]
    return {name: -sign * results.interval(name, size).mean for name in results.methods}
