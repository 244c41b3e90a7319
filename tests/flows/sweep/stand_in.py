"""A stand-in for the fits, and helpers for tests that are about everything around them.

Its result depends on every cell before it in the chain, so a warm start in another order shows.
"""

import hashlib
import os
import sys
from pathlib import Path
from time import sleep

import numpy as np

from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import SCALARS, Outcome, per_task_names
from mtml.solver.context import current
from mtml_flows.experiment import Experiment
from mtml_flows.sweep.flow import Sweep

RAISES, HANGS, EATS_MEMORY, CRASHES, LONG = 13, 17, 19, 23, 29  # Values of gamma.
ROUNDS = 40
LOG = "STAND_IN_LOG"
CURED = "STAND_IN_CURED"


class Trial:
    def __init__(self, dataset, protocol, ratio, repeat, split, set_aside):
        self.tasks, self.names = len(dataset.tasks), per_task_names(protocol)
        self.state = split.train.tobytes()

    def evaluate(self, method, parameters):
        log(method, parameters.get("gamma"))
        if parameters.get("gamma") == LONG:
            fit_in_rounds()
        if CURED not in os.environ:
            misbehave(parameters.get("gamma"))
        sleep(parameters.get("tol", 0))
        self.state = hashlib.sha256(self.state + repr((method, parameters)).encode()).digest()
        values = np.random.default_rng(list(self.state)).random(self.tasks)
        scalars = dict.fromkeys(SCALARS, values[0])
        return Outcome(dict.fromkeys(self.names, values), scalars, {"chosen": parameters})


def log(*words):
    if path := os.environ.get(LOG):
        with Path(path).open("a") as file:
            print(os.getpid(), *words, file=file)


def fit_in_rounds():
    checkpoint = current().checkpoint
    snapshot = checkpoint.load("long") or {"round": 0}
    for number in range(int(snapshot["round"]), ROUNDS):
        log("round", number)
        sleep(0.2)
        if checkpoint.due():
            checkpoint.save("long", {"round": np.array(number + 1)})


def misbehave(gamma):
    if gamma == RAISES:
        raise ArithmeticError("unlucky")
    if gamma == HANGS:
        sleep(3600)
    if gamma == EATS_MEMORY:
        eaten = np.ones(700_000_000 // 8)
        sleep(3600 * eaten[0])
    if gamma == CRASHES:
        os.abort()


class StandInSweep(Sweep):
    trial = "stand_in:Trial"


def blobs(seed=0, name="blobs", tasks=("north", "south")):
    rng = np.random.default_rng(seed)
    labels = np.tile(np.arange(3), 20 * len(tasks))
    rows = rng.normal(size=(len(labels), 4)) + labels[:, None] * [1.5, 0, -1, 0]
    return Dataset(name, rows, labels, np.repeat(tasks, 60))


def experiment(**keys):
    return Experiment(**{"methods": ["von_neumann"], "ratios": [0.3], "repeats": 2, **keys})


def sweep(out, *, datasets=None, workers=0, scheduler=None, retry_failed=False, shard=None, **keys):
    stand_in = StandInSweep(experiment(**keys), datasets or [blobs()], shard=shard)
    workers = None if scheduler else workers
    return stand_in.run(out, workers=workers, scheduler=scheduler, retry_failed=retry_failed)


if __name__ == "__main__":
    from mtml_flows.cli import main

    Sweep.trial = StandInSweep.trial
    sys.exit(main())
