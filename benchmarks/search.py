"""Mean average precision of `SearchMetric` and of the usual closed forms, with few training rows.

    python benchmarks/search.py DATA [--seeds 3 4 5] [--unseen-classes]

Test rows search the test rows of the other tasks, or on clinc, whose tasks have classes of their
own, those of their task. Run it with one BLAS thread.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

from mtml import Scorer, SearchMetric
from mtml.baselines.neighbors import WhitenedNeighbors
from mtml.data.examples import codes, positions_by
from mtml.experiments.dataset import Dataset
from mtml.selection.folds import Layout
from mtml.selection.retrieval_folds import held_out_classes
from mtml_flows.benchmarks.few_rows import PROBLEMS
from mtml_storage.datasets import load_dataset

SETS = ("gas-drift", "isolet", "vowel-speakers", "clinc")
RIVALS = ("Euclidean", "Cosine", "Whitening", "Shrinkage LDA")
OURS = "SearchMetric"
TEST_ROWS = 3000


def layout_of(data: Dataset) -> Layout:
    """Names that are numbers keep the order of numbers."""
    groups = data.group_codes if data.groups is None else data.groups
    columns = (data.task, data.y, groups)
    return Layout.of(*(c.astype(int) if str(c[0]).isdecimal() else c for c in columns))


def draw(layout: Layout, per_task: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training rows in proportion to the classes, and test rows. Each gets half of any groups."""
    rng, train, test = np.random.default_rng(seed), [], []
    is_grouped = layout.n_groups < len(layout.groups)
    for _, own in positions_by(layout.tasks):
        pool = own
        if is_grouped:
            groups = rng.permutation(np.unique(layout.groups[own]))
            pool = own[np.isin(layout.groups[own], groups[: len(groups) // 2])]
        pool = rng.permutation(pool)
        for _, places in positions_by(layout.classes[pool]):
            spare = len(places) if is_grouped else (len(places) + 1) // 2
            wanted = max(2, round(per_task * len(places) / len(pool)))
            train += pool[places[: min(wanted, spare)]].tolist()
        others = rng.permutation(np.setdiff1d(own, pool if is_grouped else train))
        test += others[: TEST_ROWS // (layout.tasks.max() + 1)].tolist()
    return np.array(train), np.array(test)


def contenders(unseen: bool) -> dict[str, Any]:
    """Each takes the task as its last column."""
    features = FunctionTransformer(lambda X: X[:, :-1])
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")
    ours = {"task_column": -1, "unseen_classes": unseen}
    learned = {"form": "whitening", "shrinkage": 1.0, "cut": "none", "von_neumann": 0.1}
    return {
        "Euclidean": make_pipeline(features),
        "Cosine": make_pipeline(features, Normalizer()),
        "Whitening": WhitenedNeighbors(per_task=False, task_column=-1),
        "Shrinkage LDA": make_pipeline(features, lda),
        "Shrinkage LDA, then unit length": make_pipeline(features, lda, Normalizer()),
        "von Neumann alone, targets in the own task": SearchMetric(
            **ours, **learned, scoring="map"
        ),
        "von Neumann alone": SearchMetric(**ours, **learned),
        OURS: SearchMetric(**ours),
    }


def measure(data: Dataset, seed: int, unseen: bool) -> Iterator[tuple[str, float, float]]:
    """Each contender's name, score and CPU seconds to fit."""
    layout, problem = layout_of(data), PROBLEMS[data.name]
    train, test = draw(layout, problem["rows_per_task"], seed)
    if unseen:
        ranks = np.random.default_rng(seed).permutation(len(data.classes))
        is_held = held_out_classes(layout, 0, ranks)
        train, test = train[~is_held[train]], test[is_held[test]]
    spread = data.X[train].std(axis=0) if problem.get("standardize") else 1.0
    X = np.column_stack([(data.X - data.X[train].mean(axis=0)) / spread, layout.tasks])
    name = "map_across" if layout.shares_labels else "map"
    scorer = Scorer(name, layout.shares_labels, layout.tasks[test], layout.groups[test])
    for title, model in contenders(unseen).items():
        groups = {"groups": layout.groups[train]} if isinstance(model, SearchMetric) else {}
        started = time.process_time()
        model.fit(X[train], codes(layout.classes[train]), **groups)
        seconds = time.process_time() - started
        yield title, scorer(model, X[test], layout.classes[test]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="the folder of the data sets")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--unseen-classes", action="store_true", help="test on a third of them")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    rows = [
        (data.name, *result)
        for data in (load_dataset(name, args.data) for name in args.sets)
        for seed in args.seeds
        for result in measure(data, seed, args.unseen_classes)
    ]
    found = pd.DataFrame(rows, columns=["set", "method", "map", "seconds"])
    table, seconds = (found.pivot_table(c, "method", "set", sort=False) for c in ("map", "seconds"))
    table["over the best rival"] = (table / table.loc[list(RIVALS)].max()).mean(axis=1)
    table.loc[f"CPU seconds of {OURS}"] = seconds.loc[OURS]
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
