"""A task added after the fit starts from what the others know, and moves as labels come."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples, positions_by
from mtml.ensemble.base import Gallery
from mtml.ensemble.judging import FOLDS, brier_losses
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.numerics.linalg import Array
from mtml.selection.folds import Layout, deal

#: How much of the others' answer is doubted, so that labels can overturn it.
DOUBT = 0.01


class Option(NamedTuple):
    #: The power of the others' probabilities that it starts from.
    trust: float
    #: What it adds to that.
    rule: KernelRidge
    #: Its weight before any held-out row has spoken.
    prior: float


def _option(trust: float, ridge: float, prior: float) -> Option:
    return Option(trust, KernelRidge("gaussian", ridge, 0.0, logistic=True), prior)


OPTIONS = (_option(1, 30, 1), _option(1, 1, 0.1), _option(0.5, 0.05, 0.01), _option(0, 0.05, 0.003))


@dataclass(frozen=True, eq=False)
class Newcomer:
    """An average of `OPTIONS`, over the classes that its rows may have."""

    task: int
    classes: Array
    #: Each class's share that does not come from the other tasks.
    floors: Array
    trusts: Array
    rules: tuple[KernelRidge, ...]
    weights: Array

    @classmethod
    def fit(cls, gallery: Gallery, task: int, before: Array, known: Array, shared: bool) -> Self:
        """`before` is what the other tasks, with the classes `known`, say of the task's rows."""
        own = _own_rows(gallery, task)
        is_new = ~np.isin(own.labels, known)
        classes = np.union1d(own.labels, known[: len(known) * (shared and is_new.mean() < 0.5)])
        labels = np.searchsorted(classes, own.labels)
        own = Examples(own.rows, labels, 0 * labels, len(classes), 1, own.weights)
        floors = np.bincount(labels, is_new, len(classes)) / len(own) + DOUBT / len(classes)
        trusts = np.array([option.trust for option in OPTIONS])
        blank = cls(task, classes, floors, trusts, (), np.array([o.prior for o in OPTIONS]))
        start = blank._start(before)

        answers = np.zeros((len(OPTIONS), len(own), len(classes)))
        folds = deal(Layout.of(own.tasks, labels), FOLDS, np.arange(len(own)))
        for fold, test in positions_by(folds) if len(own) > 1 else ():
            training = own[folds != fold]
            fitted = blank._fitted(training, start[folds != fold])
            answers[:, test] = fitted._answers(training, own.rows[test], start[test])
        losses = brier_losses(answers, labels, own.row_weights)
        weights = softmax(np.log(blank.weights) - losses)
        return replace(blank._fitted(own, start), weights=weights)

    def probabilities(self, gallery: Gallery, queries: Array, before: Array) -> Array:
        own, found = _own_rows(gallery, self.task), np.zeros_like(before)
        answers = self._answers(own, gallery.embed(queries, self.task), self._start(before))
        found[:, self.classes] = np.tensordot(self.weights, answers, axes=1)
        return found

    def recoded(self, classes: Array, tasks: Array) -> Self:
        return replace(self, task=int(tasks[self.task]), classes=classes[self.classes])

    def _start(self, before: Array) -> Array:
        shares = before[:, self.classes]
        shares = shares / (shares.sum(axis=1, keepdims=True) + 1e-300)
        return np.log(max(1 - self.floors.sum(), 0) * shares + self.floors)

    def _fitted(self, own: Examples, start: Array) -> Self:
        return replace(self, rules=tuple(o.rule.fit(own, o.trust * start) for o in OPTIONS))

    def _answers(self, own: Examples, queries: Array, start: Array) -> Array:
        tasks = np.zeros(len(queries), int)
        added = [rule.scores(queries, tasks, own.rows.__getitem__) for rule in self.rules]
        return softmax(self.trusts[:, None, None] * start + added, axis=2)


def _own_rows(gallery: Gallery, task: int) -> Examples:
    own = gallery.examples[replace(gallery, pooled=False).voters(task)]
    return replace(own, rows=gallery.embed(own.rows, task))
