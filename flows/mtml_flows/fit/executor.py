"""The solver's executor on Dask: each task's rows and variables stay on one worker.

In a step the driver sends one request and receives one sum, however many workers there are.
`worker` has the other end, and explains how a request spreads.
"""

import asyncio
import pickle
import time
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import cloudpickle
import psutil
from distributed import Client, Future, KilledWorker, Worker
from distributed.comm import CommClosedError

from mtml.numerics.limits import available_memory
from mtml.solver.executor import Losses, LossPlan, PerLoss, TasksLostError, Total, Value, add_up
from mtml_flows.fit import worker
from mtml_flows.runtime import dask_adapter
from mtml_flows.runtime.cluster import check_workers

#: What Dask raises when it has lost a worker, or the scheduler.
LOST = (futures.CancelledError, KilledWorker, CommClosedError)
# While it waits for an answer, the driver looks this often whether all its workers are there.
POLL_SECONDS = 2.0
WAIT_FOR_WORKERS_SECONDS = 600.0
# Rows and results travel in pieces, so that the driver holds about this many bytes in transit.
BYTES_IN_TRANSIT = 2**26
LEAST_PIECE_BYTES = 2**21


class SchedulerLostError(ConnectionError):
    """No restart on other workers can mend this."""

    def __init__(self) -> None:
        super().__init__(
            "lost the connection to the Dask scheduler. Check that it is running and can be "
            "reached, then run the same command again"
        )


