"""The solver's executor on Dask: rows stay on their workers, and only matrices travel.

Dask may spill, copy or move whatever it holds, so it is given only the bytes that tasks start from.
Their changing state lives beside it in the worker's process, for as long as those bytes do.
"""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from dask.typing import Key
from distributed import Client, Future, KilledWorker, Worker, get_worker, wait
from distributed.comm import CommClosedError

from mtml.numerics.linalg import Array
from mtml.numerics.parallel import threads
from mtml.solver.executor import TasksLostError, added
from mtml.solver.losses.base import Loss
from mtml_flows.runtime.cluster import check_workers
from mtml_flows.runtime.dask_adapter import is_connected

LOST = (CancelledError, KilledWorker, CommClosedError)
# Tasks beyond this many per thread share a Dask task, which costs a millisecond or two.
UNBUNDLED_PER_THREAD = 3
POLL_SECONDS = 1.0
# Dask pauses a worker that is short of memory. One that stays so has to give up its tasks.
PAUSE_SECONDS = 20.0
WAIT_FOR_WORKERS_SECONDS = 600.0


@dataclass
class _Bundle:
    """The losses of some tasks that share a worker."""

    losses: list[Loss] = field(default_factory=list)
    steps: int = 0


_HELD: dict[Key, _Bundle] = {}  # On a worker, by the key of the bytes that each started from.


async def _hold(key: Key, dask_worker: Worker) -> None:
    """Dask drops the key when the driver lets go of it, or dies."""
    _HELD[key] = _Bundle()
    while key in dask_worker.data:
        await asyncio.sleep(POLL_SECONDS)
    del _HELD[key]


def _advance(
    key: Key,
    number: int,
    collect: Callable[[Iterator[Any]], Any],
    function: Callable[..., Any],
    items: list[Any],
    shared: tuple[Any, ...],
    packed: bytes | None,
) -> Any:
    bundle = _HELD.get(key)
    if bundle is None or bundle.steps != number:
        raise TasksLostError(f"worker {get_worker().address} no longer holds its tasks")
    if packed is not None:
        bundle.losses = pickle.loads(packed)
    bundle.steps += 1
    with threads(1):
        pairs = zip(bundle.losses, items, strict=True)
        return collect(function(loss, item, *shared) for loss, item in pairs)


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
                    packed = pickle.dumps([losses[task] for task in tasks])
                    held = self._client.scatter(packed, workers=[address], hash=False, direct=False)
                    self._client.run(_hold, held.key, workers=[address], wait=False)
                    self._bundles.append((address, tasks, held))
        except (*LOST, OSError, KeyError) as error:
            raise TasksLostError(f"a worker left while it was given its tasks: {error}") from error

    def step(self, function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
        """`function(losses[t], items[t], *shared)` for every task t, as Dask tasks."""
        return self._in_order(self._run(list, function, items, shared))

    def gather(
        self, function: Callable[..., tuple[Any, Array]], items: Sequence[Any], *shared: Any
    ) -> tuple[list[Any], Array]:
        """As `step`, but each worker sends only the sum of its tasks' large arrays."""
        parts, total = added(self._run(added, function, items, shared))
        return self._in_order(parts), total

    def _in_order(self, parts: list[list[Any]]) -> list[Any]:
        tasks = (task for _, own, _ in self._bundles for task in own)
        results = dict(zip(tasks, chain.from_iterable(parts), strict=True))
        return [results[task] for task in range(len(results))]

    def _run(
        self,
        collect: Callable[[Iterator[Any]], Any],
        function: Callable[..., Any],
        items: Sequence[Any],
        shared: tuple[Any, ...],
    ) -> list[Any]:
        """What `collect` makes of each bundle's results."""
        try:
            futures = [
                self._client.submit(
                    partial(
                        _advance,
                        held.key,
                        self._steps,
                        collect,
                        function,
                        [items[t] for t in tasks],
                        shared,
                    ),
                    None if self._steps else held,
                    key=(f"{function.__name__.strip('_')}-{self._name}", self._steps, tasks[0]),
                    workers=[address],
                )
                for address, tasks, held in self._bundles
            ]
            self._steps += 1
            self._wait(futures)
            return self._client.gather(futures)
        except LOST as error:
            raise TasksLostError(f"a worker was lost: {error}") from error

    def _wait(self, futures: list[Future]) -> None:
        """A task pinned to a worker that has retired or paused would wait for ever."""
        deadline = time.monotonic() + PAUSE_SECONDS
        while True:
            try:
                with self._client.as_current():
                    wait(futures, timeout=POLL_SECONDS)
                return
            except TimeoutError:
                running, paused = self._workers()
            ours = {address for address, *_ in self._bundles}
            if gone := ours - running.keys() - paused:
                raise TasksLostError(f"worker {gone.pop()} has left")
            pending = zip(self._bundles, futures, strict=True)
            stuck = paused & {address for (address, *_), future in pending if not future.done()}
            if not stuck:
                deadline = time.monotonic() + PAUSE_SECONDS
            elif time.monotonic() > deadline:
                raise TasksLostError(f"worker {stuck.pop()} is paused, short of memory")

    def _workers(self) -> tuple[dict[str, int], set[str]]:
        """The threads of each running worker, and the workers that are paused."""
        if not is_connected(self._client):
            raise CommClosedError("the scheduler is gone")
        workers = sorted(self._client.scheduler_info(n_workers=-1)["workers"].items())
        running = {
            at: worker["nthreads"] for at, worker in workers if worker["status"] == "running"
        }
        return running, {at for at, worker in workers if worker["status"] == "paused"}

    def _await_workers(self) -> dict[str, int]:
        deadline = time.monotonic() + WAIT_FOR_WORKERS_SECONDS
        while True:
            running, paused = self._workers()
            if running:
                check_workers(self._client)
                return running
            if time.monotonic() > deadline:
                raise ConnectionError(
                    "every Dask worker is paused, short of memory; raise their --memory-limit"
                    if paused
                    else "the Dask scheduler has no workers; start some, and try again"
                )
            time.sleep(0.5)
