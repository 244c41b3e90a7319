"""The process in which a worker's fits run: jobs come on stdin, and events leave on stdout."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from mtml_flows.runtime.children import end_with_parent


class Ready(NamedTuple):
    version: str
    solver_version: Any


class Compiling(NamedTuple):
    """Numba starts or stops: its time is not the cell's."""

    active: bool


def main() -> None:
    end_with_parent()
    events = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    jobs = os.fdopen(os.dup(sys.stdin.fileno()), "rb")  # Out of a user's estimator's reach too.
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    with suppress(OSError):  # Short of memory, Linux should end the fit and not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    lock = threading.Lock()

    def send(event: Any) -> None:
        with lock:
            events.write(pickle.dumps(event, pickle.HIGHEST_PROTOCOL))
            events.flush()

    from mtml.solver import SOLVER_VERSION
    from mtml_flows.sweep.compute import compute, ready_for

    send(Ready(version("mtml"), SOLVER_VERSION))
    workload = pickle.loads(pickle.load(jobs))
    _report_compiling(send)
    with ready_for(workload):
        while True:
            job = pickle.loads(pickle.load(jobs))
            compute(job, workload, send, on_start=send)
            send(None)


def _report_compiling(send: Callable[[Compiling], None]) -> None:
    from numba.core import event

    class Listener(event.Listener):
        depth = 0

        def on_start(self, _: event.Event) -> None:
            self.depth += 1
            if self.depth == 1:
                send(Compiling(True))

        def on_end(self, _: event.Event) -> None:
            self.depth -= 1
            if self.depth == 0:
                send(Compiling(False))

    event.register("numba:compiler_lock", Listener())
