"""`mtml evaluate` as one call on a DataFrame."""

import os
import warnings
from dataclasses import fields
from html import escape
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from mtml.exceptions import suggestion
from mtml_flows.own_data.evaluation import Findings, evaluating, reads_unlabelled
from mtml_flows.own_data.options import EvaluationOptions
from mtml_flows.report import verdict
from mtml_flows.report.findings import missing_scores
from mtml_flows.report.results import Results
from mtml_flows.report.tables import error_table
from mtml_flows.sweep.data import title_of
from mtml_storage.options import TableOptions
from mtml_storage.store.access import remembering_inputs
from mtml_storage.store.output import check_output, write_text
from mtml_storage.tables import read_table

OVERALL = "(all)"


class Evaluation(pd.DataFrame):
    """A row for each `method`, `task` and `score`, with its `mean` and 95% `half_width`.

    The task "(all)" is the mean over the tasks. With two classes, each task also has a sensitivity
    and a specificity. A score that a task cannot have is NaN. A notebook shows the verdict and a
    summary, and whatever is derived from the table is a plain DataFrame.

    Attributes
    ----------
    verdict, notes : list of str
    new_task : DataFrame or None
        With `leave_one_task_out`, the same columns and `rows_per_class`.
    """

    _metadata: ClassVar = ["verdict", "notes", "new_task", "_summary"]

    def _repr_html_(self) -> str:
        return self._summary


@remembering_inputs()
def evaluate(
    table: Any,
    *,
    out: str | Path | None = None,
    report: str | Path | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Evaluation:
    """Cross-validate methods on a DataFrame or file, as `mtml evaluate` does.

    Parameters
    ----------
    table : DataFrame, path or list of paths
        The rows. Those without a label are never scored.
    out : path, optional
        A run store that keeps every result, and resumes.
    report : path, optional
        Where to write the report. Without it, none is written.
    force : bool
        Whether to replace an existing report.
    workers : int, optional
        The size of a local cluster to run on.
    scheduler : str, optional
        The address of a Dask cluster to run on.
    progress : bool
        Whether to show a progress bar.
    **options
        The command's other flags, such as `label`, `task`, `as_is`, `scoring` and `folds`.
        `methods` holds names of built-in methods and scikit-learn classifiers. As a dict, it gives
        the classifiers their names, and a value may be an experiment's section under `estimators`.

    Returns
    -------
    Evaluation
        A DataFrame of scores, with the verdict and the notes as attributes.
    """
    known = [field.name for field in (*fields(TableOptions), *fields(EvaluationOptions))]
    for name in sorted(options.keys() - known):
        raise TypeError(f"evaluate() has no argument {name!r}: {suggestion(name, known)}")
    if report is not None:
        check_output(report, force=force)
    request = EvaluationOptions.pick(options)
    reading = TableOptions.pick(options)
    keeps = reads_unlabelled(reading, request)
    data = read_table(table, options=reading, folds=request.folds, keep_unlabelled=keeps)
    data = data.with_copies_noted()
    title = title_of([os.fspath(table)]) if isinstance(table, str | Path) else "the table"
    cluster: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    with evaluating(data, title, request, out=out, **cluster) as found:
        if report is not None:
            from mtml_flows.own_data.evaluation_page import evaluation_page

            write_text(report, evaluation_page(found).html(), force=force)
    for failure in found.failures:
        warnings.warn(failure, stacklevel=2)
    evaluation = Evaluation(_tidy(found.results).drop(columns="rows_per_class"))
    evaluation.verdict = verdict.verdict(found.results)
    evaluation.notes = [*found.notes, *missing_scores(found.results), *found.failures]
    evaluation.new_task = _tidy(found.curve) if found.curve else None
    evaluation._summary = _html(found, evaluation.verdict, evaluation.notes)
    return evaluation


def _tidy(results: Results) -> pd.DataFrame:
    tasks = {OVERALL: None} | {t: at for at, t in enumerate(results.tasks) if results.tasks[1:]}
    rows = [
        (method, int(size), task, measure.name, *results.interval(method, size, measure.name, at))
        for method in results.methods
        for size in results.ratios
        for task, at in tasks.items()
        for measure in (verdict.measures if at is None else verdict.task_measures)(results)
    ]
    columns = ["method", "rows_per_class", "task", "score", "mean", "half_width"]
    return pd.DataFrame(rows, columns=columns)


def _html(found: Findings, sentences: list[str], notes: list[str]) -> str:
    tables = [verdict.method_table(found.results), *verdict.task_tables(found.results)]
    tables += [error_table(found.curve)] if found.curve else []
    first, *others = (
        f"<p>{escape(table.caption)}</p>{table.frame.to_html(index=False, border=0)}"
        for table in tables
    )
    lead, *rest = map(escape, sentences)
    more = "".join(others) + "".join(f"<p>{escape(note)}</p>" for note in notes)
    details = f"<details><summary>By task, and notes</summary>{more}</details>" if more else ""
    return f"<div><p><b>{lead}</b><br>{'<br>'.join(rest)}</p>{first}{details}</div>"
