"""One fit of many tasks on 1 to 16 Dask workers, beside the same fit in one process.

python benchmarks/speed/cluster.py [--tasks 4000] [--rows 10] [--features 384] [--workers 0 2 0]

A machine with few cores cannot show the wall time of many workers, but it can show CPU seconds.
The critical path is the CPU time of the driver and its scheduler, plus that of the busiest worker.
It leaves out the network, and all waiting. A shared machine's speed drifts, so a gain is measured
against the mean of the fits in one process that came just before and just after it.
"""

import argparse
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from unittest import mock

import numpy as np
import problems
from capped import print_header, print_machine, print_row
from sklearn.base import clone

from mtml import MultiTaskLMNN
from mtml.solver import solving
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime import dask_adapter
from mtml_flows.runtime.cluster import connect

COLUMNS = (
    "Workers",
    "Rounds",
    "Steps",
    "Objective",
    "Lower bound",
    "Wall time",
    "Driver",
    "Busiest worker",
    "All workers",
    "Gain",
    "Gain in wall time",
    "Bytes a step",
    "Rows, snapshots, result",
    "Requests",
    "Driver's peak memory",
)


@dataclass
class Traffic:
    """What passes through the driver."""

    steps: int = 0
    requests: int = 0
    #: In the requests that are summed over the workers, and in those that carry tasks' own data.
    summed_bytes: int = 0
    own_bytes: int = 0


@dataclass(frozen=True)
class Run:
    """Times are in seconds, and all but `wall` are CPU time."""

    rounds: int
    objective: float
    lower_bound: float
    wall: float
    driver: float
    workers: list[float]
    traffic: Traffic
    #: The driver's, in bytes. It covers the runs so far, so measure one alone to read it.
    peak_memory: int

    @property
    def critical_path(self) -> float:
        return self.driver + max(self.workers, default=0.0)


@contextmanager
def metered() -> Iterator[Traffic]:
    traffic, ask = Traffic(), dask_adapter.ask_worker

    async def counting(*where: Any, tree: list[Any], instructions: list[bytes]) -> Any:
        reply = await ask(*where, tree=tree, instructions=instructions)
        size = sum(map(len, [*instructions, reply])) + len(repr(tree))
        # A pickle names its class and its function at its start.
        last = instructions[-1][:300]
        traffic.requests += 1
        if b"Call" not in last:
            traffic.own_bytes += size
            return reply
        traffic.summed_bytes += size
        if b"smoothed" in last or b"task_update" in last:
            traffic.steps += 1
        return reply

    with mock.patch.object(dask_adapter, "ask_worker", counting):
        yield traffic


def load_kernels() -> None:
    """So that no fit is charged for imports."""
    rows, positions = np.random.default_rng(0).normal(size=(40, 32)), np.arange(40)
    model = MultiTaskLMNN(task_column=0, n_jobs=1)
    model.fit(np.column_stack([positions // 10, rows]), positions % 2)


def timed(model: MultiTaskLMNN, X: np.ndarray, y: np.ndarray, worker_clocks: Any) -> Run:
    workers_before = worker_clocks()
    wall, driver = time.perf_counter(), time.process_time()
    with metered() as traffic:
        model = clone(model).fit(X, y)
    wall, driver = time.perf_counter() - wall, time.process_time() - driver
    return Run(
        rounds=model.n_iter_,
        objective=model.objective_,
        lower_bound=model.lower_bound_,
        wall=wall,
        driver=driver,
        workers=[clock - workers_before[at] for at, clock in worker_clocks().items()],
        traffic=traffic,
        peak_memory=1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )


def measure(model: MultiTaskLMNN, X: np.ndarray, y: np.ndarray, workers: int) -> Run:
    if not workers:
        load_kernels()
        return timed(model, X, y, dict)
    with connect(workers=workers) as client:
        client.run(load_kernels)
        with solving(executor=DaskExecutor(client)):
            return timed(model, X, y, lambda: client.run(time.process_time))


def report(run: Run, alone: list[Run]) -> None:
    """Print the run's row, with its gains over these fits in one process."""
    traffic = run.traffic
    seconds = run.wall, run.driver, max(run.workers, default=0), sum(run.workers)
    cells = [
        len(run.workers),
        run.rounds,
        traffic.steps,
        f"{run.objective:.7g}",
        f"{run.lower_bound:.7g}",
        *(f"{value:.1f} s" for value in seconds),
        f"{fmean(a.critical_path for a in alone) / run.critical_path:.1f}x" if alone else "",
        f"{fmean(a.wall for a in alone) / run.wall:.2f}x" if alone else "",
        f"{traffic.summed_bytes / max(traffic.steps, 1) / 1e6:.2f} MB",
        f"{traffic.own_bytes / 1e6:,.0f} MB",
        traffic.requests,
        f"{run.peak_memory / 1e9:.2f} GB",
    ]
    print_row(cells)
    if any(max(run.lower_bound, a.lower_bound) > min(run.objective, a.objective) for a in alone):
        raise SystemExit("The fit on workers and the one in this process contradict each other.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4000)
    parser.add_argument("--rows", type=int, default=10, help="of each task")
    parser.add_argument("--unequal", action="store_true", help="from a third of --rows to all")
    parser.add_argument("--features", type=int, default=384)
    parser.add_argument("--divergence", default="von_neumann")
    parser.add_argument("--gamma", type=float, default=100)
    order = [0, 16, 8, 0, 2, 4, 0, 1]
    parser.add_argument("--workers", type=int, nargs="+", default=order, help="0 is this process")
    args = parser.parse_args()

    rows = problems.embeddings(args.tasks, args.rows, args.features)
    if args.unequal:
        sizes = np.random.default_rng(0).integers(args.rows // 3, args.rows + 1, args.tasks)
        rows = rows[np.arange(len(rows.y)) % args.rows < sizes[rows.task]]
    X, y = rows.with_task_column(), rows.y
    del rows
    model = MultiTaskLMNN(
        divergence=args.divergence, gamma=args.gamma, gamma0=10, task_column=0, n_jobs=1
    )
    print_machine()
    print_header(f"{args.tasks:,} tasks, {len(X):,} rows x {args.features}", *COLUMNS)
    before: list[Run] = []
    waiting: list[Run] = []
    for workers in args.workers:
        run = measure(model, X, y, workers)
        if workers:
            waiting.append(run)
            continue
        for earlier in waiting:
            report(earlier, [*before, run])
        report(run, [])
        before, waiting = [run], []
    for run in waiting:
        report(run, before)


if __name__ == "__main__":
    main()
