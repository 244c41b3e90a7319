"""How often `mtml compare --slowdown 2` raises a false alarm, and how often it misses a true one.

Each night runs in a new process, and is compared with every other. In a slow night, the method
`planted` fits and predicts three times. Run it while the machine has other work to do.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from mtml_flows.sweep.compare import compare_runs
from mtml_storage import read_run

FACTOR = 2
EXPERIMENT = """
methods = ["euclidean", "lda", "logistic", "single_task", "von_neumann", "von_neumann_pooled"]
ratios = [0.05]
repeats = 2
data.name = "digits"
protocol.pca = 10
parameters = { gamma = 1000, gamma0 = 50 }
estimators.planted = { class = "planted:Forest", parameters = { n_estimators = 10 } }
"""
PLANTED = """
import os
from sklearn.ensemble import RandomForestClassifier

class Forest(RandomForestClassifier):
    def fit(self, X, y):
        for _ in range(int(os.environ["TIMES"])):
            super().fit(X, y)
        return self

    def predict(self, X):
        for _ in range(int(os.environ["TIMES"])):
            predicted = super().predict(X)
        return predicted
"""


def run_night(store: Path, times: int) -> Path:
    command = ["sweep", store.with_name("night.toml"), "--out", store, "--workers", "0"]
    environment = os.environ | {"TIMES": str(times)}
    subprocess.run(
        [sys.executable, "-m", "mtml_flows", *command],
        env=environment,
        check=True,
        capture_output=True,
    )
    return store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=20, help="unchanged ones")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        (folder / "night.toml").write_text(EXPERIMENT)
        (folder / "planted.py").write_text(PLANTED)
        unchanged, slow, loads = [], [], []
        for night in range(args.nights):
            unchanged.append(run_night(folder / f"{night:02}.zarr", times=1))
            loads.append(os.getloadavg()[0])
            if night % 4 == 3:
                slow.append(run_night(folder / f"{night:02}-slow.zarr", times=3))
        print(f"Load average: {min(loads):.1f} to {max(loads):.1f}")
        report(unchanged, slow)


def report(unchanged: list[Path], slow: list[Path]) -> None:
    references = [read_run(night).cells().reference_seconds.median() for night in unchanged]
    print(f"The fixed work: {1e3 * np.min(references):.1f} to {1e3 * np.max(references):.1f} ms")
    alarms, largest = [], 1.0
    for pair in itertools.permutations(unchanged, 2):
        comparison = compare_runs(*pair)
        alarms.append(bool(comparison.regressions(None, FACTOR)))
        largest = max([largest, *(m.slowdown for m in comparison.methods if m.is_slower(1))])
    print(
        f"Unchanged: {sum(alarms)} alarms in {len(alarms)} pairs; the largest factor {largest:.2f}"
    )
    planted = [
        method
        for pair in itertools.product(unchanged, slow)
        for method in compare_runs(*pair).methods
        if method.method == "planted"
    ]
    factors = [method.slowdown for method in planted]
    caught = sum(method.is_slower(FACTOR) for method in planted)
    print(
        f"Planted: {caught} of {len(planted)} caught, at {min(factors):.2f} to {max(factors):.2f}"
    )


if __name__ == "__main__":
    main()