class DaskExecutor:
    """Pins each loss to a worker. Dask cannot rebuild their state: the solver does that."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._wake_up_call: Future | None = None

    def start(self, plans: Sequence[LossPlan]) -> "DaskLosses":
        """Deal the losses out to the workers that there are now, and have them built there."""
        with _naming_what_is_lost(self._client):
            shares = _deal([plan.work for plan in plans], self._await_workers())
        losses = DaskLosses(self._client, shares)
        try:
            losses.build(plans)
        except BaseException:
            losses.close()
            raise
        self._wake_up_call = None
        return losses

    def available_memory(self) -> float:
        """The bytes of all workers. Those on one machine share its memory."""
        try:
            with _naming_what_is_lost(self._client):
                return _memory_of(self._client, list(self._await_workers()))
        except TasksLostError:  # The cluster is changing, so there is no telling.
            return float("inf")

    def _await_workers(self) -> dict[str, int]:
        """The threads of each running worker, once there is one."""
        deadline = time.monotonic() + WAIT_FOR_WORKERS_SECONDS
        while not (found := _workers(self._client)).running:
            if self._wake_up_call is None and not found.paused:
                # An adaptive cluster starts a worker only for a task, and keeps it while that runs.
                key = _new_key()
                self._wake_up_call = self._client.submit(partial(worker.hold_losses, key), key=key)
            if time.monotonic() > deadline:
                raise _NoWorkersError(
                    "every Dask worker is paused, short of memory; raise their --memory-limit"
                    if found.paused
                    else "the Dask scheduler has no workers; start some, and try again"
                )
            time.sleep(0.2)
        check_workers(self._client)
        return found.running


class _NoWorkersError(ConnectionError):
    pass


@dataclass
class _Member:
    """A worker that takes part in a fit."""

    address: str
    #: The positions of its losses, in rising order.
    positions: list[int]
    #: Of the Dask task that holds them.
    key: str
    #: Instructions for this worker alone that have not been sent yet.
    unsent: list[bytes] = field(default_factory=list)


class RemoteValues(PerLoss[Value]):
    """Values on the workers, known there by a number."""

    def __init__(self, name: int) -> None:
        self.name = name


class DaskLosses(Losses):
    """Losses on Dask workers. A call that returns nothing is sent with the next one that does."""

    is_remote = True

    def __init__(self, client: Client, shares: dict[str, list[int]]) -> None:
        self._client = client
        self._members = [_Member(at, positions, _new_key()) for at, positions in shares.items()]
        self._count = sum(map(len, shares.values()))
        self._piece_bytes = max(BYTES_IN_TRANSIT // len(shares), LEAST_PIECE_BYTES)
        self._names = count()
        #: Instructions for all workers that have not been sent yet. Finalizers add to them.
        self._unsent: deque[bytes] = deque()
        self._tasks: list[Future] = []
        self._in_flight: futures.Future[Any] | None = None

    def build(self, plans: Sequence[LossPlan]) -> None:
        """Start the workers' tasks, and send them the plans."""
        keys = {member.address: member.key for member in self._members}

        async def until_ready() -> None:
            await self._client.run(worker.take_requests, keys, workers=list(keys))

        with _naming_what_is_lost(self._client):
            self._tasks = [
                self._client.submit(partial(worker.hold_losses, key), key=key, workers=[address])
                for address, key in keys.items()
            ]
        self._wait_for(until_ready())
        stored = self.put(plans)
        self._queue(worker.Build(stored.name))

    def map(self, function: Callable[..., Value], *arguments: Any) -> PerLoss[Value]:
        results = self._new_values()
        self._queue(worker.Call("map", function, _named(arguments), results.name))
        return results

    def sum(self, function: Callable[..., Total], *arguments: Any) -> Total:
        return self._sum(worker.Call("sum", function, _named(arguments)))

    def map_and_sum(
        self, function: Callable[..., tuple[Value, Total]], *arguments: Any
    ) -> tuple[PerLoss[Value], Total]:
        results = self._new_values()
        call = worker.Call("map_and_sum", function, _named(arguments), results.name)
        return results, self._sum(call)

    def sum_by_process(self, function: Callable[..., Total], *arguments: Any) -> Total:
        return self._sum(worker.Call("sum_by_process", function, _named(arguments)))

    def put(self, values: Sequence[Value]) -> RemoteValues[Value]:
        stored = self._new_values()
        for member in self._members:
            size = 0
            for position in member.positions:
                member.unsent.append(_pickled(worker.Store(stored.name, values[position])))
                size += len(member.unsent[-1])
                if size >= self._piece_bytes:
                    self._ask_each([member], lambda _: [])
                    size = 0
        return stored

    def fetch(self, values: PerLoss[Value]) -> list[Value]:
        assert isinstance(values, RemoteValues)
        received: dict[str, list[Value]] = {member.key: [] for member in self._members}
        common = self._take_unsent()

        def next_piece(member: _Member) -> list[bytes]:
            fetch = worker.Fetch(values.name, len(received[member.key]), self._piece_bytes)
            return [*common, _pickled(fetch)]

        while owing := [m for m in self._members if len(received[m.key]) < len(m.positions)]:
            for member, piece in zip(owing, self._ask_each(owing, next_piece), strict=True):
                received[member.key] += map(pickle.loads, piece)
            common = []
        by_position = {
            position: value
            for member in self._members
            for position, value in zip(member.positions, received[member.key], strict=True)
        }
        return [by_position[position] for position in range(self._count)]

    def can_spread(self) -> bool:
        """Whether a worker has joined, and there are losses enough to give it one."""
        if len(self._members) == self._count:
            return False
        with _naming_what_is_lost(self._client):
            running = _workers(self._client).running
        return bool(running.keys() - {member.address for member in self._members})

    def available_memory(self) -> float:
        with _naming_what_is_lost(self._client):
            return _memory_of(self._client, [member.address for member in self._members])

    def close(self) -> None:
        """Dask cancels the tasks that no one refers to, and with them the workers let go."""
        if self._in_flight is not None:
            self._in_flight.cancel()
        for task in self._tasks:
            task.release()
        self._tasks = []

    def _new_values(self) -> RemoteValues[Any]:
        values: RemoteValues[Any] = RemoteValues(next(self._names))
        weakref.finalize(values, self._unsent.append, pickle.dumps(worker.Release(values.name)))
        return values

    def _queue(self, instruction: Callable[[worker.Share], Any]) -> None:
        self._unsent.append(_pickled(instruction))

    def _take_unsent(self) -> list[bytes]:
        return [self._unsent.popleft() for _ in range(len(self._unsent))]

    def _sum(self, call: worker.Call) -> Any:
        instructions = [*self._take_unsent(), _pickled(call)]
        if any(member.unsent for member in self._members):
            return add_up(self._ask_each(self._members, lambda _: instructions))
        return worker.open_reply(self._wait_for(self._request(self._members, instructions)))

    def _ask_each(
        self, members: list[_Member], instructions: Callable[[_Member], list[bytes]]
    ) -> list[Any]:
        """Send each of these workers a request of its own, after what was unsent for it alone."""
        requests = [(member, [*member.unsent, *instructions(member)]) for member in members]
        for member in members:
            member.unsent = []

        async def all_replies() -> list[bytes | None]:
            return await asyncio.gather(*(self._request([m], own) for m, own in requests))

        return [worker.open_reply(reply) for reply in self._wait_for(all_replies())]

    async def _request(self, members: list[_Member], instructions: list[bytes]) -> Any:
        """Ask the first of these workers, which asks the others."""
        tree = [(member.address, member.key) for member in members]
        return await dask_adapter.ask_worker(
            self._client, members[0].address, worker.HANDLER, tree=tree, instructions=instructions
        )

    def _wait_for(self, work: Coroutine[Any, Any, Any]) -> Any:
        """A request to a worker that has vanished could wait for ever, so watch the workers."""
        with _naming_what_is_lost(self._client):
            try:
                # Ctrl-C may have left a request on its way, which this one must not overtake.
                self._watch()
            except BaseException:
                work.close()
                raise
            self._in_flight = in_flight = dask_adapter.in_background(self._client, work)
            self._watch()
            return in_flight.result()

    def _watch(self) -> None:
        while self._in_flight is not None:
            if futures.wait([self._in_flight], timeout=POLL_SECONDS).done:
                self._in_flight = None
                return
            if not dask_adapter.is_connected(self._client):
                raise SchedulerLostError
            gone = {member.address for member in self._members} - self._client.nthreads().keys()
            if gone:
                raise TasksLostError(f"worker {min(gone)} has left")


