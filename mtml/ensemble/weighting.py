"""Calibrate and weigh an ensemble's members by what they answer on held-out rows.

In each fold, every metric and every rule is learned again without the held-out rows. From these
out-of-fold scores each member gets an inverse temperature, and then

    weights = softmax(-0.3 x each member's summed held-out Brier loss)

With few rows the sums are small and many members share the weight. With many rows the best one
takes it all. A last inverse temperature calibrates the weighted average.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples
from mtml.ensemble.calibration import fit_inverse_temperature
from mtml.ensemble.member import (
    EmbeddedRows,
    Member,
    MetricLearner,
    Rule,
    by_metric,
    fit_rules,
)
from mtml.numerics.linalg import Array
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Layout, Split, stratified_splits

FOLDS = 5
#: Of more rows or classes than these, a sample is cross-fitted.
MOST_HELD_OUT, MOST_CLASSES = 3000, 500
#: The 0.3 of the formula above.
LOSS_FACTOR = 0.3


@dataclass(frozen=True)
class MemberWeights:
    """The members with their weights, and how their average did on the held-out rows."""

    members: list[Member]
    #: The average is raised to this power, and normalised.
    inverse_temperature: float
    #: The average's accuracy, as the mean over the folds.
    accuracy: float


def weigh_members(
    members: Sequence[Member], learners: Mapping[str, MetricLearner], examples: Examples, seed: int
) -> MemberWeights:
    """Cross-fit the members, each on the metric that `learners` has under its name."""
    allowed, sample = _sample(examples)
    examples = replace(examples, shared_classes=examples.shares_labels)[sample]
    if not (splits := _splits(examples, seed)):
        even = [replace(member, weight=1 / len(members)) for member in members]
        return MemberWeights(even, inverse_temperature=1.0, accuracy=np.nan)

    # Scores are kept only for the classes that a task may have. These are its `columns`.
    columns = np.argsort(~allowed, axis=1, kind="stable")[:, : allowed.sum(axis=1).max()]
    grouped = by_metric(members)
    candidates = [
        _RulesOnMetric(learners[name], [member.rule for member in own], allowed, columns)
        for name, own in grouped.items()
    ]
    found = cross_fit(examples, candidates, splits, stage="members", on_threads=True)
    scores = np.concatenate([found.joined("scores", at, axis=1) for at in range(len(candidates))])
    held_out = examples[found.positions]
    truth = (columns[held_out.tasks] == held_out.labels[:, None]).argmax(axis=1)
    row_weights = held_out.row_weights

    factors = np.array([_inverse_temperature(own, truth, row_weights) for own in scores])
    probabilities = softmax(factors[:, None, None] * scores, axis=2)
    losses = brier_losses(probabilities, truth, held_out)
    weights = softmax(-LOSS_FACTOR * losses)
    mean_losses = losses / effective_count(held_out)
    weighted = [
        replace(member, inverse_temperature=factors[at], loss=mean_losses[at], weight=weights[at])
        for at, member in enumerate(member for own in grouped.values() for member in own)
    ]

    average = np.tensordot(weights, probabilities, axes=1)
    with np.errstate(divide="ignore"):
        power = fit_inverse_temperature(np.log(average), truth, (0.5, 2.0), row_weights)
    is_right = average.argmax(axis=1) == truth
    folds = np.split(np.arange(len(truth)), np.cumsum([len(test) for _, test in splits[:-1]]))
    accuracy = np.mean([np.average(is_right[own], weights=row_weights[own]) for own in folds])
    return MemberWeights(weighted, inverse_temperature=power or 1.0, accuracy=float(accuracy))


def brier_losses(probabilities: Array, truth: Array, held_out: Examples) -> Array:
    """Each member's summed loss, from its probabilities (members, rows, classes).

    It is the weighted mean over the rows, times their `effective_count`.
    """
    hits = probabilities[:, np.arange(len(truth)), truth]
    losses = np.square(probabilities).sum(axis=2) - 2 * hits + 1
    return np.average(losses, axis=1, weights=held_out.row_weights) * effective_count(held_out)


def effective_count(examples: Examples) -> float:
    """How many independent rows of equal weight would tell as much (Kish's effective sample size).

    A group's rows tell less than as many independent rows, and more than one row. So the count is
    the geometric mean of that of the rows and that of the groups.
    """
    by_row = examples.row_weights
    by_group = np.bincount(Layout.of_examples(examples).groups, by_row)
    return float(by_row.sum() ** 2 / np.sqrt((by_row @ by_row) * (by_group @ by_group)))


@dataclass(frozen=True)
class _RulesOnMetric:
    """A candidate for `cross_fit`. Its output "scores" has the shape (rules, rows, columns)."""

    learn_metric: MetricLearner
    rules: list[Rule]
    allowed: Array
    columns: Array

    def __call__(self, training: Examples, held_out: Examples) -> Outputs:
        embedding = self.learn_metric(training)
        known = EmbeddedRows(embedding, training.rows, training.tasks)
        asked = EmbeddedRows(embedding, held_out.rows, held_out.tasks)
        # A held-out label must not tell which classes its task has.
        is_possible = (self.allowed & training.allowed_classes)[held_out.tasks]
        found = []
        for rule in fit_rules(self.rules, training, known):
            lookup = known.seen_by(rule).__getitem__
            scores = rule.scores(asked.seen_by(rule), held_out.tasks, lookup)
            scores = np.where(is_possible, scores, -np.inf)
            found.append(np.take_along_axis(scores, self.columns[held_out.tasks], axis=1))
        return {"scores": np.array(found)}


def _sample(examples: Examples) -> tuple[Array, Array]:
    """The classes that each task's rows may be given in the folds, and the rows' positions."""
    allowed, sizes = examples.allowed_classes.copy(), examples.class_sizes.sum(axis=0)
    # A class of one row cannot be both learned and held out, so it is the first to go.
    order = np.lexsort((np.random.default_rng(0).random(len(sizes)), sizes < 2))
    allowed[:, order[len(sizes) * MOST_CLASSES // allowed.sum(axis=1).max() :]] = False
    kept = np.flatnonzero(allowed[examples.tasks, examples.labels])
    return allowed, kept[examples[kept].sample(MOST_HELD_OUT)]


def _splits(examples: Examples, seed: int) -> list[Split]:
    """The folds, without the held-out rows that say nothing of any member.

    Those are the rows of a class that no training row has, and of a task that has no class at all.
    """
    splits = []
    for train, test in stratified_splits(examples, FOLDS, seed):
        allowed = examples[train].allowed_classes
        can_be_learned = allowed.any(axis=0)[examples.labels] & allowed.any(axis=1)[examples.tasks]
        if can_be_learned[test].any():
            splits.append(Split(train, test[can_be_learned[test]]))
    return splits


def _inverse_temperature(scores: Array, truth: Array, weights: Array) -> float:
    """Rules score on scales of their own, so the search is made in units of the usual margin."""
    behind = scores.max(axis=1, keepdims=True) - scores
    unit = np.sqrt(np.mean(np.square(behind[np.isfinite(behind)]))) or 1.0
    return (fit_inverse_temperature(-behind / unit, truth, (0.01, 100.0), weights) or 1.0) / unit
