"""One contender's fit, in a process of its own. It runs in the peers' environment too.

python contenders.py NAME OPTIONS.json ROWS.npz RESULT.npz SECONDS BYTES
"""

import json
import resource
import signal
import sys
import tempfile
import time
import timeit
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

NEIGHBORS, MU = 3, 0.5
# A short fit is repeated, and its best time counts.
REPEAT_SECONDS, MOST_REPEATS = 5, 5

#: Values, or functions that give them once the clock has stopped.
Result = dict[str, Any]


def mtml(X: np.ndarray, y: np.ndarray, estimator: str = "LMNN", **options: Any) -> Result:
    import mtml

    model = getattr(mtml, estimator)(n_neighbors=NEIGHBORS, mu=MU, **options).fit(X, y)
    proof = {"bound": model.lower_bound_, "gap": model.duality_gap_, "rounds": model.n_iter_}
    return proof if "task_column" in options else proof | {"map": model.components_}


def held_out(X: np.ndarray, y: np.ndarray, training: int) -> Result:
    """`MultiTaskLMNNCV` on the first rows, and its error on the others."""
    from mtml import MultiTaskLMNNCV

    model = MultiTaskLMNNCV(task_column=0).fit(X[:training], y[:training])
    return {"error": lambda: 1 - model.score(X[training:], y[training:])}


def stored(X: np.ndarray, y: np.ndarray, **options: Any) -> Result:
    """A joint fit, the size of its store, and the time to predict the rows of one task."""
    from mtml import MultiTaskLMNN

    model = MultiTaskLMNN(task_column=0, **options).fit(X, y)

    def disk() -> int:
        from mtml_storage import save_model

        with tempfile.TemporaryDirectory() as folder:
            save_model(model, Path(folder, "model.zarr"))
            return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())

    def predicting() -> float:
        own = X[X[:, 0] == X[0, 0]]
        return min(timeit.repeat(lambda: model.predict(own), number=1, repeat=20))

    return {"gap": model.duality_gap_, "disk": disk, "predicting": predicting}


def metric_learn(X: np.ndarray, y: np.ndarray) -> Result:
    from metric_learn import LMNN

    # Its `regularization` weighs the pull term.
    model = LMNN(n_neighbors=NEIGHBORS, regularization=1 - MU, random_state=0)
    return {"map": model.fit(X, y).components_}


def pylmnn(X: np.ndarray, y: np.ndarray) -> Result:
    # The package imports GPyOpt for a search that a fit does not use.
    sys.modules.setdefault("pylmnn.bayesopt", types.SimpleNamespace(find_hyperparams=None))
    from pylmnn import LargeMarginNearestNeighbor

    model = LargeMarginNearestNeighbor(NEIGHBORS, weight_push_loss=MU, random_state=0)
    return {"map": model.fit(X, y).components_}


def mlpack(X: np.ndarray, y: np.ndarray, **options: Any) -> Result:
    from mlpack import lmnn

    settings = {"k": NEIGHBORS, "regularization": MU, "seed": 1, "copy_all_inputs": True}
    # The binding hands back the transpose of the map.
    return {"map": lmnn(input_=X, labels=y, **settings, **options)["output"].T}


def peak_bytes() -> int:
    """Unlike `ru_maxrss`, this does not inherit the parent's peak."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])


def timed(fit: Callable[..., Result], X: np.ndarray, y: np.ndarray, settings: Any) -> Result:
    """A profile finds the fit under this name."""
    return fit(X, y, **settings)


def main(name: str, options: str, rows: str, out: str, seconds: str, memory: str) -> None:
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (int(memory), int(memory)))
    fit, settings, data = globals()[name], json.loads(options), np.load(rows)
    X, y = data["X"], data["y"]
    # Imports and the loading of compiled code are no part of a fit's time.
    few = np.concatenate([np.flatnonzero(y == label)[:5] for label in np.unique(y)[:2]])
    fit(X[few, :4], y[few], **settings)
    times: list[tuple[float, float]] = []
    while len(times) < MOST_REPEATS and sum(wall for wall, _ in times) < REPEAT_SECONDS:
        signal.setitimer(
            signal.ITIMER_PROF, float(seconds)
        )  # Unhandled, it ends compiled code too.
        started = time.perf_counter(), time.process_time()
        result = timed(fit, X, y, settings)
        times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
        signal.setitimer(signal.ITIMER_PROF, 0)
        if len(times) == 1:
            peak = peak_bytes()
    wall, cpu = np.min(times, axis=0)
    figures = {name: value() if callable(value) else value for name, value in result.items()}
    np.savez(out, seconds=wall, cpu=cpu, peak=peak, **figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
