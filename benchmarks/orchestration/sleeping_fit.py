"""A stand-in for a fit: it sleeps for `tol` seconds, and returns a result of a real one's size."""

import time
from typing import Any

import numpy as np

from mtml.experiments.evaluation import HISTORY_POINTS, SCALARS, Outcome, per_task_names


class Trial:
    def __init__(self, dataset: Any, protocol: Any, *split: Any) -> None:
        self._names = per_task_names(protocol)
        self._tasks = len(dataset.tasks)
        self._random = np.random.default_rng()

    def evaluate(self, method: str, parameters: dict[str, Any]) -> Outcome:
        time.sleep(parameters["tol"])
        gaps = self._random.random(HISTORY_POINTS).round(5).tolist()
        return Outcome(
            {name: self._random.random(self._tasks) for name in self._names},
            {name: self._random.random() for name in SCALARS},
            {"history": {"round": list(range(HISTORY_POINTS)), "gap": gaps}},
        )
