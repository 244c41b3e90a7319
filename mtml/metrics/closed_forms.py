"""Metrics that need no solver."""

from typing import NamedTuple

import numpy as np
from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance
from sklearn.utils import gen_batches

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import BLOCK_CELLS, nearest, squared_distances
from mtml.numerics.linalg import Array, compose, gram, spectral, symmetric


def centre(rows: Array) -> Array:
    """The rows less their mean. A constant column becomes exactly zero."""
    shifted = rows - rows[0]
    return shifted - shifted.mean(axis=0)


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """The sums of squares along the axes (d, r) in which the rows vary, the largest first."""
    is_wide = len(centred) < centred.shape[1]
    sizes, vectors = np.linalg.eigh(gram(centred.T if is_wide else centred))
    kept = np.flatnonzero(sizes > 1e-10 * sizes[-1])[::-1]
    sizes, vectors = sizes[kept], vectors[:, kept]
    return sizes, centred.T @ (vectors / np.sqrt(sizes)) if is_wide else vectors


def task_offsets(examples: Examples) -> Array:
    """How far (T, d) each task lies from the class means of all, shrunk by what may be chance."""
    rows, offsets = examples.rows, np.zeros((examples.n_tasks, examples.rows.shape[1]))
    for _ in range(3):
        classes = means_by(rows - offsets[examples.tasks], examples.labels)
        offsets = means_by(rows - classes[examples.labels], examples.tasks, examples.n_tasks)
    residuals = rows - means_by(rows, examples.strata)[examples.strata]
    noise = np.vdot(residuals, residuals) / max(len(rows) - examples.strata.max() - 1, 1)
    sizes = np.bincount(examples.tasks, minlength=examples.n_tasks)
    chance = noise / np.maximum(sizes, 1)
    real = max((np.square(offsets).sum(axis=1) - chance)[sizes > 0].mean(), 0)
    return offsets * (real / (real + chance + 1e-300))[:, None]


class WithinClass(NamedTuple):
    """Rows less their class's mean, and how many of these are independent."""

    residuals: Array
    freedom: int

    def shrinkage(self) -> float:
        """Ledoit and Wolf's share, raised because their rule takes all rows for independent."""
        share = ledoit_wolf_shrinkage(self.residuals, assume_centered=True)
        return float(share * len(self.residuals) / self.freedom)


def within_class_residuals(rows: Array, classes: Array) -> WithinClass:
    return WithinClass(rows - means_by(rows, classes)[classes], len(rows) - len(np.unique(classes)))


def within_class_prior(rows: Array, strata: Array) -> Array:
    """The inverse of the covariance within `strata`, shrunk by the Ledoit-Wolf rule."""
    has_others = np.bincount(strata)[strata] > 1
    if not has_others.any():
        return np.eye(rows.shape[1])
    within = within_class_residuals(rows[has_others], strata[has_others])
    if not within.residuals.any():
        return np.eye(rows.shape[1])
    shrinkage = np.clip(within.shrinkage(), 1e-3, 1)
    values, vectors = np.linalg.eigh(gram(within.residuals) / within.freedom)
    values = np.where(values > 1e-12 * values[-1], values, 0)
    return compose(1 / ((1 - shrinkage) * values + shrinkage * values.mean()), vectors)


def whitening(rows: Array, labels: Array, shrinkage: float | None = None) -> Array:
    """The inverse square root of the within-class covariance, shrunk, by default as by Ledoit and
    Wolf."""
    contrasts = _within(rows, labels)
    if len(contrasts) < 2 or not contrasts.any() or shrinkage == 1:
        return np.eye(rows.shape[1])
    if shrinkage is None:
        shrinkage = ledoit_wolf_shrinkage(contrasts, assume_centered=True)
    if len(contrasts) >= rows.shape[1] / 2 or shrinkage < 1e-6:
        return _inverse_root(gram(contrasts) / len(contrasts), shrinkage)
    sizes, axes = principal_axes(contrasts / np.sqrt(len(contrasts)))
    floor = shrinkage * sizes.sum() / len(axes)
    gains = ((1 - shrinkage) * sizes + floor) ** -0.5 - floor**-0.5
    return compose(gains, axes) + np.eye(len(axes)) * floor**-0.5


def class_axes(embedded: Array, labels: Array, *, weighted: bool) -> Array:
    """A map onto the span of the class means. After whitening, that is LDA.

    With `weighted`, an axis along which the classes differ less than usual is damped.
    """
    sizes = np.bincount(labels)
    spreads, axes = principal_axes(means_by(centre(embedded), labels) * np.sqrt(sizes)[:, None])
    if not len(spreads):
        return np.eye(embedded.shape[1])
    return (axes * np.sqrt(spreads / (spreads + spreads.mean())) if weighted else axes).T


def local_fisher(rows: Array, labels: Array, shrinkage: float | None, k: int = 7) -> Array:
    """The map of LFDA: its directions, each times the root of its ratio, the highest first."""
    rows = centre(rows)
    within, between = np.zeros((rows.shape[1],) * 2), gram(rows)
    for _, own in positions_by(labels):
        part = centre(rows[own])
        local = _local_scatter(part, k)
        within += local / len(own)
        between += (local - len(own) * gram(part)) / len(rows)
    root = np.eye(len(within))
    if np.trace(within) > 1e-12 * np.trace(between):
        if shrinkage is None:
            shrinkage = ledoit_wolf_shrinkage(_within(rows, labels), assume_centered=True)
        root = _inverse_root(within / len(rows), shrinkage)
    ratios, axes = np.linalg.eigh(root @ (between - within) @ root / len(rows))
    return (axes * np.sqrt(np.maximum(ratios, 0))).T[::-1] @ root


def _local_scatter(rows: Array, k: int) -> Array:
    """The sum over pairs of their affinity times the outer product of their difference."""
    reach = nearest(rows, rows, k, exclude_self=True)[0].max(axis=1, initial=0)
    pulled = np.empty_like(rows)
    for block in gen_batches(len(rows), max(BLOCK_CELLS // len(rows), 16)):
        scales, distances = np.outer(reach[block], reach), squared_distances(rows[block], rows)
        near = np.exp(-distances / np.where(scales > 0, scales, 1)) * (scales > 0)
        pulled[block] = near.sum(axis=1, keepdims=True) * rows[block] - near @ rows
    return symmetric(rows.T @ pulled)


def _inverse_root(covariance: Array, shrinkage: float) -> Array:
    shrunk = shrunk_covariance(covariance, float(shrinkage))
    return spectral(lambda values: np.maximum(values, 1e-9 * values[-1]) ** -0.5, shrunk)


def _within(rows: Array, labels: Array) -> Array:
    return np.vstack([_contrasts(rows[own]) for _, own in positions_by(labels)])


def _contrasts(rows: Array) -> Array:
    """Helmert's n - 1 uncorrelated residuals. Plain ones mirror each other in a small class,
    which Ledoit and Wolf's rule would take for certainty."""
    earlier = np.arange(1, len(rows))[:, None]
    rows = rows - rows[0]
    return (rows[1:] - np.cumsum(rows, axis=0)[:-1] / earlier) * np.sqrt(earlier / (earlier + 1))
