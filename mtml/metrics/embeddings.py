"""The one way in which rules see rows: embedded, so that Euclidean distance is the metric's.

`TaskEmbedding` applies the metrics that a learner has fitted. The other metrics here take one
decomposition to learn, and share the form of `ClosedFormEmbedding`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import squared_distances
from mtml.data.tasks import UNKNOWN
from mtml.metrics.closed_forms import principal_axes, task_offsets, within_class_residuals
from mtml.numerics.linalg import Array, gram

MOST_GRADIENTS = 2000
MOST_PRINCIPAL_AXES = 100


class Embedding(Protocol):
    def __call__(self, rows: Array, tasks: Array, *, common: bool = False) -> Array:
        """Embed each row for its task. With `common`, rows of different tasks can be compared."""


@dataclass(frozen=True, eq=False)
class TaskEmbedding:
    """Applies `embed(rows, task)`, in which the task UNKNOWN has the common metric."""

    embed: Callable[[Array, int], Array]
    #: The rows that it is given were divided by these, and `embed` expects them as they were.
    scales: Array | float = 1.0

    def __call__(self, rows: Array, tasks: Array, *, common: bool = False) -> Array:
        rows = rows * self.scales
        if common:
            return self.embed(rows, UNKNOWN)
        parts = [(own, self.embed(rows[own], task)) for task, own in positions_by(tasks)]
        embedded = np.empty((len(rows), parts[0][1].shape[1]))
        for own, part in parts:
            embedded[own] = part
        return embedded


@dataclass(frozen=True, eq=False)
class ClosedFormEmbedding:
    """Rows less their task's centre, stretched by 1 + `gains` along orthonormal `axes` (d, r).

    Tasks differ only in their centres, so their rows can always be compared.
    """

    #: One for each task, and last one for an unknown task.
    centres: Array
    axes: Array
    gains: Array
    #: Whether rows are then brought to length 1.
    unit_length: bool = False
    #: If given, each column is first squashed to about this size, which tames long tails.
    limits: Array | None = None

    def __call__(self, rows: Array, tasks: Array, *, common: bool = False) -> Array:
        rows = rows - self.centres[tasks]
        if self.limits is not None:
            rows = self.limits * np.tanh(rows / self.limits)
        rows += (rows @ self.axes * self.gains) @ self.axes.T
        if self.unit_length:
            rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-150)
        return rows


@dataclass(frozen=True, eq=False)
class PrincipalEmbedding:
    """Centred rows, squashed to about their columns' `limits`, on some `axes` (d, r)."""

    centre: Array
    limits: Array
    axes: Array

    def __call__(self, rows: Array, tasks: Array | None = None, *, common: bool = False) -> Array:
        return self.limits * np.tanh((rows - self.centre) / self.limits) @ self.axes


def principal(rows: Array, *more_rows: Array) -> PrincipalEmbedding:
    """The leading axes of all the rows. It needs no labels, and `rows` alone set the limits."""
    centre, spreads = rows.mean(axis=0), rows.std(axis=0)
    # Standardised columns may have long tails. Columns of one unit, such as pixels, keep theirs.
    is_standardised = np.allclose(spreads[spreads > 1e-6], 1, atol=0.01)
    limits = np.full_like(spreads, 1.5 if is_standardised else 30 * (spreads.max() or 1.0))
    rows = np.vstack([rows, *more_rows])
    # The decomposition is cubic in the smaller of the rows and the columns.
    rows = rows[:: len(rows) // (20_000 if len(centre) <= 1000 else 1500) + 1]
    squashed = limits * np.tanh((rows - centre) / limits)
    _, axes = principal_axes(squashed - squashed.mean(axis=0))
    axes = axes[:, :MOST_PRINCIPAL_AXES] if axes.size else np.eye(len(centre), 1)
    return PrincipalEmbedding(centre, limits, np.ascontiguousarray(axes))


def euclidean(
    examples: Examples, *, aligned: bool = False, squashed: bool = False
) -> ClosedFormEmbedding:
    """The centred rows. With `aligned`, tasks that share their classes lose their offsets."""
    centres = np.tile(examples.rows.mean(axis=0), (examples.n_tasks + 1, 1))
    if aligned and examples.shares_labels:
        centres[:-1] += task_offsets(examples)
    limits = 1.5 * examples.rows.std(axis=0) + 1e-3 if squashed else None
    no_axes = np.empty((examples.rows.shape[1], 0))
    return ClosedFormEmbedding(centres, axes=no_axes, gains=np.empty(0), limits=limits)


def whitened(
    examples: Examples, *, caution: float = 3.0, aligned: bool = False, unit_length: bool = False
) -> ClosedFormEmbedding:
    """Whitening by (1 - s) S + s m I, where S is the covariance within classes and m its mean
    eigenvalue. The odds s / (1 - s) are `caution` times those that Ledoit and Wolf's rule gives.
    """
    aligned = aligned and examples.shares_labels
    centred = euclidean(examples, aligned=aligned)
    rows = centred(examples.rows, examples.tasks) if aligned else examples.rows
    within = within_class_residuals(rows, examples.labels if aligned else examples.strata)
    if within.freedom < 2 or not np.any(abs(within.residuals) > 1e-9):
        return centred
    shrinkage = within.shrinkage()
    odds = caution * max(shrinkage, 1e-4) / max(1 - shrinkage, 1e-9)
    variances, axes = principal_axes(within.residuals)
    gains = (1 + variances * rows.shape[1] / (odds * variances.sum())) ** -0.5 - 1
    return replace(centred, axes=axes, gains=gains, unit_length=unit_length)


def gradients(examples: Examples, *, floor: float = 0.01) -> ClosedFormEmbedding:
    """Stretch the directions in which the classes change.

    A kernel ridge f is fitted to the classes. The metric is the average outer product of its
    gradients, sum_i grad f(x_i) grad f(x_i)', plus `floor` times its mean eigenvalue. That is one
    step of a recursive feature machine (Radhakrishnan and others, 2024).
    """
    centred, sample = euclidean(examples), examples[examples.sample(MOST_GRADIENTS)]
    rows = centred(sample.rows, sample.tasks)
    _, basis = principal_axes(rows)
    rows, same_task = rows @ basis, sample.tasks[:, None] == sample.tasks
    distances = np.sqrt(squared_distances(rows, rows))
    is_apart = distances > 1e-6 * distances.max()
    if not is_apart.any():
        return centred
    sharing = 0.85 if examples.shares_labels else 0.0
    kernel = np.exp(-distances / np.median(distances[is_apart])) * np.where(same_task, 1, sharing)
    truth = (sample.labels[:, None] == np.unique(sample.labels)).astype(float)
    pools = np.zeros_like(sample.tasks) if examples.shares_labels else sample.tasks
    truth -= means_by(truth, pools, weights=sample.row_weights)[pools]
    system = kernel + np.where(same_task, 0.1, 0) + np.diag(0.01 / sample.row_weights)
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
    return replace(centred, axes=basis @ axes, gains=gains)
