"""Decides whether a command reads a table's unlabelled rows, and which of them a model can use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.tables import TableData
from mtml_storage.tables.names import count, listing


def keeps_unlabelled(tables: Sequence[Any], labelled_only: bool, unable: str = "") -> bool:
    """`tables` are those of --unlabelled, and `unable` names what cannot use such rows."""
    if tables and labelled_only:
        raise InputError("--labelled-only leaves unlabelled rows out; give it or --unlabelled")
    if tables and unable:
        raise InputError(f"{unable} cannot learn from unlabelled rows; leave --unlabelled out")
    return not (labelled_only or unable)


def unused_notes(data: TableData, n_used: int) -> list[str]:
    if not data.unlabelled or n_used >= len(data.unlabelled):
        return []
    return [
        f"used {n_used:,} of the {count(len(data.unlabelled), 'unlabelled row')}: the model takes "
        "a sample of many, and leaves out those that lie far from all labelled rows"
    ]


def without_label_free_tasks(data: TableData, reason: str) -> TableData:
    """Leave out the tasks that have no labelled row, with a note that gives the reason."""
    if not (rows := data.unlabelled) or not (tasks := rows.other_tasks(data.tasks.tolist())):
        return data
    is_left_out = np.isin(rows.tasks, tasks)
    note = (
        f"left out the task {listing(tasks)} with its {count(int(is_left_out.sum()), 'row')}, "
        f"since it has no label and {reason}; label some of them, which `mtml suggest` picks"
    )
    return replace(data, unlabelled=rows[~is_left_out] or None, notes=[*data.notes, note])
