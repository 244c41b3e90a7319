"""The Prefect flow that fits one estimator, with its tasks or its folds fanned out over Dask."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from mtml.solver import solving
from mtml.solver.context import current
from mtml.solver.executor import TasksLostError
from mtml_flows.runtime.cluster import check_choice
from mtml_flows.runtime.services import run_flow, step
from mtml_storage.store.checkpoints import open_checkpoints
from mtml_storage.store.locations import Target

if TYPE_CHECKING:
    from distributed import Client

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

    Each step of the solver runs the tasks' updates as Dask tasks, and gathers them for the common
    metric. Cross-validation fans out whole folds instead. With a `checkpoint` store, the same call
    goes on after a crash; the store is removed once the fit is done.
    """
    check_choice(workers, scheduler)
    callbacks = {"on_round": current().on_round, "on_progress": current().on_progress}
    extra = {} if groups is None else {"groups": groups}
    opened = open_checkpoints(checkpoint, CHECKPOINT_SECONDS) if checkpoint else nullcontext()

    with opened as saved:

        def fit(client: "Client") -> None:
            from mtml_flows.fit.executor import LOST, DaskExecutor

            executor, map_fits = DaskExecutor(client), partial(_map_fits, client)
            try:
                with solving(executor=executor, map_fits=map_fits, checkpoint=saved, **callbacks):
                    estimator.fit(X, y, **extra)
            except (TasksLostError, *LOST) as error:
                raise ConnectionError(
                    f"the Dask cluster keeps losing the fit ({error}). Check its workers and "
                    "their memory, then run the same command again"
                ) from error

        run_flow(
            "mtml-fit",
            lambda client: step("fit", lambda: fit(client)),
            workers=workers,
            scheduler=scheduler,
            parameters={"estimator": type(estimator).__name__, "rows": len(X)},
        )
        if saved is not None:
            saved.discard()
    return estimator


def _map_fits(
    client: "Client", function: Callable[[Any], Any], fits: Iterable[Any]
) -> Iterator[Any]:
    # Inside a partial, Dask leaves an argument as it is instead of searching it for tasks.
    futures = [client.submit(partial(function, fit), pure=False) for fit in fits]
    return (future.result() for future in futures)
