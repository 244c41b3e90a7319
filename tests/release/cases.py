"""The fits and runs that pin a release, and how their outputs are read.

`write_pins.py` runs this with the released code, and the tests run it with today's.
"""

import argparse
import inspect
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.baselines.linear import TaskLDA, TaskLogisticRegression
from mtml.baselines.nca import NCA
from mtml.baselines.neighbors import EuclideanNeighbors, UniqueTaskLMNN, WhitenedNeighbors
from mtml.baselines.svm import LibSVC
from mtml.divergences import Frobenius, VonNeumann
from mtml_flows import cli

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


def estimators():
    tasks = {"task_column": "site"}
    small_grid = {"gammas": [1, 100], "gamma0s": [1, 100], **tasks}
    scale = ColumnTransformer([("scale", StandardScaler(), FEATURES)], remainder="passthrough")
    return {
        "lmnn": mtml.LMNN(n_components=2),
        "lmnn_tasks": mtml.LMNN(n_votes=3, **tasks),
        "von_neumann": mtml.MultiTaskLMNN(divergence=VonNeumann(), gamma=30, **tasks),
        "frobenius": mtml.MultiTaskLMNN(divergence=Frobenius(), prior="within_class", **tasks),
        "cut": mtml.MultiTaskLMNN(n_components=2, pooled=True, n_refreshes=1, **tasks),
        "tuned": mtml.MultiTaskLMNNCV(**tasks),
        "tuned_additive": mtml.MultiTaskLMNNCV(divergence="additive", **small_grid),
        "tuned_by_scorer": mtml.MultiTaskLMNNCV(
            cv=mtml.TaskStratifiedKFold(2, **tasks), scoring="f1_macro", **small_grid
        ),
        "additive": mtml.AdditiveLMNN(gamma=10, **tasks),
        "pairs": mtml.ConstrainedMetric(gamma=10, **tasks),
        "relationship": mtml.TaskRelationshipMetric(**tasks),
        "subspace": mtml.CommonSubspaceLMNN(rank=2, **tasks),
        "spline": mtml.TMLNN(n_anchors=10, **tasks),
        "spline_printed": mtml.TMLNN(loss="printed", n_anchors=10),
        "kernel": mtml.KernelLMNN(n_kernel_components=6, **tasks),
        "spline_svm": mtml.TMLSVC(n_anchors=10),
        "kernel_spline_svm": mtml.TMLSVC(n_anchors=10, kernel="rbf"),
        "spline_features": mtml.ThinPlateSpline(n_anchors=8, **tasks),
        "kernel_features": mtml.KernelFeatures(n_components=3, **tasks),
        "preprocessor": mtml.Preprocessor(center_tasks=True, pca=3, **tasks),
        "itml": mtml.ITML(),
        "mmc": mtml.MMC(),
        "plml": mtml.PLML(n_anchors=3),
        "boosted": mtml.GBLMNN(n_estimators=3, max_depth=2),
        "nca": NCA(max_iter=5),
        "svm": LibSVC(),
        "euclidean": EuclideanNeighbors(**tasks),
        "whitened": WhitenedNeighbors(**tasks),
        "unique": UniqueTaskLMNN(**tasks),
        "logistic": TaskLogisticRegression(**tasks),
        "lda": TaskLDA(per_task=False, **tasks),
        "pipeline_tasks": make_pipeline(scale, mtml.MultiTaskLMNN(task_column=-1)),
        "pipeline": make_pipeline(mtml.Preprocessor(), PCA(3), mtml.LMNN()),
    }


def columns(model, frame):
    last = model[-1] if hasattr(model, "steps") else model
    has_tasks = getattr(last, "task_column", None) is not None
    return frame[["site", *FEATURES] if has_tasks else FEATURES]


def fit(model):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(columns(model, TRAINING), TRAINING["kind"].to_numpy(str))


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


def members(model):
    """The public methods and fitted attributes that a model really has."""
    with warnings.catch_warnings(action="ignore"):
        return [name for name in dir(model) if name[0] != "_" and hasattr(model, name)]


