"""Pins a release: `python write_pins.py OUT.tar.xz`, with that release installed.

This is the script that wrote format-2.tar.xz under commit b8a747e, so it imports that commit's
names. An archive is never written again. For the next release, bring the script up to date.
"""

import json
import sys
import tarfile
import tempfile
import warnings
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import cases
import numpy as np
from cases import FEATURES, NEW_SITE, QUERIES, TRAINING, columns
from sklearn.pipeline import make_pipeline

import mtml
from mtml.experiments.evaluation import Trial
from mtml_flows.cli import main
from mtml_storage import load_model, open_run, read_run, save_model
from mtml_storage.models import metric_only

TASKS = {"task_column": "site"}
ESTIMATORS = {
    "default": mtml.MultiTaskClassifier(unknown_task="common", **TASKS),
    "default_balanced": mtml.MultiTaskClassifier(class_weight="balanced", **TASKS),
    "default_one_task": mtml.MultiTaskClassifier(),
    "von_neumann": mtml.MultiTaskLMNN(**TASKS),
    "prototypes": mtml.MultiTaskLMNN(gamma=10, rule="prototypes", **TASKS),
    "kernel_ridge": mtml.MultiTaskLMNN(gamma=10, rule="kernel_ridge", **TASKS),
    "tuned": mtml.MultiTaskLMNNCV(scoring="accuracy", **TASKS),
    "additive": mtml.AdditiveLMNN(**TASKS),
    "pairs": mtml.ConstrainedMetric(**TASKS),
    "search": mtml.SearchMetric(**TASKS),
    "rca": mtml.RCA(**TASKS),
    "lfda": mtml.LFDA(**TASKS),
    "spline": mtml.TMLNN(n_anchors=10, **TASKS),
    "preprocessor": mtml.Preprocessor(center_tasks=True, pca=3, **TASKS),
    "pipeline": make_pipeline(mtml.Preprocessor(**TASKS), mtml.MultiTaskClassifier(task_column=-1)),
}
METHODS = (
    *("euclidean", "single_task", "unique_task", "whitened_pooled", "task_relationship"),
    *("common_subspace", "logistic", "lda_pooled", "mmc", "itml", "nca", "rbf_svm", "forest"),
)
TABLE_MODELS = {
    "default": [],
    "prepared": ["--center-tasks", "--pca", "3"],
    "voters": ["--gamma", "10", "--gamma0", "3", "--pooled", "--n-votes", "3"],
    "search": ["--goal", "search"],
    **{name: ["--method", name] for name in METHODS},
    "plml": ["--method", "plml", "--param", "n_anchors=3"],
    "gb_lmnn": ["--method", "gb_lmnn", "--param", "n_estimators=3", "--param", "max_depth=2"],
    "tml_svm": ["--method", "tml_svm", "--param", "n_anchors=8", "--param", "C2=1"],
}
DATA = '[data]\ntable = "training.csv"\nlabel = "kind"\ntask = "site"\ngroup = "patient"\n'
SWEEPS = {
    "kept": f'methods = ["euclidean", "lda", "logistic"]\nratios = [0.5]\nrepeats = 3\n{DATA}'
    '[protocol]\nkeep_predictions = true\nscores = ["neg_log_loss"]\n',
    "grid": f'methods = ["von_neumann"]\nratios = [0.5]\nrepeats = 2\n{DATA}'
    "[grid]\ngamma = [1, 100]\ngamma0 = [1, 100]\n",
    "untuned": f'methods = ["auto", "von_neumann"]\nratios = [0.5]\nrepeats = 3\n{DATA}',
}


def run(*words):
    assert main(list(words)) == 0, words


def pin(model, path, rows):
    save_model(model, path)
    return {"outputs": cases.outputs(load_model(path), rows)}


