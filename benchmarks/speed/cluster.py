"""A fit of many tasks on Dask: the gain from a second worker, and what the driver leaves of more.

python benchmarks/speed/cluster.py [--tasks 1000] [--features 768] [--gamma 100] [--workers 1 2]
"""

import argparse
import pickle
import time
from typing import Any

import problems
from capped import print_header, print_machine, print_row
from distributed import Client

from mtml import MultiTaskLMNN
from mtml.solver import solving
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime.cluster import connect


class MeteredExecutor(DaskExecutor):
    """Counts the bytes of all steps, and the CPU time that driver and scheduler spend on them."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.bytes = self.calls = 0
        self.transport = 0.0

    def _run(self, collect: Any, function: Any, items: Any, shared: Any) -> list[Any]:
        started = time.process_time()
        results = super()._run(collect, function, items, shared)
        self.transport += time.process_time() - started
        self.bytes += size(items) + len(results) * size(shared) + size(results)
        self.calls += 1
        return results


def size(value: Any) -> int:
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)


def measure(rows: problems.Rows, gamma: float, workers: int) -> dict[str, float]:
    X, model = (
        rows.with_task_column(),
        MultiTaskLMNN(gamma=gamma, gamma0=10, task_column=0, n_jobs=1),
    )
    with connect(workers=workers) as client:
        with solving(executor=DaskExecutor(client)):  # The workers load their kernels.
            MultiTaskLMNN(task_column=0, tol=0.5).fit(X[:40, :33], rows.y[:40])

        def clocks() -> tuple[float, ...]:
            return (
                time.perf_counter(),
                time.process_time(),
                sum(client.run(time.process_time).values()),
            )

        executor, before = MeteredExecutor(client), clocks()
        with solving(executor=executor):
            model.fit(X, rows.y)
        wall, driver, parallel = (b - a for a, b in zip(before, clocks(), strict=True))
    return {
        "wall": wall,
        "parallel": parallel,
        "serial": driver - executor.transport,
        "transport": executor.transport,
        "bytes": executor.bytes / model.n_iter_,
        "steps": executor.calls / model.n_iter_,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--features", type=int, default=768)
    parser.add_argument("--gamma", type=float, default=100)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    rows, runs = problems.embeddings(args.tasks, 10, args.features), []
    print_machine()
    cpu = "Workers' CPU", "Driver's own CPU", "Transport CPU"
    print_header("On Dask", "Workers", "Time", "Gain", *cpu, "Steps a round", "Bytes a round")
    for workers in args.workers:
        runs.append(run := measure(rows, args.gamma, workers))
        speed = f"{run['wall']:.1f} s", f"{runs[0]['wall'] / run['wall']:.2f}x"
        seconds = (f"{run[name]:.1f} s" for name in ("parallel", "serial", "transport"))
        print_row(
            [workers, *speed, *seconds, f"{run['steps']:.0f}", f"{run['bytes'] / 1e6:,.0f} MB"]
        )

    # Cautiously, as if all transport grew with the workers and none overlapped their work.
    per_worker = run["transport"] / workers

    def expected(count: float) -> float:
        return run["serial"] + per_worker * count + run["parallel"] / count

    best = round((run["parallel"] / per_worker) ** 0.5)
    print(
        f"\nThe driver's share of the time with one worker: {1 - run['parallel'] / expected(1):.1%}"
    )
    print_header("Estimated from the last run", "Workers", "Gain", "If transport were free")
    for count in sorted({2, 10, 100, best}):
        free = (run["serial"] + run["parallel"]) / (run["serial"] + run["parallel"] / count)
        print_row([count, f"{expected(1) / expected(count):.1f}x", f"{free:.1f}x"])


if __name__ == "__main__":
    main()
