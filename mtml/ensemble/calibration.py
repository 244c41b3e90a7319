"""Turn scores into probabilities that are as sure as held-out rows allow.

Class scores s become softmax(b s), and the inverse temperature b is the one under which held-out
labels are most likely (temperature scaling).

A single nearest neighbour gives no scores, since its vote is always 0 or 1. There a class's
probability is proportional to ``distance ** -power``, for the distance to the class's nearest
training row. That is the same softmax on s = -log(distance), and the likeliest class is the one
that the neighbour votes for.
"""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from mtml.numerics.linalg import Array

#: How far down the list of nearest training rows a class is looked for.
NEIGHBORS = 100
_POWER_RANGE, _USUAL_POWER = (0.5, 100.0), 2.0
_TINY = 1e-150


def fit_inverse_temperature(
    scores: Array, labels: Array, bounds: tuple[float, float], weights: Array | None = None
) -> float | None:
    """The b within `bounds` for held-out scores, which are -inf for a class that is ruled out.

    None if no row had a choice.
    """
    is_possible = np.isfinite(scores)
    usable = is_possible[np.arange(len(labels)), labels] & (is_possible.sum(axis=1) > 1)
    scores, labels, is_possible = scores[usable], labels[usable], is_possible[usable]
    if not len(labels):
        return None
    # As in Platt scaling, a little doubt keeps rows without an error from implying certainty.
    doubt = 1 / (len(labels) + 2)
    targets = doubt * is_possible / is_possible.sum(axis=1, keepdims=True)
    targets[np.arange(len(labels)), labels] += 1 - doubt
    if weights is not None:
        targets *= weights[usable, None]

    def loss(log_factor: float) -> float:
        # A duplicate row is at distance 0, and must not outweigh all the others.
        logs = np.maximum(log_softmax(np.exp(log_factor) * scores, axis=1), -30.0)
        return float(-(targets * logs).sum())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(bounds)).x))


def fit_scaled_inverse_temperature(
    scores: Array, labels: Array, weights: Array | None = None
) -> float:
    """Rules score on scales of their own, so the search is made in units of the usual margin."""
    behind = scores.max(axis=1, keepdims=True) - scores
    unit = np.sqrt(np.mean(np.square(behind[np.isfinite(behind)]))) or 1.0
    return (fit_inverse_temperature(-behind / unit, labels, (0.01, 100.0), weights) or 1.0) / unit


def class_distances(model: Any, X: Any) -> Array:
    """Each row's distance (n, n_classes) to its nearest training row of each of `classes_`.

    It is infinite for a class that is not among the row's NEIGHBORS nearest.
    """
    distances, found = model.kneighbors(X, NEIGHBORS)
    nearest = np.full((len(distances), len(model.classes_)), np.inf)
    np.minimum.at(nearest, (np.arange(len(found))[:, None], model.train_labels_[found]), distances)
    return nearest


def graded_votes(distances: Array, power: float) -> Array:
    """Probabilities from `class_distances`."""
    return softmax(power * _distance_scores(distances), axis=1)


def fit_distance_power(distances: Array, labels: Array) -> float:
    """The most likely power, given the `class_distances` of held-out rows."""
    scores = _distance_scores(distances)
    return fit_inverse_temperature(scores, labels, _POWER_RANGE) or _USUAL_POWER


def _distance_scores(distances: Array) -> Array:
    return -np.log(np.maximum(distances, _TINY))
