"""The loss of listed constraints: triplets, similar pairs and dissimilar pairs."""

import numpy as np
from scipy.sparse import csr_array

from mtml.numerics.linalg import Array, symmetric
from mtml.solver.losses.base import STRETCHES, Smoothing, Snapshot, Survey

#: A constraint is a row (kind, i, j, l) of row indices; a pair leaves l equal to j.
#: A fifth column k puts d(k, l) in place of d(i, l), which makes a quadruplet of a triplet.
TRIPLET, SIMILAR, DISSIMILAR = range(3)


def constraint_rows(kind: int, indices: Array) -> Array:
    """Triplets (c, 3) or pairs (c, 2) as constraint rows."""
    return np.column_stack([np.full(len(indices), kind), indices[:, :2], indices[:, -1]])


class ConstraintLoss:
    """A hinge on each constraint, in squared distances d.

    A triplet costs mu [1 + d(i, j) - d(i, l)]_+, and each of its distinct pairs (i, j) costs
    (1 - mu) d(i, j), as in LMNN. A similar pair costs mu [d - upper^2]_+, and a dissimilar one
    mu [lower^2 - d]_+.
    """

    def __init__(
        self, rows: Array, constraints: Array, mu: float, upper: float, lower: float
    ) -> None:
        n, count = len(rows), len(constraints)
        kind, i, j, far, *fifth = constraints.T
        k = fifth[0] if fifth else i
        near_side, far_side = np.flatnonzero(kind != DISSIMILAR), np.flatnonzero(kind != SIMILAR)
        codes = np.concatenate([(i * n + j)[near_side], (k * n + far)[far_side]])
        pairs, columns = np.unique(codes, return_inverse=True)
        signs = np.repeat([1.0, -1.0], [len(near_side), len(far_side)])
        #: The violations are `_bounds + _signs @ d`, with d the squared lengths of `_ends @ rows`.
        self._bounds = np.array([1.0, -(upper**2), lower**2])[kind]
        self._signs = csr_array(
            (signs, (np.concatenate([near_side, far_side]), columns)), shape=(count, len(pairs))
        )
        self._ends = csr_array(
            (
                np.repeat([1.0, -1.0], len(pairs)),
                (np.tile(np.arange(len(pairs)), 2), np.concatenate(np.divmod(pairs, n))),
            ),
            shape=(len(pairs), n),
        )
        self._rows = rows
        self._pulls = (1 - mu) * np.isin(pairs, (i * n + j)[kind == TRIPLET])
        self._alphas, self._penalty = np.zeros(count), 1.0
        self._unit = float(np.abs(self._bounds).mean()) if count else 1.0
        self.weight, self.size = float(mu), count
        self.work = 2.0 * rows.size * rows.shape[1] + 100.0 * len(pairs) * rows.shape[1]
        self.pull = self._scatter(self._pulls)
        self.typical = self._scatter(np.ones(len(pairs))) / (max(len(pairs), 1) * self._unit)
        self.slope_scale = self.pull + self.typical * (mu * self._unit * min(count, n) / 2)

    def survey(self, factor: Array, smoothing: Smoothing) -> Survey:
        """Update the multipliers, and sum all hinges."""
        _, distances = self._differences(factor)
        self._alphas = self._multipliers(self._bounds + self._signs @ distances)
        self._penalty = smoothing.penalty / self._unit
        rounded = (self._alphas > 0) & (self._alphas < self.weight)
        stiffness = self._penalty * (abs(self._signs).T @ rounded)
        return Survey(
            values=self._values(distances),
            offset=self._alphas @ self._bounds,
            slope=self._scatter(self._pulls + self._signs.T @ self._alphas),
            curvature=2 * self._scatter(stiffness) / np.sqrt(stiffness.sum() or 1.0),
        )

    def confirm(self, factor: Array, smoothing: Smoothing) -> Array:
        """The values over all constraints."""
        return self._values(self._differences(factor)[1])

    def smoothed(self, factor: Array) -> tuple[float, Array]:
        """The augmented Lagrangian, and its gradient in L."""
        differences, distances = self._differences(factor)
        violations = self._bounds + self._signs @ distances
        alphas = self._multipliers(violations)
        moved = alphas - self._alphas
        value = self._pulls @ distances + alphas @ violations - moved @ moved / (2 * self._penalty)
        differences *= 2 * (self._pulls + self._signs.T @ alphas)[:, None]
        return value, (self._ends.T @ differences).T @ self._rows

    def snapshot(self) -> Snapshot:
        """All that the next survey depends on."""
        return {"alphas": self._alphas, "penalty": np.array(self._penalty)}

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot of a loss over the same data."""
        self._alphas, self._penalty = snapshot["alphas"], float(snapshot["penalty"])

    def _differences(self, factor: Array) -> tuple[Array, Array]:
        differences = self._ends @ (self._rows @ factor.T)
        return differences, np.einsum("ij,ij->i", differences, differences)

    def _values(self, distances: Array) -> Array:
        signed = self._signs @ distances
        hinges = [np.maximum(self._bounds + stretch * signed, 0).sum() for stretch in STRETCHES]
        return self._pulls @ distances * STRETCHES + self.weight * np.array(hinges)

    def _multipliers(self, violations: Array) -> Array:
        return np.clip(self._alphas + self._penalty * violations, 0, self.weight)

    def _scatter(self, weights: Array) -> Array:
        differences = self._ends @ self._rows
        return symmetric(differences.T @ (weights[:, None] * differences))


def pairs_from_labels(labels: Array, most: int) -> Array:
    """Constraint rows for the pairs of one class and of two; a fixed sample of `most` if more."""
    n, random = len(labels), np.random.default_rng(0)
    if n <= 1500:
        pairs = np.column_stack(np.triu_indices(n, 1))
    else:
        pairs = np.unique(np.sort(random.integers(n, size=(1_000_000, 2))), axis=0)
        pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    same = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    if not same.any():
        return np.empty((0, 4), int)
    kinds = [constraint_rows(SIMILAR, pairs[same]), constraint_rows(DISSIMILAR, pairs[~same])]
    shares = [max(most // 2, most - len(other)) for other in reversed(kinds)]
    return np.vstack(
        [
            rows[np.sort(random.permutation(len(rows))[:share])]
            for rows, share in zip(kinds, shares, strict=True)
        ]
    )
