"""How typical a row is of its task, for classes and numbers alike.

A row's *distance* is that to the mean of its task's five nearest training rows, on the columns as
the model scales them. A training row's held-out distance is measured without its own group. The
typicality of a new row is the share of held-out distances that are at least as large as its own.

A metric that was learned from the labels has drawn the training rows together, so under it new rows
of the same kind look too far away. It also discards directions in which a strange row may differ.

The tasks pool their distances, each divided by the task's own scale. Scales that differ by little,
or only by chance, are taken to be equal.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.utils import gen_batches

from mtml.data.examples import Examples, positions_by
from mtml.data.neighbors import BLOCK_CELLS, nearest, squared_distances
from mtml.numerics.linalg import Array
from mtml.selection.folds import Layout

NEIGHBORS = 5
#: Of more training rows than this, a sample is held out.
MOST_HELD_OUT = 3000
#: An added task with fewer held-out rows also uses those of the other tasks.
ENOUGH_OWN_ROWS = 40
#: A difference of scales is ignored up to this many standard deviations of a row's distance.
IGNORED_DIFFERENCE = 1 / 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Typicality:
    """The held-out distances of a model's training rows. It keeps no row itself."""

    #: What the columns are divided by.
    scales: Array
    #: Each held-out row's distance, and its task.
    distances: Array
    tasks: Array
    #: The fit's distances, each over its task's scale.
    pooled: Array
    #: The mean distance in the fit, and the relative standard deviation within a task.
    usual: float
    spread: float
    #: The codes of the tasks that were added or replaced after the fit.
    added: Array

    @classmethod
    def of(cls, examples: Examples, scales: Array) -> Self:
        """From the rows of a fit."""
        tasks, distances = _held_out_distances(examples[examples.counted].scaled(scales))
        parts = [distances[own] for _, own in positions_by(tasks)]
        relative = [part / part.mean() for part in parts if part.any()]
        found = cls(
            scales=scales,
            distances=distances,
            tasks=tasks,
            pooled=distances,
            usual=float(distances.mean()) if distances.any() else 1.0,
            spread=float(np.concatenate(relative).std()) if relative else 0.0,
            added=tasks[:0],
        )
        pooled = [part / found._task_scale(part) for part in parts]
        return replace(found, pooled=np.concatenate([distances[:0], *pooled]))

    def with_tasks(self, new: Examples, old_codes: Array) -> Self:
        """With the tasks of `new`, which replace their namesakes. The old have these codes now."""
        tasks, distances = _held_out_distances(new[new.counted].scaled(self.scales))
        stays = ~np.isin(old_codes[self.tasks], new.tasks)
        return replace(
            self,
            distances=np.concatenate([self.distances[stays], distances]),
            tasks=np.concatenate([old_codes[self.tasks[stays]], tasks]),
            added=np.union1d(old_codes[self.added], new.tasks),
        )

    def measure(self, training: Examples, queries: Array, tasks: Array) -> Array:
        """Each query's distance. Where its task has no training rows, all of them serve."""
        distances = np.empty(len(queries))
        for task, asked in positions_by(tasks):
            own = training.counted
            if (is_own := training.tasks[own] == task).any():
                own = own[is_own]
            rows, scaled = training.rows[own] / self.scales, queries[asked] / self.scales
            distances[asked] = _from_mean(scaled, rows, nearest(scaled, rows, NEIGHBORS)[1])
        return distances

    def shares(self, distances: Array, tasks: Array) -> Array:
        """For each distance, the share of the held-out ones that are no smaller."""
        shares = np.empty(len(distances))
        for task, asked in positions_by(tasks):
            known = np.sort(self.reference(task))
            nearer = np.searchsorted(known, distances[asked] * (1 - 1e-9))
            shares[asked] = 1 - nearer / max(len(known), 1)
        return shares

    def reference(self, task: int) -> Array:
        """The held-out distances that a row of this task is compared with."""
        own = self.distances[self.tasks == task]
        pooled = self.pooled * self._task_scale(own)
        if task not in self.added:
            return pooled
        return own if len(own) >= ENOUGH_OWN_ROWS else np.concatenate([own, pooled])

    def _task_scale(self, distances: Array) -> float:
        if not distances.any():
            return self.usual
        ignored = np.exp(self.spread * max(IGNORED_DIFFERENCE, len(distances) ** -0.5))
        return float(np.clip(self.usual, distances.mean() / ignored, distances.mean() * ignored))


def _held_out_distances(examples: Examples) -> tuple[Array, Array]:
    """The tasks and the distances of the rows, or of a sample. A task of one row has none."""
    groups, distances = Layout.of_examples(examples).groups, np.full(len(examples), np.nan)
    is_sampled = np.isin(np.arange(len(examples)), examples.sample(MOST_HELD_OUT))
    for _, own in positions_by(examples.tasks):
        rows, sampled = examples.rows[own], np.flatnonzero(is_sampled[own])
        if len(own) < 2 or not len(sampled):
            continue
        # Where a task is one group, its new rows are of that group too.
        own_groups = groups[own] if np.ptp(groups[own]) else np.arange(len(own))
        count = min(NEIGHBORS, len(own) - np.bincount(own_groups).max())
        for block in gen_batches(len(sampled), max(BLOCK_CELLS // len(own), 64)):
            asked = sampled[block]
            squared = squared_distances(rows[asked], rows)
            squared[own_groups[asked, None] == own_groups] = np.inf
            near = np.argpartition(squared, count - 1, axis=1)[:, :count]
            distances[own[asked]] = _from_mean(rows[asked], rows, near)
    is_measured = ~np.isnan(distances)
    return examples.tasks[is_measured], distances[is_measured]


def _from_mean(queries: Array, rows: Array, near: Array) -> Array:
    """Each query's distance to the mean of the rows at its positions `near`."""
    return np.linalg.norm(sum(rows[column] - queries for column in near.T), axis=1) / near.shape[1]
