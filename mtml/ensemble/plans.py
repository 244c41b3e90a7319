"""Which members a blend is made of: for each `rule=`, and for the default classifier."""

from functools import partial

import numpy as np

from mtml.data.examples import Examples
from mtml.ensemble.base import Rule
from mtml.ensemble.blend import LEARNED
from mtml.ensemble.judging import Member, ViewLearner
from mtml.ensemble.kernel_ridge import KernelRidge
from mtml.ensemble.prototypes import Prototypes
from mtml.metrics.views import euclidean, gradients, whitened


def _on(metric: str, *rules: Rule) -> list[Member]:
    return [Member(metric, rule) for rule in rules]


def _gaussian(ridge: float, sharing: float, sharpness: float = 1.0) -> KernelRidge:
    return KernelRidge("gaussian", ridge, sharing, sharpness)


#: Beside "votes". Each is a few settings of one rule, on the estimator's own metrics.
RULES = {
    "prototypes": _on(LEARNED, Prototypes(0), Prototypes(3, True), Prototypes(100, True)),
    "kernel_ridge": _on(
        LEARNED,
        *(KernelRidge("laplace", 0.01, sharing) for sharing in (0, 0.97)),
        *(_gaussian(ridge, sharing) for ridge in (0.05, 1) for sharing in (0, 0.9)),
    ),
}

DEFAULT = [
    *_on(LEARNED, Prototypes(3, True)),
    *_on("Euclidean", KernelRidge("gaussian", 0.3, 0.9, 0.5, logistic=True)),
    *_on("squashed", _gaussian(0.03, 0.95, 4), _gaussian(0.03, 0, 4)),
    *_on("whitened", KernelRidge("laplace", 0.01, 0.97)),
    *_on("whitened, unit length", Prototypes(np.inf), Prototypes(100, True), _gaussian(0.05, 0)),
    *_on("gradient", _gaussian(0.05, 0.9), _gaussian(0.03, 0.95, 4), _gaussian(0.03, 0, 4)),
]


def view_learners(known: Examples) -> dict[str, ViewLearner]:
    """How the default's metrics are learned, but for the estimator's own."""
    shared = known.shares_labels
    return {
        "Euclidean": euclidean,
        "squashed": partial(euclidean, aligned=shared, squashed=True),
        "whitened": partial(whitened, caution=1.5),
        "whitened, unit length": partial(whitened, caution=6, aligned=shared, unit_length=True),
        "gradient": partial(gradients, shared=shared),
    }
