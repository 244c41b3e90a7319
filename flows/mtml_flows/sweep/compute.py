"""Computes a job's cells, one after another, in the calling process."""

import json
import math
import pkgutil
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from threadpoolctl import threadpool_limits

from mtml.exceptions import InputError
from mtml.experiments.evaluation import Outcome
from mtml.experiments.methods import get_method
from mtml.experiments.splits import Split
from mtml.experiments.training import forget
from mtml.solver import solving
from mtml_flows.provenance import environment
from mtml_flows.sweep.jobs import Cell, Checkpoint, Job, Result, Snapshot, Workload
from mtml_flows.sweep.timing import CellTimer, excluding_warm_up

Emit = Callable[[Result | Checkpoint], None]
_MESSAGE_LENGTH = 1000


@contextmanager
def ready_for(workload: Workload) -> Iterator[None]:
    """Load the methods' libraries, and hold them to one thread: sums depend on the number."""
    for method in workload.fixed.keys() - workload.own_methods.contents.keys():
        get_method(method).parameter_names()
    forget()
    with threadpool_limits(1), workload.own_methods.code.importable(), excluding_warm_up():
        yield


def compute(
    job: Job, workload: Workload, emit: Emit, on_start: Callable[[Cell], None] = lambda cell: None
) -> None:
    """Emit a result for each cell that is not stored, and checkpoints on the way."""
    checkpoints = _Relay(dict(job.snapshots), workload.checkpoint_seconds, emit)
    new_trial = pkgutil.resolve_name(workload.trial)
    split = Split(job.train, job.test)
    trial, parent = None, ""
    for cell, is_stored in job.steps:
        on_start(cell)
        timer, failure = CellTimer(), ""
        parameters = workload.fixed[cell.method] | json.loads(cell.parameters)
        own = workload.own_methods.contents.get(cell.method)
        aside = redirect_stdout(sys.stderr) if own else nullcontext()
        try:
            with warnings.catch_warnings(action="ignore"), solving(checkpoint=checkpoints), aside:
                data, protocol = workload.datasets[cell.dataset], workload.protocols[cell.dataset]
                trial = trial or new_trial(
                    data, protocol, cell.ratio, cell.repeat, split, job.set_aside
                )
                values = _values(trial.evaluate(own or cell.method, parameters), job)
        except (Exception, SystemExit) as error:
            if error is checkpoints.error:
                raise  # The store has failed, not the fit.
            values, failure = {}, describe_failure(error)
        if not is_stored:
            emit(Result(cell, parent, values | _conditions(timer, job), failure))
        trial, parent = (None, "") if failure else (trial, cell.key)


def describe_failure(error: BaseException) -> str:
    text = " ".join(str(error).split()).encode(errors="replace").decode()
    kind = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
    described = text if isinstance(error, InputError) else f"{kind}: {text}".removesuffix(": ")
    return described[:_MESSAGE_LENGTH] or kind


def _conditions(timer: CellTimer, job: Job) -> dict[str, Any]:
    """How long a cell took, and what computed it."""
    times = timer.stop()
    if job.snapshots:  # A fit that goes on from a checkpoint does only part of its work.
        times["cpu_seconds"] = math.nan
    return times | {"machine": environment.machine(), "software": environment.software_id()}


def _values(outcome: Outcome, job: Job) -> dict[str, Any]:
    details = json.dumps(outcome.details, separators=(",", ":"), default=_plain)
    kept = {"predictions": (job.test, outcome.predictions)} if outcome.predictions else {}
    if outcome.set_aside_predictions:
        kept["set_aside_predictions"] = (job.set_aside, outcome.set_aside_predictions)
    return {**outcome.per_task, **outcome.scalars, "details": details, **kept}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__name__", str(value))


class _Relay:
    """The solver's checkpoints: read from what came with the job, and passed on to the driver."""

    def __init__(self, snapshots: dict[str, Snapshot], interval: float, emit: Emit) -> None:
        self._snapshots, self._interval, self._emit = snapshots, interval, emit
        self._saved_at = time.monotonic()
        self.error: Exception | None = None

    def load(self, key: str) -> Snapshot | None:
        return self._snapshots.get(key)

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    def save(self, key: str, snapshot: Snapshot) -> None:
        try:
            self._emit(Checkpoint(key, snapshot))
        except Exception as error:
            self.error = error
            raise
        self._saved_at = time.monotonic()
