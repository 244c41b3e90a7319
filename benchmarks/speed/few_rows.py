"""Few rows, wide rows and many tasks: time and memory, and how near they come to the floor.

python benchmarks/speed/few_rows.py [--data-dir DIR] [fits] [many] [tuning] [floor]
"""

import argparse
import tempfile
import time
import timeit
from itertools import product

import multitask
import numpy as np
import problems
from capped import Caps, print_header, print_machine, print_row
from problems import Rows
from threadpoolctl import threadpool_limits

JOINT = {"estimator": "MultiTaskLMNN", "task_column": 0}
GAMMAS, GAMMA0 = (1.0, 100.0), 10.0
TUNED = "letter-pairs", "gas-drift", "school", "clinc"


def training_rows(name: str, args: argparse.Namespace) -> Rows:
    return problems.few_rows(name, args.data_dir, 0)[0]


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def shape(rows: Rows) -> str:
    tasks = rows.task.max() + 1
    return f"{tasks:,} x {len(rows.X) // tasks:,} x {rows.X.shape[1]:,}"


def fits(args: argparse.Namespace) -> None:
    columns = "gamma", "Time", "Peak memory", "Gap"
    print_header("One von Neumann fit", "Data", "Tasks x rows x features", *columns)
    data = {"clinc": training_rows("clinc", args), "embeddings": problems.embeddings(100, 10, 384)}
    for (name, rows), gamma in product(data.items(), args.gammas):
        X = rows.with_task_column()
        found = Caps().fit("mtml", X, rows.y, **JOINT, gamma=gamma, gamma0=GAMMA0)
        cost = f"{found['cpu']:.3g} s", megabytes(found["peak"]), f"{found['gap']:.1e}"
        print_row([name, shape(rows), f"{gamma:g}", *cost])


def many(args: argparse.Namespace) -> None:
    columns = "Time", "In eigh a task", "Peak memory", "Gap", "On disk", "Predicting a task"
    print_header("Tasks of 10 rows x 768", "Divergence", "gamma", "Tasks", *columns)
    matrix = np.cov(problems.embeddings(100, 10, 768).X.T)
    for divergence, gamma, tasks in product(args.divergences, args.gammas, args.tasks):
        rows, model = problems.embeddings(tasks, 10, 768), {"gamma": gamma, "gamma0": GAMMA0}
        found = Caps().fit(
            "stored", rows.with_task_column(), rows.y, divergence=divergence, **model
        )
        eigh = min(timeit.repeat(lambda: np.linalg.eigh(matrix), timer=time.process_time, number=1))
        cost = (
            f"{found['cpu']:.3g} s",
            f"{found['cpu'] / tasks / eigh:.1f}",
            megabytes(found["peak"]),
        )
        use = megabytes(found["disk"]), f"{1000 * found['predicting']:.1f} ms"
        print_row([divergence, f"{gamma:g}", f"{tasks:,}", *cost, f"{found['gap']:.1e}", *use])


def tuning(args: argparse.Namespace) -> None:
    print_header("MultiTaskLMNNCV", "Data", "Tasks x rows x features", "Splits", "Time", "Errors")
    for name in args.sets:
        results = []
        for seed in range(1 if name == "clinc" else args.splits):
            train, test = problems.few_rows(name, args.data_dir, seed)
            X = np.vstack([train.with_task_column(), test.with_task_column()])
            y = np.append(train.y, test.y)
            results.append(Caps().fit("held_out", X, y, training=len(train.y)))
        seconds = np.mean([found["cpu"] for found in results])
        errors = ", ".join(f"{found['error']:.1%}" for found in results)
        print_row([name, shape(train), len(results), f"{seconds:.3g} s", errors])


def floor(args: argparse.Namespace) -> None:
    """From samples of the native stack, which py-spy takes."""
    print_header("BLAS and LAPACK", "Data", "Tasks x rows x features", "Fit", "Share", "Above them")
    clinc, wide = training_rows("clinc", args), problems.embeddings(250, 10, 768)
    cases = [("clinc", clinc, 1), ("embeddings", wide, 100)]
    cases += [(name, training_rows(name, args), None) for name in ("gas-drift", "school")]
    for name, rows, gamma in cases:
        model = {"gamma": gamma, "gamma0": GAMMA0} if gamma else {"estimator": "MultiTaskLMNNCV"}
        with tempfile.NamedTemporaryFile("r") as file:
            spy = "py-spy", "record", "--native", "--rate=40", "--format=raw", "-o", file.name, "--"
            Caps(launcher=spy).fit("mtml", rows.with_task_column(), rows.y, **JOINT | model)
            stacks = [line.rsplit(" ", 1) for line in file if ";timed (" in line]
        counts = [int(count) for _, count in stacks]
        share = np.average(["openblas" in stack for stack, _ in stacks], weights=counts)
        fit = f"gamma = {gamma}" if gamma else "tuned"
        print_row([name, shape(rows), fit, f"{share:.0%} of {sum(counts)}", f"{1 / share:.2f}x"])


PARTS = {part.__name__: part for part in (fits, many, tuning, floor)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--data-dir")
    parser.add_argument("--gammas", type=float, nargs="+", default=GAMMAS)
    parser.add_argument("--divergences", nargs="+", default=multitask.DIVERGENCES)
    parser.add_argument("--tasks", type=int, nargs="+", default=[250, 1000])
    parser.add_argument("--sets", nargs="+", default=TUNED)
    parser.add_argument("--splits", type=int, default=3, help="of each set; clinc has one")
    args = parser.parse_args()
    threadpool_limits(1)
    print_machine()
    for part in args.parts:
        PARTS[part](args)


if __name__ == "__main__":
    main()
