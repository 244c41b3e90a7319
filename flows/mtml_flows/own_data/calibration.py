"""Finds how sure a nearest-neighbour model may be, from rough refits on part of its rows."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mtml.estimators.solved import SolvedClassifier
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.splits import cross_validation
from mtml.probabilities import NEIGHBORS, class_distances, fit_sharpness
from mtml.solvers import solving

FOLDS = 3
ENOUGH_HELD_OUT = 150
MOST_ROWS, MOST_ROWS_PER_TASK = 1500, 60  # whichever allows more
ROUGH = {"tol": 0.1, "max_iter": 5}


def calibrate(estimator: Any, rows: np.ndarray, dataset: Dataset, seed: int) -> float | None:
    """The sharpness of `mtml.probabilities`, or None if the estimator grades its own votes.

    Leaving one row out of the fitted model is no substitute: the metric was shaped by that row.
    """
    if not hasattr(estimator, "kneighbors") or getattr(estimator, "n_votes", 1) != 1:
        return None
    most = max(MOST_ROWS, MOST_ROWS_PER_TASK * len(dataset.tasks))
    sample = np.sort(np.random.default_rng(seed).permutation(len(rows))[:most])
    labels, n_classes = dataset.label_codes, int(dataset.label_codes.max()) + 1
    by_class, held_out = np.empty((0, n_classes)), np.empty(0, dtype=int)
    for train, test in cross_validation(dataset, sample, FOLDS, seed):
        if (model := _refit(estimator, rows[train], labels[train])) is not None:
            distances, found = model.kneighbors(rows[test], NEIGHBORS)
            nearest = class_distances(distances, labels[train][found], n_classes)
            by_class, held_out = np.vstack([by_class, nearest]), np.append(held_out, test)
        if len(held_out) >= ENOUGH_HELD_OUT:
            break
    return fit_sharpness(by_class, labels[held_out])


def _refit(estimator: Any, rows: np.ndarray, labels: np.ndarray) -> Any:
    model = clone(estimator)
    if isinstance(estimator, SolvedClassifier) and ROUGH.keys() <= model.get_params().keys():
        model.set_params(**ROUGH)
    with warnings.catch_warnings(), solving(on_round=None):
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            return model.fit(rows, labels)
        except InputError:  # too few rows in this fold
            return None
