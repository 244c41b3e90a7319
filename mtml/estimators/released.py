"""Brings the state of an estimator from format 1, or from a pickle of its time, up to date."""

from typing import Any

from mtml.ensemble.votes import Votes
from mtml.metrics import DenseMetrics
from mtml.solver.certificate import Certificate

_CERTIFICATE = ("objective_", "lower_bound_", "duality_gap_", "n_iter_", "history_")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the metrics and the certificate as loose attributes, and always voted."""
    state = dict(state)
    if "components_" in state:
        maps = state.pop("components_")
        maps = maps.reshape(-1, *maps.shape[-2:])
        state |= {"metric_set_": DenseMetrics(maps, state.pop("common_metric_")), "rule_": Votes()}
    if "objective_" in state:
        proven = [state.pop(name, None) for name in _CERTIFICATE]
        state["certificate_"] = Certificate(*proven)
    if "n_iter_" in state:
        state["steps_"] = state.pop("n_iter_", "history_")
    return state
