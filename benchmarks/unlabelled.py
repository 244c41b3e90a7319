"""What unlabelled rows, and choosing which rows to label, gain on the few-rows problems.

    python benchmarks/unlabelled.py --data-dir DIR --figure docs/figures/unlabelled.png

Half of each split's test rows are the pool, which is given without its labels, and the other half
are scored. scikit-learn's two semi-supervised classifiers each run for every task alone and for all
together, and get whichever turns out better on a problem.
"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from mtml import MultiTaskClassifier
from mtml.data.examples import UNLABELLED, Examples, concatenated, positions_by
from mtml.experiments.preparation import prepare
from mtml.experiments.splits import make_split
from mtml_flows.benchmarks import few_rows
from mtml_storage.datasets import load_dataset

MOST_TESTED = 3000
#: Times the problem's usual number of labels. Suggestions lead from one to the next.
FACTORS = (0.5, 1, 1.5)
ALONE, WITH_POOL, SUGGESTED = "labels alone", "with unlabelled rows", "suggested labels alone"

Answers = Iterator[tuple[str, np.ndarray]]


def fitted(train: Examples, weights: str | None) -> MultiTaskClassifier:
    labels = np.where(train.is_labelled, train.labels, np.nan)
    model = MultiTaskClassifier(task_column=-1, class_weight=weights)
    return model.fit(train.with_task_column, labels, train.groups)


def with_hidden_labels(train: Examples, pool: Examples) -> Examples:
    return concatenated(train, replace(pool, labels=np.full(len(pool), UNLABELLED)))


def peers(train: Examples, pool: Examples, test: Examples, weights: str | None) -> Answers:
    unit, known = np.sqrt(train.rows.var(axis=0).mean()), with_hidden_labels(train, pool)
    logistic = LogisticRegression(class_weight=weights, max_iter=300)
    models = {
        "SelfTrainingClassifier": SelfTrainingClassifier(logistic),
        "LabelSpreading": LabelSpreading("knn", n_neighbors=10),
    }
    for name, model in models.items():
        alone = np.empty(len(test), int)
        for task, asked in positions_by(test.tasks):
            own = known[known.tasks == task]
            alone[asked] = _predict(model, own.rows / unit, own.labels, test.rows[asked] / unit)
        yield f"{name}, each", alone
        if train.shares_labels:
            rows, queries = (
                np.column_stack([part.rows / unit, np.eye(train.n_tasks)[part.tasks]])
                for part in (known, test)
            )
            yield f"{name}, pooled", _predict(model, rows, known.labels, queries)


def _predict(model: Any, rows: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> Any:
    classes = np.unique(labels[labels != UNLABELLED])
    if len(classes) < 2 or len(rows) <= 10:
        return classes[0]
    return clone(model).fit(rows, labels).predict(queries)


def suggested(
    model: MultiTaskClassifier, pool: Examples, counts: np.ndarray
) -> tuple[Examples, Examples]:
    """So many rows of each task, and the rest of the pool."""
    is_chosen = np.zeros(len(pool), bool)
    for task, own in positions_by(pool.tasks):
        if counts[task] > 0:
            is_chosen[own[model.suggest(pool[own].with_task_column, counts[task])]] = True
    return pool[is_chosen], pool[~is_chosen]


def grown(train: Examples, pool: Examples, counts: np.ndarray) -> tuple[Examples, Examples]:
    """The same, at random, since the pool is shuffled."""
    is_chosen = np.zeros(len(pool), bool)
    for task, own in positions_by(pool.tasks):
        is_chosen[own[: counts[task]]] = True
    return concatenated(train, pool[is_chosen]), pool[~is_chosen]


def curves(
    train: Examples, pool: Examples, test: Examples, weights: str | None
) -> Iterator[tuple[float, str, np.ndarray]]:
    """Each step adds as many labels as `train` has, but at most a third of a task's pool."""
    sizes = [np.bincount(part.tasks, minlength=train.n_tasks) for part in (train, pool)]
    counts, queries = np.minimum(sizes[0], sizes[1] // 3), test.with_task_column
    chosen, left, model = train, pool, fitted(train, weights)
    for factor in FACTORS:
        alone = model
        if factor != FACTORS[0]:
            train, pool = grown(train, pool, counts)
            more, left = suggested(model, left, counts)
            chosen = concatenated(chosen, more)
            alone, model = fitted(train, weights), fitted(chosen, weights)
        yield factor, ALONE, alone.predict(queries)
        yield factor, SUGGESTED, model.predict(queries)
        yield factor, WITH_POOL, fitted(with_hidden_labels(train, pool), weights).predict(queries)
        yield from ((factor, *answer) for answer in peers(train, pool, test, weights))


def measure(data_dir: str, names: list[str] | None, repeats: int) -> pd.DataFrame:
    """The mean error in %, by problem and factor (rows) and by method (columns)."""
    experiment, found = few_rows.experiment(data_dir=data_dir), []
    for name in names or experiment.data.names:
        data, [size] = load_dataset(name, data_dir), experiment.sizes_for(name)
        protocol = experiment.protocol_for(name)
        weights = "balanced" if protocol.scoring == "balanced_accuracy" else None
        score = balanced_accuracy_score if weights else accuracy_score
        for repeat in range(repeats):
            split = make_split(data, protocol, np.ceil(size * FACTORS[0]), repeat)
            tested = np.random.default_rng(repeat).permutation(split.test)[:MOST_TESTED]
            train, rest = prepare(data.examples[split.train], data.examples[tested], protocol)
            pool, test = (rest[half] for half in np.array_split(np.arange(len(rest)), 2))
            for factor, method, answers in curves(train, replace(pool, groups=None), test, weights):
                by_task = [
                    score(test.labels[own], answers[own]) for _, own in positions_by(test.tasks)
                ]
                found.append((name, factor, method, 100 - 100 * np.mean(by_task)))
    table = pd.DataFrame(found, columns=["problem", "factor", "method", "error"])
    errors = table.pivot_table("error", ["problem", "factor"], "method")
    return errors.T.groupby(lambda method: method.partition(",")[0]).min().T


def draw(means: pd.DataFrame, path: str) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = means.plot(ax=figure.subplots(), marker="o", xticks=FACTORS)
    axes.set(xlabel="Labels, as a multiple of the usual number", ylabel="Error in %")
    axes.legend(title=None, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="the problems to measure (default: all)")
    parser.add_argument("--figure", help="where to save the curves")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    errors = measure(args.data_dir, args.only, args.repeats)
    means = errors.groupby("factor").agg(gmean)
    print(errors.round(1).to_string(), "Geometric means:", means.round(1).to_string(), sep="\n\n")
    if args.figure:
        draw(means, args.figure)


if __name__ == "__main__":
    main()
