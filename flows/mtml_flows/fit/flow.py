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
    """Fit an estimator on a Dask cluster, in a Prefect flow.

    The result is that of ``estimator.fit``. One large fit spreads its tasks over the workers, and
    cross-validation spreads whole folds. A fit of a few seconds is faster in one process.

    Parameters
    ----------
    estimator : estimator
        An estimator of mtml. It is fitted in place.
    X : array-like or data frame of shape (n_rows, n_columns)
        The rows, with their task column if the model has one.
    y : array-like of shape (n_rows,)
        Each row's label.
    groups : array-like of shape (n_rows,), optional
        Rows with the same value, such as one patient's, are held out together.
    workers : int, optional
        The size of a local cluster to start.
    scheduler : str, optional
        The address of an existing Dask scheduler to use instead.
    checkpoint : str or Path, optional
        A store for the fit's progress. After a crash, the same call goes on from it. It is removed
        once the fit is done.

    Returns
    -------
    estimator
        The fitted estimator.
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
