"""Calibrate and weigh an ensemble's members by what they answer on held-out rows.

In each fold, every metric and every rule is learned again without the held-out rows. From these
out-of-fold scores each member gets an inverse temperature. The weights w are then stacked: they are
not negative, add up to 1, and minimise

    summed held-out Brier loss of the weighted average  +  30 |w|^2

The penalty pulls the weights towards equal ones. With few rows many members share the weight, and
with many rows the loss decides alone.

A last inverse temperature calibrates the weighted average. For that, and for the reported accuracy,
each fold is averaged with the weights that the other folds give, so that no row picks its own.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import softmax

from mtml.data.examples import Examples, columns_of
from mtml.ensemble.calibration import fit_inverse_temperature, fit_scaled_inverse_temperature
from mtml.ensemble.held_out import HeldOutProbabilities
from mtml.ensemble.member import (
    EmbeddedRows,
    Member,
    MetricLearner,
    Rule,
    RuleFitter,
    by_metric,
    fit_rules,
)
from mtml.numerics.linalg import Array, gram
from mtml.selection.cross_fit import Outputs, cross_fit
from mtml.selection.folds import Layout, Split, stratified_splits

FOLDS = 5
#: Of more rows or classes than these, a sample is cross-fitted.
MOST_HELD_OUT, MOST_CLASSES = 3000, 500
#: The 30 of the formula above.
PENALTY = 30.0
#: The penalty in `weigh_beside`, which has few weights to find.
LATER_PENALTY = 0.7
#: A member with a smaller weight is dropped.
LEAST_WEIGHT = 0.01
_POWER_RANGE = (0.5, 3.0)


@dataclass(frozen=True)
class HeldOutAnswers:
    """The calibrated members, and their probabilities for rows that they never saw."""

    members: list[Member]
    #: The rows, fold after fold, and each fold's place among them.
    held_out: Examples
    folds: list[slice]
    #: For each task, the codes of the classes that it may have. Only these get a probability.
    columns: Array
    #: Of the shape (members, rows, columns).
    probabilities: Array
    #: False if the classes were so many that they were sampled.
    has_all_classes: bool = True

    @property
    def truth(self) -> Array:
        """The column of each row's class."""
        return (self.columns[self.held_out.tasks] == self.held_out.labels[:, None]).argmax(axis=1)

    def with_members_of(self, other: Self) -> Self:
        """`other` has answered on the same rows. Its metrics take the place of their namesakes."""
        replaced = {member.metric for member in other.members}
        kept = [at for at, member in enumerate(self.members) if member.metric not in replaced]
        return replace(
            self,
            members=other.members + [self.members[at] for at in kept],
            probabilities=np.concatenate([other.probabilities, self.probabilities[kept]]),
        )


@dataclass(frozen=True)
class MemberWeights:
    """The members with their weights, and how their average did on the held-out rows."""

    members: list[Member]
    #: The weights for a task that the model does not know, among the members that pool the tasks.
    unknown_task_weights: Array
    #: The average is raised to this power, and normalised.
    inverse_temperature: float = 1.0
    #: The average's held-out accuracy.
    accuracy: float = np.nan
    #: Its calibrated probabilities on those rows.
    held_out: HeldOutProbabilities | None = None


