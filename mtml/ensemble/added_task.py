"""A task that is added after the fit starts from what the others know, and moves as labels come.

Let p be the probabilities that the ensemble gives a row of an unknown task. A *correction* answers

    softmax(trust x log p + f(row))

where f is a kernel logistic regression on the new task's rows. The corrections run from trusting p
fully, with an f that hardly moves, to ignoring p. They are averaged with the weights

    prior x exp(-summed held-out Brier loss)

so two labels change little, and many labels can overturn the other tasks.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples
from mtml.data.tasks import UNKNOWN
from mtml.ensemble.gallery import Gallery
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.member import Lookup
from mtml.ensemble.weighting import FOLDS, MOST_HELD_OUT, effective_count, mean_brier_losses
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Layout
from mtml.solver import solving

#: This share of p is spread evenly over the classes, so that labels can overturn a sure answer.
SMOOTHING = 0.01
#: f is expanded over at most so many rows, which keeps the time linear. The folds take fewer.
LANDMARKS, LANDMARKS_IN_FOLDS = 1000, 400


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
    #: None if no row could be held out.
    held_out: HeldOutProbabilities | None = None

    @classmethod
    def fit(cls, gallery: Gallery, task: int, before: Array, old_classes: Array) -> Self:
        """`before` is p for the task's rows, which may also be of `old_classes`."""
        own = gallery.examples[gallery.own_rows(task)]
        classes = np.union1d(own.labels, old_classes)
        is_new = ~np.any(before, axis=0)[own.labels]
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
        # The task's own metric has seen every label, and would flatter the held-out rows.
        found = _cross_fit_corrections(own.with_rows(gallery.embed(own.rows, UNKNOWN)), log_p)
        weights = softmax(np.log(priors) - (0 if found is None else found.losses))
        embedded = own.with_rows(gallery.embed(own.rows, task))
        return cls(
            task=task,
            classes=classes,
            floors=floors,
            trusts=_TRUSTS,
            rules=_fit_corrections(embedded, log_p, LANDMARKS),
            weights=weights,
            held_out=None if found is None else found.averaged(weights, task, classes),
        )

    def probabilities(self, gallery: Gallery, queries: Array, before: Array) -> Array:
        """Each class's probability, where `before` is p for these queries."""
        found = np.zeros_like(before)
        log_p = _smoothed_logs(before[:, self.classes], self.floors)
        lookup, queries = (
            partial(_embedded_rows, gallery, self.task),
            gallery.embed(queries, self.task),
        )
        answers = _answers(self.trusts, self.rules, lookup, queries, log_p)
        found[:, self.classes] = np.tensordot(self.weights, answers, axes=1)
        return found

    def recoded(self, classes: Array, tasks: Array) -> Self:
        """For a gallery in which the present classes and tasks have these codes."""
        return replace(
            self,
            task=int(tasks[self.task]),
            classes=classes[self.classes],
            rules=tuple(map(copy, self.rules)),  # without their caches
            held_out=self.held_out and self.held_out.recoded(classes, tasks),
        )


class _HeldOutCorrections(NamedTuple):
    held_out: Examples
    #: Of the shape (corrections, rows, classes).
    answers: Array

    @property
    def losses(self) -> Array:
        """Each correction's summed Brier loss."""
        held_out = self.held_out
        means = mean_brier_losses(self.answers, held_out.labels, held_out.row_weights)
        return means * effective_count(held_out)

    def averaged(self, weights: Array, task: int, classes: Array) -> HeldOutProbabilities:
        kept = self.held_out.sample(MOST_HELD_OUT)
        return HeldOutProbabilities(
            tasks=np.full(len(kept), task),
            labels=classes[self.held_out.labels[kept]],
            groups=Layout.of_examples(self.held_out).groups[kept],
            classes=np.tile(classes, (len(kept), 1)),
            probabilities=np.tensordot(weights, self.answers[:, kept], axes=1),
        )


def _embedded_rows(gallery: Gallery, task: int, positions: Array) -> Array:
    return gallery.embed(gallery.examples.rows[gallery.own_rows(task)], task)[positions]


def _smoothed_logs(probabilities: Array, floors: Array) -> Array:
    shares = probabilities / (probabilities.sum(axis=1, keepdims=True) + 1e-300)
    return np.log(max(1 - floors.sum(), 0) * shares + floors)


def _fit_corrections(examples: Examples, log_p: Array, landmarks: int) -> tuple[KernelRidge, ...]:
    return tuple(
        KernelRidge("gaussian", ridge, sharing=0.0, logistic=True).fit(
            examples, trust * log_p, landmarks
        )
        for trust, ridge, _ in CORRECTIONS
    )


def _answers(
    trusts: Array,
    rules: tuple[KernelRidge, ...],
    training_rows: Lookup,
    queries: Array,
    log_p: Array,
) -> Array:
    """Each correction's probabilities (corrections, queries, classes)."""
    tasks = np.zeros(len(queries), int)
    added = [rule.scores(queries, tasks, training_rows) for rule in rules]
    return softmax(trusts[:, None, None] * log_p + added, axis=2)


def _cross_fit_corrections(examples: Examples, log_p: Array) -> _HeldOutCorrections | None:
    """None if there is nothing to hold out. The priors then decide alone."""
    if Layout.of_examples(examples).n_groups < 2:
        return None
    with solving(on_progress=None, checkpoint=None):
        found = cross_fit(examples, [partial(_held_out_answers, log_p)], FOLDS, stage="new task")
    return _HeldOutCorrections(examples[found.positions], found.joined("answers", axis=1))


def _held_out_answers(log_p: Array, training: Examples, held_out: Examples) -> Outputs:
    rules = _fit_corrections(training, log_p[training.positions], LANDMARKS_IN_FOLDS)
    lookup = training.rows.__getitem__
    return {"answers": _answers(_TRUSTS, rules, lookup, held_out.rows, log_p[held_out.positions])}
