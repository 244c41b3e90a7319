"""Runs an experiment's cells, on a cluster or in this process, into a run store.

plan, search -> agenda -> dispatch -> worker -> fit_process -> compute -> recorder -> store
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtml_flows.sweep.flow import Summary, run_experiment
    from mtml_flows.sweep.merge import merge_runs
    from mtml_flows.sweep.winner import best_estimator

__all__ = ["Summary", "best_estimator", "merge_runs", "run_experiment"]
_MODULES = {
    "Summary": "flow",
    "best_estimator": "winner",
    "merge_runs": "merge",
    "run_experiment": "flow",
}


def __getattr__(name: str) -> Any:
    # Workers import this package too, and need nothing of the driver's.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
