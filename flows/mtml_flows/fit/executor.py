"""The solver's executor on Dask: rows stay on their workers, and only matrices travel."""

import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker, wait
from distributed.comm import CommClosedError

from mtml.losses.base import Loss
from mtml.parallel import threads
from mtml.solvers.executor import TasksLostError
from mtml_flows.runtime.cluster import check_workers

LOST = (CancelledError, KilledWorker, CommClosedError)
# Tasks beyond this many per thread share a Dask task, which costs a millisecond or two.
UNBUNDLED_PER_THREAD = 3
POLL_SECONDS = 2.0
WAIT_FOR_WORKERS_SECONDS = 600.0


class _Bundle:
    """Some tasks' losses, as scattered to one worker."""

    def __init__(self, losses: list[Loss]) -> None:
        # Dask would hand the worker read-only arrays, which the kernels do not take.
        self.packed: bytes | None = pickle.dumps(losses)
        self.losses: list[Loss] = []
        self.steps = 0


def _advance(
    number: int,
    function: Callable[..., Any],
    items: list[Any],
    shared: tuple[Any, ...],
    bundle: _Bundle,
) -> list[Any]:
    if bundle.packed is not None:
        bundle.losses, bundle.packed = pickle.loads(bundle.packed), None
    if bundle.steps != number:
        raise TasksLostError(f"worker {get_worker().address} holds a stale copy of its tasks")
    bundle.steps += 1
    with threads(1):
        pairs = zip(bundle.losses, items, strict=True)
        return [function(loss, item, *shared) for loss, item in pairs]


class DaskExecutor:
    """Pins each task to a worker. Dask cannot rebuild their state: the solver does that."""

    fallible = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._bundles: list[tuple[str, list[int], Future]] = []

    def start(self, losses: Sequence[Loss]) -> None:
        """Spread the losses over the workers there are now, the costliest first."""
        self._bundles, self._steps, self._name = [], 0, uuid.uuid4().hex[:8]
        slots = [address for address, count in self._await_workers().items() for _ in range(count)]
        shares: list[list[int]] = [[] for _ in slots]
        loads = [0.0] * len(slots)
        for task in sorted(range(len(losses)), key=lambda task: -losses[task].work):
            slot = loads.index(min(loads))
            shares[slot].append(task)
            loads[slot] += losses[task].work
        try:
            for address, share in zip(slots, shares, strict=True):
                count = len(share) if len(share) <= UNBUNDLED_PER_THREAD else 1
                for tasks in (share[first::count] for first in range(count)):
                    bundle = _Bundle([losses[task] for task in tasks])
                    held = self._client.scatter(bundle, workers=[address], hash=False, direct=False)
                    self._bundles.append((address, tasks, held))
        except (*LOST, OSError, KeyError) as error:
            raise TasksLostError(f"a worker left while it was given its tasks: {error}") from error

    def step(self, function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
        """`function(losses[t], items[t], *shared)` for every task t, as Dask tasks."""
        results: list[Any] = [None] * len(items)
        try:
            futures = [
                self._client.submit(
                    partial(_advance, self._steps, function, [items[t] for t in tasks], shared),
                    held,
                    key=(f"{function.__name__.strip('_')}-{self._name}", self._steps, tasks[0]),
                    workers=[address],
                )
                for address, tasks, held in self._bundles
            ]
            self._steps += 1
            self._wait(futures)
            for (_, tasks, _), part in zip(
                self._bundles, self._client.gather(futures), strict=True
            ):
                for task, result in zip(tasks, part, strict=True):
                    results[task] = result
        except LOST as error:
            raise TasksLostError(f"a worker was lost: {error}") from error
        return results

    def _wait(self, futures: list[Future]) -> None:
        """A task pinned to a worker that has retired would wait for ever."""
        while True:
            try:
                with self._client.as_current():
                    wait(futures, timeout=POLL_SECONDS)
                return
            except TimeoutError:
                if gone := {address for address, *_ in self._bundles} - set(self._workers()):
                    raise TasksLostError(f"worker {gone.pop()} has left") from None

    def _workers(self) -> dict[str, int]:
        if self._client.scheduler is None or self._client.status != "running":
            raise CommClosedError("the scheduler is gone")
        return dict(sorted(self._client.nthreads().items()))

    def _await_workers(self) -> dict[str, int]:
        deadline = time.monotonic() + WAIT_FOR_WORKERS_SECONDS
        while not (workers := self._workers()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    "the Dask scheduler has no workers; start some, and try again"
                )
            time.sleep(0.5)
        check_workers(self._client)
        return workers
