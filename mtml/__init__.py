"""Distance metrics for several related tasks at once, with a proof of how near optimal they are."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line can name an error without importing scikit-learn.
_HOMES = {
    "AdditiveLMNN": "estimators.additive",
    "GBLMNN": "baselines.gb_lmnn",
    "ITML": "baselines.itml",
    "CommonSubspaceLMNN": "estimators.subspace",
    "ConstrainedMetric": "estimators.constrained",
    "Divergence": "solver.divergences",
    "InputError": "exceptions",
    "KernelFeatures": "splines.features",
    "KernelLMNN": "splines.tml_nn",
    "LFDA": "estimators.closed",
    "LMNN": "estimators.lmnn",
    "MMC": "baselines.mmc",
    "MultiTaskClassifier": "estimators.default",
    "MultiTaskLMNN": "estimators.multitask",
    "MultiTaskLMNNCV": "estimators.tuned",
    "MultiTaskRegressor": "estimators.regressor",
    "PLML": "baselines.plml",
    "RCA": "estimators.closed",
    "Scorer": "selection.scores",
    "SearchMetric": "estimators.search_metric",
    "TMLNN": "splines.tml_nn",
    "TMLSVC": "splines.tml_svc",
    "Preprocessor": "estimators.preprocessing",
    "TaskRelationshipMetric": "estimators.relationship",
    "TaskStratifiedKFold": "selection.folds",
    "TextEncoder": "estimators.text_encoder",
    "ThinPlateSpline": "splines.features",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mtml' has no attribute {name!r}")
    return getattr(import_module(f"mtml.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
