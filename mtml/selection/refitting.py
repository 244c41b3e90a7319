"""Fit one estimator after another on the same rows, reusing what the last fit allows."""

import time
import warnings
from typing import Any

from mtml.selection import PATH_PARAMETERS
from mtml.solver.digest import digest


def prediction_parameters(estimator: Any) -> frozenset[str]:
    """The parameters whose change needs no new fit."""
    return getattr(estimator, "_read_when_predicting", frozenset())


def identity(estimator: Any, ignored: frozenset[str] = frozenset()) -> str:
    """Equal for two estimators exactly if they differ in no other parameters than these."""
    params = estimator.get_params()
    return digest(type(estimator), {name: params[name] for name in sorted(params.keys() - ignored)})


class Refitter:
    """Keeps the last fit: for other prediction settings, or as the start for another gamma."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._estimator: Any = None
        self._fit = self._path = ""

    def fit(self, fresh: Any, X: Any, y: Any, *, warm: bool = True, **extra: Any) -> Any:
        """`fresh` or its equal, fitted, and valid until the next call. It gives no warnings."""
        free, settings = prediction_parameters(fresh), fresh.get_params(deep=False)
        # In other libraries, warm_start may mean something else.
        if can_resume := bool(free) and "warm_start" in settings:
            fresh.warm_start = settings["warm_start"] = True
        fit, path = identity(fresh, free), identity(fresh, free | PATH_PARAMETERS)
        if fit == self._fit:
            return self._estimator.set_params(
                **{name: settings[name] for name in free & {*settings}}
            )

        goes_on = warm and can_resume and path == self._path
        estimator = self._estimator.set_params(**settings) if goes_on else fresh
        self._fit = self._path = ""  # a fit that fails leaves nothing to build on
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            estimator.fit(X, y, **extra)
        self.seconds = time.perf_counter() - started
        self._estimator, self._fit, self._path = estimator, fit, path
        return estimator
