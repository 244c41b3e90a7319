"""A run's error tables without the page: for the terminal, and as a Prefect artifact."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtml_flows.report import formats, verdict
from mtml_flows.report.across import overview_table, ratio_tables
from mtml_flows.report.findings import missing_scores
from mtml_flows.report.page import Table
from mtml_flows.report.results import Results, read_results
from mtml_flows.report.tables import error_table, ranking_tables, score_tables
from mtml_flows.report.winners import winner_tables
from mtml_storage import read_run

RESPLIT_WARNING = (
    "Parameters were tuned as in the paper, on other random splits of the same rows. "
    "Tuning has seen the test rows, so these errors are optimistic."
)
GRID_WARNING = (
    "This run has set no rows aside, so each method's winner was chosen on the test rows, and "
    "these errors are optimistic."
)
SET_ASIDE_NOTE = (
    "Each method is shown at the setting that did best on the splits' test rows. Its scores come "
    "from rows that were set aside, and entered no fit and no choice."
)
UNSEEN_CLASSES = "each split trains without a third of the classes, and tests on those alone"
HOLDS_LABELS = (
    "The run's store holds each test row's label, prediction and probabilities, so guard it like "
    "the data."
)


def plain_summary(store: str | Path) -> str:
    """The tables as plain text."""
    run = read_run(store)
    all_results, _ = read_results(run)
    if evaluation := verdict.evaluation_of(run, all_results):
        return plain_evaluation(evaluation)
    return plain_text(*_summary(run, all_results))


def plain_evaluation(results: Results, curve: Results | None = None) -> str:
    """An evaluation's tables, and then its verdict."""
    tables = [verdict.method_table(results), *verdict.task_tables(results)]
    tables += [error_table(curve)] if curve else []
    return plain_text(
        tables,
        [
            *missing_scores(results),
            *(missing_scores(curve) if curve else ()),
            *verdict.verdict(results),
        ],
    )


def plain_text(tables: Sequence[Table], lines: Sequence[str]) -> str:
    """Tables and then sentences, for a terminal."""
    parts = [f"{formats.one_line(t.caption)}\n{formats.plain(t.frame)}" for t in tables]
    return "\n\n".join(filter(None, [*parts, "\n".join(map(formats.one_line, lines))]))


def post_table(store: str | Path) -> None:
    """Attach the tables to the current flow run."""
    from prefect.artifacts import create_markdown_artifact

    run = read_run(store)
    tables, warnings = _summary(run, read_results(run)[0])
    parts = [
        f"{formats.markdown_text(t.caption)}\n\n{formats.markdown(t.frame, t.bold, t.note)}"
        for t in tables
    ]
    words = re.findall(r"[a-z0-9]+", str(run.config["name"]).lower())
    create_markdown_artifact(
        "\n".join([*parts, *map(formats.markdown_text, warnings)]),
        key="-".join(["mtml", *words])[:80],
        description="Test results, mean ± 95% interval",
    )


def _summary(run: Any, all_results: list[Results]) -> tuple[list[Table], list[str]]:
    if not all_results:
        return [], ["No cell has finished."]
    tables = list(ranking_tables(all_results).values()) if run.config["protocol"]["folds"] else []
    for results in all_results if run.scores or not tables else ():
        tables += score_tables(results)
    if not run.config["protocol"]["folds"] and (overview := overview_table(all_results)):
        tables.append(overview)
    tables += ratio_tables(all_results)
    if any(results.has_grid for results in all_results):
        tables += winner_tables(all_results)
    return tables, [*missing_scores(*all_results), *notes_on_choice(run, all_results)]


def notes_on_choice(run: Any, all_results: Sequence[Results]) -> list[str]:
    """Which rows chose the settings, and which gave the errors shown."""
    return [SET_ASIDE_NOTE] if run.has_set_aside else optimism_warnings(run, all_results)


def optimism_warnings(run: Any, all_results: Sequence[Results]) -> list[str]:
    """Each way in which the rows that gave the errors shown had a say in them."""
    if run.has_set_aside:
        return []
    warnings = [RESPLIT_WARNING] if run.config["protocol"]["tuning"] == "resplit" else []
    if any(results.has_grid for results in all_results):
        warnings.append(GRID_WARNING)
    return warnings
