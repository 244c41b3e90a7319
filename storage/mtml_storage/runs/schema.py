"""The columns of a run store."""

from collections.abc import Sequence

import numpy as np

from mtml_storage.runs.table import Column, Layout
from mtml_storage.store.arrays import CHUNK_BYTES

KIND = "run"
OK, FAILED = "ok", "failed"
UNUSED, TRAIN, TEST, SET_ASIDE = 0, 1, 2, 3
NO_DRAW = -1
#: The column that counts the fits of an adaptive search. Only a run with such a search has it.
POSITION = "position"
BLOCK_ROWS = 4096  # 100,000 cells take 25 files a column.
CHECKPOINTS, PREDICTIONS, SOURCES = "checkpoints", "predictions", "sources"

_TEXT = "object"
_SPLIT_LABELS = {
    "dataset": Column(_TEXT, is_label=True),
    "ratio": Column("float64", is_label=True),
    "repeat": Column("int64", is_label=True),
}
CELL_LABELS = {
    "key": Column(_TEXT, is_label=True),
    "method": Column(_TEXT, is_label=True),
    **_SPLIT_LABELS,
    "parameters": Column(_TEXT, is_label=True),
    "draw": Column("int64", is_label=True),
}
BOOKKEEPING = {name: Column(_TEXT) for name in ("status", "message", "parent", "details")}
#: How long a cell took and what computed it. They may differ between two equal results.
CONDITIONS = {
    **dict.fromkeys(("seconds", "cpu_seconds", "reference_seconds"), Column("float64")),
    **dict.fromkeys(("machine", "software"), Column(_TEXT)),
}


def cell_layout(n_tasks: int, per_task: Sequence[str], scalars: Sequence[str]) -> Layout:
    columns = {
        **CELL_LABELS,
        **BOOKKEEPING,
        **CONDITIONS,
        **dict.fromkeys(scalars, Column("float64")),
        **dict.fromkeys(per_task, Column("float64", {"task": n_tasks})),
    }
    return Layout("", "cell", BLOCK_ROWS, columns)


def roles_of(n_rows: int, train: np.ndarray, test: np.ndarray, set_aside: np.ndarray) -> np.ndarray:
    """A split as it is stored: a code for each row of the data set."""
    roles = np.full(n_rows, UNUSED, np.int8)
    roles[train], roles[test], roles[set_aside] = TRAIN, TEST, SET_ASIDE
    return roles


def split_layout(n_rows: int) -> Layout:
    block_rows = max(1, min(BLOCK_ROWS, CHUNK_BYTES // n_rows))
    columns = {**_SPLIT_LABELS, "role": Column("int8", {"row": n_rows})}
    return Layout("splits/", "split", block_rows, columns)


def prediction_layout(number: int, n_classes: int) -> Layout:
    """Of the run's data set with that number: a row for each cell and test row.

    A numeric outcome has no classes.
    """
    columns = {
        "key": Column(_TEXT, is_label=True),
        **dict.fromkeys(("row", "task_code"), Column("int64")),
        **dict.fromkeys(("label", "prediction"), Column("int64" if n_classes else "float64")),
    }
    if n_classes:
        graded = Column("float64", {"class": n_classes})
        columns |= dict.fromkeys(("probability", "decision"), graded)
    block_rows = max(1, min(4 * BLOCK_ROWS, CHUNK_BYTES // (32 * max(n_classes, 1))))
    return Layout(f"{PREDICTIONS}/{number}/", "test_row", block_rows, columns)
