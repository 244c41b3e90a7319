"""Prediction intervals from held-out errors: normalised cross-conformal prediction.

A row's error is taken to be  spread of its task x spread at its prediction x a score,  and the
scores of all held-out rows to be alike. An interval is then two quantiles of those scores. The same
rows chose the members' weights, so its coverage is an estimate and not a guarantee.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np
from scipy import stats

from mtml.data.examples import Examples, codes, joint_codes, means_by
from mtml.data.tasks import UNKNOWN
from mtml.exceptions import InputError
from mtml.numerics.linalg import Array

#: The variance of a normal error's size, over its squared mean: pi / 2 - 1.
SIZE_VARIANCE = 0.57
#: A spread is shrunk towards the usual one as if by at most so many rows.
MOST_PRIOR_ROWS, ADDED_TASK_PRIOR_ROWS = 30.0, 3.0
MOST_BINS, LEAST_BIN_ROWS = 6, 60
#: The interval of an unseen task is at least this many times as wide as that of the average task.
LEAST_UNSEEN_RATIO = 1.05


@dataclass(frozen=True, eq=False)
class Intervals:
    #: Sorted.
    scores: Array
    #: As many independent scores would tell as much.
    n_independent: float
    #: The spread at a prediction is interpolated between these predictions and their spreads.
    levels: Array
    level_spreads: Array
    task_spreads: Array
    usual_spread: float
    #: The mean size of the errors on tasks that were never seen.
    unseen_spread: float

    @classmethod
    def of(cls, examples: Examples, held_out: Array, unseen_task_errors: Array) -> Self:
        """From each row's held-out prediction, and errors with the whole task held out."""
        errors, tasks = examples.labels - held_out, examples.tasks
        # A task with a constant outcome has no errors, and says nothing about their shape.
        erring = means_by(np.abs(errors), tasks)[tasks] > 0
        if not erring.any():
            erring[:] = True
        errors, tasks, held_out = errors[erring], tasks[erring], held_out[erring]
        groups = codes(examples.row_groups[erring])
        sizes = np.abs(errors) + 1e-9 * examples.labels.std()

        bins = _bins(held_out)
        levels, by_level = means_by(held_out, bins), _Spreads(sizes, bins, groups)
        by_task = _Spreads(sizes / by_level.of_others, tasks, groups)
        by_level = _Spreads(sizes / by_task.of_others, bins, groups)
        at_level = np.interp(held_out, levels, by_level.values)
        by_task = _Spreads(sizes / at_level, tasks, groups, n_keys=examples.n_tasks)

        scores = errors / (at_level * by_task.of_others)
        unseen = np.abs(unseen_task_errors).mean() if len(unseen_task_errors) else 0.0
        return cls(
            scores=np.sort(scores),
            n_independent=_independent_count(scores, groups),
            levels=levels,
            level_spreads=by_level.values,
            task_spreads=by_task.values,
            usual_spread=by_task.usual,
            unseen_spread=float(max(unseen, LEAST_UNSEEN_RATIO * sizes.mean())),
        )

    def with_tasks(self, new: Examples, held_out: Array, old_codes: Array) -> Self:
        """With the tasks of `new`, whose spreads come from their own held-out errors."""
        sizes = np.abs(new.labels - held_out) / np.interp(held_out, self.levels, self.level_spreads)
        totals = np.bincount(new.tasks, sizes) + ADDED_TASK_PRIOR_ROWS * self.usual_spread
        spreads = np.empty(new.n_tasks)
        spreads[old_codes] = self.task_spreads
        spreads[new.tasks] = (totals / (np.bincount(new.tasks) + ADDED_TASK_PRIOR_ROWS))[new.tasks]
        return replace(self, task_spreads=spreads)

    def around(self, predicted: Array, tasks: Array, coverage: float) -> Array:
        """The lower and upper ends (n, 2). Each misses half of what the coverage leaves."""
        count = len(self.scores)
        if (count + 1) * (1 - coverage) / 2 < 1 - 1e-9:
            needed, most = ceil(2 / (1 - coverage) - 1.000001), 100 * (count - 1) // (count + 1)
            raise InputError(
                f"A coverage of {coverage:g} needs at least {needed:,} training rows, and the "
                f"model has {count:,}. Ask for at most {most / 100:g}, or fit on more rows."
            )
        # A new score falls below the kth of n with a chance of k / (n + 1), and not (k - 1/2) / n.
        tail = max((1 - coverage) / 2 - coverage / (2 * self.n_independent), 0)
        ends = np.quantile(self.scores, [tail, 1 - tail], method="hazen")
        # From a few groups, even the errors' size is uncertain, as in Student's interval.
        level, freedom = (1 + coverage) / 2, max(self.n_independent - 1, 3)
        ends *= stats.t.ppf(level, freedom) / stats.norm.ppf(level)
        spreads = self.task_spreads[tasks] * np.interp(predicted, self.levels, self.level_spreads)
        is_unseen = tasks == UNKNOWN
        usual = self.usual_spread * np.interp(predicted[is_unseen], self.levels, self.level_spreads)
        spreads[is_unseen] = np.maximum(self.unseen_spread, LEAST_UNSEEN_RATIO * usual)
        return predicted[:, None] + spreads[:, None] * ends


class _Spreads:
    """The mean size of the errors for each key, shrunk as far as the keys differ only by chance.

    The rows of one group err together, so they count as one observation.
    """

    def __init__(self, sizes: Array, keys: Array, groups: Array, n_keys: int = 0) -> None:
        units = joint_codes(keys, groups)
        unit_sizes, unit_keys = means_by(sizes, units), keys[np.unique(units, return_index=True)[1]]
        totals: Array = np.bincount(unit_keys, unit_sizes, n_keys)
        counts: Array = np.bincount(unit_keys, minlength=n_keys)
        present = counts[counts > 0]
        logs = np.log(totals[counts > 0] / present)
        centre = np.average(logs, weights=present)
        by_chance = SIZE_VARIANCE * (len(present) - 1) / len(unit_sizes)
        real = np.average(np.square(logs - centre), weights=present) - by_chance
        prior_count = SIZE_VARIANCE / max(real, SIZE_VARIANCE / MOST_PRIOR_ROWS)
        self.usual = float(np.exp(centre + by_chance / 2))
        totals, counts = totals + prior_count * self.usual, counts + prior_count
        self.values = totals / counts
        #: For each row, its key's spread without its group. A new row has no part in it either.
        self.of_others = (totals[keys] - unit_sizes[units]) / (counts[keys] - 1)


def _independent_count(scores: Array, groups: Array) -> float:
    """How many independent scores would tell as much as these, which come in groups."""
    centred = scores - scores.mean()
    design_effect = np.square(np.bincount(groups, centred)).sum() / (centred @ centred or 1.0)
    return float(len(scores) / max(design_effect, 1.0))


def _bins(predicted: Array) -> Array:
    """Codes of about equally many rows each, in the order of the predictions."""
    count = np.clip(len(predicted) // LEAST_BIN_ROWS, 1, MOST_BINS)
    edges = np.quantile(predicted, np.arange(1, count) / count)
    return np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
