"""Time one row's prediction beside a logistic regression's, and a whole table's.

    python benchmarks/one_row.py MODEL.zarr TABLE

The model is one that `mtml fit` wrote for this Parquet table of numbers. The contenders take turns,
and each keeps its best CPU time, so that other work on the machine affects them alike.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import pandas as pd
from sklearn.linear_model import LogisticRegression

from mtml_storage import load_model

TURNS, CALLS = 15, 10


def best_seconds(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(TURNS):
        for name, call in contenders.items():
            started = time.process_time()
            for _ in range(CALLS):
                call()
            best[name] = min(best[name], (time.process_time() - started) / CALLS)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("table")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # of missing values, and of the peer's few iterations

    model, table = load_model(args.model), pd.read_parquet(args.table)
    schema = model.schema
    features, tasks = table[[column.name for column in schema.columns]], table[schema.task]
    prepared = model.prepare(features.to_numpy(), tasks.to_numpy(object))
    peer = LogisticRegression(max_iter=5).fit(prepared[:, :-1], table[schema.label])

    at = len(table) // 2
    row, frame = prepared[[at]], table.drop(columns=schema.label).iloc[[at]]
    numbers, array, task = row[:, :-1].copy(), features.to_numpy()[[at]], tasks.iloc[at]
    seconds = best_seconds(
        {
            "logistic regression, array": lambda: peer.predict_proba(numbers),
            "estimator, array": lambda: model.estimator.predict_proba(row),
            "loaded model, array": lambda: model.predict_proba(array, task=task),
            "loaded model, DataFrame": lambda: model.predict_proba(frame),
        }
    )
    for name, own in seconds.items():
        print(f"{name:28}{1e3 * own:7.2f} ms{own / seconds['logistic regression, array']:7.1f} x")
    started = time.process_time()
    model.estimator.predict_proba(prepared)
    print(f"{f'estimator, {len(table):,} rows':28}{1e3 * (time.process_time() - started):7.2f} ms")


if __name__ == "__main__":
    main()
