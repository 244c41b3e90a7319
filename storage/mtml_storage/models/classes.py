"""The classes that a store may name. Ours go by stable names, wherever their files move."""

import pkgutil
import re
from functools import cache

from sklearn.base import BaseEstimator

import mtml
from mtml.exceptions import InputError

OURS = "mtml"
# Beside all that `mtml` exports. A name here is part of the format: never change or remove one.
_HOMES = {
    "Blend": "mtml.ensemble.blend",
    "Certificate": "mtml.solver.certificate",
    "ChainedMetrics": "mtml.metrics",
    "DenseMetrics": "mtml.metrics",
    "EuclideanNeighbors": "mtml.estimators.euclidean",
    "Expansion": "mtml.ensemble.kernel_ridge",
    "Frobenius": "mtml.solver.divergences",
    "KernelRidge": "mtml.ensemble.kernel_ridge",
    "LibSVC": "mtml.baselines.svm",
    "LowRankMetrics": "mtml.metrics",
    "Member": "mtml.ensemble.judging",
    "NCA": "mtml.baselines.nca",
    "Newcomer": "mtml.ensemble.newcomer",
    "ProjectedMetrics": "mtml.metrics",
    "Prototypes": "mtml.ensemble.prototypes",
    "RandomForest": "mtml.baselines.forest",
    "Scorer": "mtml.selection.scores",
    "TaskLDA": "mtml.baselines.linear",
    "TaskLogisticRegression": "mtml.baselines.linear",
    "TaskWise": "mtml.baselines.taskwise",
    "UniqueTaskLMNN": "mtml.baselines.neighbors",
    "View": "mtml.metrics.views",
    "VonNeumann": "mtml.solver.divergences",
    "Votes": "mtml.ensemble.votes",
    "WhitenedNeighbors": "mtml.baselines.neighbors",
}
_SKLEARN = re.compile(r"sklearn(\.(?!tests|conftest)[a-z]\w*)+")


def stored_module(kind: type) -> str | None:
    """What a store says beside the class's name, or None if it may not hold that class."""
    module = re.sub(r"\._.*", "", kind.__module__)
    module = OURS if module.startswith(f"{OURS}.") else module
    return module if _find(module, kind.__name__) is kind else None


def find_class(module: str, name: str) -> type:
    """Format 1 gives the file that one of our classes was in then, which does not matter."""
    if kind := _find(OURS if module.startswith(f"{OURS}.") else module, name):
        return kind
    raise InputError(
        f"the model names {name!r} in {module!r}, which is not an estimator that this mtml "
        "knows; if a newer mtml wrote it, upgrade"
    )


@cache
def _find(module: str, name: str) -> type | None:
    if module == OURS and name in _HOMES:
        return pkgutil.resolve_name(f"{_HOMES[name]}:{name}")
    if not ((module == OURS and name in mtml.__all__) or _SKLEARN.fullmatch(module)):
        return None
    try:
        kind = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError):
        return None
    if not isinstance(kind, type) or not kind.__module__.startswith((f"{OURS}.", "sklearn.")):
        return None
    return kind if issubclass(kind, BaseEstimator) or hasattr(kind, "get_n_splits") else None
