"""Finds the rows of a table that have no label yet, and chooses those to label next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mtml.data.copies import are_copies_of
from mtml.data.examples import codes, positions_by
from mtml.decisions.suggestions import typical_rows
from mtml.estimators.preprocessing import Preprocessor
from mtml.exceptions import InputError
from mtml_flows.own_data.new_labels import NewRows, new_rows
from mtml_storage.models import TableModel
from mtml_storage.options import ReadOptions, TableOptions
from mtml_storage.tables.labelled import Part, are_labels
from mtml_storage.tables.names import count, listing, quote
from mtml_storage.tables.reading import read_before_labelling
from mtml_storage.tables.schema import Schema
from mtml_storage.tables.source import check_size

#: Of more rows, a sample is as good to choose from, and takes far less memory.
MOST_ROWS = 50_000


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """All rows of some tables.

    Attributes
    ----------
    parts : list of Part
        The rows as they were read.
    rows : ndarray
        The same, as `pick` takes them.
    is_open : ndarray of bool
        Which of them may be suggested.
    has_tasks : bool
        Whether the task of a row must be told when it is read back.
    names_tasks : bool
        Whether the user has named their task, in place of any column.
    pick : callable
        From some rows and a number to the positions of so many, the most useful first.
    """

    schema: Schema
    parts: list[Part]
    rows: np.ndarray
    tasks: np.ndarray
    is_open: np.ndarray
    has_tasks: bool
    names_tasks: bool
    pick: Callable[[np.ndarray, int], np.ndarray]
    notes: list[str]

    @classmethod
    def of_model(
        cls, model: TableModel, tables: Any, options: ReadOptions, task_name: str | None
    ) -> Self:
        model.unknown_task = "common"  # A new site is where labels are needed most.
        stream = model.read_rows(tables, options, task_name)
        parts, batches, n_rows = list[Part](), [], 0
        for read in stream:
            n_rows += len(read.X)
            check_size(read.source, n_rows, read.X.shape[1])
            parts.append(Part(read.source, read.batch))
            batches.append(new_rows(model, read))
        rows, notes = NewRows.joined(batches), stream.notes()
        if new_tasks := sorted(set(rows.tasks.tolist()) - set(model.tasks)):
            notes.append(
                f"the model lacks the task {listing(new_tasks)}, so its common metric served"
            )
        features = rows.prepared[:, :-1]
        known = features[rows.has_label]
        if len(trained := getattr(model, "train_rows_", ())):
            known = np.vstack([known, np.asarray(trained)])
        return cls(
            schema=model.schema,
            parts=parts,
            rows=rows.prepared,
            tasks=rows.tasks,
            is_open=_open_rows(features, rows.has_label, rows.has_values, known, notes),
            has_tasks=bool(model.schema.task or model.tasks[1:] or new_tasks),
            names_tasks=task_name is not None,
            pick=model.suggestions,
            notes=notes,
        )

    @classmethod
    def without_model(cls, tables: Any, options: TableOptions) -> Self:
        data, parts = read_before_labelling(tables, options)
        label, notes = data.schema.label, list(data.notes)
        texts = [p.values(label) if label in p.positions else p.texts(None) for p in parts]
        labels = np.concatenate(texts)
        has_label = labels != "" if label in data.schema.as_is else are_labels(labels, ())
        if not any(label in part.positions for part in parts):
            notes.append(f"added the empty column {quote(label)} (--label names another)")
        features = Preprocessor().set_output(transform="default").fit_transform(data.X)
        has_values = np.ones(len(labels), bool)  # The reader has left the others out.
        return cls(
            schema=data.schema,
            parts=parts,
            rows=features,
            tasks=data.tasks,
            is_open=_open_rows(features, has_label, has_values, features[has_label], notes),
            has_tasks=len(set(data.tasks.tolist())) > 1,
            names_tasks=options.task_name is not None,
            pick=typical_rows,
            notes=notes,
        )

    def choose(self, n: int, *, per_task: bool) -> np.ndarray:
        """The positions of n rows, or of n in each task. It notes where there are fewer."""
        candidates = np.flatnonzero(self.is_open)
        sets = codes(self.tasks[candidates]) if per_task else np.zeros(len(candidates), int)
        pools = (_sampled(candidates[own], max(MOST_ROWS, n)) for _, own in positions_by(sets))
        chosen = [pool[self.pick(self.rows[pool], n)] for pool in pools]
        if per_task:
            full = {self.tasks[own[0]] for own in chosen if len(own) == n}
            if short := sorted(set(self.tasks.tolist()) - full):
                self.notes.append(f"fewer than {count(n, 'row')} left to label in {listing(short)}")
        elif len(candidates) < n:
            self.notes.append(f"only {count(len(candidates), 'row')} left to label")
        return np.concatenate(chosen)


def _sampled(positions: np.ndarray, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(positions)[:most])


def _open_rows(
    features: np.ndarray,
    has_label: np.ndarray,
    has_values: np.ndarray,
    known: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    """`known` are all rows with a label. Those of an earlier round still have none in the table."""
    is_open, alike = has_values & ~has_label, np.zeros(len(known), int)
    is_copy = np.zeros_like(is_open)
    is_copy[is_open] = are_copies_of(features[is_open], known, alike, alike)
    reasons = {
        "with a label": has_label,
        "with a labelled copy": is_copy,
        "without any measurement": ~has_values & ~has_label,
    }
    skipped = [f"{count(int(own.sum()), 'row')} {why}" for why, own in reasons.items() if own.any()]
    if not (is_open := is_open & ~is_copy).any():
        raise InputError(
            f"no row is left to label: there are only {' and '.join(skipped)}; give a table of "
            "rows whose label is empty"
        )
    notes += [f"skipped {text}" for text in skipped]
    return is_open