def cross_fit_members(
    members: Sequence[Member],
    learners: Mapping[str, MetricLearner],
    examples: Examples,
    seed: int,
    fit: RuleFitter = fit_rules,
) -> HeldOutAnswers:
    """Cross-fit and calibrate the members, each on the metric that `learners` has for its name."""
    allowed, sample = _sample(examples)
    has_all_classes = np.array_equal(allowed, examples.allowed_classes)
    examples = replace(examples, shared_classes=examples.shares_labels)[sample]
    columns, grouped = columns_of(allowed), by_metric(members)
    members = [member for own in grouped.values() for member in own]
    if not (splits := _splits(examples, seed)):
        nothing = np.empty((len(members), 0, columns.shape[1]))
        return HeldOutAnswers(members, examples[sample[:0]], [], columns, nothing)

    candidates = [
        _RulesOnMetric(learners[name], [member.rule for member in own], fit, allowed, columns)
        for name, own in grouped.items()
    ]
    found = cross_fit(examples, candidates, splits, stage="members", on_threads=True)
    scores = np.concatenate([found.joined("scores", at, axis=1) for at in range(len(candidates))])
    held_out, ends = examples[found.positions], np.cumsum([len(test) for _, test in splits])
    folds = [slice(start, end) for start, end in pairwise([0, *ends])]
    answers = HeldOutAnswers(members, held_out, folds, columns, scores, has_all_classes)

    truth, row_weights = answers.truth, held_out.row_weights
    factors = np.array([fit_scaled_inverse_temperature(own, truth, row_weights) for own in scores])
    probabilities = softmax(factors[:, None, None] * scores, axis=2)
    losses = mean_brier_losses(probabilities, truth, row_weights)
    calibrated = [
        replace(member, inverse_temperature=float(factor), loss=float(loss))
        for member, factor, loss in zip(members, factors, losses, strict=True)
    ]
    return replace(answers, members=calibrated, probabilities=probabilities)


def weigh_members(answers: HeldOutAnswers) -> MemberWeights:
    """Without any held-out row, the weights are equal."""
    products_by_fold = _error_products(answers)
    products = products_by_fold.sum(axis=0)
    pooled = np.flatnonzero([not member.rule.per_task for member in answers.members])
    unknown_task_weights = np.zeros(len(products))
    unknown_task_weights[pooled] = stacked_weights(products[np.ix_(pooled, pooled)])
    members = _with_weights(answers.members, stacked_weights(products))
    found = MemberWeights(members, unknown_task_weights)
    return _scored(found, answers, products_by_fold, stacked_weights) if answers.folds else found


def weigh_beside(first: MemberWeights, answers: HeldOutAnswers, share: float) -> MemberWeights:
    """Stack more members with the average of the `first`, which answered on the same rows.

    The penalty pulls their weights towards this `share` in all.
    """
    assert first.held_out is not None
    average = first.held_out.probabilities ** (1 / first.inverse_temperature)
    average /= average.sum(axis=1, keepdims=True)
    joined = replace(answers, probabilities=np.concatenate([[average], answers.probabilities]))
    count, products_by_fold = len(answers.members), _error_products(joined)
    shares = np.array([1 - share, *[share / count] * count])
    stack = partial(stacked_weights, penalties=LATER_PENALTY / shares)
    kept, *added = stack(products_by_fold.sum(axis=0))
    weights = [kept * member.weight for member in first.members] + added
    found = MemberWeights(
        _with_weights(first.members + answers.members, weights),
        np.pad(first.unknown_task_weights, (0, count)),
    )
    return _scored(found, joined, products_by_fold, stack)


def _with_weights(members: list[Member], weights: Iterable[float]) -> list[Member]:
    return [replace(m, weight=float(weight)) for m, weight in zip(members, weights, strict=True)]


def _scored(
    weights: MemberWeights,
    answers: HeldOutAnswers,
    products_by_fold: Array,
    stack: Callable[[Array], Array],
) -> MemberWeights:
    """With what the average does on each fold, when the other folds give the weights."""
    truth, row_weights = answers.truth, answers.held_out.row_weights
    products = products_by_fold.sum(axis=0)
    average = np.concatenate(
        [
            np.tensordot(stack(products - own), answers.probabilities[:, fold], axes=1)
            for fold, own in zip(answers.folds, products_by_fold, strict=True)
        ]
    )
    with np.errstate(divide="ignore"):
        power = fit_inverse_temperature(np.log(average), truth, _POWER_RANGE, row_weights) or 1.0
    return replace(
        weights,
        inverse_temperature=power,
        accuracy=float(np.average(average.argmax(axis=1) == truth, weights=row_weights)),
        held_out=_held_out_probabilities(answers, average**power),
    )