LEARNING = ["--label", "kind", "--task", "site", "--group", "patient"]
TABLE_MODELS = {
    "default": [],
    "prepared": ["--gamma", "10", "--gamma0", "3", "--center-tasks", "--pca", "3"],
    "voters": ["--gamma", "10", "--gamma0", "3", "--pooled", "--n-votes", "3"],
    **{
        name: ["--method", name]
        for name in (
            *("euclidean", "single_task", "unique_task", "mtlmnn", "frobenius", "pairs"),
            *("von_neumann_extended", "task_relationship", "common_subspace", "whitened_pooled"),
            *("logistic", "lda_pooled", "mmc", "itml", "nca", "tml_nn_printed", "rbf_svm"),
        )
    },
    "spline": ["--method", "spline_von_neumann", "--gamma", "100", "--param", "n_anchors=10"],
    "kernel": ["--method", "kernel_von_neumann", "--param", "n_kernel_components=5"],
    "plml": ["--method", "plml", "--param", "n_anchors=3"],
    "gb_lmnn": ["--method", "gb_lmnn", "--param", "n_estimators=3", "--param", "max_depth=2"],
    "tml_svm": ["--method", "tml_svm", "--param", "n_anchors=8", "--param", "C2=1"],
}

_DATA = '[data]\ntable = "training.csv"\nlabel = "kind"\ntask = "site"\ngroup = "patient"\n'
SWEEPS = {
    "grid": 'methods = ["euclidean", "von_neumann", "von_neumann_pooled", "mtlmnn"]\n'
    f"ratios = [0.5]\nrepeats = 2\n{_DATA}[grid]\ngamma = [1, 100]\ngamma0 = [1, 100]\n",
    "folds": 'methods = ["single_task", "von_neumann", "von_neumann_pooled", "logistic"]\n'
    f'{_DATA}[protocol]\nfolds = 3\ntuning = "cv"\ntuning_folds = 2\nquick = true\n'
    'tune_loss = true\nscoring = "balanced_accuracy"\n',
    "holdout": 'methods = ["frobenius", "lda", "rbf_svm"]\nratios = [0.4]\nrepeats = 2\n'
    f'{_DATA}[protocol]\ntest_share = 0.3\ntuning = "holdout"\ntuning_folds = 2\nquick = true\n',
}

DOCUMENTED = {
    "mtml": [*mtml.__all__],
    "mtml.divergences": ["Divergence", "Frobenius", "VonNeumann"],
    "mtml.experiments.dataset": ["Dataset"],
    "mtml.geometry": [*import_module("mtml.geometry").__all__],
    "mtml.transfer": ["transfer_metric"],
    "mtml_flows.cli": ["main"],
    "mtml_flows.experiment": ["Experiment", "load_experiment"],
    "mtml_flows.fit": ["fit_on_cluster"],
    "mtml_flows.report": ["summary_text", "write_report"],
    "mtml_flows.scheduled": ["scheduled_benchmark"],
    "mtml_flows.sweep": ["Summary", "run_experiment"],
    "mtml_storage": ["load_model", "open_run", "read_run", "read_table", "save_model"],
    "mtml_storage.datasets": ["credit", "dataset_names", "load_dataset"],
    "mtml_storage.models": [*import_module("mtml_storage.models").__all__],
    "mtml_storage.tables": ["ReadOptions", "TableData", "read_table"],
}


def signature(thing):
    """Each parameter as [name, kind, default]; a default that is an object counts as "object"."""
    try:
        parameters = inspect.signature(getattr(thing, "fn", thing)).parameters.values()
    except ValueError:  # An exception class.
        return []
    plain = bool | int | float | str | None
    return [
        [p.name, p.kind.name, repr(p.default) if isinstance(p.default, plain) else "object"]
        if p.default is not p.empty
        else [p.name, p.kind.name, "required"]
        for p in parameters
    ]


def flags(command):
    """Each flag, with its choices."""
    parser = argparse.ArgumentParser()
    import_module(f"{cli.__name__}.{command.replace('-', '_')}").add_arguments(parser)
    return {
        name: sorted(action.choices or ())
        for action in parser._actions
        for name in action.option_strings or [action.dest]
    }


def write_inputs(folder: Path):
    for name, frame in {"training": TRAINING, "queries": QUERIES, "new_site": NEW_SITE}.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    for name, text in SWEEPS.items():
        (folder / f"{name}.toml").write_text(text)
