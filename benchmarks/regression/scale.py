"""Time and peak memory of one fit on made-up rows of 50 columns, with 500 rows in each task.

python benchmarks/regression/scale.py 100000
"""

import resource
import sys
import time

import numpy as np

from mtml import MultiTaskRegressor

COLUMNS, ROWS_PER_TASK, NOISE, TEST_ROWS = 50, 500, 0.5, 4000


def main(n_rows: int) -> None:
    rng, n_tasks = np.random.default_rng(0), n_rows // ROWS_PER_TASK
    rows, tasks = rng.normal(size=(n_rows + TEST_ROWS, COLUMNS)), np.arange(n_rows + TEST_ROWS)
    tasks %= n_tasks
    intercepts, slopes = rng.normal(size=(2, n_tasks))
    y = 2 * np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2] + slopes[tasks] * rows[:, 3] / 2
    y += intercepts[tasks] + NOISE * rng.normal(size=len(y))
    X = np.column_stack([tasks, rows])

    started = time.process_time()
    model = MultiTaskRegressor(task_column=0).fit(X[:n_rows], y[:n_rows])
    seconds = time.process_time() - started
    error = np.sqrt(np.mean((model.predict(X[n_rows:]) - y[n_rows:]) ** 2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n_rows:,} rows: {seconds:.0f} CPU s, {peak:.2f} GiB, RMSE {error:.3f} (noise {NOISE})")


if __name__ == "__main__":
    main(int(sys.argv[1]))
