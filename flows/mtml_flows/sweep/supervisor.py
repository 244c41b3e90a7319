"""Runs jobs in a process of their own, so that a fit that hangs or crashes costs one cell."""

import os
import pickle
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import IO, Any

import psutil

from mtml.exceptions import InputError
from mtml_flows.runtime.children import child_command
from mtml_flows.runtime.cluster import TRIM_VARIABLE, other_version
from mtml_flows.sweep.fit_process import Compiling, Ready
from mtml_flows.sweep.jobs import Cell, Checkpoint, Job, Result

# A process may be killed from outside by chance. Three times in one cell, it is the cell.
ATTEMPTS = 3
_WATCH_SECONDS = 0.1
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_PROGRAM = "mtml_flows.sweep.fit_process"
_ENDED = object()


@dataclass(frozen=True)
class Terms:
    """What the driver asks of every fit process."""

    workload: bytes  # Pickled, since only the fit process has any use for it.
    versions: Ready
    seconds: float | None
    memory: int | None


class _StoppedError(Exception):
    def __init__(self, reason: str, by_chance: bool = False) -> None:
        super().__init__(reason)
        self.by_chance = by_chance


class Supervisor:
    """Keeps one fit process, from job to job, and replaces it when it must."""

    def __init__(self, terms: Terms, worker: str, *, measures: bool = False) -> None:
        self._terms, self._worker, self._measures = terms, worker, measures
        self._process: _FitProcess | None = None
        #: If it `measures`: the time that its processes took, and the most bytes that one held.
        self.cpu_seconds, self.peak_memory = 0.0, 0

    def start(self) -> "_FitProcess":
        if self._process is None:
            self._process = _FitProcess(self._terms.workload)
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()

    def run(
        self,
        job: Job,
        emit: Callable[[Result | Checkpoint], None],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Emit a result, or a failure, for each pending cell."""
        crashes: list[Cell] = []
        while job.pending and is_wanted():
            attempt = _Attempt(job, emit)
            try:
                self._follow(attempt, is_wanted)
            except _StoppedError as stop:
                self.close()
                crashes.append(attempt.cell)
                if not stop.by_chance or crashes.count(attempt.cell) >= ATTEMPTS:
                    if not attempt.has_begun:  # Every other cell would fail in the same way.
                        raise InputError(f"{self._worker} cannot start fits: {stop}") from None
                    attempt.take(Result(attempt.cell, "", {"seconds": attempt.seconds}, str(stop)))
            except BaseException:
                self.close()
                raise
            job = attempt.job

    def _follow(self, attempt: "_Attempt", is_wanted: Callable[[], bool]) -> None:
        process = self.start()
        process.send(pickle.dumps(attempt.job, pickle.HIGHEST_PROTOCOL))
        while is_wanted():
            event = process.receive()
            if self._measures:
                self.cpu_seconds += process.cpu_seconds_since_asked()
                self.peak_memory = max(self.peak_memory, process.memory())
            if event is None:
                return
            if isinstance(event, Ready):
                self._check_versions(event)
            if attempt.is_running:
                self._check_limits(attempt, process)
            attempt.take(event)
        self.close()

    def _check_versions(self, found: Ready) -> None:
        if found.version != self._terms.versions.version:
            raise other_version(self._worker, f"mtml {found.version}", self._terms.versions.version)
        if found != self._terms.versions:
            raise InputError(
                f"{self._worker} has solver version {found.solver_version}, but this is "
                f"{self._terms.versions.solver_version}; install the same mtml everywhere"
            )

    def _check_limits(self, attempt: "_Attempt", process: "_FitProcess") -> None:
        seconds, memory = self._terms.seconds, self._terms.memory
        if seconds and attempt.seconds > seconds:
            raise _StoppedError(f"timed out: stopped at the limit of {seconds:g} s")
        if memory and (used := process.memory()) > memory:
            raise _StoppedError(
                f"out of memory: stopped at {used / 1e6:.0f} MB, over the limit of "
                f"{memory / 1e6:.0f} MB"
            )


class _Attempt:
    """How far one process has got with a job."""

    def __init__(self, job: Job, emit: Callable[[Result | Checkpoint], None]) -> None:
        self.job, self._emit = job, emit
        self.cell = job.pending[0]
        self.has_begun = self.is_running = False
        self._started = time.monotonic()
        self._paused_at: float | None = None

    @property
    def seconds(self) -> float:
        return (self._paused_at or time.monotonic()) - self._started

    def take(self, event: object) -> None:
        if isinstance(event, Cell):
            self.cell, self._started = event, time.monotonic()
            self.has_begun = self.is_running = True
        elif isinstance(event, Compiling):
            self._started = time.monotonic() - self.seconds
            self._paused_at = time.monotonic() if event.active else None
        elif isinstance(event, Checkpoint):
            self.job = replace(self.job, snapshots=self.job.snapshots | dict([event]))
            self._emit(event)
        elif isinstance(event, Result):
            if event.cell in self.job.pending:
                self._emit(event)
            self.job, self.is_running = self.job.after(event), False
            self.cell = next(iter(self.job.pending), self.cell)


class _FitProcess:
    def __init__(self, workload: bytes) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        inherited = {name: value for name, value in os.environ.items() if name != TRIM_VARIABLE}
        self._process = psutil.Popen(
            child_command(_PROGRAM),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=inherited | {f"{name}_NUM_THREADS": "1" for name in _THREAD_VARIABLES},
            start_new_session=True,  # Ctrl-C is for the driver to handle.
        )
        self._unsent = [workload]
        self._cpu_seconds = 0.0
        self._events: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._read, args=(self._process.stdout,), daemon=True).start()

    def send(self, message: bytes) -> None:
        messages, self._unsent = [*self._unsent, message], []
        with suppress(OSError, ValueError):  # If it has died, `receive` says so.
            for each in messages:
                pickle.dump(each, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def receive(self) -> object:
        """The next event, None at the end of a job, or `Empty` after a moment without either."""
        try:
            event = self._events.get(timeout=_WATCH_SECONDS)
        except Empty:
            return Empty
        if event is _ENDED:
            raise _StoppedError(self._cause_of_death(), by_chance=True)
        return event

    def memory(self) -> int:
        try:
            return int(self._process.memory_info().rss)
        except psutil.NoSuchProcess:
            return 0

    def cpu_seconds_since_asked(self) -> float:
        before = self._cpu_seconds
        with suppress(psutil.NoSuchProcess):
            times = self._process.cpu_times()
            self._cpu_seconds = times.user + times.system
        return self._cpu_seconds - before

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        self._log.close()

    def _read(self, stream: IO[bytes]) -> None:
        with stream, suppress(Exception):
            while True:
                self._events.put(pickle.load(stream))
        self._events.put(_ENDED)

    def _cause_of_death(self) -> str:
        with suppress(psutil.TimeoutExpired):
            self._process.wait(timeout=5)
        code = self._process.returncode or 0
        if code < 0:
            name = signal.Signals(-code).name
            hint = ", most likely out of memory" if name == "SIGKILL" else ""
            return f"the fit's process was killed by {name}{hint}"
        with suppress(ValueError):
            self._log.seek(0)
            for line in self._log.read().decode(errors="replace").strip().splitlines()[-1:]:
                return f"the fit's process exited with code {code}: {line}"
        return f"the fit's process exited with code {code}"
