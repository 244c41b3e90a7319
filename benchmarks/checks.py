"""What the default classifier rejects, which drift it finds, and what correcting a task costs.

    python benchmarks/checks.py --data-dir DIR [--only reject drift replace added]

`reject` needs clinc/minilm-out-of-scope.npz, whose X holds embedded sentences of no intent.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd

from mtml import MultiTaskClassifier
from mtml.data.examples import Examples, positions_by
from mtml.decisions.drift import Drift, Sample, find_drift
from mtml.experiments.preparation import prepare
from mtml.experiments.protocol import Protocol
from mtml_storage.datasets import load_dataset

REJECT, EXAMPLES_PER_INTENT, CHECKED_ROWS = 0.05, 5, 100
CHOLESTEROL, MG_PER_MMOL = 4, 38.67


def drawn(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A mask of `count` rows for each key. A larger count takes the same rows and more."""
    luck = pd.Series(np.random.default_rng(seed).random(len(keys)))
    return (luck.groupby(keys).rank() <= count).to_numpy()


def fitted(train: Examples) -> MultiTaskClassifier:
    return MultiTaskClassifier(task_column=-1).fit(train.with_task_column, train.labels)


def drift_of(model: MultiTaskClassifier, rows: np.ndarray, task: int) -> Drift:
    """What `mtml check` finds in these rows of one task, in a table of all tasks."""
    train, typicality = model._examples, model.typicality_
    known = train[train.tasks == task]
    training = Sample(known.rows, known.groups, typicality.distances[typicality.tasks == task])
    distances = typicality.measure(train, rows, np.full(len(rows), task))
    return find_drift(training, Sample(rows, distances=distances), train.n_tasks)


def reject(data_dir: Path, seed: int) -> Iterator[tuple[str, float]]:
    clinc = load_dataset("clinc", data_dir).examples
    is_known = drawn(clinc.labels, EXAMPLES_PER_INTENT, seed)
    model, strange = (
        fitted(clinc[is_known]),
        np.load(data_dir / "clinc/minilm-out-of-scope.npz")["X"],
    )
    tasks = np.random.default_rng(seed).integers(clinc.n_tasks, size=len(strange))
    tables = {"in": clinc[~is_known].with_task_column, "out of": np.column_stack([strange, tasks])}
    for name, X in tables.items():
        yield f"rejected {name} scope", np.mean(model.typicality(X) < REJECT)


def drift(data_dir: Path, seed: int) -> Iterator[tuple[str, float]]:
    rng, heart = np.random.default_rng(seed), load_dataset("heart", data_dir)
    is_known, rows = drawn(heart.task, 25, seed), heart.X.copy()
    rows[~is_known, CHOLESTEROL] /= MG_PER_MMOL
    changed = heart.examples.with_rows(rows)
    train, new = prepare(changed[is_known], changed[~is_known], Protocol())
    model = fitted(train)
    for task, own in positions_by(new.tasks):
        if heart.tasks[task] != "switzerland":  # It measured no cholesterol.
            found = drift_of(model, new.rows[rng.permutation(own)[:CHECKED_ROWS]], task)
            yield f"cholesterol in mmol/L is named, {heart.tasks[task]}", CHOLESTEROL in found.moved

    gas = load_dataset("gas-drift", data_dir)
    is_known = drawn(gas.task, 24, seed)
    model = fitted(gas.examples[is_known])
    for batch in ("batch 6", "batch 2"):
        rows = rng.permutation(gas.X[~is_known & (gas.task == batch)])[:CHECKED_ROWS]
        found = drift_of(model, rows, gas.tasks.index("batch 2"))
        yield f"alarm for gas {batch} sent as batch 2", found.is_found


def replace(data_dir: Path, seed: int) -> Iterator[tuple[str, float]]:
    """One task gets twice its rows, by `replace` and by a fresh fit. Each seed takes another."""
    for name, size in {"heart": 25, "gas-drift": 24, "letter-pairs": 30}.items():
        examples = load_dataset(name, data_dir).examples
        is_own = examples.tasks == seed % examples.n_tasks
        is_old, is_new = (drawn(examples.tasks, count, seed) for count in (size, 2 * size))
        old, rest = prepare(examples[is_old], examples, Protocol())
        new, test = rest[is_own & is_new], rest[is_own & ~is_new]
        models = {"before": fitted(old), "fresh fit": fitted(rest[is_old | is_own & is_new])}
        models["replaced"] = deepcopy(models["before"]).add_task(
            new.with_task_column, new.labels, replace=True
        )
        for title, model in models.items():
            is_wrong = model.predict(test.with_task_column) != test.labels
            yield f"error on {name}, {title}", is_wrong.mean()


def added(data_dir: Path, seed: int) -> Iterator[tuple[str, float]]:
    """Made-up rows of 20 columns and five classes, added to a model of four tasks of 50 rows."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(5, 20))

    def table(tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = rng.integers(len(centres), size=len(tasks))
        return np.column_stack([centres[y] + 2 * rng.normal(size=(len(y), 20)), tasks]), y

    model = MultiTaskClassifier(task_column=-1).fit(*table(np.arange(200) % 4))
    for count in (400, 4000):
        copy, new, started = deepcopy(model), table(np.full(count, 4)), time.process_time()
        copy.add_task(*new)
        yield f"CPU seconds to add {count} rows", time.process_time() - started


def main() -> None:
    trials = {trial.__name__: trial for trial in (reject, drift, replace, added)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=trials, default=list(trials))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.only:
        found = pd.DataFrame(
            dict(trials[name](args.data_dir, seed)) for seed in range(args.repeats)
        )
        table = found.astype(float).agg(["mean", "min", "max"]).T
        print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
