"""A run's presence on each Dask worker: its data, its fit processes, and news for the driver."""

import threading
from dataclasses import replace
from queue import SimpleQueue

from distributed import Worker, WorkerPlugin, get_worker

from mtml_flows.runtime.dask_adapter import find_plugin, is_cancelled, threads_and_memory
from mtml_flows.sweep.jobs import Checkpoint, Job, Result
from mtml_flows.sweep.supervisor import Supervisor, Terms

News = dict[str, list[Result | Checkpoint]]


class RunPlugin(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to one that joins later.

    Scattered data would instead be lost with the last worker that held it.
    """

    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    def setup(self, worker: Worker) -> None:
        (threads, memory), terms = threads_and_memory(worker), self._terms
        if terms.memory is None and memory:
            # Dask does not count our processes, but the batch queue or the container does.
            terms = replace(terms, memory=memory // threads)
        self._supervisors = [Supervisor(terms, f"worker {worker.address}") for _ in range(threads)]
        self._idle: SimpleQueue[Supervisor] = SimpleQueue()
        for supervisor in self._supervisors:
            self._idle.put(supervisor)
        self._news: News = {}
        self._lock = threading.Lock()
        self._is_open = True

    def teardown(self, worker: Worker) -> None:
        self._is_open = False
        for supervisor in self._supervisors:
            supervisor.close()

    def run(self, job: Job, worker: Worker, key: str) -> list[Result]:
        results = []

        def emit(event: Result | Checkpoint) -> None:
            with self._lock:
                news = self._news.setdefault(key, [])
                if isinstance(event, Result):
                    results.append(event)
                else:
                    news[:] = [e for e in news if isinstance(e, Result) or e.key != event.key]
                news.append(event)

        def is_wanted() -> bool:
            return self._is_open and not is_cancelled(worker, key)

        supervisor = self._idle.get()
        try:
            supervisor.run(job, emit, is_wanted)
        finally:
            self._idle.put(supervisor)
            with self._lock:
                self._news.pop(key, None)
        return results

    def take_news(self) -> News:
        with self._lock:
            news, self._news = self._news, {}
        return news


def run_job(plugin: str, job: Job, key: str) -> list[Result]:
    worker = get_worker()
    return find_plugin(worker, plugin).run(job, worker, key)


def take_news(plugin: str, dask_worker: Worker) -> News:
    """The cells and checkpoints of jobs that are still running."""
    found = find_plugin(dask_worker, plugin)
    return found.take_news() if isinstance(found, RunPlugin) else {}
