"""The rates that the default classifier's decisions achieve on rows that it has never seen.

    python benchmarks/decisions.py --data-dir DIR

Each split of each problem of `mtml benchmark few-rows` is fitted once. The sets are compared with
MAPIE's cross-conformal sets around a logistic regression, which needs `pip install mapie`.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from mapie.classification import CrossConformalClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

from mtml import InputError, MultiTaskClassifier
from mtml.data.examples import Examples, positions_by
from mtml.decisions.drift import Sample, find_drift
from mtml.experiments.preparation import prepare
from mtml.experiments.splits import make_split
from mtml_flows.benchmarks import few_rows
from mtml_storage.datasets import load_dataset

SHARE, REJECT, MOST_TESTED = 0.9, 0.05, 1500


def our_rates(model: MultiTaskClassifier, X: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    sets = model.predict_set(X, SHARE)
    rates = {
        "coverage": sets[model.classes_ == labels[:, None]].sum() / len(labels),
        "size": sets.sum(axis=1).mean(),
        "rejected": np.mean(model.typicality(X) < REJECT),
    }
    if len(model.classes_) == 2:
        positive = model.classes_[1]
        try:
            threshold = model.sensitivity_threshold(SHARE, positive)
        except InputError:
            return rates
        rates["sensitivity"] = np.mean(
            model.predict_proba(X[labels == positive])[:, 1] >= threshold
        )
    return rates


def has_alarm(model: MultiTaskClassifier, test: Examples) -> bool:
    """What `mtml check` would say of the test rows, which have not changed."""
    train, typicality, alarms = model._examples, model.typicality_, []
    distances = typicality.measure(train, test.rows, test.tasks)
    for task, own in positions_by(test.tasks):
        known = train[train.tasks == task]
        training = Sample(known.rows, known.groups, typicality.distances[typicality.tasks == task])
        new = Sample(test.rows[own], distances=distances[own])
        alarms.append(find_drift(training, new, train.n_tasks).is_found)
    return any(alarms)


def mapie_rates(train: Examples, test: Examples) -> dict[str, float]:
    """Of the logistic regression with the smaller sets: pooled with the task, or for each task."""
    unit = np.sqrt(train.rows.var(axis=0).mean())
    train, test = (part.with_rows(part.rows / unit) for part in (train, test))
    with_task = [
        np.column_stack([part.rows, np.eye(train.n_tasks)[part.tasks]]) for part in (train, test)
    ]
    tuned = LogisticRegressionCV(Cs=[0.01, 0.1, 1, 10], cv=3, max_iter=300)
    pooled, alone = (np.zeros((len(test), train.n_classes), bool) for _ in range(2))
    if train.shares_labels:
        strength = float(np.ravel(tuned.fit(with_task[0], train.labels).C_)[0])
        _fill_sets(pooled, strength, with_task[0], train.labels, with_task[1])
    for task, own in positions_by(test.tasks):
        known, sets = train[train.tasks == task], alone[own]
        _fill_sets(sets, 1.0, known.rows, known.labels, test.rows[own])
        alone[own] = sets
    best = min([alone, pooled] if train.shares_labels else [alone], key=np.sum)
    return {
        "MAPIE coverage": best[np.arange(len(test)), test.labels].mean(),
        "MAPIE size": best.sum(axis=1).mean(),
    }


def _fill_sets(
    sets: np.ndarray, strength: float, rows: np.ndarray, labels: np.ndarray, queries: np.ndarray
) -> None:
    """Where the rows are too few for MAPIE, the set is every class that they have."""
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(classes) < 2 or sizes.min() < 2 or len(labels) <= 1 / (1 - SHARE):
        sets[:, classes] = True
        return
    folds = StratifiedKFold(min(5, sizes.max()), shuffle=True, random_state=0)
    logistic = LogisticRegression(C=strength, max_iter=300)
    conformal = CrossConformalClassifier(logistic, confidence_level=SHARE, cv=folds)
    sets[:, classes] = conformal.fit_conformalize(rows, codes).predict_set(queries)[1][:, :, 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", required=True)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--only", nargs="+", help="the problems to measure (default: all)")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    experiment, found = few_rows.experiment(data_dir=args.data_dir), []
    for name in args.only or experiment.data.names:
        data, [size] = load_dataset(name, args.data_dir), experiment.sizes_for(name)
        protocol = replace(experiment.protocol_for(name), standardize=False)
        weights = "balanced" if protocol.scoring == "balanced_accuracy" else None
        for repeat in range(args.repeats):
            split = make_split(data, protocol, size, repeat)
            tested = np.sort(np.random.default_rng(repeat).permutation(split.test)[:MOST_TESTED])
            parts = data.examples[split.train], data.examples[tested]
            train, test = prepare(*parts, protocol)
            model = MultiTaskClassifier(task_column=-1, class_weight=weights)
            model.fit(train.with_task_column, train.labels, train.groups)
            rates = our_rates(model, test.with_task_column, test.labels)
            rates |= mapie_rates(*prepare(*parts, experiment.protocol_for(name)))
            found.append({"problem": name, **rates, "false alarms": has_alarm(model, test)})
    print(pd.DataFrame(found).groupby("problem").mean().round(3).to_string())


if __name__ == "__main__":
    main()
