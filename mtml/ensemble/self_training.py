"""Add members that learn from unlabelled rows to a fitted ensemble.

The ensemble guesses the rows' classes, and Gaussian classes are fitted to the labels and the
guesses together. These members are cross-fitted in the ensemble's own folds, and stacked with its
average, so the held-out labelled rows decide how far they count.

The ensemble has seen every label, so in a fold its guesses would carry the held-out labels to the
members. There a quick classifier guesses instead, which is fitted on the fold's training rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from scipy.special import softmax

from mtml.data.examples import Examples
from mtml.data.unlabelled import NO_GROUP
from mtml.ensemble.choices import Choices
from mtml.ensemble.ensemble import Ensemble
from mtml.ensemble.gallery import Gallery
from mtml.ensemble.gaussian_classes import GaussianClasses
from mtml.ensemble.guesses import Pool, normalised
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.member import EmbeddedRows, Member, Rule
from mtml.ensemble.prototypes import Prototypes
from mtml.ensemble.weighting import cross_fit_members, weigh_beside
from mtml.metrics.embeddings import Embedding, euclidean, principal, whitened
from mtml.numerics.linalg import Array

#: The name of the members' metric, which is learned without labels.
ALL_ROWS = "principal axes"
MEMBERS = [Member(ALL_ROWS, GaussianClasses(matched)) for matched in (False, True)]
#: Their weight together, with many unlabelled rows, until held-out rows say otherwise.
PRIOR_SHARE = 0.55
#: Only the heaviest members guess, which saves most of the time.
MOST_GUESSERS = 4
#: The quick classifier's kernel is expanded over at most so many rows.
LANDMARKS = 500


def self_trained(
    ensemble: Ensemble, gallery: Gallery, choices: Choices, unlabelled: Examples
) -> tuple[Ensemble, float]:
    """The ensemble with the new members, and its held-out accuracy."""
    examples = gallery.examples[ensemble.rows].scaled(ensemble.scales)
    rows = unlabelled.rows / ensemble.scales
    space = principal(examples.rows, rows)
    pool = Pool.of(unlabelled.with_rows(space(rows, unlabelled.tasks)))
    answers = cross_fit_members(
        MEMBERS,
        {ALL_ROWS: partial(_as_it_is, space)},
        examples,
        choices.seed,
        fit=partial(_fit_in_fold, pool),
    )
    # A few unlabelled rows beside many labels should change little.
    share = PRIOR_SHARE * len(rows) / (len(rows) + len(examples) / 2)
    weights = weigh_beside(choices.weights, answers, share)
    embedded = examples.with_rows(space(examples.rows, examples.tasks))
    guesses = _heaviest(ensemble).probabilities(gallery, unlabelled.rows, unlabelled.tasks)
    new = weights.members[len(ensemble.members) :]
    rules = _fit_to_guesses([member.rule for member in new], embedded, pool, guesses**2)
    rules = [member.rule for member in ensemble.members] + rules
    return replace(
        ensemble,
        members=tuple(
            replace(m, rule=rule) for m, rule in zip(weights.members, rules, strict=True)
        ),
        unknown_task_weights=weights.unknown_task_weights,
        embeddings=ensemble.embeddings | {ALL_ROWS: space},
        inverse_temperature=weights.inverse_temperature,
        held_out=weights.held_out,
    ), weights.accuracy


def _heaviest(ensemble: Ensemble) -> Ensemble:
    ranks = np.argsort([-member.weight for member in ensemble.members], kind="stable").argsort()
    members = (
        member if rank < MOST_GUESSERS else replace(member, weight=0.0)
        for member, rank in zip(ensemble.members, ranks, strict=True)
    )
    return replace(ensemble, members=tuple(members))


def _as_it_is(embedding: Embedding, examples: Examples) -> Embedding:
    return embedding


def _fit_in_fold(
    pool: Pool, rules: Sequence[Rule], training: Examples, embedded: EmbeddedRows
) -> list[Rule]:
    training = training.with_rows(embedded.seen_by(rules[0]))
    odds = _quick_guesses(training, pool.examples)
    if pool.examples.groups is not None:  # A held-out group must be as new as a later one.
        odds[~np.isin(pool.examples.groups, [NO_GROUP, *training.row_groups])] = 0
    return _fit_to_guesses(rules, training, pool, odds)


def _fit_to_guesses(
    rules: Sequence[Rule], examples: Examples, pool: Pool, odds: Array
) -> list[Rule]:
    """`odds` (n, n_classes) are those of the pool's rows. A row with none above 0 is left out."""
    classes, tasks = examples.class_columns, pool.examples.tasks
    is_allowed = np.take_along_axis(examples.allowed_classes, classes, axis=1)
    odds = np.take_along_axis(odds, classes[tasks], axis=1) * is_allowed[tasks]
    spread = pool.spread(normalised(odds)) * odds.any(axis=1, keepdims=True)
    sizes = np.take_along_axis(examples.class_sizes + 1, classes, axis=1) * is_allowed
    return [
        rule.fit(
            examples, pool.guessed(pool.matched(spread, sizes) if rule.matched else spread, classes)
        )
        for rule in cast(Sequence[GaussianClasses], rules)
    ]


def _quick_guesses(training: Examples, asked: Examples) -> Array:
    """Prototypes and a kernel ridge, each scored in units of its usual margin."""
    is_allowed = training.allowed_classes[asked.tasks]
    sharing, total = 0.95 * training.shares_labels, np.zeros(is_allowed.shape)
    for embedding, fit in (
        (whitened(training, aligned=True), Prototypes(10, aligned=True).fit),
        (
            euclidean(training, aligned=True),
            partial(KernelRidge("gaussian", 0.1, sharing, kernel_scale=2).fit, landmarks=LANDMARKS),
        ),
    ):
        known = embedding(training.rows, training.tasks)
        rule = fit(training.with_rows(known))
        scores = rule.scores(embedding(asked.rows, asked.tasks), asked.tasks, known.__getitem__)
        scores = np.where(is_allowed, scores, -1e100)
        margins = np.diff(np.sort(scores, axis=1)[:, -2:])[is_allowed.sum(axis=1) > 1]
        total += scores / (margins.mean() if margins.any() else 1.0)
    return softmax(2 * total, axis=1)