def pin_estimators():
    pins, labels = {}, TRAINING["kind"].to_numpy(str)
    for name, model in ESTIMATORS.items():
        model.fit(columns(model, TRAINING), labels)
        pins[name] = pin(model, f"estimators/{name}.zarr", columns(model, QUERIES))

    default, new = ESTIMATORS["default"], NEW_SITE[["site", *FEATURES]]
    pins["default"]["unknown_task"] = cases.outputs(default, new)
    pins["export"] = pin(metric_only(default), "estimators/export.zarr", columns(default, QUERIES))
    default.add_task(new, NEW_SITE["kind"].replace("cedar", "alder"))
    pins["grown"] = pin(default, "estimators/grown.zarr", new)

    search, rows = ESTIMATORS["search"], columns(default, QUERIES)
    search.calibrate_threshold(cases.pairs(rows), cases.SAME)
    pins["threshold"] = pin(search, "estimators/threshold.zarr", rows)
    pins["threshold"]["pairs"] = search.predict_pairs(cases.pairs(rows)).tolist()

    X, y = cases.wide(0)
    low_rank = mtml.MultiTaskLMNN(task_column=0, gamma=10, gamma0=10).fit(X, y)
    assert type(low_rank.metric_set_).__name__ == "LowRankMetrics"
    for name, model in {
        "wide_low_rank": low_rank,
        "wide_default": mtml.MultiTaskClassifier(task_column=0).fit(X, y + 2 * X[:, 0]),
    }.items():
        pins[name] = pin(model, f"estimators/{name}.zarr", cases.wide(1)[0][::8])
        for whole_matrices in ("metrics_", "common_metric_"):
            del pins[name]["outputs"][whole_matrices]
    return pins


def pin_table_models():
    for name, flags in TABLE_MODELS.items():
        run("fit", "training.csv", *cases.LEARNING, *flags, "--out", f"tables/{name}.zarr")
    run("export", "tables/default.zarr", "--out", "tables/export.zarr")
    run("add-task", "tables/default.zarr", "new_site.csv", "--out", "tables/grown.zarr")
    run("add-task", "tables/export.zarr", "new_site.csv", "--out", "tables/export_grown.zarr")
    run("pack", "tables/default.zarr", "--out", "model.zip")
    search = load_model("tables/search.zarr")
    search.calibrate_threshold(cases.pairs(QUERIES), cases.SAME)
    save_model(search, "tables/threshold.zarr")
    pins = {
        path.stem: {
            "outputs": cases.outputs(
                load_model(path), NEW_SITE if "grown" in path.stem else QUERIES
            )
        }
        for path in sorted(Path("tables").iterdir())
    }
    pins["threshold"]["pairs"] = search.predict_pairs(cases.pairs(QUERIES)).tolist()
    return pins


def interrupted(count, *words):
    """Run a command until Ctrl-C comes, after `count` cells."""
    evaluate, calls = Trial.evaluate, iter(range(count))

    def until_stopped(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    with mock.patch.object(Trial, "evaluate", until_stopped), suppress(KeyboardInterrupt):
        main(list(words))


def pin_runs():
    pins = {}
    for name, text in SWEEPS.items():
        Path(f"{name}.toml").write_text(text)
        words = ["sweep", f"{name}.toml", "--workers", "0"]
        run(*words, "--out", f"{name}.zarr")
        interrupted(4, *words, "--out", f"{name}-half.zarr")
        pins[name] = {"command": words, "error": open_run(f"{name}.zarr").error.values.tolist()}
    kept = read_run("kept.zarr").predictions(method="lda")
    pins["kept"]["predictions"] = {name: np.asarray(kept[name]).tolist() for name in kept}
    run("pack", "kept.zarr", "--out", "run.zip")
    return pins


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for name, frame in {"training": TRAINING, "queries": QUERIES, "new_site": NEW_SITE}.items():
            frame.to_csv(f"{name}.csv", index=False)
        pins = {"estimators": pin_estimators(), "tables": pin_table_models(), "runs": pin_runs()}
        Path("pins.json").write_text(json.dumps(pins))
        with tarfile.open(out, "x:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
