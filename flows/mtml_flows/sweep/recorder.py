"""Takes results as they come, and commits them in batches that cost little of the run's time."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from mtml_flows.runtime.progress import Bar
from mtml_flows.sweep.jobs import Checkpoint, Job, Result
from mtml_storage.runs.schema import FAILED, OK
from mtml_storage.runs.writer import RunWriter

_LEAST_SECONDS = 1.0
_SHARE_OF_TIME = 0.03
_MOST_SECONDS = 10.0


class Recorder:
    """`on_result` sees each result first, and returns it as it is to be stored."""

    def __init__(
        self, writer: RunWriter, bar: Bar, settled: int, on_result: Callable[[Result], Result]
    ) -> None:
        self._on_result = on_result
        self._writer, self._bar, self._settled = writer, bar, settled
        self._results: list[Result] = []
        self._finished_jobs: list[str] = []
        self._next_commit = 0.0
        # In a thread of its own, a slow disk starves no worker, and Ctrl-C breaks off no commit.
        self._committer = ThreadPoolExecutor(1, "mtml-commit")
        self._commit: Future[list[str]] | None = None
        self.computed = self.failed = 0

    def with_checkpoints(self, job: Job) -> Job:
        return replace(job, snapshots=self._writer.load_checkpoints(job.name))

    def take(self, job: str, event: Result | Checkpoint) -> None:
        if isinstance(event, Checkpoint):
            self._writer.save_checkpoint(job, *event)
        else:
            self._results.append(self._on_result(event))
            self.failed += bool(event.failure)
            self.computed += not event.failure

    def job_done(self, job: str) -> None:
        self._finished_jobs.append(job)

    def tick(self, note: str = "") -> None:
        """Show progress, and commit if it is time."""
        notes = (f"{self.failed} failed" if self.failed else "", note)
        done = self._settled + self.computed + self.failed
        self._bar.update(done=done, note=", ".join(filter(None, notes)))
        if self._commit is not None and self._commit.done():
            self.wait()
        if self._commit is None and self._results and time.monotonic() >= self._next_commit:
            self._begin_commit()

    def wait(self) -> None:
        """End the commit under way. One that failed raises here, now and ever after."""
        if self._commit is not None:
            self._writer.discard_checkpoints(self._commit.result())
            self._commit = None

    def close(self) -> None:
        """Store all that has come."""
        with self._committer:
            self.wait()
            self._begin_commit()
            self.wait()

    def _begin_commit(self) -> None:
        batch = (self._results, self._finished_jobs)
        self._results, self._finished_jobs = [], []
        self._commit = self._committer.submit(self._store, *batch)

    def _store(self, results: list[Result], finished_jobs: list[str]) -> list[str]:
        started = time.monotonic()
        self._writer.add_cells([_row(result) for result in results])
        pause = (time.monotonic() - started) / _SHARE_OF_TIME
        self._next_commit = time.monotonic() + min(max(pause, _LEAST_SECONDS), _MOST_SECONDS)
        return finished_jobs


def _row(result: Result) -> dict[str, object]:
    return {
        **result.cell._asdict(),
        "key": result.cell.key,
        "parent": result.parent,
        "status": FAILED if result.failure else OK,
        "message": result.failure,
        "details": "{}",
        **result.values,
    }
