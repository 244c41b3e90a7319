"""A task that is added after the fit starts from what the others know, and moves as labels come.

Let p be the probabilities that the ensemble gives a row of an unknown task. A *correction* answers

    softmax(trust x log p + f(row))

where f is a kernel logistic regression on the new task's rows. The corrections run from trusting p
fully, with an f that hardly moves, to ignoring p. They are averaged with the weights

    prior x exp(-summed held-out Brier loss)

so two labels change little, and many labels can overturn the other tasks.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples
from mtml.ensemble.gallery import Gallery
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.weighting import FOLDS, effective_count, mean_brier_losses
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Layout
from mtml.solver import solving

#: This share of p is spread evenly over the classes, so that labels can overturn a sure answer.
SMOOTHING = 0.01


class Correction(NamedTuple):
    trust: float
    ridge: float
    prior: float


CORRECTIONS = (
    Correction(trust=1, ridge=30, prior=1),
    Correction(trust=1, ridge=1, prior=0.1),
    Correction(trust=0.5, ridge=0.05, prior=0.01),
    Correction(trust=0, ridge=0.05, prior=0.003),
)
_TRUSTS = np.array([correction.trust for correction in CORRECTIONS])


@dataclass(frozen=True, eq=False, kw_only=True)
class AddedTask:
    """The weighted corrections of one task."""

    task: int
    #: The codes of the classes that its rows may have.
    classes: Array
    #: The probability that each of them has whatever the other tasks say, as a new class needs.
    floors: Array
    #: These three have an entry for each correction.
    trusts: Array
    rules: tuple[KernelRidge, ...]
    weights: Array

    @classmethod
    def fit(cls, gallery: Gallery, task: int, before: Array, old_classes: Array) -> Self:
        """`before` is p for the task's rows, which may also be of `old_classes`."""
        own = _embedded_rows(gallery, task)
        classes = np.union1d(own.labels, old_classes)
        is_new = ~before.any(axis=0)[own.labels]
        labels = np.searchsorted(classes, own.labels)
        own = Examples(
            own.rows,
            labels,
            tasks=np.zeros_like(labels),
            n_classes=len(classes),
            n_tasks=1,
            weights=own.weights,
            groups=own.groups,
        )
        # Each old class counts as two rows, so that a few rows of a new class do not drown them.
        new_shares = np.bincount(labels, is_new, len(classes)) / (len(own) + 2 * len(old_classes))
        floors = new_shares + SMOOTHING / len(classes)
        log_p = _smoothed_logs(before[:, classes], floors)
        priors = np.array([correction.prior for correction in CORRECTIONS])
        return cls(
            task=task,
            classes=classes,
            floors=floors,
            trusts=_TRUSTS,
            rules=_fit_corrections(own, log_p),
            weights=softmax(np.log(priors) - _held_out_losses(own, log_p)),
        )

    def probabilities(self, gallery: Gallery, queries: Array, before: Array) -> Array:
        """Each class's probability, where `before` is p for these queries."""
        own, found = _embedded_rows(gallery, self.task), np.zeros_like(before)
        log_p = _smoothed_logs(before[:, self.classes], self.floors)
        answers = _answers(self.trusts, self.rules, own, gallery.embed(queries, self.task), log_p)
        found[:, self.classes] = np.tensordot(self.weights, answers, axes=1)
        return found

    def recoded(self, classes: Array, tasks: Array) -> Self:
        """For a gallery in which the present classes and tasks have these codes."""
        return replace(self, task=int(tasks[self.task]), classes=classes[self.classes])


def _embedded_rows(gallery: Gallery, task: int) -> Examples:
    own = gallery.examples[gallery.own_rows(task)]
    return own.with_rows(gallery.embed(own.rows, task))


def _smoothed_logs(probabilities: Array, floors: Array) -> Array:
    shares = probabilities / (probabilities.sum(axis=1, keepdims=True) + 1e-300)
    return np.log(max(1 - floors.sum(), 0) * shares + floors)


def _fit_corrections(examples: Examples, log_p: Array) -> tuple[KernelRidge, ...]:
    return tuple(
        KernelRidge("gaussian", ridge, sharing=0.0, logistic=True).fit(examples, trust * log_p)
        for trust, ridge, _ in CORRECTIONS
    )


def _answers(
    trusts: Array, rules: tuple[KernelRidge, ...], training: Examples, queries: Array, log_p: Array
) -> Array:
    """Each correction's probabilities (corrections, queries, classes)."""
    tasks = np.zeros(len(queries), int)
    added = [rule.scores(queries, tasks, training.rows.__getitem__) for rule in rules]
    return softmax(trusts[:, None, None] * log_p + added, axis=2)


def _held_out_losses(examples: Examples, log_p: Array) -> Array:
    """Each correction's summed Brier loss. With nothing to hold out, the priors decide alone."""
    if Layout.of_examples(examples).n_groups < 2:
        return np.zeros(len(CORRECTIONS))
    with solving(on_progress=None, checkpoint=None):
        found = cross_fit(examples, [partial(_held_out_answers, log_p)], FOLDS, stage="new task")
    held_out = examples[found.positions]
    answers = found.joined("answers", axis=1)
    losses = mean_brier_losses(answers, held_out.labels, held_out.row_weights)
    return losses * effective_count(held_out)


def _held_out_answers(log_p: Array, training: Examples, held_out: Examples) -> Outputs:
    rules = _fit_corrections(training, log_p[training.positions])
    return {"answers": _answers(_TRUSTS, rules, training, held_out.rows, log_p[held_out.positions])}
