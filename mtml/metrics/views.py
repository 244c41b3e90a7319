"""Metrics that take one decomposition to learn, each as a view of the rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.covariance import ledoit_wolf_shrinkage

from mtml.data.examples import Examples, means_by
from mtml.data.neighbors import squared_distances
from mtml.metrics.closed_forms import principal_axes, task_offsets
from mtml.numerics.linalg import Array, gram

MOST_GRADIENTS = 2000


@dataclass(frozen=True, eq=False)
class View:
    """Rows less their task's centre, stretched by 1 + `gains` along orthonormal `axes` (d, r)."""

    #: For each task, and last for an unknown one.
    centres: Array
    axes: Array
    gains: Array
    #: Whether rows are then brought to length 1.
    unit_length: bool = False
    #: If given, each column is first squashed to about this size, which tames long tails.
    limits: Array | None = None

    def __call__(self, rows: Array, tasks: Array) -> Array:
        rows = rows - self.centres[tasks]
        if self.limits is not None:
            rows = self.limits * np.tanh(rows / self.limits)
        rows += (rows @ self.axes * self.gains) @ self.axes.T
        if self.unit_length:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-150)
        return rows


def euclidean(known: Examples, *, aligned: bool = False, squashed: bool = False) -> View:
    """With `aligned`, tasks that share their classes lose their offsets."""
    centres = np.tile(known.rows.mean(axis=0), (known.n_tasks + 1, 1))
    if aligned:
        centres[:-1] += task_offsets(known)
    limits = 1.5 * known.rows.std(axis=0) + 1e-3 if squashed else None
    return View(centres, np.empty((known.rows.shape[1], 0)), np.empty(0), limits=limits)


def whitened(
    known: Examples, *, caution: float = 3.0, aligned: bool = False, unit_length: bool = False
) -> View:
    """By the covariance within classes, shrunk at `caution` times Ledoit and Wolf's odds."""
    view = euclidean(known, aligned=aligned)
    rows = view(known.rows, known.tasks) if aligned else known.rows
    classes = known.labels if aligned else known.strata
    residuals = rows - means_by(rows, classes)[classes]
    freedom = len(rows) - len(np.unique(classes))
    if freedom < 2 or not np.any(abs(residuals) > 1e-9):
        return view
    # The rule takes the residuals for independent, and they are fewer than they look.
    share = ledoit_wolf_shrinkage(residuals, assume_centered=True) * len(rows) / freedom
    odds = caution * max(share, 1e-4) / max(1 - share, 1e-9)
    variances, axes = principal_axes(residuals)
    gains = (1 + variances * rows.shape[1] / (odds * variances.sum())) ** -0.5 - 1
    return replace(view, axes=axes, gains=gains, unit_length=unit_length)


def gradients(known: Examples, *, shared: bool, floor: float = 0.01) -> View:
    """The average outer product of a kernel ridge's gradients: where the classes change.

    It is one step of a recursive feature machine (Radhakrishnan and others, 2024).
    """
    view, known = euclidean(known), known[known.sample(MOST_GRADIENTS)]
    rows = view(known.rows, known.tasks)
    _, basis = principal_axes(rows)
    rows, same = rows @ basis, known.tasks[:, None] == known.tasks
    distances = np.sqrt(squared_distances(rows, rows))
    is_apart = distances > 1e-6 * distances.max()
    if not is_apart.any():
        return view
    kernel = np.exp(-distances / np.median(distances[is_apart])) * np.where(same, 1, 0.85 * shared)
    truth = 1.0 * (known.labels[:, None] == np.unique(known.labels))
    pools = known.tasks * (not shared)
    truth -= means_by(truth, pools, weights=known.row_weights)[pools]
    system = kernel + 0.1 * same + np.diag(0.01 / known.row_weights)
    alphas = cho_solve(cho_factor(system, check_finite=False), truth, check_finite=False)
    # Class c's gradient at row i is the sum over j of pulls_ij alpha_jc (x_j - x_i).
    pulls = np.divide(kernel, distances, out=np.zeros_like(kernel), where=is_apart)
    totals = pulls @ alphas
    if alphas.shape[1] * rows.shape[1] < 2 * len(rows):
        pairs = zip(alphas.T[..., None], totals.T[..., None], strict=True)
        outer = sum(gram(pulls @ (alpha * rows) - total * rows) for alpha, total in pairs)
    else:
        cross = pulls * (totals @ alphas.T)
        inner = gram(pulls) * gram(alphas.T) - cross - cross.T + np.diag((totals**2).sum(axis=1))
        outer = rows.T @ inner @ rows
    sizes, axes = np.linalg.eigh(outer)
    gains = np.sqrt(1 + np.maximum(sizes, 0) / (floor * sizes.mean() + 1e-150)) - 1
    return replace(view, axes=basis @ axes, gains=gains)
