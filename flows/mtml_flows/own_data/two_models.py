"""Scores two models on the same rows of a table, with an interval for their difference."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from mtml.data.examples import codes, means_by, positions_by
from mtml.data.tasks import UNKNOWN
from mtml.exceptions import InputError
from mtml_flows.own_data import new_labels
from mtml_flows.report import formats
from mtml_storage.models import TableModel
from mtml_storage.options import ReadOptions
from mtml_storage.tables.names import quote

OVERALL = "mean of the tasks"


class Errors(NamedTuple):
    """Of both models on some rows: in % for classes, and the RMSE for a numeric outcome."""

    name: str
    n_rows: int
    first: float
    second: float
    #: Half the width of the 95% interval of their difference.
    half_width: float


@dataclass(frozen=True, kw_only=True)
class ModelComparison:
    #: Over the tasks that both models have.
    overall: Errors
    tasks: list[Errors]
    measure: str
    notes: list[str]

    def regressions(self, tolerance: float) -> list[str]:
        """As for runs, the tolerance is in points of error, or in percent of the first RMSE."""
        first, second = self.overall.first, self.overall.second
        allowed, unit = (tolerance * first / 100, "") if self._is_numeric else (tolerance, "%")
        found = [
            formats.one_line(f"the second model has no result for task {quote(task.name)}")
            for task in self.tasks
            if np.isnan(task.second) and not np.isnan(task.first)
        ]
        if second - first > allowed + 1e-9:
            before, after = self._number(first), self._number(second)
            found.append(f"{self.measure} rose from {before}{unit} to {after}{unit}")
        return found

    def text(self) -> str:
        table = pd.DataFrame(
            {
                "task": errors.name,
                "rows": f"{errors.n_rows:,}",
                "first": self._number(errors.first),
                "second": self._number(errors.second),
                "change": self._number(errors.second - errors.first, sign="+"),
                "+/-": self._number(errors.half_width),
            }
            for errors in [*self.tasks, self.overall]
        )
        measure = self.measure if self._is_numeric else f"{self.measure.capitalize()} in %"
        heading = f"{measure}; the change has its paired 95% interval over the rows or groups."
        return "\n".join([heading, formats.plain(table)])

    @property
    def _is_numeric(self) -> bool:
        return self.measure == "RMSE"

    def _number(self, value: float, sign: str = "") -> str:
        if self._is_numeric and not np.isnan(value):
            return f"{value:{sign}.4g}"
        return formats.number(value, sign=sign)


def compare_models(
    first: TableModel,
    second: TableModel,
    tables: Any,
    options: ReadOptions,
    task: str | None = None,
) -> ModelComparison:
    """Each model reads the tables by its own columns. A row counts if it has a label."""
    if (is_numeric := first.schema.is_numeric) != second.schema.is_numeric:
        raise InputError("one model predicts classes and the other a number; compare two of a kind")
    if first.schema.label != second.schema.label:
        raise InputError(
            f"the models predict different columns, {quote(first.schema.label)} and "
            f"{quote(second.schema.label)}; compare two that predict the same"
        )
    notes: list[str] = []
    old, new = (_scored(model, tables, options, task, notes) for model in (first, second))
    # The model with more tasks or with groups tells how the rows belong together.
    rows = (new if len(second.tasks) >= len(first.tasks) else old).assign(
        first=old["loss"],
        second=new["loss"],
        group=new["group"].mask(new["group"] == "", old["group"]),
    )[old["is_scored"] & new["is_scored"]]
    if rows.empty:
        raise InputError(
            f"no row has a label in the column {quote(first.schema.label)}, so there is nothing to "
            "score; add the labels"
        )
    shared = rows.dropna(subset=["first", "second"])
    if shared.empty:
        raise InputError("no task of the table is in both models; check the tasks' names")
    balanced = new_labels.is_balanced(first) and new_labels.is_balanced(second)
    measure = "RMSE" if is_numeric else "balanced error" if balanced else "error"
    return ModelComparison(
        overall=_errors(OVERALL, shared, measure),
        tasks=[_errors(str(name), own, measure) for name, own in rows.groupby("task")],
        measure=measure,
        notes=list(dict.fromkeys(notes)),
    )


def _scored(
    model: TableModel, tables: Any, options: ReadOptions, task: str | None, notes: list[str]
) -> pd.DataFrame:
    """A line for each row of the tables. Its loss is NaN if the model lacks its task."""
    model.unknown_task = "common"
    stream, parts = model.read_rows(tables, options, task), []
    for rows in new_labels.read_batches(model, stream):
        is_scored, losses = rows.has_label & rows.has_values, np.full(len(rows), np.nan)
        if (is_asked := is_scored & (rows.prepared[:, -1] != UNKNOWN)).any():
            losses[is_asked] = new_labels.losses(model, rows[is_asked])
        columns = {"task": rows.tasks, "label": rows.labels, "group": rows.groups}
        parts.append(pd.DataFrame(columns | {"is_scored": is_scored, "loss": losses}))
    notes += stream.notes()
    return pd.concat(parts, ignore_index=True)


def _errors(name: str, rows: pd.DataFrame, measure: str) -> Errors:
    """The mean over these rows' tasks. The interval sums each group's effect on the difference."""
    tasks, labels = codes(rows["task"].to_numpy()), rows["label"].to_numpy()
    weights = new_labels.error_weights(tasks, labels, balanced=measure == "balanced error")
    errors, effects = [], []
    for losses in (rows["first"].to_numpy(), rows["second"].to_numpy()):
        means = means_by(losses, tasks, weights=weights)
        if measure == "RMSE":
            by_task = np.sqrt(means)
            slopes = 1 / (2 * np.where(by_task > 0, by_task, np.inf))
        else:
            by_task, slopes = 100 * means, np.full(len(means), 100)
        errors.append(float(by_task.mean()))
        effects.append(weights * slopes[tasks] * (losses - means[tasks]))
    groups = new_labels.group_codes(rows["group"].to_numpy())
    for _, own in positions_by(tasks):
        if not np.ptp(groups[own]):  # A task that is one group can only vary from row to row.
            groups[own] = groups.max() + 1 + np.arange(len(own))
    by_group = np.bincount(codes(groups), effects[1] - effects[0])
    freedom, half_width = len(by_group) - tasks.max() - 1, np.nan
    if len(by_group) > 1:
        freedom = max(freedom, 1)
        variance = by_group @ by_group * len(by_group) / freedom
        half_width = float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))
    return Errors(name, len(rows), first=errors[0], second=errors[1], half_width=half_width)
