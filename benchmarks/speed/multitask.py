"""The joint fit beside the paper's solver, beside single-task fits, and along a warm path.

python benchmarks/speed/multitask.py [--data-dir DIR] [baseline] [joint] [path]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import count, product
from typing import Any

import numpy as np
import paper_method
import problems
import scorer
from capped import print_header, print_machine, print_row
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from mtml import LMNN, MultiTaskLMNN, MultiTaskLMNNCV
from mtml.selection.tuner import walk

#: The data, the share of its rows, and the PCA components.
PROBLEMS = (("isolet", 0.3, 100), ("usps", 0.3, 64))
DIVERGENCES = ("von_neumann", "frobenius")
BASELINE_WEIGHTS = ((10.0, 10.0), (1e4, 100.0))
STEP_RULES = ("adaptive", 1.05), ("adaptive", 1.2), ("falling", 0.3), ("falling", 1.0)
BASELINE_SETTINGS = [
    paper_method.Settings(steps, *rule, floor)
    for steps, rule, floor in product((1, 10), STEP_RULES, (1e-8, 1e-5))
]
WHOLE_RANGE = (1e-3, 1.0, 1e2, 1e4, 1e6)
#: Pairs of gamma and gamma0, at most a million apart.
GRID = [pair for pair in product(WHOLE_RANGE, repeat=2) if max(pair) / min(pair) <= 1e6]
NEAR = 1.01


def best_time(fit: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = fit()
        times.append(time.perf_counter() - started)
    return min(times), result


def timed_fit(rows: problems.Rows, repeats: int = 3, **options: Any) -> tuple[float, MultiTaskLMNN]:
    X = rows.with_task_column()
    return best_time(lambda: MultiTaskLMNN(task_column=0, **options).fit(X, rows.y), repeats)


def against_baseline(
    rows: problems.Rows, divergence: str, gamma: float, gamma0: float, patience: float
) -> list[str]:
    """Each side's time to 1% above the optimum. The baseline's tuning is not counted."""
    data = [(task.X, task.y) for task in rows.by_task()]
    model = {"divergence": divergence, "gamma": gamma, "gamma0": gamma0}
    certified, fitted = timed_fit(rows, **model)
    goal = NEAR * fitted.lower_bound_
    for rounds in count(1):
        ours, early = timed_fit(rows, max_iter=rounds, **model)
        if scorer.joint_objective(data, early.metrics_, **model) <= goal:
            break

    def run(settings: paper_method.Settings, seconds: float) -> paper_method.Outcome:
        return paper_method.solve(data, **model, settings=settings, goal=goal, seconds=seconds)

    # Successive halving: a third of the settings go on, for three times as long.
    candidates = BASELINE_SETTINGS[
        :: 1 if divergence == "von_neumann" else 2
    ]  # Only it has a floor.
    seconds = patience * ours / 27
    while len(candidates) > 1:
        outcomes = {settings: run(settings, seconds) for settings in candidates}
        ranked = sorted(
            candidates, key=lambda s: (max(outcomes[s].objective, goal), outcomes[s].seconds)
        )
        candidates, seconds = ranked[: -(-len(ranked) // 3)], 3 * seconds
    theirs = run(candidates[0], patience * ours)
    reached = scorer.joint_objective(data, theirs.metrics, **model)
    if reached <= goal:
        verdict = f"{theirs.seconds:.3g} s", f"{theirs.seconds / ours:.0f}x"
    else:
        above = reached / fitted.lower_bound_ - 1
        verdict = f"{above:.1%} above after {theirs.seconds:.0f} s", f"over {patience:.0f}x"
    return [f"{gamma:g}, {gamma0:g}", f"{ours:.3g} s", f"{certified:.3g} s", *verdict]


def against_single_tasks(rows: problems.Rows, divergence: str) -> list[str]:
    X = rows.with_task_column()
    alone, _ = best_time(lambda: LMNN(task_column=0).fit(X, rows.y))
    ratios, gaps = {}, []
    for gamma, gamma0 in GRID:
        seconds, model = timed_fit(rows, 1, divergence=divergence, gamma=gamma, gamma0=gamma0)
        ratios[f"{gamma:g}, {gamma0:g}"] = seconds / alone
        gaps.append(model.duality_gap_)
    worst, values = max(ratios, key=ratios.__getitem__), np.array(list(ratios.values()))
    return [
        f"{alone:.3g} s",
        f"{np.median(values):.1f}x",
        f"{ratios[worst]:.1f}x at {worst}",
        f"{np.sum(values <= 3)} of {len(values)}",
        f"{max(gaps):.1e}",
    ]


def along_paths(rows: problems.Rows, divergence: str) -> Iterator[list[str]]:
    """The grid of `MultiTaskLMNNCV`, and one in steps of 2 around its choice."""
    X = rows.with_task_column()
    tuned = MultiTaskLMNNCV(divergence=divergence, task_column=0, cv=2).fit(X, rows.y)
    steps = 2.0 ** np.arange(-2, 3)
    grids = {
        "default": [np.unique(tuned.cv_results_[name]) for name in ("gamma", "gamma0")],
        "fine": [tuned.gamma_ * steps, tuned.gamma0_ * steps],
    }

    def follow(path: np.ndarray, warm_start: bool) -> float:
        model = MultiTaskLMNN(divergence=divergence, task_column=0, warm_start=warm_start)
        fits = (model.set_params(gamma=g, gamma0=g0).fit(X, rows.y) for g, g0 in path)
        return best_time(lambda: list(fits), 1)[0]

    for name, grid in grids.items():
        gammas, gamma0s = (sorted(values, reverse=True) for values in grid)
        steps = walk({"gamma": gammas, "gamma0": gamma0s})
        path = np.array([(gammas[at["gamma"]], gamma0s[at["gamma0"]]) for at in steps])
        cold, warm = (follow(path, warm_start) for warm_start in (False, True))
        yield [name, f"{cold:.3g} s", f"{warm:.3g} s", f"{warm / cold:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["baseline", "joint", "path"])
    parser.add_argument("--data-dir")
    parser.add_argument("--patience", type=float, default=60, help="the baseline's cap, as a ratio")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    threadpool_limits(1)
    cases = []
    for name, share, components in PROBLEMS:
        rows = problems.multi_task(name, args.data_dir, share, components)
        title = f"{name}, {len(rows.X):,} x {components}"
        cases += [(title, divergence, rows) for divergence in DIVERGENCES]
    timed_fit(cases[0][2], 1, max_iter=2)  # Loads the compiled kernels.
    print_machine()
    first = "Data", "Divergence"
    if "baseline" in args.parts:
        columns = "gamma, gamma0", "mtml", "mtml, certified", "The paper's solver", "Ratio"
        print_header("Time to 1% above the optimum", *first, *columns)
        for (title, divergence, rows), weights in product(cases, BASELINE_WEIGHTS):
            print_row(
                [title, divergence, *against_baseline(rows, divergence, *weights, args.patience)]
            )
    if "joint" in args.parts:
        columns = "Single-task fits", "Median", "Worst", "Within 3x", "Largest gap"
        print_header("A joint fit against the single-task fits", *first, *columns)
        for title, divergence, rows in cases:
            print_row([title, divergence, *against_single_tasks(rows, divergence)])
    if "path" in args.parts:
        columns = "Grid", "25 cold fits", "Warm path", "Ratio"
        print_header("A path over gamma and gamma0", *first, *columns)
        for title, divergence, rows in cases:
            for figures in along_paths(rows, divergence):
                print_row([title, divergence, *figures])


if __name__ == "__main__":
    main()
