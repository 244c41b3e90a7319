"""Turn a classifier's probabilities on unlabelled rows into soft labels to learn from.

Near rows of one task tend to share a class, so each row's probabilities are first averaged with its
neighbours', as in label spreading, and then squared. A classifier with few labels also gives some
classes too many rows. Where the unlabelled rows are like the labelled ones, it helps to scale the
classes until both have the same shares (Sinkhorn's iteration).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from mtml.data.examples import Examples, means_by, positions_by
from mtml.data.neighbors import nearest
from mtml.numerics.linalg import Array

NEIGHBORS = 10
#: In each step of the spreading, the neighbours have this share of a row's probabilities.
SPREADING = 0.6
SPREADING_STEPS, MATCHING_STEPS = 10, 20
#: A row keeps so many of its likeliest classes, and none below the least share.
MOST_GUESSES, LEAST_SHARE = 4, 0.02


@dataclass(frozen=True, eq=False)
class Pool:
    """Embedded rows without labels. Their probabilities are in `Examples.class_columns`."""

    examples: Examples
    #: Its product with the rows' probabilities gives the mean of each row's neighbours.
    graph: csr_array

    @classmethod
    def of(cls, examples: Examples) -> Self:
        firsts, seconds = [], []
        for _, own in positions_by(examples.tasks):
            rows = examples.rows[own]
            _, near = nearest(rows, rows, NEIGHBORS, exclude_self=len(own) > 1)
            firsts.append(np.repeat(own, near.shape[1]))
            seconds.append(own[near.ravel()])
        edges = np.concatenate(firsts + seconds), np.concatenate(seconds + firsts)
        shares = 1 / np.bincount(edges[0])[edges[0]]
        return cls(examples, csr_array((shares, edges), shape=(len(examples),) * 2))

    def spread(self, probabilities: Array) -> Array:
        shares = probabilities
        for _ in range(SPREADING_STEPS):
            shares = SPREADING * (self.graph @ shares) + (1 - SPREADING) * probabilities
        return normalised(shares**2)

    def matched(self, shares: Array, class_sizes: Array) -> Array:
        """Scaled so that each task's classes have the proportions of `class_sizes` (T, K)."""
        tasks, wanted = self.examples.tasks, normalised(class_sizes)
        for _ in range(MATCHING_STEPS):
            found = means_by(shares, tasks, len(wanted))
            shares = normalised(shares * (wanted / (found + 1e-9))[tasks])
        return shares

    def guessed(self, shares: Array, classes: Array) -> Examples:
        """Each row once for each of its likely `classes` (T, K), with the share as its weight."""
        columns = np.argsort(-shares, axis=1)[:, :MOST_GUESSES]
        shares = normalised(np.take_along_axis(shares, columns, axis=1))
        positions, ranks = np.nonzero(shares >= LEAST_SHARE)
        guessed = self.examples[positions]
        labels = classes[guessed.tasks, columns[positions, ranks]]
        return replace(guessed, labels=labels, weights=shares[positions, ranks])


def normalised(odds: Array) -> Array:
    return odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-300)
