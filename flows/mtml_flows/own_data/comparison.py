"""The experiment behind `mtml evaluate`: its methods, folds and repeats."""

import numpy as np

from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml_flows.report.verdict import ALONE, ONE_METRIC, SHARED, UNLEARNED

METHODS = (
    *(UNLEARNED, ALONE, ONE_METRIC, SHARED, f"{SHARED}_pooled"),
    *("logistic", "logistic_pooled", "lda", "lda_pooled"),
)
_MOST_FOLDS = 5


def choose_methods(dataset: Dataset) -> list[str]:
    several = len(dataset.tasks) > 1
    methods = [name for name in METHODS if several or name != ONE_METRIC]
    can_pool = several and dataset.label_compatible
    return [name for name in methods if can_pool or not name.endswith("_pooled")]


def choose_folds(dataset: Dataset, asked: int | None) -> int:
    """Five, or as many as the task with most groups can fill."""
    pairs = np.unique(np.column_stack([dataset.task_codes, dataset.group_codes]), axis=0)
    most = int(np.bincount(pairs[:, 0]).max())
    unit = "row" if dataset.groups is None else "group"
    if most < 2:
        raise InputError(
            f"every task has just one {unit}, so no task can be both trained and tested; "
            "--group should name something smaller than a task, such as a patient"
        )
    if asked is not None and not 2 <= asked <= most:
        raise InputError(f"--folds must be from 2 to {most}, the most {unit}s that a task has")
    return asked or min(_MOST_FOLDS, most)


def choose_repeats(dataset: Dataset, folds: int) -> int:
    """Small tables need more shuffles to settle, and can afford them."""
    splits = 10 if dataset.X.size <= 20_000 else 5
    return -(-splits // folds)
