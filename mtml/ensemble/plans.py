"""Which members an ensemble is made of: for each `rule=`, and for the default classifier."""

from functools import partial

import numpy as np

from mtml.data.examples import Examples
from mtml.ensemble import extra_trees, weighting
from mtml.ensemble.ensemble import suited
from mtml.ensemble.extra_trees import ExtraTrees
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.member import LEARNED, Member, MetricLearner, Rule
from mtml.ensemble.nearest_row import NearestRow
from mtml.ensemble.prototypes import Prototypes
from mtml.metrics.embeddings import euclidean, gradients, whitened
from mtml.metrics.ranks import ranks, relevant_ranks, whitened_ranks


def _on(metric: str, *rules: Rule) -> list[Member]:
    return [Member(metric, rule) for rule in rules]


_gaussian = partial(KernelRidge, "gaussian")
_laplace = partial(KernelRidge, "laplace")

#: Beside "votes". Each is a few settings of one rule, on the estimator's own metrics.
RULES = {
    "prototypes": _on(
        LEARNED,
        Prototypes(pooling=0),
        Prototypes(pooling=3, aligned=True),
        Prototypes(pooling=100, aligned=True),
    ),
    "kernel_ridge": _on(
        LEARNED,
        *(_laplace(ridge=0.01, sharing=sharing) for sharing in (0, 0.97)),
        *(_gaussian(ridge=ridge, sharing=sharing) for ridge in (0.05, 1) for sharing in (0, 0.9)),
    ),
}

_NARROW_KERNELS = [_gaussian(ridge=0.03, sharing=share, kernel_scale=4) for share in (0.95, 0)]

_DEFAULT_MEMBERS = [
    *_on(
        LEARNED,
        Prototypes(pooling=3, aligned=True),
        *(_gaussian(ridge=0.1, sharing=sharing) for sharing in (0.9, 0)),
    ),
    *_on("Euclidean", _gaussian(ridge=0.3, sharing=0.9, kernel_scale=0.5, logistic=True)),
    *_on("squashed", *_NARROW_KERNELS),
    *_on(
        "whitened",
        Prototypes(pooling=0),
        Prototypes(pooling=3, aligned=True),
        KernelRidge("linear", ridge=0.5, sharing=0.97, logistic=True),
        _laplace(ridge=0.01, sharing=0.97),
    ),
    *_on(
        "whitened, unit length",
        Prototypes(pooling=np.inf),
        Prototypes(pooling=100, aligned=True),
        _gaussian(ridge=0.05, sharing=0),
    ),
    *_on("gradient", *_NARROW_KERNELS),
    *_on("ranks", ExtraTrees(), _gaussian(ridge=0.1, sharing=0)),
    *_on("whitened ranks", Prototypes(pooling=30, aligned=True)),
    *_on(
        "relevant ranks",
        _gaussian(ridge=0.3, sharing=0.9, logistic=True),
        _gaussian(ridge=0.1, sharing=0, kernel_scale=2),
    ),
]

#: How those metrics are learned, apart from the estimator's own.
DEFAULT_METRICS: dict[str, MetricLearner] = {
    "Euclidean": euclidean,
    "squashed": partial(euclidean, aligned=True, squashed=True),
    "whitened": partial(whitened, caution=1.5),
    "whitened, unit length": partial(whitened, caution=6, aligned=True, unit_length=True),
    "gradient": gradients,
    "ranks": ranks,
    "whitened ranks": whitened_ranks,
    "relevant ranks": relevant_ranks,
}


def default_members(examples: Examples) -> list[Member]:
    """Those that suit the tasks, and whose size the number of classes allows."""
    members = suited(_DEFAULT_MEMBERS, examples)
    n_classes = examples.allowed_classes.sum(axis=1).max()
    if n_classes > extra_trees.MOST_CLASSES:
        members = [member for member in members if not isinstance(member.rule, ExtraTrees)]
    if n_classes > weighting.MOST_CLASSES:
        members = [member for member in members if not isinstance(member.rule, KernelRidge)]
        members.append(Member("whitened", NearestRow()))
    return members
