"""A worker's part of one fit: it holds its share of the losses, and relays the driver's requests.

Each fit has one long Dask task on each worker, `hold_losses`. The losses and their values live in
that task, so Dask never spills or copies them, an adaptive cluster does not retire the worker, and
they are freed when the driver lets go of the task or dies.

A step of the solver is not a Dask task, because the scheduler would spend a millisecond or two on
each worker in each step. It is a *request*, a list of pickled instructions. The driver sends it to
one worker, which passes it on to two others, and so on. The sums come back along the same tree.
"""

import asyncio
import pickle
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from distributed import Worker, get_worker, secede

from mtml.numerics.parallel import threads
from mtml.solver.executor import LocalLosses, LocalValues, TasksLostError, add_up
from mtml_flows.runtime import dask_adapter

#: The name under which workers take requests.
HANDLER = "mtml_fit_request"
# How often an idle task looks whether it is still wanted.
POLL_SECONDS = 1.0
WAIT_FOR_A_THREAD_SECONDS = 600.0


class Share:
    """One worker's losses of one fit, and the values that the driver keeps beside them."""

    losses: LocalLosses

    def __init__(self) -> None:
        self.values: dict[int, list[Any]] = {}
        self.jobs: queue.SimpleQueue[tuple[Callable[[], bytes], Future[bytes]]] = (
            queue.SimpleQueue()
        )

    async def run(self, job: Callable[[], bytes]) -> bytes:
        """Run a job in the thread of the fit's Dask task, after those that came before it."""
        done: Future[bytes] = Future()
        self.jobs.put((job, done))
        return await asyncio.wrap_future(done)

    def values_of(self, name: int) -> list[Any]:
        if name not in self.values:
            raise TasksLostError("a worker no longer holds its tasks")
        return self.values[name]


class Name(NamedTuple):
    """Stands for a `PerLoss` among the arguments of a call."""

    number: int


@dataclass(frozen=True)
class Store:
    """Add the next loss's value."""

    name: int
    value: Any

    def __call__(self, share: Share) -> None:
        share.values.setdefault(self.name, []).append(self.value)


@dataclass(frozen=True)
class Release:
    name: int

    def __call__(self, share: Share) -> None:
        share.values.pop(self.name, None)


@dataclass(frozen=True)
class Build:
    """Build the losses from the plans that were stored under this name."""

    name: int

    def __call__(self, share: Share) -> None:
        share.losses = LocalLosses(share.values.pop(self.name))


@dataclass(frozen=True)
class Call:
    """Call a method of the share's `Losses`. Returns its sum, if it has one."""

    method: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    #: The name for the results that stay here, if there are any.
    name: int | None = None

    def __call__(self, share: Share) -> Any:
        arguments = [
            LocalValues(share.values_of(argument.number))
            if isinstance(argument, Name)
            else argument
            for argument in self.arguments
        ]
        result = getattr(share.losses, self.method)(self.function, *arguments)
        if self.name is None:
            return result
        kept, total = result if self.method == "map_and_sum" else (result, None)
        share.values[self.name] = share.losses.fetch(kept)
        return total


@dataclass(frozen=True)
class Fetch:
    """Return pickled values from the `first` on, until they take `most_bytes`."""

    name: int
    first: int
    most_bytes: int

    def __call__(self, share: Share) -> list[bytes]:
        pickled, size = [], 0
        for value in share.values_of(self.name)[self.first :]:
            pickled.append(pickle.dumps(value, protocol=5))
            size += len(pickled[-1])
            if size >= self.most_bytes:
                break
        return pickled


def open_reply(reply: bytes | None) -> Any:
    """The value that a worker answered with. Its error is raised here."""
    if reply is None:  # Dask's answer to a request that a new worker has no handler for.
        raise TasksLostError("a worker has been replaced")
    value = pickle.loads(reply)
    if isinstance(value, Exception):
        raise value
    return value


#: In a worker's process, by the key of the Dask task that holds each.
_SHARES: dict[str, Share] = {}


def hold_losses(key: str) -> None:
    """The Dask task of this key: run the jobs of a `Share` for as long as the task is wanted."""
    worker = get_worker()
    n_threads, _ = dask_adapter.threads_and_memory(worker)
    _SHARES[key] = share = Share()
    secede()  # The task is idle between steps, so it must not keep others from the thread.
    try:
        # As on the driver, the line search backs away from overflow.
        with threads(n_threads), np.errstate(over="ignore", invalid="ignore"):
            while dask_adapter.is_open(worker) and not dask_adapter.is_cancelled(worker, key):
                _run_next_job(share)
    finally:
        del _SHARES[key]
        while not share.jobs.empty():
            _, done = share.jobs.get()
            done.set_result(pickle.dumps(TasksLostError(f"worker {worker.address} has left")))


async def take_requests(keys: dict[str, str], dask_worker: Worker) -> None:
    """For `Client.run`: return once this worker's task, among `keys`, is ready for requests."""

    async def answer(tree: Sequence[Sequence[str]], instructions: Sequence[bytes]) -> bytes:
        return await _answer(dask_worker, tree, instructions)

    dask_adapter.add_handler(dask_worker, HANDLER, answer)
    for _ in range(int(WAIT_FOR_A_THREAD_SECONDS / 0.01)):
        if keys[dask_worker.address] in _SHARES:
            return
        if not dask_adapter.is_running(dask_worker):
            raise TasksLostError(f"worker {dask_worker.address} has paused or is leaving")
        await asyncio.sleep(0.01)
    raise TasksLostError(f"worker {dask_worker.address} stays busy with other work")


async def _answer(
    worker: Worker, tree: Sequence[Sequence[str]], instructions: Sequence[bytes]
) -> bytes:
    """Carry out a request. `tree` has the address and key of this worker, and of those below it."""
    (_, key), *below = tree
    share = _SHARES.get(key)
    if share is None:
        return pickle.dumps(TasksLostError(f"worker {worker.address} no longer holds its tasks"))
    branches = [branch for branch in (below[::2], below[1::2]) if branch]
    relayed = [_relay(worker, branch, instructions) for branch in branches]
    replies = await asyncio.gather(*relayed, share.run(partial(_execute, share, instructions)))
    return await share.run(partial(_merge, replies)) if branches else replies[0]


async def _relay(worker: Worker, tree: list[Sequence[str]], instructions: Sequence[bytes]) -> Any:
    address = tree[0][0]
    try:
        return await dask_adapter.ask_directly(
            worker, address, HANDLER, tree=tree, instructions=instructions
        )
    except OSError as error:
        return pickle.dumps(TasksLostError(f"{worker.address} cannot reach {address}: {error}"))


def _run_next_job(share: Share) -> None:
    try:
        job, done = share.jobs.get(timeout=POLL_SECONDS)
    except queue.Empty:
        return
    if done.set_running_or_notify_cancel():
        try:
            done.set_result(job())
        except Exception as error:
            done.set_result(cloudpickle.dumps(error))


def _execute(share: Share, instructions: Sequence[bytes]) -> bytes:
    """The result of the last instruction."""
    result = None
    for instruction in instructions:
        result = pickle.loads(instruction)(share)
    return pickle.dumps(result, protocol=5)


def _merge(replies: Sequence[bytes | None]) -> bytes:
    return pickle.dumps(add_up(map(open_reply, replies)), protocol=5)
