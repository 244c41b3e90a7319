"""Keeps a bounded number of jobs on a Dask cluster, and brings back what they produce.

Dask repeats a lost task from its first arguments. A job that has got further than that is instead
sent again from its last checkpoint, so a fit may outlast any number of workers.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future

from mtml.exceptions import InputError
from mtml_flows.runtime.dask_adapter import in_background, is_connected, scheduler_address
from mtml_flows.sweep.jobs import Checkpoint, Job, Result
from mtml_flows.sweep.recorder import Recorder
from mtml_flows.sweep.supervisor import ATTEMPTS, Terms
from mtml_flows.sweep.worker import News, RunPlugin, run_job, take_news

JOBS_PER_THREAD = 2  # One running, and one ready for when it ends.
_POLL_SECONDS = 1.0
_WORKERS_POLLED_PER_SECOND = 50
_TICK_SECONDS = 0.25


def poll_seconds(workers: int) -> float:
    """A poll passes through the scheduler, so a large cluster is polled less often."""
    return max(_POLL_SECONDS, workers / _WORKERS_POLLED_PER_SECOND)


@dataclass
class _Flight:
    job: Job
    future: Future
    losses: int  # How often it came back with nothing.
    last_seen_on: str | None = None


class Dispatcher:
    def __init__(self, client: Client, terms: Terms, recorder: Recorder, run_name: str) -> None:
        self._client, self._terms, self._recorder = client, terms, recorder
        self._plugin = f"mtml-{run_name}"  # A resumed run replaces what a dead driver left.
        self._flights: dict[str, _Flight] = {}
        self._inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._threads = 0

    def run(self, jobs: Iterator[Job | None]) -> None:
        """`jobs` gives None while its next job waits for results, or when there is none left."""
        client, address = self._client, scheduler_address(self._client)
        try:
            client.register_plugin(RunPlugin(self._terms), name=self._plugin)
            self._threads = sum(client.nthreads().values())
            self._work_through(jobs)
        except Exception as error:
            if isinstance(error, InputError) or self._is_connected():
                raise
            raise ConnectionError(
                f"lost the Dask scheduler at {address}. Finished cells are kept: "
                "the same command goes on from them"
            ) from error
        finally:
            self._flights.clear()
            if is_connected(client):
                with suppress(Exception):
                    client.unregister_worker_plugin(self._plugin)

    def _is_connected(self) -> bool:
        time.sleep(_POLL_SECONDS)  # A call may fail a moment before the client notices.
        return is_connected(self._client)

    def _work_through(self, jobs: Iterator[Job | None]) -> None:
        poller = in_background(self._client, self._poll())
        try:
            while self._top_up(jobs):
                with suppress(Empty):
                    handle, *message = self._inbox.get(timeout=_TICK_SECONDS)
                    if is_connected(self._client):
                        handle(*message)
                if not is_connected(self._client):
                    raise ConnectionError
                self._recorder.tick("" if self._threads else "waiting for workers")
        finally:
            poller.cancel()

    def _top_up(self, jobs: Iterator[Job | None]) -> bool:
        while len(self._flights) < JOBS_PER_THREAD * max(1, self._threads):
            if (job := next(jobs, None)) is None:
                break
            self._submit(job)
        return bool(self._flights)

    def _submit(self, job: Job, losses: int = 0) -> None:
        key = f"cells-{uuid.uuid4().hex}"
        job = self._recorder.with_checkpoints(job)
        future = self._client.submit(run_job, self._plugin, job, key, key=key)
        self._flights[key] = _Flight(job, future, losses)
        in_background(self._client, self._collect(key, future))

    def _on_return(self, key: str, answer: list[Result] | BaseException) -> None:
        if isinstance(answer, InputError):
            raise answer
        if (flight := self._flights.pop(key, None)) is None:
            return
        flight.losses += 1
        if isinstance(answer, list):
            self._take(flight, answer)
        if flight.losses >= ATTEMPTS:
            reason = f"lost on the cluster {ATTEMPTS} times: {type(answer).__name__}: {answer}"
            self._take(flight, [Result(flight.job.pending[0], "", {}, reason)])
        self._go_on(flight)

    def _on_news(self, threads: dict[str, int], news: dict[str, News]) -> None:
        self._threads = sum(threads.values())
        for key, flight in list(self._flights.items()):
            if flight.last_seen_on and flight.last_seen_on not in threads:
                del self._flights[key]
                flight.future.cancel()
                self._go_on(flight)
        for worker, by_job in news.items():
            for key in by_job.keys() & self._flights.keys():
                self._flights[key].last_seen_on = worker
                self._take(self._flights[key], by_job[key])

    def _take(self, flight: _Flight, events: list[Any]) -> None:
        for event in events:
            if isinstance(event, Checkpoint) or event.cell in flight.job.pending:
                self._recorder.take(flight.job.name, event)
                flight.losses = 0
                if isinstance(event, Result):
                    flight.job = flight.job.after(event)

    def _go_on(self, flight: _Flight) -> None:
        if flight.job.pending:
            self._submit(flight.job, flight.losses)
        else:
            self._recorder.job_done(flight.job.name)

    # These run on the client's event loop, so that no slow or lost worker holds up a commit.

    async def _collect(self, key: str, future: Future) -> None:
        try:
            answer = await future
        except (Exception, asyncio.CancelledError) as error:
            answer = error
        self._inbox.put((self._on_return, key, answer))

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(poll_seconds(self._threads))
            with suppress(Exception):  # The main loop notices a lost scheduler.
                news = await self._client.run(take_news, self._plugin, on_error="ignore")
                self._inbox.put((self._on_news, await self._client.nthreads(), news))
