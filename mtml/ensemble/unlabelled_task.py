"""A task without labels learns from what the other tasks say of its rows.

The ensemble guesses the rows' classes as for an unknown task. Gaussian classes are fitted to those
guesses and the other tasks' labels, which moves the classes to where the task's own rows lie. The
task has no label to hold out, so the two answers count alike, and the Gaussians are made as sure as
the guesses bear out.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples
from mtml.ensemble.calibration import fit_scaled_inverse_temperature
from mtml.ensemble.gaussian_classes import GaussianClasses
from mtml.ensemble.guesses import Pool, normalised
from mtml.metrics.embeddings import PrincipalEmbedding, principal
from mtml.numerics.linalg import Array

ROUNDS = 2
SHARE = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlabelledTask:
    """It keeps the classes' means and covariances, and no row."""

    task: int
    #: The codes of the classes that its rows may have.
    classes: Array
    #: What the columns are divided by, before they enter the `space`.
    scales: Array
    space: PrincipalEmbedding
    #: For one task, whose classes are numbered by their places in `classes`.
    rule: GaussianClasses
    inverse_temperature: float

    @classmethod
    def fit(cls, others: Examples, scales: Array, task: int, rows: Array, before: Array) -> Self:
        """`before` has the ensemble's probabilities for the task's `rows`."""
        classes, labels = np.unique(others.labels, return_inverse=True)
        _, tasks = np.unique(others.tasks, return_inverse=True)
        space, own = principal(others.rows / scales, rows / scales), np.zeros(len(rows), int)
        others = Examples(
            space(others.rows / scales, tasks),
            labels,
            tasks + 1,
            n_classes=len(classes),
            n_tasks=tasks.max() + 2,
            weights=others.weights,
            shared_classes=True,
        )
        embedded = space(rows / scales, own)
        pool = Pool.of(replace(others, rows=embedded, labels=own - 1, tasks=own, weights=None))
        answer = before = normalised(before[:, classes] + 1e-12)
        drawn = np.random.default_rng(0).multinomial(1, before).argmax(axis=1)
        for _ in range(ROUNDS):
            guessed = pool.guessed(pool.spread(normalised(answer**2)), others.class_columns)
            rule = GaussianClasses(matched=False).fit(others, guessed).of_first_task()
            scores = rule.scores(embedded, own)
            factor = fit_scaled_inverse_temperature(scores, drawn)
            answer = (1 - SHARE) * before + SHARE * softmax(factor * scores, axis=1)
        return cls(
            task=task,
            classes=classes,
            scales=scales,
            space=space,
            rule=rule,
            inverse_temperature=factor,
        )

    def probabilities(self, queries: Array, before: Array) -> Array:
        """Each class's probability, where `before` has the ensemble's for these queries."""
        tasks, found = np.zeros(len(queries), int), (1 - SHARE) * before
        scores = self.rule.scores(self.space(queries / self.scales, tasks), tasks)
        found[:, self.classes] += SHARE * softmax(self.inverse_temperature * scores, axis=1)
        return found

    def recoded(self, classes: Array, tasks: Array) -> Self:
        """For a gallery in which the present classes and tasks have these codes."""
        return replace(self, task=int(tasks[self.task]), classes=classes[self.classes])