def _held_out_probabilities(answers: HeldOutAnswers, odds: Array) -> HeldOutProbabilities | None:
    """None if only a sample of the classes competed, which makes the probabilities too sure."""
    held_out = answers.held_out
    if not answers.has_all_classes:
        return None
    return HeldOutProbabilities(
        tasks=held_out.tasks,
        labels=held_out.labels,
        groups=Layout.of_examples(held_out).groups,
        classes=answers.columns[held_out.tasks],
        probabilities=odds / odds.sum(axis=1, keepdims=True),
    )


def stacked_weights(products: Array, penalties: Array | float = PENALTY) -> Array:
    """The w that minimises w'(products + diag(penalties))w, among weights that add up to 1.

    With A = R'R for that matrix, w is proportional to the v >= 0 that minimises v'Av / 2 - sum(v),
    and that is a non-negative least-squares problem in R.
    """
    # Where one member makes next to no error, there is little noise to guard against.
    noise = min(1, 0.1 + products.diagonal().min() / 3)
    root = cholesky(products + noise * penalties * np.eye(len(products)))
    weights, _ = nnls(root, solve_triangular(root, np.ones(len(root)), trans="T"))
    weights[weights < LEAST_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def mean_brier_losses(probabilities: Array, truth: Array, row_weights: Array) -> Array:
    """Each member's loss, from its probabilities (members, rows, classes)."""
    hits = probabilities[:, np.arange(len(truth)), truth]
    losses = np.square(probabilities).sum(axis=2) - 2 * hits + 1
    return np.average(losses, axis=1, weights=row_weights)


def effective_count(examples: Examples) -> float:
    """How many independent rows of equal weight would tell as much (Kish's effective sample size).

    A group's rows tell less than as many independent rows, and more than one row. So the count is
    the geometric mean of that of the rows and that of the groups.
    """
    by_row = examples.row_weights
    by_group = np.bincount(Layout.of_examples(examples).groups, by_row)
    return float(by_row.sum() ** 2 / np.sqrt((by_row @ by_row) * (by_group @ by_group)))


def _error_products(answers: HeldOutAnswers) -> Array:
    """For each fold, the P such that w'Pw is its summed Brier loss under the weights w."""
    held_out, n_members = answers.held_out, len(answers.probabilities)
    if not len(held_out):
        return np.zeros((0, n_members, n_members))
    errors = answers.probabilities - np.eye(answers.columns.shape[1])[answers.truth]
    shares = held_out.row_weights / held_out.row_weights.sum()
    errors *= np.sqrt(shares * effective_count(held_out))[:, None]
    return np.array([gram(errors[:, fold].reshape(n_members, -1).T) for fold in answers.folds])


@dataclass(frozen=True)
class _RulesOnMetric:
    """A candidate for `cross_fit`. Its output "scores" has the shape (rules, rows, columns)."""

    learn_metric: MetricLearner
    rules: list[Rule]
    fit: RuleFitter
    allowed: Array
    columns: Array

    def __call__(self, training: Examples, held_out: Examples) -> Outputs:
        embedding = self.learn_metric(training)
        known = EmbeddedRows(embedding, training.rows, training.tasks)
        asked = EmbeddedRows(embedding, held_out.rows, held_out.tasks)
        # A held-out label must not tell which classes its task has.
        is_possible = (self.allowed & training.allowed_classes)[held_out.tasks]
        found = []
        for rule in self.fit(self.rules, training, known):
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
        can_be_learned = np.any(allowed, 0)[examples.labels] & np.any(allowed, 1)[examples.tasks]
        if can_be_learned[test].any():
            splits.append(Split(train, test[can_be_learned[test]]))
    return splits
