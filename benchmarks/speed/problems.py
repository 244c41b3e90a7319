"""The data of the speed benchmarks, as arrays."""

from dataclasses import dataclass

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler, normalize, scale

from mtml_flows.benchmarks.few_rows import PROBLEMS
from mtml_storage.datasets import load_dataset

SINGLE_TASK = ("wine", "breast-cancer", "digits", "vowel", "usps", "isolet")


@dataclass(frozen=True)
class Rows:
    X: np.ndarray
    y: np.ndarray
    task: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        return Rows(self.X[rows], self.y[rows], self.task[rows])

    def with_task_column(self) -> np.ndarray:
        return np.column_stack([self.task, self.X])

    def by_task(self) -> list["Rows"]:
        return [self[self.task == task] for task in np.unique(self.task)]


def single_task(name: str, data_dir: str | None) -> tuple[Rows, Rows]:
    """Training and test rows: vowel's own, or 70% and 30%."""
    if name in ("vowel", "usps", "isolet"):
        train, test = _public(name, data_dir, 0.7, 100 if name == "isolet" else None)
    else:
        X, y = getattr(datasets, f"load_{name.replace('-', '_')}")(return_X_y=True)
        rows = Rows(X / 16 if name == "digits" else scale(X), y, y)
        train, test = _split(rows, y, 0.7)
    return Rows(train.X, train.y, 0 * train.y), Rows(test.X, test.y, 0 * test.y)


def multi_task(name: str, data_dir: str | None, share: float, components: int | None) -> Rows:
    """This share of each class of each task, after PCA."""
    return _public(name, data_dir, share, components, by_task=True)[0]


def clouds(tasks: int, rows: int, features: int, classes: int, separation: float) -> Rows:
    """Gaussian classes of unit variance, about `separation` apart, moved a little in each task."""
    rng = np.random.default_rng(0)
    step = separation / np.sqrt(2 * features)
    centres = step * rng.normal(size=(classes, features))
    centres = centres + step / 4 * rng.normal(size=(tasks, classes, features))
    task, y = np.repeat(np.arange(tasks), rows), np.tile(np.arange(rows) % classes, tasks)
    return Rows(centres[task, y] + rng.normal(size=(len(y), features)), y, task)


def embeddings(tasks: int, rows: int, features: int) -> Rows:
    """Noisy unit vectors near a subspace of 24 dimensions, in two overlapping classes a task."""
    rng = np.random.default_rng(0)
    task, y = np.repeat(np.arange(tasks), rows), np.arange(tasks * rows) % 2
    signal = rng.normal(size=(len(y), 24))
    signal += rng.normal(size=(tasks, 2, 24))[task, y] / 2
    X = signal @ rng.normal(size=(24, features))
    return Rows(normalize(X + 3 * rng.normal(size=X.shape)), y, task)


def few_rows(name: str, data_dir: str | None, seed: int) -> tuple[Rows, Rows]:
    """Training rows as in the few-rows benchmark, and up to 3,000 of the others."""
    data, setting, rng = load_dataset(name, data_dir), PROBLEMS[name], np.random.default_rng(seed)
    task, y, sizes = data.task_codes, data.label_codes, data.class_sizes
    quotas = np.round(setting["rows_per_task"] * sizes / sizes.sum(axis=1, keepdims=True))
    quotas = np.minimum(np.maximum(quotas, 2), (sizes + 1) // 2).astype(int)
    train = np.concatenate(
        [
            rng.choice(np.flatnonzero((task == t) & (y == label)), quotas[t, label], replace=False)
            for t, label in np.argwhere(quotas)
        ]
    )
    test = rng.permutation(np.setdiff1d(np.arange(len(y)), train))[:3000]
    scaler = StandardScaler(with_std=setting.get("standardize", False)).fit(data.X[train])
    rows = Rows(scaler.transform(data.X), y, task)
    return rows[train], rows[test]


def _public(
    name: str, data_dir: str | None, share: float, components: int | None, by_task: bool = False
) -> tuple[Rows, Rows]:
    data = load_dataset(name, data_dir)
    rows = Rows(data.X, np.unique(data.y, return_inverse=True)[1], data.task_codes)
    if name == "vowel":
        return rows[~data.is_test], rows[data.is_test]
    train, test = _split(rows, rows.y + by_task * rows.task * (rows.y.max() + 1), share)
    if components is None:
        return train, test
    project = PCA(components, svd_solver="full").fit(train.X).transform
    return Rows(project(train.X), train.y, train.task), Rows(project(test.X), test.y, test.task)


def _split(rows: Rows, strata: np.ndarray, share: float) -> tuple[Rows, Rows]:
    train, test = train_test_split(
        np.arange(len(strata)), test_size=round(1 - share, 9), stratify=strata, random_state=0
    )
    return rows[train], rows[test]
