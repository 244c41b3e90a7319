"""Compare MultiTaskRegressor with its rivals. Run it with one BLAS thread.

    python benchmarks/regression/compare.py FOLDER --seeds 100 101 102

FOLDER holds NAME.npz for each problem, with X, y, task (codes from 0) and perhaps groups. The error
is the root of the mean of the tasks' mean squared errors. Times are CPU seconds to fit and predict.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import full_metrics
import numpy as np
import pandas as pd
from problems import ROWS_PER_TASK, Rows, split
from rivals import RIVALS, in_one_unit, statsmodels_mixed

from mtml import MultiTaskRegressor
from mtml.data.examples import Examples
from mtml.regression.members import default_recipes

OURS = "default"
EXTRAS = ("rivals", "statsmodels", "full metrics")


def fit_default(train: Rows) -> MultiTaskRegressor:
    return MultiTaskRegressor(task_column=0).fit(train.with_task, train.y, groups=train.groups)


def with_full_metrics(train: Rows, test: Rows) -> np.ndarray:
    def recipes(examples: Examples, seed: int) -> list:
        return [*default_recipes(examples, seed), *full_metrics.RECIPES]

    with patch("mtml.regression.average.default_recipes", recipes):
        return fit_default(train).predict(test.with_task)


def measure(train: Rows, test: Rows, extras: list[str]) -> Iterator[dict]:
    def scored(method: str, predicted: np.ndarray, started: float) -> dict:
        seconds = time.process_time() - started
        squares = pd.Series((predicted - test.y) ** 2).groupby(test.task).mean()
        return {"method": method, "error": np.sqrt(squares.mean()), "seconds": seconds}

    started = time.process_time()
    model = fit_default(train)
    ours = scored(OURS, model.predict(test.with_task), started)
    lower, upper = model.predict_interval(test.with_task, coverage=0.9).T
    yield ours | {"coverage": np.mean((lower <= test.y) & (test.y <= upper))}

    others = dict(RIVALS) if "rivals" in extras else {}
    further = {"statsmodels": statsmodels_mixed, "full metrics": with_full_metrics}
    for name, method in (others | {n: further[n] for n in extras if n in further}).items():
        started = time.process_time()
        yield scored(name, method(*in_one_unit(train, test)), started)


def report(found: pd.DataFrame) -> None:
    errors, seconds = (found.pivot_table(name, "set", "method") for name in ("error", "seconds"))
    print("Error", errors.round(4).to_string(), "Seconds", seconds.round(2).to_string(), sep="\n")
    print("Coverage of 0.9", found.groupby("set")["coverage"].mean().round(3).to_string(), sep="\n")
    if rivals := [name for name in RIVALS if name in errors]:
        ratios = errors[OURS] / errors[rivals].min(axis=1)
        table = pd.DataFrame({"ratio": ratios.round(3), "best": errors[rivals].idxmin(axis=1)})
        time_ratio = seconds[OURS].sum() / seconds[rivals].sum(axis=None)
        print(table.to_string())
        print(f"error ratio {np.exp(np.log(ratios).mean()):.3f}, time ratio {time_ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=ROWS_PER_TASK, default=list(ROWS_PER_TASK))
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--rows", type=int, default=1, help="times as many training rows")
    parser.add_argument("--beside", nargs="*", choices=EXTRAS, default=["rivals"])
    parser.add_argument("--out", type=Path, help="a CSV file with every single result")
    args, found = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for seed in args.seeds:
        for name in args.sets:
            results = measure(*split(args.folder, name, seed, args.rows), args.beside)
            found += [{"set": name, "seed": seed, **result} for result in results]
            if args.out:
                pd.DataFrame(found).to_csv(args.out, index=False)
    report(pd.DataFrame(found))


if __name__ == "__main__":
    main()
