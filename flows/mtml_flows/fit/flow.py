"""The Prefect flow that fits one estimator, with its tasks or its folds fanned out over Dask."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mtml.solver import solving
from mtml.solver.context import current
from mtml.solver.executor import TasksLostError
from mtml_flows.runtime.cluster import check_choice
from mtml_flows.runtime.services import run_flow, step
from mtml_storage.store.checkpoints import open_checkpoints
from mtml_storage.store.locations import Target

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
CHECKPOINT_SECONDS = 10.0


def fit_on_cluster(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    checkpoint: Target | None = None,
) -> Any:
    """Fit `estimator` as `estimator.fit` would, on a local cluster of `workers` or a `scheduler`.

    In each step of the solver, the workers update their tasks' metrics, and the driver the common
    one. Cross-validation fans out whole folds instead. With a `checkpoint` store, the same call
    goes on after a crash; the store is removed once the fit is done.
    """
    extra = {} if groups is None else {"groups": groups}
    run_on_cluster(
        lambda: estimator.fit(X, y, **extra),
        {"estimator": type(estimator).__name__, "rows": len(X)},
        workers=workers,
        scheduler=scheduler,
        checkpoint=checkpoint,
    )
    return estimator


def run_on_cluster(
    work: Callable[[], Result],
    parameters: Mapping[str, Any],
    *,
    workers: int | None,
    scheduler: str | None,
    checkpoint: Target | None,
) -> Result:
    """Lend the fits in `work` a cluster and a checkpoint, in a flow that shows `parameters`."""
    check_choice(workers, scheduler)
    callbacks = {"on_round": current().on_round, "on_progress": current().on_progress}
    opened = open_checkpoints(checkpoint, CHECKPOINT_SECONDS) if checkpoint else nullcontext()

    with opened as saved:

        def fit(client: "Client") -> Result:
            from distributed.client import ClosedClientError

            from mtml_flows.fit.executor import LOST, DaskExecutor, SchedulerLostError
            from mtml_flows.fit.jobs import map_jobs
            from mtml_flows.runtime.dask_adapter import is_connected

            executor, map_fits = DaskExecutor(client), partial(map_jobs, client)
            try:
                with solving(executor=executor, map_fits=map_fits, checkpoint=saved, **callbacks):
                    return work()
            except (TasksLostError, ClosedClientError, *LOST) as error:
                if not is_connected(client):
                    raise SchedulerLostError from error
                raise ConnectionError(
                    f"the Dask cluster keeps losing the fit ({error}). Check its workers and "
                    "their memory, then run the same command again"
                ) from error

        result = run_flow(
            "mtml-fit",
            lambda client: step("fit", lambda: fit(client)),
            workers=workers,
            scheduler=scheduler,
            parameters=parameters,
        )
        if saved is not None:
            saved.discard()
    return result
