"""Probabilities from class scores, and from a nearest neighbour, whose vote is always 0 or 1.

There, a class's probability is proportional to ``distance ** -sharpness``, for the distance to its
nearest training row. The most probable class is therefore the predicted one.
"""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from mtml.numerics.linalg import Array

NEIGHBORS = 100  # how far down the list of training rows a class is looked for
_SHARPNESS_RANGE = (0.5, 100.0)
_TINY = 1e-150


def class_distances(distances: Array, labels: Array, n_classes: int) -> Array:
    """Each row's distance (n, n_classes) to the nearest of its neighbours in each class."""
    nearest = np.full((len(distances), n_classes), np.inf)
    np.minimum.at(nearest, (np.arange(len(distances))[:, None], labels), distances)
    return nearest


def soft_vote(by_class: Array, sharpness: float) -> Array:
    """Probabilities from `class_distances`; 0 for a class with no neighbour."""
    return np.exp(log_softmax(sharpness * _scores(by_class), axis=1))


def fit_sharpness(by_class: Array, labels: Array) -> float:
    """The most likely sharpness, given `class_distances` of rows that were held out."""
    return fit_temperature(_scores(by_class), labels, _SHARPNESS_RANGE) or 2.0


def fit_temperature(
    scores: Array, labels: Array, bounds: tuple[float, float], weights: Array | None = None
) -> float | None:
    """The factor under which held-out scores, -inf where barred, make the labels most likely.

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
    targets *= 1 if weights is None else weights[usable, None]

    def loss(log_factor: float) -> float:
        # A duplicate row is at distance 0, and must not outweigh all the others.
        logs = np.maximum(log_softmax(np.exp(log_factor) * scores, axis=1), -30.0)
        return float(-(targets * logs).sum())

    return float(np.exp(minimize_scalar(loss, bounds=np.log(bounds)).x))


def _scores(by_class: Array) -> Array:
    return -np.log(np.maximum(by_class, _TINY))
