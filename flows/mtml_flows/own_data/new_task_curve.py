"""How well a task that the model has never seen is served, by its number of labels per class."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mtml import LMNN
from mtml.baselines.neighbors import EuclideanNeighbors
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.experiments.preparation import Rows, fit_arguments, make_preprocessor, tally
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import cross_validation
from mtml.experiments.tuning import Recipe
from mtml.tuning.scores import task_errors
from mtml_flows.report.verdict import SHARED

LABELS_PER_CLASS = (1, 2, 3, 5, 10, 20)
MOST_TASKS = 20
SERIES = ADDED, COMMON, ALONE, UNLEARNED = "add-task", "Common metric", "Single-task", "Euclidean"
_FOLDS, _SHUFFLES = 3, 2


@dataclass(frozen=True)
class Curve:
    """`scores[series]` is (tasks, sizes), NaN where a series has no result."""

    tasks: list[str]
    sizes: list[int]
    scores: dict[str, np.ndarray]


def held_out_tasks(dataset: Dataset, seed: int) -> list[int]:
    if len(dataset.tasks) < 2:
        raise InputError(
            "--leave-one-task-out needs two tasks or more; name their column with --task"
        )
    return sorted(np.random.default_rng(seed).permutation(len(dataset.tasks))[:MOST_TASKS].tolist())


def new_task_curve(
    dataset: Dataset,
    protocol: Protocol,
    measure: str,
    on_task: Callable[[int], None] = lambda done: None,
) -> Curve:
    """Hold out each task: tune and fit on the others, then add it from a few of its rows."""
    tasks = held_out_tasks(dataset, protocol.seed)
    available = np.median(dataset.class_sizes[dataset.class_sizes > 0]) * (_FOLDS - 1) / _FOLDS
    sizes = [0] * dataset.label_compatible + [n for n in LABELS_PER_CLASS if n <= max(available, 1)]
    scores = {name: np.full((len(tasks), len(sizes)), np.nan) for name in SERIES}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for position, task in enumerate(tasks):
            found = _score_task(dataset, protocol, task, sizes, measure)
            for (name, size), score in found.items():
                scores[name][position, sizes.index(size)] = score
            on_task(position + 1)
    return Curve([dataset.tasks[task] for task in tasks], sizes, scores)


def _score_task(
    dataset: Dataset, protocol: Protocol, task: int, sizes: list[int], measure: str
) -> dict[tuple[str, int], float]:
    coded = np.column_stack([dataset.X, dataset.task_codes])
    own = np.flatnonzero(dataset.task_codes == task)
    counts: dict[tuple[str, int], Any] = defaultdict(int)
    fitted: dict[bytes, Any] = {}
    for pool, test in _splits(dataset, own, protocol.seed):
        # A test patient who also visited another site must not be learned from there.
        is_tested = np.isin(dataset.group_codes, dataset.group_codes[test])
        others = np.flatnonzero((dataset.task_codes != task) & ~is_tested)
        if not len(others):
            continue
        if others.tobytes() not in fitted:
            steps = make_preprocessor(protocol).fit(coded[others])
            base = _fit_others(dataset, protocol, steps.transform(coded[others]), others)
            fitted = {others.tobytes(): (steps, base)}
        base_steps, base = fitted[others.tobytes()]
        for size in sizes:
            shots = _first_of_each_class(pool, dataset.label_codes[pool], size)
            steps = deepcopy(base_steps).add_task(coded[shots]) if size else base_steps
            tested = Rows(steps.transform(coded[test]), dataset.label_codes[test])
            given = (
                Rows(steps.transform(coded[shots]), dataset.label_codes[shots]) if size else None
            )
            for name, predicted in _predictions(base, given, tested):
                wrong = tally(dataset, tested, predicted != tested.y)[task]
                counts[name, size] += np.stack([wrong, tally(dataset, tested)[task]])
    balanced = measure == "balanced_accuracy"
    return {key: 1 - float(task_errors(*pair, balanced=balanced)) for key, pair in counts.items()}


def _splits(
    dataset: Dataset, own: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for shuffle in range(_SHUFFLES):
        rng = np.random.default_rng([seed, shuffle])
        for pool, test in cross_validation(dataset, own, _FOLDS, int(rng.integers(2**31))):
            yield rng.permutation(pool), test


def _first_of_each_class(rows: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([rows[labels == label][:size] for label in np.unique(labels)])


def _fit_others(dataset: Dataset, protocol: Protocol, X: np.ndarray, rows: np.ndarray) -> Any:
    recipe = Recipe(get_method(SHARED), {"unknown_task": "common"}, protocol.scoring, protocol.seed)
    y, groups = dataset.label_codes[rows], None if dataset.groups is None else dataset.groups[rows]
    estimator, _ = recipe.configure(Rows(X, y), groups)
    return estimator.fit(X, y, **fit_arguments(estimator, groups))


def _predictions(base: Any, given: Rows | None, tested: Rows) -> Iterator[tuple[str, np.ndarray]]:
    """With no labels of its own, a task's rows are classified by the other tasks' rows."""
    if given is None:
        yield COMMON, base.predict(tested.X)
        yield (
            UNLEARNED,
            _nearest(base.train_rows_, base.classes_[base.train_labels_], tested.features),
        )
        return
    yield UNLEARNED, _nearest(given.features, given.y, tested.features)
    yield COMMON, _nearest(base.transform(given.X), given.y, base.transform(tested.X))
    yield ADDED, deepcopy(base).add_task(given.X, given.y).predict(tested.X)
    if 1 < len(np.unique(given.y)) < len(given.y):
        yield ALONE, LMNN().fit(given.features, given.y).predict(tested.features)


def _nearest(rows: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return EuclideanNeighbors().fit(rows, labels).predict(queries)
