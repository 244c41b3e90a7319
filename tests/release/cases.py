"""The rows on which a release is pinned, and how a model's answers are read.

`write_pins.py` runs this with the released code, and the tests run it with today's.
"""

import numpy as np
import pandas as pd

import mtml

SITES = ("east", "north", "south")
FEATURES = ["a", "b", "c", "d"]


def table(seed, sites=SITES, rows=18):
    """Three overlapping classes at each site, and two rows of each patient."""
    rng = np.random.default_rng(seed)
    count = len(sites) * rows
    label = np.arange(count) // 2 % 3
    values = rng.normal(size=(count, 4)) * [1, 1, 2, 3] + 1.6 * np.eye(4)[label]
    frame = pd.DataFrame(values.round(3), columns=FEATURES)
    frame.insert(0, "site", np.repeat(sites, rows))
    frame["patient"] = [f"p{seed}-{row // 2}" for row in range(count)]
    frame["kind"] = np.array(["ash", "birch", "cedar"])[label]
    return frame


TRAINING, QUERIES, NEW_SITE = table(0), table(1, rows=6), table(2, ["west"], rows=12)
LEARNING = ["--label", "kind", "--task", "site", "--group", "patient"]
LEFT, RIGHT = np.triu_indices(len(QUERIES), 1)
SAME = QUERIES["kind"].to_numpy(str)[LEFT] == QUERIES["kind"].to_numpy(str)[RIGHT]


def pairs(frame):
    return frame.iloc[LEFT], frame.iloc[RIGHT]


def wide(seed, tasks=12, rows=6, width=70):
    """Tasks with far fewer rows than columns, and the task in column 0."""
    rng, task = np.random.default_rng(seed), np.repeat(range(tasks), rows)
    label = np.arange(tasks * rows) % 2
    return np.c_[task, (rng.normal(size=(len(task), width)) + label[:, None] / 2).round(2)], label


def columns(model, frame):
    last = model[-1] if hasattr(model, "steps") else model
    has_tasks = getattr(last, "task_column", None) is not None
    return frame[["site", *FEATURES] if has_tasks else FEATURES]


def outputs(model, X):
    """What a model answers, and its numeric fitted attributes, as lists."""
    found = {}
    for name in ("predict", "predict_proba", "decision_function", "transform", "kneighbors"):
        try:
            found[name] = getattr(model, name)(X)
        except (AttributeError, mtml.InputError):
            continue
    for name in ("metrics_", "common_metric_", "objective_", "duality_gap_", "gamma_", "gamma0_"):
        if hasattr(model, name):
            found[name] = getattr(model, name)
    return {name: np.asarray(value).tolist() for name, value in found.items()}
