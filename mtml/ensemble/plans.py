"""Which members an ensemble is made of: for each `rule=`, and for the default classifier."""

from functools import partial

import numpy as np

from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.member import LEARNED, Member, MetricLearner, Rule
from mtml.ensemble.prototypes import Prototypes
from mtml.metrics.embeddings import euclidean, gradients, whitened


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

DEFAULT_MEMBERS = [
    *_on(LEARNED, Prototypes(pooling=3, aligned=True)),
    *_on("Euclidean", _gaussian(ridge=0.3, sharing=0.9, kernel_scale=0.5, logistic=True)),
    *_on("squashed", *_NARROW_KERNELS),
    *_on("whitened", _laplace(ridge=0.01, sharing=0.97)),
    *_on(
        "whitened, unit length",
        Prototypes(pooling=np.inf),
        Prototypes(pooling=100, aligned=True),
        _gaussian(ridge=0.05, sharing=0),
    ),
    *_on("gradient", _gaussian(ridge=0.05, sharing=0.9), *_NARROW_KERNELS),
]

#: How those metrics are learned, apart from the estimator's own.
DEFAULT_METRICS: dict[str, MetricLearner] = {
    "Euclidean": euclidean,
    "squashed": partial(euclidean, aligned=True, squashed=True),
    "whitened": partial(whitened, caution=1.5),
    "whitened, unit length": partial(whitened, caution=6, aligned=True, unit_length=True),
    "gradient": gradients,
}
