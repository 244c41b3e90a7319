"""Metrics on the columns' ranks, which no skew, long tail or unit can distort.

Each value is replaced by its quantile among the training rows, interpolated between 17 knots. A
value that many rows share gets the middle of their ranks. One of the closed forms then follows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from mtml.data.examples import Examples, joint_codes, means_by
from mtml.metrics.embeddings import ClosedFormEmbedding, whitened
from mtml.numerics.caching import Caching
from mtml.numerics.linalg import Array, blocks

SEGMENTS = 16
#: Normal scores would be infinite at the ends, so the ranks stay this far from 0 and 1.
MARGIN = 0.02
MOST_ROWS = 5000
BLOCK_CELLS = 1 << 16


@dataclass(frozen=True, eq=False)
class RankEmbedding(Caching):
    #: The columns' evenly spaced quantiles (SEGMENTS + 1, d).
    knots: Array
    #: Whether the ranks become the quantiles of a normal distribution.
    normal_scores: bool = False
    #: What each column's rank is multiplied by.
    column_weights: Array | float = 1.0
    then: ClosedFormEmbedding | None = None

    def __call__(self, rows: Array, tasks: Array, *, common: bool = False) -> Array:
        ranks = self._ranks(rows)
        if self.normal_scores:
            ranks = ndtri(MARGIN + (1 - 2 * MARGIN) * ranks)
        ranks *= self.column_weights
        return ranks if self.then is None else self.then(ranks, tasks)

    def _ranks(self, rows: Array) -> Array:
        """The mean over the segments of how much of each lies below the value."""
        ranks = np.empty_like(rows)
        for block in blocks(len(rows), BLOCK_CELLS // self._middles.size + 1):
            passed = rows[block, None] - self._middles
            passed *= self._slopes
            ranks[block] = passed.clip(-0.5, 0.5, out=passed).sum(axis=1) / passed.shape[1] + 0.5
        return ranks

    @cached_property
    def _middles(self) -> Array:
        return (self.knots[1:] + self.knots[:-1]) / 2

    @cached_property
    def _slopes(self) -> Array:
        # A segment without width is a step. The rows have been scaled to about 1.
        return 1 / np.maximum(np.diff(self.knots, axis=0), 1e-9)


def ranks(examples: Examples) -> RankEmbedding:
    """The Euclidean metric on the ranks."""
    sample = examples.rows[examples.sample(MOST_ROWS)]
    return RankEmbedding(np.quantile(sample, np.linspace(0, 1, SEGMENTS + 1), axis=0))


def whitened_ranks(examples: Examples) -> RankEmbedding:
    """Normal scores, whitened within the classes."""
    normal = replace(ranks(examples), normal_scores=True)
    scores = examples.with_rows(normal(examples.rows, examples.tasks))
    return replace(normal, then=whitened(scores, caution=2, aligned=True))


def relevant_ranks(examples: Examples) -> RankEmbedding:
    """A diagonal metric, which finds the few columns that matter among many.

    A column matters if the classes differ in the mean of its rank, or in the rank's spread, as when
    one class lies in a band. Each of the two gives a Kruskal-Wallis statistic. Their sum, less what
    chance gives and one standard deviation of that, is the column's relevance.
    """
    plain = ranks(examples)
    centred = plain(examples.rows, examples.tasks) - 0.5
    # Tasks with classes of their own are compared within themselves.
    pools = np.zeros_like(examples.tasks) if examples.shares_labels else examples.tasks
    classes, weights = joint_codes(pools, examples.labels), examples.row_weights
    statistic = np.zeros(centred.shape[1])
    for values in (centred, centred**2):
        values = values - means_by(values, pools, weights=weights)[pools]
        explained = means_by(values, classes, weights=weights)[classes]
        statistic += (weights @ explained**2) / (weights @ values**2 + 1e-12)
    statistic *= weights.sum() ** 2 / (weights @ weights)
    freedom = 2 * max(classes.max() + 1 - len(np.unique(pools)), 1)
    relevance = np.maximum(statistic - freedom - np.sqrt(2 * freedom), 0)
    if not relevance.any():
        relevance = statistic + 1e-9
    return replace(plain, column_weights=(relevance / relevance.max()) ** 0.75)
