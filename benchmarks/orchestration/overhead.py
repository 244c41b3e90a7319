"""What a sweep costs beside its fits: time, the driver's memory, and the scheduler's CPU.

Every fit is a sleep of half a second, so a small machine can feed many workers. Every cell is a
Dask task of its own, which is the worst case: with warm starts a task holds up to eight.

    python benchmarks/orchestration/overhead.py [--cells 10000] [--workers 4]
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from mtml_flows.experiment import Experiment
from mtml_flows.runtime.cluster import connect
from mtml_flows.sweep.dispatch import poll_seconds
from mtml_flows.sweep.flow import Sweep
from mtml_flows.sweep.worker import take_news
from mtml_storage.store.locations import Folder

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
FIT_SECONDS = 0.5
BURST_CELLS = 3000
IDLE_WORKERS = 100
IDLE_SECONDS = 20


class SleepingSweep(Sweep):
    trial = "sleeping_fit:Trial"


@contextmanager
def python(*arguments: object) -> Iterator[psutil.Popen]:
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, *map(str, arguments)]
    with psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def scheduler_process(file: Path) -> Iterator[tuple[psutil.Popen, str]]:
    options = (*LOOPBACK, "--port", 0, "--scheduler-file", file)
    with python("-m", "distributed.cli.dask_scheduler", *options) as process:
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        yield process, json.loads(file.read_text())["address"]


def cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def committed(store: Path) -> int:
    marker = store / "manifest" / "zarr.json"
    if not marker.exists():
        return 0
    return sum(json.loads(marker.read_text())["attributes"]["state"]["tables"]["cells"]["blocks"])


def sampled_sweep(folder: Path, cells: int, workers: int, seconds: float) -> np.ndarray:
    """At each commit but the last: time, cells, driver memory, scheduler and driver CPU."""
    values = np.logspace(-2, 4, 10)
    experiment = Experiment(
        data={"name": "digits"},
        methods=["von_neumann"],
        ratios=[0.1],
        repeats=cells // 100,
        parameters={"tol": seconds},
        grid={"gamma": values, "gamma0": values},
        warm_start=False,
    )
    store, driver, samples, finished = folder / "run.zarr", psutil.Process(), [], threading.Event()
    with ExitStack() as stack:
        scheduler, address = stack.enter_context(scheduler_process(folder / "scheduler.json"))
        for _ in range(workers):
            options = (*LOOPBACK, "--no-nanny", "--nthreads", 1, "--local-directory", folder)
            stack.enter_context(python("-m", "distributed.cli.dask_worker", address, *options))

        def sample() -> None:
            while not finished.wait(0.25):
                if (samples[-1][1] if samples else 0) < (done := committed(store)) < cells:
                    usage = (driver.memory_info().rss, cpu(scheduler), cpu(driver))
                    samples.append((time.monotonic(), done, *usage))

        threading.Thread(target=sample, daemon=True).start()
        summary = SleepingSweep(experiment).run(store, workers=None, scheduler=address)
        finished.set()
    assert summary.computed == cells, summary
    return np.array(samples).T


def print_overhead(folder: Path, cells: int, workers: int) -> None:
    started = time.monotonic()
    times, done, memory, _, _ = sampled_sweep(folder, cells, workers, FIT_SECONDS)
    seconds, ideal = time.monotonic() - started, cells * FIT_SECONDS / workers
    print(f"{cells} cells on {workers} workers: {seconds:.0f} s, of which fits {ideal:.0f} s")
    print(f"start-up, orchestration and storage: {1 - ideal / seconds:.1%} of the time")
    steady = np.ptp(done) * FIT_SECONDS / workers / np.ptp(times)
    print(f"from the first commit, after {times[0] - started:.0f} s: {1 - steady:.1%}")
    for share in (0.1, 0.25, 0.5, 0.75, 1.0):
        megabytes = np.interp(share * cells, done, memory) / 1e6
        print(f"driver memory at {share:4.0%}: {megabytes:.0f} MB")
    print(f"after the error table: {psutil.Process().memory_info().rss / 1e6:.0f} MB")
    print(f"store: {len(Folder(folder / 'run.zarr').find())} files")


def measure_tasks(folder: Path) -> tuple[float, float]:
    """The scheduler's and the driver's CPU seconds per task, with fits that take no time."""
    _, done, _, scheduler, driver = sampled_sweep(folder, BURST_CELLS, 2, 1e-9)
    return np.ptp(scheduler) / np.ptp(done), np.ptp(driver) / np.ptp(done)


def measure_idle_workers(folder: Path) -> tuple[float, float]:
    """The scheduler's CPU seconds for one worker's heartbeats a second, and for one poll of it."""
    with (
        scheduler_process(folder / "idle.json") as (scheduler, address),
        python(__file__, "--idle-workers-for", address, folder),
        connect(scheduler=address) as client,
    ):
        client.wait_for_workers(IDLE_WORKERS)
        client.run(take_news, "none")
        before = cpu(scheduler)
        time.sleep(IDLE_SECONDS)
        between = cpu(scheduler)
        for _ in range(IDLE_SECONDS):
            client.run(take_news, "none")
        each = IDLE_SECONDS * IDLE_WORKERS
        return (between - before) / each, (cpu(scheduler) - between) / each


async def serve_idle_workers(address: str, folder: str) -> None:
    from distributed import Worker

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    workers = [await Worker(address, nthreads=1, **options) for _ in range(IDLE_WORKERS)]
    await workers[0].finished()


def print_saturation(task: float, driver_task: float, heartbeat: float, poll: float) -> None:
    from distributed.scheduler import heartbeat_interval

    print(f"CPU per task: scheduler {task * 1e3:.2f} ms, driver {driver_task * 1e3:.2f} ms")
    for workers in (100, 1000):
        beats = heartbeat * heartbeat_interval(IDLE_WORKERS) / heartbeat_interval(workers)
        standing = workers * (beats + poll / poll_seconds(workers))
        rate = (1 - standing) / task
        print(
            f"{workers} workers: heartbeats and polls take {standing:.0%} of the scheduler. "
            f"It saturates at {rate:.0f} tasks/s, or tasks shorter than {workers / rate:.2f} s; "
            f"the driver at tasks shorter than {workers * driver_task:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000, help="a multiple of 100; 0 to skip")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--idle-workers-for", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.idle_workers_for:
        asyncio.run(serve_idle_workers(*args.idle_workers_for))
        return
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        if args.cells:
            print_overhead(Path(first), args.cells, args.workers)
        print_saturation(*measure_tasks(Path(second)), *measure_idle_workers(Path(second)))


if __name__ == "__main__":
    main()
