"""The large-margin nearest-neighbour loss of one task, from class labels.

    loss(A) = (1 - mu) sum_ij d(i, j) + mu sum_ij sum_l [1 + d(i, j) - d(i, l)]_+

d is the squared distance under A, the j are row i's targets, and the l are the rows of other
classes. There are n^2 k hinges, and few are violated. So a survey scans them all once, and descent
then sums only a working set of impostors, each hinge smoothed by an augmented Lagrangian.
"""

from dataclasses import asdict, fields, replace

import numpy as np

from mtml.numerics.linalg import Array, gram, symmetric
from mtml.numerics.parallel import each
from mtml.solver.losses import _kernels
from mtml.solver.losses._compile import aligned_rows
from mtml.solver.losses._rows import PAIR_WORK, contract, embed, ranges
from mtml.solver.losses.base import STRETCHES, Smoothing, Snapshot, Survey
from mtml.solver.losses.correction import SampleCorrection
from mtml.solver.losses.scan import Findings, Scan, WorkingSet
from mtml.solver.losses.scan_schedule import MARGIN_SLACK, ScanSchedule, cheap_pairs, reach

# Beyond this ratio of squared norms to margins, float32 differences are mostly rounding.
FLOAT32_RANGE = 3e3


def pull_scatter(rows: Array, targets: Array, weights: Array | None = None) -> Array:
    """The sum of x_ij x_ij' over all target pairs, each times its row's weight."""
    n, d = rows.shape[-2:]
    flat, own = rows.reshape(-1, d), np.arange(rows.size // d)
    scatter = np.zeros((*rows.shape[:-2], d, d))
    for column in targets.reshape(len(own), -1).T:
        differences = flat[np.where(column < 0, own, own // n * n + column)]
        differences -= flat
        if weights is not None:
            differences *= np.sqrt(weights).reshape(-1, 1)
        scatter += gram(differences.reshape(rows.shape))
    return scatter


class LMNNLoss:
    """Pull each row's targets near, and push rows of other classes a unit margin beyond them.

    Rows of different `groups` are never each other's impostors; a row's targets share its group.
    A row's terms count by its `weights`. `scatter` is `pull_scatter`, if the caller has it.
    With one more leading axis on all of these, the loss is that of a stack of small tasks.
    """

    def __init__(
        self,
        rows: Array,
        labels: Array,
        targets: Array,
        mu: float,
        groups: Array | None = None,
        scatter: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        *self._stack, height, d = rows.shape
        n, k = labels.size, targets.shape[-1]
        scatter = pull_scatter(rows, targets, weights) if scatter is None else scatter
        self.pull = self.slope_scale = (1 - mu) * scatter
        pairs = np.count_nonzero(targets >= 0, axis=(-2, -1), keepdims=True)
        self.typical = scatter / np.maximum(pairs, 1)
        self.weight, self.size = float(mu), int(pairs.sum())
        firsts = np.arange(n) // height * height
        groups = firsts if groups is None else firsts * (groups.max() + 1) + groups.ravel()
        keys = groups * (labels.max() + 1) + labels.ravel()
        order, targets = np.argsort(keys, kind="stable"), targets.reshape(n, k)
        self._targets = np.ascontiguousarray(
            np.where(targets < 0, -1, np.argsort(order)[firsts[:, None] + targets])[order], np.int32
        )
        self._row_weights = np.ones(n) if weights is None else weights.ravel()[order].astype(float)
        self._spans = _impostor_spans(groups[order], keys[order])
        self._rows = aligned_rows(n, d, np.float64)
        np.subtract(
            rows.reshape(n, d)[order].reshape(rows.shape),
            rows.mean(axis=-2, keepdims=True),
            out=self._rows.reshape(*self._stack, height, -1)[..., :d],
        )
        self._mu, self._height, self._width = float(mu), height, d
        self._fits_float32 = np.abs(self._rows).max() < 1e12
        self._cheap = n // height * cheap_pairs(height, d)
        self.work = 2.0 * n * d * d + PAIR_WORK * min(self._cheap, n * height)
        self._set, self._schedule = WorkingSet.empty(*targets.shape), ScanSchedule()
        self._penalties = np.ones(n)
        self._correction: SampleCorrection | None = None
        self._single_rows: Array | None = None

    def survey(self, factor: Array, smoothing: Smoothing) -> Survey:
        """Update the multipliers, and scan all triplets unless the last scan found little new."""
        d = self._width
        embedded, distances = self._embed(factor)
        margins = 1 + distances
        hinges = self._update_multipliers(embedded, margins)
        self._choose_precision(embedded, margins, smoothing)
        resting = self._schedule.rests > 0 and not smoothing.complete
        if resting:
            self._schedule.rests -= 1
            self._penalties = smoothing.penalty / np.maximum(margins.max(axis=1), 1)
            found = Findings(
                working_set=self._set,
                weights=self._set.alphas,
                hinges=hinges,
                missed_forces=None,
                missed_offset=0.0,
                seen=0,
            )
        else:
            found = self._scan(embedded, factor.shape[-2], margins, hinges, smoothing)
        values = self._values(embedded, distances, found.hinges)
        del embedded
        slope = self.pull + self._scatter(found.weights, -1.0)
        self._correction = None
        if found.missed_forces is not None:
            missed = symmetric(self._rows.T @ found.missed_forces)[:d, :d]
            self._correction = SampleCorrection(missed, gram(self._rows)[:d, :d], factor)
            slope += missed
        proves = smoothing.exact or not self._set.shares.any()
        return Survey(
            values=values,
            offset=found.weights.sum() + found.missed_offset,
            slope=slope,
            curvature=self._curvature(found.weights),
            complete=proves and not resting,
            proves=proves,
            single_precision=self._single_rows is not None,
        )

    def confirm(self, factor: Array, smoothing: Smoothing) -> Array:
        """The values over all triplets, after a survey that rested."""
        embedded, distances = self._embed(factor)
        margins = 1 + distances
        known = _kernels.stretched_hinges(
            embedded, margins, *self._set.arrays[:2], self._row_weights, np.ones(1)
        )[0]
        exact = replace(smoothing, exact=True)
        found = self._scan(embedded, factor.shape[-2], margins, known, exact)
        return self._values(embedded, distances, found.hinges)

    def smoothed(self, factor: Array) -> tuple[float, Array]:
        """The augmented Lagrangian over the working set, and its gradient in L."""
        rows = self._rows[:, : self._width] if self._single_rows is None else self._single_rows
        embedded = embed(rows, factor)
        sweep, pairs = _kernels.sweep[rows.itemsize], (self._targets, *self._set.arrays)
        value, half_gradient = contract(
            rows,
            self._set.starts,
            embedded.shape[1],
            self._stack,
            lambda *part: sweep(
                embedded, *pairs, self._penalties, self._row_weights, self._mu, *part
            ),
        )
        gradient = np.multiply(half_gradient[..., : factor.shape[-2], :], 2, dtype=np.float64)
        if self._correction is None:
            return value, gradient
        extra, extra_gradient = self._correction(factor)
        return value + extra, gradient + extra_gradient

    def snapshot(self) -> Snapshot:
        """All that the next survey depends on."""
        pairs = {field.name: getattr(self._set, field.name) for field in fields(WorkingSet)}
        schedule = {name: np.array(value) for name, value in asdict(self._schedule).items()}
        return pairs | schedule | {"penalties": self._penalties}

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot of a loss over the same data."""
        # Copies, since a stored array may be read-only, which the kernels would compile anew for.
        self._set = WorkingSet(*(np.array(snapshot[field.name]) for field in fields(WorkingSet)))
        self._schedule = ScanSchedule(
            *(snapshot[field.name].item() for field in fields(ScanSchedule))
        )
        self._penalties = np.array(snapshot["penalties"])

    def _embed(self, factor: Array) -> tuple[Array, Array]:
        """The embedded rows, and their squared distances to their targets."""
        embedded = embed(self._rows[:, : self._width], factor)
        return embedded, _kernels.target_distances(embedded, self._targets)

    def _values(self, embedded: Array, distances: Array, hinges: float) -> Array:
        sums = np.append(hinges, np.full(len(STRETCHES) - 1, np.inf))
        if hinges < self.size / 4 and not self._set.shares.any():
            sums = _kernels.stretched_hinges(
                embedded, 1 + distances, *self._set.arrays[:2], self._row_weights, STRETCHES
            )
        pull = (1 - self._mu) * (self._row_weights @ np.maximum(distances, 0)).sum()
        return pull * STRETCHES + self._mu * sums

    def _update_multipliers(self, embedded: Array, margins: Array) -> float:
        """Returns the sum of the working set's hinges."""
        updated = np.zeros_like(self._set.alphas)
        hinges = each(
            lambda part: _kernels.update_multipliers(
                embedded,
                margins,
                *self._set.arrays,
                self._penalties,
                self._row_weights,
                self._mu,
                *part,
                updated,
            ),
            ranges(self._set.starts),
        )
        self._set = replace(self._set, alphas=updated)
        return sum(hinges)

    def _scan(
        self, embedded: Array, rank: int, margins: Array, known: float, smoothing: Smoothing
    ) -> Findings:
        widest = margins.max(axis=1)
        penalties = smoothing.penalty / np.maximum(widest, 1)
        # A sampled row's hinge is rounded over a band, whose square is a share of the gap.
        band = min(np.sqrt(smoothing.tol), MARGIN_SLACK)
        penalty_ratio = (
            max(self._mu / (2 * band * smoothing.penalty), 1.0) if smoothing.exact else 1.0
        )
        scan = Scan(
            rows=self._rows,
            embedded=embedded,
            rank=rank,
            targets=self._targets,
            spans=self._spans,
            margins=margins,
            reach=reach(embedded, self._spans, widest, self._cheap, self._height),
            previous=self._set,
            penalties=penalties,
            row_weights=self._row_weights,
            penalty_ratio=penalty_ratio,
            exact=smoothing.exact,
            sticky=self._schedule.keeps_all(len(self._set.others), self._cheap),
            mu=self._mu,
        )
        pull = (1 - self._mu) / self._mu * np.maximum(margins - 1, 0).sum()
        found = self._schedule.run(scan, known, smoothing.tol * (known + pull), self._height)
        self._set = found.working_set
        self._penalties = np.where(self._set.shares > 0, penalty_ratio * penalties, penalties)
        return found

    def _choose_precision(self, embedded: Array, margins: Array, smoothing: Smoothing) -> None:
        spread = np.einsum("ij,ij->i", embedded, embedded).max()
        narrow = spread < FLOAT32_RANGE * np.maximum(margins, 1).mean()
        if not (smoothing.single_precision and narrow and self._fits_float32):
            self._single_rows = None
        elif self._single_rows is None:
            self._single_rows = self._rows[:, : self._width].astype(np.float32)

    def _curvature(self, weights: Array) -> Array:
        """From the triplets on the rounded part of their hinge."""
        counts = np.diff(self._set.starts)
        shares = np.repeat(np.maximum(self._set.shares, 1) * self._row_weights, counts)[:, None]
        rounded = (weights > 0) & (weights < (1 - 1e-12) * self._mu * shares)
        stiffness = np.where(rounded, shares * np.repeat(self._penalties, counts)[:, None], 0.0)
        sums = np.append(0, stiffness.sum(axis=1).cumsum())[self._set.starts[:: self._height]]
        totals = np.diff(sums).reshape(*self._stack, 1, 1)
        if not totals.any():
            return np.zeros_like(self.pull)
        return self._scatter(stiffness, 1.0) * np.sqrt(2 / np.where(totals > 0, totals, np.inf))

    def _scatter(self, weights: Array, sign: float) -> Array:
        """The sum of weights * (x_ij x_ij' + sign * x_il x_il') over the working set."""
        rows, d = self._rows, self._width
        pairs = self._targets, self._set.starts, self._set.others
        _, scatter = contract(
            rows,
            self._set.starts,
            rows.shape[1],
            self._stack,
            lambda *part: _kernels.spread(rows, *pairs, weights, sign, *part),
        )
        return symmetric(scatter[..., :d, :d])


def _impostor_spans(groups: Array, keys: Array) -> Array:
    """For sorted rows: from each row's group's start to its class, and on to the group's end."""
    starts = [np.searchsorted(values, values, "left") for values in (groups, keys)]
    ends = [np.searchsorted(values, values, "right") for values in (keys, groups)]
    return np.column_stack(starts + ends)
