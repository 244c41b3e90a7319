"""The two radial bases over anchors a_i: thin-plate splines, and kernel principal components.

A thin-plate spline is f(x) = L x + sum_i psi_i G(|x - a_i|), with G(r) = r^2 log r. Its weights
must meet the side conditions sum(psi_i) = 0 and sum(psi_i a_i) = 0. Writing them in a basis of
that null space removes the conditions, so that a spline becomes a plain linear map of features and
the linear solver can learn it. The basis may be scaled so that the squared norm of the
coefficients is the bending energy psi' G psi.

The kernel features are the leading eigenvectors of the centred Gaussian kernel among the anchors,
extended to new rows as in kernel PCA.
"""

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from mtml.data.neighbors import nearest
from mtml.metrics.closed_forms import centre
from mtml.numerics.linalg import Array
from mtml.splines.scatter import whitener

# Below this share of the largest eigenvalue, a direction is rounding noise.
_RANK_TOLERANCE = 1e-10


def radius(rows: Array) -> float:
    """The root mean squared distance from the rows' mean, or 1 if all rows are equal."""
    return float(np.sqrt(centre(rows).var(axis=0).sum())) or 1.0


def kernel_sigma(rows: Array, width: float | None) -> float:
    """`width` times the mean distance from a distinct row to the next one.

    Without a width, 2 sigma^2 is the rows' total variance, like scikit-learn's gamma="scale".
    """
    if width is None:
        return radius(rows) / np.sqrt(2)
    distinct = np.unique(rows, axis=0)
    gaps = nearest(distinct, distinct, 1, exclude_self=True)[0]
    return width * (float(gaps.mean()) if gaps.any() else 1.0)


def thin_plate(rows: Array, anchors: Array, unit: float) -> Array:
    """G(r) = r^2 log r from each row to each anchor, with r counted in `unit`."""
    squared = cdist(rows, anchors, "sqeuclidean") / unit**2
    return xlogy(squared, squared) / 2


def gaussian(rows: Array, anchors: Array, sigma: float) -> Array:
    """exp(-r^2 / (2 sigma^2)) from each row to each anchor."""
    return np.exp(cdist(rows, anchors, "sqeuclidean") / (-2 * sigma**2))


def admissible_weights(anchors: Array) -> Array:
    """An orthonormal basis of the weights with sum(psi_i) = 0 and sum(psi_i a_i) = 0."""
    centred = centre(anchors)
    return null_space(np.column_stack([np.ones(len(anchors)), centred @ whitener(centred)]).T)


def unit_energy_weights(anchors: Array, unit: float) -> Array:
    """A basis of the same weights in which the squared norm is the bending energy psi'G psi."""
    weights = admissible_weights(anchors)
    energies, vectors = np.linalg.eigh(weights.T @ thin_plate(anchors, anchors, unit) @ weights)
    kept = energies > _RANK_TOLERANCE * energies.max(initial=0)
    return weights @ vectors[:, kept] / np.sqrt(energies[kept])


def principal_weights(kernel: Array, count: int) -> Array:
    """Weights on the kernel's columns that give its first `count` principal components."""
    size = len(kernel)
    centred = kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()
    values, vectors = eigh(centred, subset_by_index=(max(size - count, 0), size - 1))
    kept = values > _RANK_TOLERANCE * max(values[-1], 1)
    # Equal rows have no component; a column of zeros keeps the output's shape usable.
    if not kept.any():
        return np.zeros((size, 1))
    weights = (vectors[:, kept] / np.sqrt(values[kept]))[:, ::-1]
    return weights - weights.mean(axis=0)
