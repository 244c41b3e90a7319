"""A run's error tables without the page: for the terminal, and as a Prefect artifact."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mtml_flows.report import formats, verdict
from mtml_flows.report.page import Table
from mtml_flows.report.results import Results, read_results
from mtml_flows.report.tables import error_table, ranking_tables
from mtml_storage import read_run

RESPLIT_WARNING = (
    "Parameters were tuned as in the paper, on other random splits of the same rows. "
    "Tuning has seen the test rows, so these errors are optimistic."
)
GRID_WARNING = (
    "Each method is shown at the setting with its lowest test error, "
    "so these errors are optimistic."
)
_HEADING = "Test error in %, mean ± 95% interval over repeats"


def plain_summary(store: str | Path) -> str:
    """The tables as plain text."""
    run = read_run(store)
    all_results, _ = read_results(run)
    if evaluation := verdict.evaluation_of(run, all_results):
        return plain_evaluation(evaluation)
    tables, warnings = _summary(run, all_results)
    parts = [f"{formats.one_line(title)}\n{formats.plain(t.frame)}" for title, t in tables.items()]
    return "\n\n".join([*parts, *warnings])


def plain_evaluation(results: Results, more: Sequence[Table] = ()) -> str:
    """An evaluation's tables, and then its verdict."""
    tables = [verdict.method_table(results), *verdict.task_tables(results), *more]
    parts = [f"{table.caption}\n{formats.plain(table.frame)}" for table in tables]
    return "\n\n".join([*parts, "\n".join(map(formats.one_line, verdict.verdict(results)))])


def post_table(store: str | Path) -> None:
    """Attach the tables to the current flow run."""
    from prefect.artifacts import create_markdown_artifact

    run = read_run(store)
    tables, warnings = _summary(run, read_results(run)[0])
    parts = [
        f"### {formats.markdown_text(title)}\n\n{formats.markdown(table.frame, table.bold)}"
        for title, table in tables.items()
    ]
    words = re.findall(r"[a-z0-9]+", str(run.config["name"]).lower())
    create_markdown_artifact(
        "\n".join([*parts, *warnings]), key="-".join(["mtml", *words])[:80], description=_HEADING
    )


def _summary(run: Any, all_results: list[Results]) -> tuple[dict[str, Table], list[str]]:
    if not all_results:
        return {}, ["No cell has finished."]
    rankings = ranking_tables(all_results) if run.config["protocol"]["folds"] else {}
    tables = {f"{_HEADING}: {family}": table for family, table in rankings.items()}
    tables = tables or {f"{_HEADING}: {r.dataset}": error_table(r) for r in all_results}
    return tables, optimism_warnings(run, any(results.has_grid for results in all_results))


def optimism_warnings(run: Any, has_grid: bool) -> list[str]:
    """Each way in which test rows had a say in the errors shown."""
    resplit = run.config["protocol"]["tuning"] == "resplit"
    return [RESPLIT_WARNING] * resplit + [GRID_WARNING] * has_grid
