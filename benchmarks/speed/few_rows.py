"""Wide rows and many tasks, and every other fit, as ratios to an earlier commit in one run.

python benchmarks/speed/few_rows.py [--data-dir DIR] [fits] [many] [tuning] [others] [floor]
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from pathlib import Path
from typing import Any

import multitask
import numpy as np
import problems
import scale
from capped import Caps, OverCapError, print_header, print_machine, print_row
from problems import Rows
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).parents[2]
JOINT = {"estimator": "MultiTaskLMNN", "task_column": 0}
GAMMAS, GAMMA0 = (1.0, 100.0), 10.0
TUNED = "letter-pairs", "gas-drift", "school", "clinc"
# The earlier code always gets these seconds, so that a small search shows its error too.
LEAST_CAP = 60

Result = dict[str, Any]


@dataclass(frozen=True)
class Race:
    now: Caps
    earlier: Caps
    data_dir: str | None
    #: The earlier code is stopped once it has taken this many times as long.
    patience: float

    def run(self, name: str, X: np.ndarray, y: np.ndarray, **options: Any) -> tuple[Result, Result]:
        """Both results. One that was stopped has only the `cpu` time that it exceeded."""
        ours = self.now.fit(name, X, y, **options)
        capped = replace(self.earlier, seconds=ceil(max(self.patience * ours["cpu"], LEAST_CAP)))
        try:
            return ours, capped.fit(name, X, y, **options)
        except OverCapError as cap:
            if not str(cap).endswith(" s"):
                raise
            return ours, {"cpu": capped.seconds, "stopped": True}

    def training_rows(self, name: str) -> Rows:
        return problems.few_rows(name, self.data_dir, 0)[0]


def times(*races: tuple[Result, Result]) -> list[str]:
    """The mean times, and their ratio."""
    now, earlier = (np.mean([race[side]["cpu"] for race in races]) for side in (0, 1))
    over = "over " * any("stopped" in theirs for _, theirs in races)
    return [f"{now:.3g} s", f"{over}{earlier:.3g} s", f"{over}{earlier / now:.2f}x"]


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def shape(rows: Rows) -> str:
    tasks = rows.task.max() + 1
    return f"{tasks:,} x {len(rows.X) // tasks:,} x {rows.X.shape[1]:,}"


def fits(race: Race, args: argparse.Namespace) -> None:
    columns = "gamma", "Now", "Earlier", "Gain", "Peak memory", "Gap"
    print_header("One von Neumann fit", "Data", "Tasks x rows x features", *columns)
    data = {"clinc": race.training_rows("clinc"), "embeddings": problems.embeddings(100, 10, 384)}
    for (name, rows), gamma in product(data.items(), args.gammas):
        X = rows.with_task_column()
        both = race.run("mtml", X, rows.y, **JOINT, gamma=gamma, gamma0=GAMMA0)
        cost = megabytes(both[0]["peak"]), f"{both[0]['gap']:.1e}"
        print_row([name, shape(rows), f"{gamma:g}", *times(both), *cost])
    rows = problems.embeddings(3, 20, 2000)
    both = race.run("euclidean", rows.with_task_column(), rows.y)
    print_row(["nothing learned", shape(rows), "", *times(both), megabytes(both[0]["peak"]), ""])


def many(race: Race, args: argparse.Namespace) -> None:
    """The earlier code refuses these."""
    columns = "Time", "In eigh a task", "Peak memory", "Gap", "On disk", "Predicting a task"
    print_header("Tasks of 10 rows x 768", "Divergence", "gamma", "Tasks", *columns)
    matrix = np.cov(problems.embeddings(100, 10, 768).X.T)
    for divergence, gamma, tasks in product(args.divergences, args.gammas, args.tasks):
        rows, model = problems.embeddings(tasks, 10, 768), {"gamma": gamma, "gamma0": GAMMA0}
        found = race.now.fit(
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


def tuning(race: Race, args: argparse.Namespace) -> None:
    columns = "Splits", "Now", "Earlier", "Gain", "Errors now", "Errors earlier"
    print_header("MultiTaskLMNNCV", "Data", "Tasks x rows x features", *columns)
    for name in args.sets:
        races = []
        for seed in range(1 if name == "clinc" else args.splits):
            train, test = problems.few_rows(name, race.data_dir, seed)
            X, y = (
                np.vstack([train.with_task_column(), test.with_task_column()]),
                np.append(train.y, test.y),
            )
            races.append(race.run("held_out", X, y, training=len(train.y)))
        errors = (
            ", ".join(f"{found['error']:.1%}" for found in side if "error" in found)
            for side in zip(*races, strict=True)
        )
        print_row([name, shape(train), len(races), *times(*races), *errors])


def other_fits(data_dir: str | None) -> Iterator[tuple[str, str, Rows, dict[str, Any]]]:
    """Those of the other scripts: a title, a contender, its rows and its options."""
    for name in problems.SINGLE_TASK:
        yield name, "mtml", problems.single_task(name, data_dir)[0], {}
    for (name, *size), divergence in product(multitask.PROBLEMS, multitask.DIVERGENCES):
        rows, title = problems.multi_task(name, data_dir, *size), f"{name}, {divergence}"
        for gamma, gamma0 in multitask.BASELINE_WEIGHTS:
            model = {"divergence": divergence, "gamma": gamma, "gamma0": gamma0}
            yield f"{title} at {gamma:g}, {gamma0:g}", "mtml", rows, JOINT | model
        for kind, is_warm in ("cold", False), ("warm", True):
            model = {
                "divergence": divergence,
                "weights": multitask.GRID[::-1],
                "warm_start": is_warm,
            }
            yield f"{title}, {len(multitask.GRID)} {kind} fits", "path", rows, model
    for title, rows in sorted(scale.sizes(data_dir), key=lambda size: len(size[1].X)):
        yield title, "mtml", rows, scale.JOINT if rows.task.any() else {}


def others(race: Race, _: argparse.Namespace) -> None:
    print_header("All other fits", "Fit", "Tasks x rows x features", "Now", "Earlier", "Gain")
    for title, name, rows, options in other_fits(race.data_dir):
        X = rows.with_task_column() if rows.task.any() else rows.X
        print_row([title, shape(rows), *times(race.run(name, X, rows.y, **options))])


def floor(race: Race, _: argparse.Namespace) -> None:
    """From samples of the native stack, which py-spy takes."""
    print_header("BLAS and LAPACK", "Data", "Tasks x rows x features", "Fit", "Share", "Above them")
    clinc, wide = race.training_rows("clinc"), problems.embeddings(250, 10, 768)
    cases = [("clinc", clinc, 1), ("embeddings", wide, 100)]
    cases += [(name, race.training_rows(name), None) for name in ("gas-drift", "school")]
    for name, rows, gamma in cases:
        model = {"gamma": gamma, "gamma0": GAMMA0} if gamma else {"estimator": "MultiTaskLMNNCV"}
        with tempfile.NamedTemporaryFile("r") as file:
            spy = "py-spy", "record", "--native", "--rate=40", "--format=raw", "-o", file.name, "--"
            replace(race.now, launcher=spy).fit(
                "mtml", rows.with_task_column(), rows.y, **JOINT | model
            )
            stacks = [line.rsplit(" ", 1) for line in file if ";timed (" in line]
        counts = [int(count) for _, count in stacks]
        share = np.average(["openblas" in stack for stack, _ in stacks], weights=counts)
        fit = f"gamma = {gamma}" if gamma else "tuned"
        print_row([name, shape(rows), fit, f"{share:.0%} of {sum(counts)}", f"{1 / share:.2f}x"])


PARTS = {part.__name__: part for part in (fits, many, tuning, others, floor)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--data-dir")
    parser.add_argument("--commit", default="3f5fba5")
    parser.add_argument(
        "--patience", type=float, default=11, help="the earlier code's cap, as a ratio"
    )
    parser.add_argument("--gammas", type=float, nargs="+", default=GAMMAS)
    parser.add_argument("--divergences", nargs="+", default=multitask.DIVERGENCES)
    parser.add_argument("--tasks", type=int, nargs="+", default=[250, 1000])
    parser.add_argument("--sets", nargs="+", default=TUNED)
    parser.add_argument("--splits", type=int, default=3, help="of each set; clinc has one")
    args = parser.parse_args()
    threadpool_limits(1)
    print_machine()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", args.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        race = Race(Caps(source=ROOT), Caps(source=Path(earlier)), args.data_dir, args.patience)
        for part in args.parts:
            PARTS[part](race, args)


if __name__ == "__main__":
    main()
