"""Whether a task's new rows still look like its training rows.

Each feature gets a two-sample Kolmogorov-Smirnov test. One more asks whether the new rows lie
farther from the training rows than held-out rows did, which shows a change that is spread thinly
over many features. Within a task the tests are joined by Benjamini and Hochberg's rule, and the
tasks share the chance of a false alarm equally.

The training rows are a sample too. So a million new rows raise no more false alarms than a hundred.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import false_discovery_control, rankdata

from mtml.data.examples import codes, means_by
from mtml.numerics.linalg import Array

#: The chance of any alarm on a table that has not changed.
FALSE_ALARMS = 0.05
#: Two distributions count as alike while their cumulative shares differ by less than this.
LEAST_GAP = 0.1
#: Two rows that are each other's neighbours have about the same held-out distance.
ROWS_PER_DISTANCE = 2


class Sample(NamedTuple):
    """Some rows of one task."""

    rows: Array
    #: Rows with the same code are not independent. None if that is not known.
    groups: Array | None = None
    #: From the nearest training rows, as `Typicality` measures them. None if the model cannot.
    distances: Array | None = None


@dataclass(frozen=True)
class Drift:
    #: The features that moved, the one that moved most first.
    moved: Array
    #: Whether the new rows lie farther from the training rows than held-out rows did.
    is_farther: bool
    #: False if the rows are so few that not even a feature without any overlap would stand out.
    can_tell: bool

    @property
    def is_found(self) -> bool:
        return bool(len(self.moved)) or self.is_farther


def find_drift(training: Sample, new: Sample, n_tasks: int = 1) -> Drift:
    """Test one of the `n_tasks` tasks of a table."""
    n_features, level = training.rows.shape[1], FALSE_ALARMS / n_tasks
    gaps = [np.abs(_excess(*pair)).max() for pair in zip(training.rows.T, new.rows.T, strict=True)]
    correlations = _within_group_correlations(training)
    old_size = _group_size(training.groups)
    # New rows come in groups like the training rows', even where the table does not name them.
    new_size = min(old_size, len(new.rows)) if new.groups is None else _group_size(new.groups)
    old_counts = len(training.rows) / (1 + correlations * (old_size - 1))
    new_counts = len(new.rows) / (1 + correlations * (new_size - 1))
    if training.distances is not None and new.distances is not None and len(training.distances):
        gaps.append(_excess(training.distances, new.distances).max())
        independent = min(old_counts.min(), len(training.distances)) / ROWS_PER_DISTANCE
        old_counts = np.append(old_counts, independent)
        new_counts = np.append(new_counts, new_counts.min())

    counts, sizes = 1 / (1 / old_counts + 1 / new_counts), np.array(gaps)
    is_found = (false_discovery_control(_p_values(sizes, counts)) <= level) & (sizes >= LEAST_GAP)
    moved = np.flatnonzero(is_found[:n_features])
    return Drift(
        moved=moved[np.argsort(-sizes[moved], kind="stable")],
        is_farther=bool(is_found[n_features:].any()),
        can_tell=bool(_p_values(np.ones(len(sizes)), counts).min() <= level / len(sizes)),
    )


def _excess(old: Array, new: Array) -> Array:
    """At each value, by how much the share of old values up to it exceeds that of new ones."""
    old, new = np.sort(old), np.sort(new)
    values = np.concatenate([old, new])
    old_shares = np.searchsorted(old, values, side="right") / len(old)
    return old_shares - np.searchsorted(new, values, side="right") / len(new)


def _p_values(gaps: Array, counts: Array) -> Array:
    """The leading term of Kolmogorov's distribution, which errs on the safe side for few rows."""
    return np.minimum(2 * np.exp(-2 * counts * gaps**2), 1)


def _group_size(groups: Array | None) -> float:
    """The mean size of a row's group."""
    if groups is None:
        return 1.0
    sizes = np.bincount(codes(groups))
    return float(sizes @ sizes / len(groups))


def _within_group_correlations(sample: Sample) -> Array:
    """For each feature, the share of its ranks' variance that lies between the groups."""
    n_rows, n_features = sample.rows.shape
    groups = None if sample.groups is None else codes(sample.groups)
    if groups is None or groups.max() + 1 in (1, n_rows):
        return np.zeros(n_features)
    ranks = rankdata(sample.rows, axis=0)
    total = ranks.var(axis=0, ddof=1)
    within = np.square(ranks - means_by(ranks, groups)[groups]).sum(axis=0)
    within /= n_rows - groups.max() - 1
    shares = 1 - np.divide(within, total, out=np.ones(n_features), where=total > 0)
    # Few groups can look alike by chance in one feature, so none is trusted below the average.
    return np.clip(np.maximum(shares, shares.mean()), 0, 1)
