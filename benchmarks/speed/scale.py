"""Time and memory as rows, tasks and features grow, and the gain from a second core.

python benchmarks/speed/scale.py [--data-dir DIR] [size] [cores]
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import problems
from capped import Caps, print_header, print_machine, print_row

from mtml import MultiTaskLMNN
from mtml.solver import solving
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime.cluster import connect

WEIGHTS = {"gamma": 1000.0, "gamma0": 100.0}
JOINT = {"estimator": "MultiTaskLMNN", "task_column": 0, **WEIGHTS}


def fit(rows: problems.Rows, threads: int = 1) -> dict[str, Any]:
    if rows.task.any():
        return Caps(threads).fit("mtml", rows.with_task_column(), rows.y, **JOINT)
    return Caps(threads).fit("mtml", rows.X, rows.y)


def describe(kind: str, rows: problems.Rows) -> list[str]:
    return [kind, f"{rows.task.max() + 1}", f"{len(rows.X):,} x {rows.X.shape[1]:,}"]


def sizes(data_dir: str | None) -> Iterator[tuple[str, problems.Rows]]:
    for rows in (25_000, 50_000, 100_000):
        yield "10 classes", problems.clouds(1, rows, 50, 10, separation=8)
    yield "3 classes that overlap heavily", problems.clouds(1, 9_000, 27, 3, separation=0.5)
    for tasks in (20, 200):
        yield "5 classes", problems.clouds(tasks, 100, 30, 5, separation=4)
    yield "Isolet without PCA", problems.multi_task("isolet", data_dir, 0.3, None)
    yield "embeddings, 5 classes", problems.clouds(10, 25, 1024, 5, separation=10)


def on_workers(rows: problems.Rows, workers: int) -> float:
    """The fit's time on a cluster that is up and has loaded its kernels."""
    X = rows.with_task_column()
    with connect(workers=workers) as client, solving(executor=DaskExecutor(client)):
        MultiTaskLMNN(task_column=0, tol=0.5).fit(X[::20, :9], rows.y[::20])
        started = time.perf_counter()
        MultiTaskLMNN(task_column=0, n_jobs=workers, **WEIGHTS).fit(X, rows.y)
        return time.perf_counter() - started


def print_cores(data_dir: str | None) -> None:
    print_header("A second core", "Data", "Tasks", "Rows x features", "On", "One", "Two", "Gain")
    for kind, rows in (
        ("10 classes", problems.clouds(1, 50_000, 50, 10, separation=8)),
        ("10 classes", problems.clouds(8, 12_000, 50, 10, separation=6)),
        ("Isolet without PCA", problems.multi_task("isolet", data_dir, 0.3, None)),
    ):
        times = {"threads": [fit(rows, threads)["seconds"] for threads in (1, 2)]}
        if rows.task.any():
            times["Dask workers"] = [on_workers(rows, workers) for workers in (1, 2)]
        for way, (one, two) in times.items():
            figures = f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}x"
            print_row([*describe(kind, rows), way, *figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["size", "cores"])
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    print_machine()
    if "size" in args.parts:
        columns = "Data", "Tasks", "Rows x features", "Time", "Peak memory", "Rounds", "Gap"
        print_header("Size, on one thread", *columns)
        for kind, rows in sizes(args.data_dir):
            result = fit(rows)
            cost = f"{result['seconds']:.3g} s", f"{result['peak'] / 1e6:,.0f} MB"
            print_row([*describe(kind, rows), *cost, result["rounds"], f"{result['gap']:.1e}"])
    if "cores" in args.parts:
        print_cores(args.data_dir)


if __name__ == "__main__":
    main()
