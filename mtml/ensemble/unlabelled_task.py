"""A task without labels learns from what the other tasks say of its rows.

The ensemble guesses the rows' classes as for an unknown task, both where they lie and moved to the
other tasks' mean (see `task_shift`). Gaussian classes are then fitted to those guesses and the
other tasks' labels. The task has no label to hold out, so the guesses and the Gaussians count
alike, and the Gaussians are made as sure as the guesses bear out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from mtml.data.corrupt import corrupt_cells
from mtml.data.examples import Examples
from mtml.ensemble.calibration import fit_scaled_inverse_temperature
from mtml.ensemble.gaussian_classes import GaussianClasses
from mtml.ensemble.guesses import Pool, normalised
from mtml.ensemble.task_shift import shifts
from mtml.metrics.embeddings import PrincipalEmbedding, principal
from mtml.numerics.linalg import Array

#: The Gaussians are fitted so often, and have this share of the answer.
ROUNDS, SHARE = 2, 0.5

#: From rows to the ensemble's probabilities for an unknown task.
Answer = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Move:
    """What to take from the task's rows, and what the answer on them then counts."""

    shift: Array
    share: float

    def guess(self, answer: Answer, rows: Array, unmoved: Array) -> Array:
        """`unmoved` is the answer on the rows where they lie."""
        return (1 - self.share) * unmoved + self.share * answer(rows - self.shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnlabelledTask:
    """It keeps the classes' means and covariances, and no row."""

    task: int
    #: The codes of the classes that its rows may have.
    classes: Array
    move: Move
    #: What the columns are divided by, before they enter the `space`.
    scales: Array
    space: PrincipalEmbedding
    #: For one task, whose classes are numbered by their places in `classes`.
    rule: GaussianClasses
    inverse_temperature: float

    @classmethod
    def fit(
        cls, task: int, rows: Array, answer: Answer, others: Examples, scales: Array, share: float
    ) -> Self:
        """From the task's `rows`, labelled rows of the `others`, and their `shifted_share`."""
        together = np.vstack([rows, others.rows])
        is_corrupt = corrupt_cells(together)[: len(rows)]
        rows = np.where(is_corrupt, np.median(together, axis=0), rows)
        [shift] = shifts(rows, np.zeros(len(rows), int), others.rows.mean(axis=0))
        move = Move(shift, share)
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
        guesses = before = normalised(move.guess(answer, rows, answer(rows))[:, classes] + 1e-12)
        drawn = np.random.default_rng(0).multinomial(1, before).argmax(axis=1)
        for _ in range(ROUNDS):
            guessed = pool.guessed(pool.spread(normalised(guesses**2)), others.class_columns)
            rule = GaussianClasses(matched=False).fit(others, guessed).of_first_task()
            scores = rule.scores(embedded, own)
            factor = fit_scaled_inverse_temperature(scores, drawn)
            guesses = (1 - SHARE) * before + SHARE * softmax(factor * scores, axis=1)
        return cls(
            task=task,
            classes=classes,
            move=move,
            scales=scales,
            space=space,
            rule=rule,
            inverse_temperature=factor,
        )

    def probabilities(self, queries: Array, answer: Answer, unmoved: Array) -> Array:
        tasks = np.zeros(len(queries), int)
        found = (1 - SHARE) * self.move.guess(answer, queries, unmoved)
        scores = self.rule.scores(self.space(queries / self.scales, tasks), tasks)
        found[:, self.classes] += SHARE * softmax(self.inverse_temperature * scores, axis=1)
        return found

    def recoded(self, classes: Array, tasks: Array) -> Self:
        """For a gallery in which the present classes and tasks have these codes."""
        return replace(self, task=int(tasks[self.task]), classes=classes[self.classes])