def _deal(work: Sequence[float], threads: dict[str, int]) -> dict[str, list[int]]:
    """The positions of each worker's losses: the costliest first, to whoever has least to do."""
    shares: dict[str, list[int]] = defaultdict(list)
    loads = dict.fromkeys(threads, 0.0)
    for position in sorted(range(len(work)), key=lambda position: -work[position]):
        address = min(loads, key=loads.__getitem__)
        shares[address].append(position)
        loads[address] += max(work[position], 1.0) / threads[address]
    # The first workers of a tree also relay, so they should be those with the least to do.
    return {address: sorted(shares[address]) for address in sorted(shares, key=loads.__getitem__)}


class _Workers(NamedTuple):
    #: The threads of each.
    running: dict[str, int]
    #: Dask gives no new tasks to a worker that is short of memory. A fit that it holds goes on.
    paused: set[str]


def _workers(client: Client) -> _Workers:
    if not dask_adapter.is_connected(client):
        raise SchedulerLostError
    workers = sorted(client.scheduler_info(n_workers=-1)["workers"].items())
    return _Workers(
        running={at: info["nthreads"] for at, info in workers if info["status"] == "running"},
        paused={at for at, info in workers if info["status"] == "paused"},
    )


class _Memory(NamedTuple):
    of_worker: float
    of_machine: float


def _own_memory(dask_worker: Worker) -> _Memory:
    _, limit = dask_adapter.threads_and_memory(dask_worker)
    return _Memory(min(available_memory(), limit or float("inf")), psutil.virtual_memory().total)


def _memory_of(client: Client, addresses: list[str]) -> float:
    by_host: dict[str, list[_Memory]] = defaultdict(list)
    for address, memory in client.run(_own_memory, workers=addresses).items():
        by_host[address.rpartition(":")[0]].append(memory)
    return sum(
        min(sum(memory.of_worker for memory in on_host), on_host[0].of_machine)
        for on_host in by_host.values()
    )


@contextmanager
def _naming_what_is_lost(client: Client) -> Iterator[None]:
    """Dask raises the same errors for a lost worker as for a lost scheduler."""
    try:
        yield
    except (SchedulerLostError, _NoWorkersError):
        raise
    except Exception as error:
        if not dask_adapter.is_connected(client):
            raise SchedulerLostError from error
        if isinstance(error, (*LOST, OSError)):
            raise TasksLostError(f"a worker was lost: {error}") from error
        raise


def _named(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(worker.Name(a.name) if isinstance(a, RemoteValues) else a for a in arguments)


def _pickled(instruction: Callable[[worker.Share], Any]) -> bytes:
    """By value where need be, as for a divergence that a script defines."""
    return bytes(cloudpickle.dumps(instruction, protocol=5))


def _new_key() -> str:
    return f"mtml-fit-{uuid.uuid4().hex}"
