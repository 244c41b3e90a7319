"""What the default classifier lets held-out rows decide: the columns' scales, and the weights."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mtml.data.examples import Examples
from mtml.data.tasks import UNKNOWN
from mtml.data.text_blocks import with_texts_balanced
from mtml.data.units import ALIKE, UNLIKE, range_ratio, varies
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.member import LEARNED, Member, by_metric
from mtml.ensemble.plans import DEFAULT_METRICS, default_members
from mtml.ensemble.weighting import MemberWeights, cross_fit_members, weigh_members
from mtml.metrics.embeddings import Embedding
from mtml.metrics.learners.reduced import learn_reduced
from mtml.numerics.linalg import Array

#: How closely the common metric is tied to the Euclidean one. A loose tie can drop a direction.
TIGHT, LOOSE = 1.0, 0.03
#: The second of two choices must have less than this share of the first one's held-out loss.
CLEARLY = 0.9
#: Where a fit stops that is only scored on held-out rows.
ROUGH: dict[str, Any] = {"tol": 0.05, "max_iter": 4}


@dataclass(frozen=True)
class Choices:
    #: What the columns are divided by.
    scales: Array
    weights: MemberWeights
    #: TIGHT or LOOSE, for the von Neumann metric.
    prior_tie: float
    #: Of the folds.
    seed: int


def choose(examples: Examples, seed: int) -> Choices:
    scales = column_scales(examples, seed)
    examples, members = examples.scaled(scales), default_members(examples)
    learners = DEFAULT_METRICS | {LEARNED: partial(_rough_metric, TIGHT)}
    answers, prior_tie = cross_fit_members(members, learners, examples, seed), TIGHT

    judged = by_metric(answers.members)
    if _may_have_noisy_directions(judged):
        learners[LEARNED] = partial(_rough_metric, LOOSE)
        loose = cross_fit_members(by_metric(members)[LEARNED], learners, examples, seed)
        if _is_clearly_better(loose.members, than=judged[LEARNED]):
            answers, prior_tie = answers.with_members_of(loose), LOOSE
    return Choices(scales, weigh_members(answers), prior_tie, seed)


def column_scales(examples: Examples, seed: int) -> Array:
    """What to divide the columns by: one number if they share a unit, else their own spreads."""
    spreads, is_live = examples.rows.std(axis=0), varies(examples.rows)
    if not is_live.any():
        return np.ones_like(spreads)
    if (balanced := with_texts_balanced(examples.rows, spreads)) is not None:
        return np.where(is_live, balanced, balanced.max())
    common = np.full_like(spreads, np.sqrt(np.mean(spreads[is_live] ** 2)))
    own, ratio = np.where(is_live, spreads, spreads.max()), range_ratio(examples.rows)
    if ratio <= ALIKE:
        return common
    if ratio > UNLIKE:
        return own
    # Principal components, for one, differ this much and do share a unit.
    sharing = 0.9 if examples.shares_labels else 0.0
    probe = [Member("Euclidean", KernelRidge("laplace", ridge=0.1, sharing=sharing))]
    common_loss, own_loss = (
        cross_fit_members(probe, DEFAULT_METRICS, examples.scaled(scales), seed).members[0].loss
        for scales in (common, own)
    )
    return common if common_loss < CLEARLY * own_loss else own


def _may_have_noisy_directions(judged: dict[str, list[Member]]) -> bool:
    """Whether the loose fits, which are the slowest of all, can pay.

    They do where some directions are mostly noise. Then whitening beats the tight fit, or that fit
    is already far ahead of the metrics that keep the columns as they are.
    """
    unlearned = judged.get("squashed", []) + judged.get("Euclidean", [])
    is_far_ahead = bool(unlearned) and _is_clearly_better(
        judged[LEARNED], than=unlearned, share=0.5
    )
    return is_far_ahead or _is_clearly_better(judged["whitened"], than=judged[LEARNED])


def _is_clearly_better(members: list[Member], than: list[Member], share: float = CLEARLY) -> bool:
    """Two metrics are compared by their best members."""
    return min(member.loss for member in members) < share * min(member.loss for member in than)


def _rough_metric(prior_tie: float, examples: Examples) -> Embedding:
    """Its common metric serves all tasks, since a fold may lack one."""
    learned, _, _ = learn_reduced(examples, np.ones(examples.rows.shape[1]), prior_tie, **ROUGH)
    return lambda rows, tasks, common=False: learned.metrics.embed(rows, UNKNOWN)
