"""The report of a run: which sections it has, and what they say."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mtml.selection.scores import USUAL_FOR_NUMBERS
from mtml_flows.report import across, figures, tables, verdict
from mtml_flows.report.diagnostics import prediction_blocks
from mtml_flows.report.findings import about_the_focus, findings, missing_scores, sharing_method
from mtml_flows.report.formats import share
from mtml_flows.report.page import Block, Facts, Folded, Page, Section, Table, Text
from mtml_flows.report.parameters import parameter_blocks, tuned_draws_figures
from mtml_flows.report.results import Results, read_results
from mtml_flows.report.summary import (
    HOLDS_LABELS,
    SET_ASIDE_NOTE,
    UNSEEN_CLASSES,
    optimism_warnings,
)
from mtml_flows.report.winners import winner_tables
from mtml_storage import read_run
from mtml_storage.datasets import credit, dataset_names
from mtml_storage.runs.reader import ratios_of

_TESTS = (
    "Every method saw the same splits, so differences are tested in pairs. Splits of one data set "
    "overlap, which makes the plain t-test too eager. The corrected test (Nadeau and Bengio) "
    "allows for that, and is very cautious when test rows far outnumber training rows. Neither is "
    "adjusted for the number of comparisons."
)
_PARAMETERS = (
    "These results are from the splits' test rows, which chose the winners, so the best of them "
    "are too good. Where a search gave a setting only some repeats, it is placed by its difference "
    "from the winner on those."
)
_LEADERBOARD_LENGTH = 10
_GEOMETRY = (
    "The probability that a task's metric and the common metric agree on which of two pairs of its "
    "training rows is closer. At 1 the task uses the common geometry as it is. A task that stands "
    "out to the left differs most from the others. Stronger coupling raises the probability under "
    "any divergence, so it compares methods only at equal coupling."
)
_CONVERGENCE = (
    "The duality gap is a proof: the objective is at most this share above the global optimum."
)
_UNLABELLED = {
    "given": "the data's rows that have no label, outside the tested groups",
    "spare": "all rows outside a split's training rows and tested groups",
    "untrained": "all rows outside a split's training rows, including its test rows",
}
_TUNING = {
    "none": "none",
    "cv": "{n}-fold cross-validation inside each split's training rows",
    "holdout": "once per ratio, on {n} other draws, validated on further labelled rows; "
    "never on test rows",
    "resplit": "once per ratio, on {n} other splits of the same rows; sees test rows",
    "fit": "as mtml fit does, inside each split's training rows",
}


def run_page(store: str | Path, focus: str | None = None) -> Page:
    """The page of a run, finished or not."""
    run = read_run(store)
    all_results, failed = read_results(run, details=True, focus=focus)
    config = run.config

    def per_dataset(blocks_of: Callable[[Results], Sequence[Any]], intro: str = "") -> list[Block]:
        blocks = _first_open({results.title: blocks_of(results) for results in all_results})
        return [Text(intro, "note"), *blocks] if blocks and intro else blocks

    def per_ratio(blocks_of: Callable[[Results, float], Sequence[Any]]) -> Any:
        return lambda r: _first_open({r.training(x): blocks_of(r, x) for x in r.ratios})

    rankings = tables.ranking_tables(all_results) if config["protocol"]["folds"] else {}
    has_settings = any(results.has_grid for results in all_results)
    overview: list[Any] = [
        across.overview_table(all_results),
        *across.ratio_tables(all_results),
        across.rank_figure(all_results),
    ]
    sections = [
        Section("Summary", _summary(run, all_results, failed)),
        Section("Winners", _winners(all_results) if has_settings else []),
        Section("Ranking", [*filter(None, overview), *rankings.values()]),
        Section("Error", per_dataset(_errors)),
        Section("Scores", per_dataset(_scores)),
        Section("Time", per_dataset(per_ratio(lambda *a: [figures.time_figure(*a)]))),
        Section("Predictions", per_dataset(per_ratio(partial(prediction_blocks, run)))),
        Section("Paired tests", per_dataset(per_ratio(_paired), _TESTS)),
        Section("Tasks", per_dataset(per_ratio(_tasks))),
        Section("Parameters", per_dataset(per_ratio(parameter_blocks), _PARAMETERS)),
        Section("Tuning", per_dataset(per_ratio(_tuning))),
        Section("Convergence", per_dataset(_convergence, _CONVERGENCE)),
        Section("Geometry preservation", per_dataset(per_ratio(_geometry), _GEOMETRY)),
        Section("Failed cells", _failures(failed)),
        Section("Protocol and data", _protocol(run)),
    ]
    finished = sum(len(results.cells) for results in all_results)
    subtitle = (
        f"{len(config['methods'])} methods, {config['repeats']} repeats, {finished:,} results"
    )
    return Page(str(config["name"]), subtitle, sections, lambda: [tables.cell_table(run)])


def _first_open(parts: dict[str, Sequence[Any]]) -> list[Block]:
    """The first part that has blocks, and then the others folded."""
    present = {title: list(filter(None, blocks)) for title, blocks in parts.items() if any(blocks)}
    shown: list[Block] = []
    for title, blocks in present.items():
        shown += [Folded(title, blocks)] if shown else blocks
    return shown


def _summary(run: Any, all_results: list[Results], failed: pd.DataFrame) -> list[Block]:
    warnings = optimism_warnings(run, all_results)
    if len(failed):
        warnings.append(f"Failed cells, left out of every mean: {len(failed):,}.")
    if not all_results:
        warnings.append("No cell has finished.")
    elif not _is_complete(run, all_results):
        warnings.append("Some results are missing, so methods may rest on different repeats.")
    blocks: list[Block] = [Text(warning, "warning") for warning in warnings]
    if run.has_set_aside:
        blocks.append(Text(SET_ASIDE_NOTE, "note"))
    if run.keeps_predictions:
        blocks.append(Text(HOLDS_LABELS, "note"))
    if evaluation := verdict.evaluation_of(run, all_results):
        in_focus = about_the_focus(evaluation) if evaluation.focus else []
        lead, *rest = (*in_focus, *verdict.verdict(evaluation))
        scores = [verdict.method_table(evaluation), *verdict.task_tables(evaluation)]
        return [*blocks, Text(lead, "lead"), *map(Text, rest), *scores]
    for results in all_results:
        lead, *rest = findings(results)
        alone = len(all_results) == 1
        blocks += [Text(lead, "lead"), *map(Text, rest)] if alone else [Text(lead)]
    return blocks


def _winners(all_results: list[Results]) -> list[Block]:
    leaderboards = winner_tables(all_results, _LEADERBOARD_LENGTH)
    return [*winner_tables(all_results), Folded("The runners-up", leaderboards)]


def _is_complete(run: Any, all_results: list[Results]) -> bool:
    plan = run.attributes["plans"][run.attributes["plan"]]
    return len(all_results) == len(run.datasets) and all(
        len(results.select(method, ratio)) >= run.config["repeats"]
        for results in all_results
        for method in results.method_order
        for ratio in ratios_of(plan, results.dataset)
    )


def _errors(results: Results) -> list[Block]:
    if results.is_regression:
        return [figures.error_figure(results)]  # The tables are among the scores.
    balanced: Block = tables.error_table(results, "balanced_error")
    skew = (results.cells["balanced_error"] - results.cells["error"]).abs().mean()
    if skew < 0.01 and results.measure != "balanced_error":
        balanced = Folded("Balanced error, in which every class counts alike", [balanced])
    notes = (Text(note, "note") for note in missing_scores(results) if not results.further_scores)
    return [figures.error_figure(results), tables.error_table(results, "error"), balanced, *notes]


def _scores(results: Results) -> list[Block]:
    if not results.further_scores:
        return []
    return [
        *tables.score_tables(results),
        *(Text(note, "note") for note in missing_scores(results)),
    ]


def _paired(results: Results, ratio: float) -> list[Block]:
    return [tables.paired_table(results, ratio)] if len(results.methods) > 1 else []


def _tasks(results: Results, ratio: float) -> list[Block]:
    if len(results.tasks) < 2:
        return []
    if results.is_regression:
        scores = dict.fromkeys([results.measure, *USUAL_FOR_NUMBERS])
        return [tables.task_table(results, ratio, score) for score in scores]
    by_task = tables.task_table(results, ratio)
    if method := sharing_method(results):
        every_method = Folded(f"Every method with {results.training(ratio)}", [by_task])
        return [tables.sharing_table(results, method, ratio), every_method]
    return [by_task]


def _tuning(results: Results, ratio: float) -> list[Block | None]:
    draws = tuned_draws_figures(results, ratio)
    return [figures.tuning_figure(results, ratio), *draws, tables.chosen_table(results, ratio)]


def _geometry(results: Results, ratio: float) -> list[Block | None]:
    return [figures.geometry_figure(results, ratio)]


def _convergence(results: Results) -> list[Block | None]:
    return [figures.convergence_figure(results, results.ratios[0]), tables.solver_table(results)]


def _failures(failed: pd.DataFrame) -> list[Block]:
    if failed.empty:
        return []
    counts = failed.groupby(["dataset", "method", "message"]).size().nlargest(20).reset_index()
    frame = counts.set_axis(["Data set", "Method", "Message", "Cells"], axis=1)
    return [Table("failures", "The most frequent failures.", frame)]


def _protocol(run: Any) -> list[Block]:
    protocol = run.config["protocol"]
    steps = {
        "standardised": protocol["standardize"],
        "centred per task": protocol["center_tasks"],
        "L2-normalised": protocol["normalize"],
        f"PCA to {protocol['pca']}": protocol["pca"],
    }
    splits = "random draws of the training rows"
    if protocol["folds"]:
        splits = f"repeated {protocol['folds']}-fold"
    elif protocol.get("leave_out"):
        splits = "each task in turn is left out, given some labelled rows, and tested on others"
    elif protocol["test_share"]:
        splits += f", with {share(protocol['test_share'])} of the rows set aside for testing"
    if run.has_set_aside:
        splits += "; the rows that score the winners are in no split"
    if protocol.get("unseen_classes"):
        splits += f"; {UNSEEN_CLASSES}, so an error is a first result of another class"
    facts = {
        "Splits": f"{splits}; seed {protocol['seed']}",
        "Preprocessing, from training rows": ", ".join(s for s in steps if steps[s]) or "none",
        "Tuning": _TUNING[protocol["tuning"]].format(n=protocol["tuning_folds"]),
    }
    if source := protocol.get("unlabelled"):
        facts["Unlabelled rows"] = f"{_UNLABELLED[source]}, for the methods that can use them"
    if protocol["tuning"] not in ("none", "fit"):
        facts["Grids"] = f"{'reduced' if protocol['quick'] else 'full'}, by {protocol['scoring']}"
    for name, keys in (run.config.get("by_dataset") or {}).items():
        own = (f"{key} = {value}" for key, value in keys.items() if value not in (None, []))
        facts[f"On {name}"] = ", ".join(own)
    data = [
        (
            run.title(name),
            f"{about['rows']:,}",
            about["features"],
            len(about["tasks"]),
            about["checksum"][:16],
        )
        for name, about in run.datasets.items()
    ]
    frame = pd.DataFrame(data, columns=["Data set", "Rows", "Features", "Tasks", "SHA-256"])
    named = set((run.config.get("data") or {}).get("names") or ()) & set(dataset_names())
    credits = dict.fromkeys(credit(name) for name in run.datasets if name in named)
    return [
        Facts(facts),
        Table("data", "A row counts once for each task that uses it.", frame),
        *(Text(line, "note") for line in credits),
        *estimator_tables(run),
    ]


def estimator_tables(run: Any) -> list[Table]:
    """What the record says of users' estimators."""
    rows = []
    for name, rules in run.attributes["settings"]["methods"].items():
        if own := rules.get("estimator"):
            packages = (f"{package} {version}" for package, version in own["packages"].items())
            code = ", ".join([*packages, f"checksum {own['checksum'][:12]}"])
            settings = (json.dumps(own[key]) if own[key] else "" for key in ("parameters", "tune"))
            rows.append([name, own["class"], own["tasks"], *settings, code])
    frame = pd.DataFrame(rows, columns=["Method", "Class", "Tasks", "Parameters", "Tuned", "Code"])
    return [Table("estimators", "The estimators that are not built in.", frame)] if rows else []
