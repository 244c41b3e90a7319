"""The seven regression problems, and how their rows are split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

#: The training rows of each task.
ROWS_PER_TASK = {
    "school": 12,
    "chem97": 10,
    "sarcos": 40,
    "beijing_air": 30,
    "king_county": 20,
    "tablets": 20,
    "chembl": 60,
}
#: Its columns are counts in one unit.
NOT_STANDARDISED = {"chembl"}
TEST_ROWS = 3000


@dataclass(frozen=True)
class Rows:
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray
    groups: np.ndarray | None

    @property
    def with_task(self) -> np.ndarray:
        return np.column_stack([self.task, self.X])


def split(folder: Path, name: str, seed: int, factor: int) -> tuple[Rows, Rows]:
    """Training and test rows from NAME.npz. Within a task, a group is on one side only."""
    stored = np.load(folder / f"{name}.npz")
    X, y, task = stored["X"].astype(float), stored["y"].astype(float), stored["task"]
    groups, rng, n_tasks = stored.get("groups"), np.random.default_rng(seed), task.max() + 1
    train, test = [], []
    for code in range(n_tasks):
        own = pool = np.flatnonzero(task == code)
        if groups is not None:
            names = rng.permutation(np.unique(groups[own]))
            pool = own[np.isin(groups[own], names[: len(names) // 2])]
        taken = rng.permutation(pool)[: min(factor * ROWS_PER_TASK[name], len(own) // 2)]
        rest = np.setdiff1d(own, taken if groups is None else pool)
        train.extend(taken)
        test.extend(rng.permutation(rest)[: TEST_ROWS // n_tasks])
    X = np.nan_to_num(X - np.nan_to_num(np.nanmean(X[train], axis=0)))
    if name not in NOT_STANDARDISED:
        spreads = X[train].std(axis=0)
        X = X / np.where(spreads < 1e-9, 1, spreads)
    return (
        Rows(X[train], y[train], task[train], None if groups is None else groups[train]),
        Rows(X[test], y[test], task[test], None),
    )
