"""Checks for each task of a table whether its rows still look like the model's training rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mtml.data.examples import codes, positions_by
from mtml.decisions.drift import Drift, Sample, find_drift
from mtml.exceptions import InputError
from mtml_flows.own_data import new_labels
from mtml_flows.own_data.new_labels import NewRows
from mtml_flows.report import formats
from mtml_storage.models import TableModel
from mtml_storage.options import ReadOptions
from mtml_storage.tables.names import count, listing, quote
from mtml_storage.tables.new_rows import RowStream

#: Of a task with more rows, in the table or in the model, a random sample is used.
MOST_ROWS = 5000
MOST_NAMED = 8


@dataclass(frozen=True, kw_only=True)
class TaskCheck:
    name: str
    n_rows: int
    verdict: str
    #: Why the model is stale for this task. Empty if it is not.
    findings: list[str]
    #: By their headings. Empty without labels.
    scores: dict[str, str]


@dataclass(frozen=True)
class TableCheck:
    tasks: list[TaskCheck]
    notes: list[str]

    @property
    def has_drift(self) -> bool:
        return any(task.findings for task in self.tasks)

    def text(self) -> str:
        table = pd.DataFrame(
            {"task": task.name, "rows": f"{task.n_rows:,}", "verdict": task.verdict, **task.scores}
            for task in self.tasks
        )
        findings = [
            formats.one_line(f"  {task.name}: {finding}")
            for task in self.tasks
            for finding in task.findings
        ]
        ending = "Drift:" if findings else "No drift found."
        return "\n".join([formats.plain(table.fillna("")), "", ending, *findings])


def check_table(
    model: TableModel, tables: Any, options: ReadOptions, task: str | None = None
) -> TableCheck:
    """Test each task that the tables have rows of, and score the model where they have labels."""
    if not len(getattr(model, "train_rows_", ())) or not hasattr(model, "train_tasks_"):
        raise InputError(
            f"this {model.method} model holds no training rows to check a table against; it needs "
            "a refit with the default method (`mtml fit` without --method), and not an export"
        )
    model.unknown_task = "common"
    # Without the training ranges, values in other units are findings and not a reason to stop.
    stream = RowStream(tables, model.schema, model.tasks, options, task_name=task)
    rows, sizes = _sample(new_labels.read_batches(model, stream))
    if not len(rows):
        raise InputError("no row of the table has a value in the model's columns")
    checks = [
        _check_task(model, rows[own], sizes[rows.tasks[own[0]]], n_tasks=len(sizes))
        for _, own in positions_by(codes(rows.tasks))
    ]
    notes = stream.notes()
    if max(sizes.values()) > MOST_ROWS:
        notes.append(f"of a task with more than {MOST_ROWS:,} rows, so many were drawn at random")
    return TableCheck(checks, notes)


def _sample(batches: Iterable[NewRows]) -> tuple[NewRows, Counter[str]]:
    """Each task's rows with the lowest random keys, and how many rows each task has in all."""
    rng, parts, keys = np.random.default_rng(0), [], np.empty(0)
    sizes: Counter[str] = Counter()
    for batch in batches:
        parts.append(batch[batch.has_values])
        sizes.update(parts[-1].tasks.tolist())
        keys = np.concatenate([keys, rng.random(len(parts[-1]))])
        if len(keys) > 2 * MOST_ROWS * len(sizes):
            rows, keys = _lowest(NewRows.joined(parts), keys)
            parts = [rows]
    return _lowest(NewRows.joined(parts), keys)[0], sizes


def _lowest(rows: NewRows, keys: np.ndarray) -> tuple[NewRows, np.ndarray]:
    is_kept = (pd.Series(keys).groupby(rows.tasks).rank() <= MOST_ROWS).to_numpy()
    return rows[is_kept], keys[is_kept]


def _check_task(model: TableModel, rows: NewRows, n_rows: int, *, n_tasks: int) -> TaskCheck:
    name = rows.tasks[0]
    code = model.tasks.index(name) if name in model.tasks else None
    own = np.empty(0, int) if code is None else _training_positions(model, code)
    if code in model.label_free_tasks:  # The model keeps none of its rows to compare with.
        verdict, scores = "no labelled rows to tell by", _scores(model, rows[rows.has_label])
        return TaskCheck(name=name, n_rows=n_rows, verdict=verdict, findings=[], scores=scores)
    if code is None or not len(own):
        findings = ["the model has no rows of this task; give it some with `mtml add-task`"]
        return TaskCheck(name=name, n_rows=n_rows, verdict="new task", findings=findings, scores={})
    training, new = _samples(model, code, own, rows)
    drift = find_drift(training, new, n_tasks)
    verdict = "as in training" if drift.can_tell else "too few rows to tell"
    return TaskCheck(
        name=name,
        n_rows=n_rows,
        verdict="drift" if drift.is_found else verdict,
        findings=list(_findings(model, code, drift, training, new)),
        scores=_scores(model, rows[rows.has_label]),
    )


def _training_positions(model: TableModel, task: int) -> np.ndarray:
    is_own = model.train_tasks_ == task
    if (weights := getattr(model, "train_weights_", None)) is not None:
        is_own &= weights > 0
    if getattr(model.estimator, "task_column", None) is None and len(model.tasks) > 1:
        raise InputError(
            f"a {model.method} model does not know its training rows' tasks; it needs a refit with "
            "the default method (`mtml fit` without --method)"
        )
    return np.random.default_rng(0).permutation(np.flatnonzero(is_own))[:MOST_ROWS]


def _samples(model: TableModel, task: int, own: np.ndarray, rows: NewRows) -> tuple[Sample, Sample]:
    """The task's training rows at the positions `own`, and its new rows."""
    features, groups = rows.prepared[:, :-1], getattr(model, "train_groups_", None)
    training = Sample(model.train_rows_[own], None if groups is None else groups[own])
    has_groups = (rows.groups != "").any()
    new = Sample(features, new_labels.group_codes(rows.groups) if has_groups else None)
    if (typicality := getattr(model, "typicality_", None)) is not None:
        training = training._replace(distances=typicality.distances[typicality.tasks == task])
        tasks = np.full(len(rows), task)
        new = new._replace(distances=typicality.measure(model.estimator._examples, features, tasks))
    if (axes := model.preprocessor.axes_) is not None:  # Findings are to name the table's columns.
        return training._replace(rows=training.rows @ axes), new._replace(rows=new.rows @ axes)
    return training, new


def _findings(
    model: TableModel, task: int, drift: Drift, training: Sample, new: Sample
) -> Iterator[str]:
    columns = [column for column in model.schema.columns for _ in column.feature_names]
    before, after = (
        _as_written(model, task, np.median(own.rows, axis=0)) for own in (training, new)
    )
    first_features: dict[str, int] = {}
    for at in drift.moved.tolist():
        first_features.setdefault(columns[at].name, at)
    for name, at in list(first_features.items())[:MOST_NAMED]:
        is_amount = columns[at].feature_names == [name] and not model.preprocessor.l2_normalize
        medians = f", its median from {before[at]:.4g} to {after[at]:.4g}"
        yield f"{quote(name)} moved{medians if is_amount and before[at] != after[at] else ''}"
    if others := list(first_features)[MOST_NAMED:]:
        yield f"and {count(len(others), 'more column')}: {listing(others)}"
    if drift.is_farther:
        yield "the rows lie farther from the training rows than held-out rows did"


def _as_written(model: TableModel, task: int, features: np.ndarray) -> np.ndarray:
    """Undo the centring and scaling."""
    steps = model.preprocessor
    if not (steps.standardize or steps.center_tasks or steps.axes_ is not None):
        return features
    centre = steps.task_means_[task] if steps.center_tasks else steps.mean_
    return features * steps.scale_ + centre


def _scores(model: TableModel, rows: NewRows) -> dict[str, str]:
    if not len(rows):
        return {}
    losses, scores = new_labels.losses(model, rows), {"scored": f"{len(rows):,}"}
    if model.schema.is_numeric:
        return scores | {"RMSE": f"{np.sqrt(losses.mean()):.4g}"}
    weights = new_labels.error_weights(rows.tasks, rows.labels, balanced=True)
    return scores | {"error": f"{losses.mean():.1%}", "balanced error": f"{weights @ losses:.1%}"}
