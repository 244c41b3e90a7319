"""Pins a release: `python write_pins.py OUT.tar.xz`, with that release installed.

format-1.tar.xz was written by commit 3f5fba5, and is never written again.
"""

import json
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

import cases

from mtml.experiments.evaluation import Trial
from mtml.experiments.methods import method_names
from mtml_flows import experiment
from mtml_flows.cli import COMMANDS, main
from mtml_storage import load_model, open_run, save_model
from mtml_storage.models import metric_only


def run(*words):
    assert main(list(words)) == 0, words


def pin_estimators():
    pins = {}
    for name, model in cases.estimators().items():
        save_model(cases.fit(model), f"estimators/{name}.zarr")
        last = model[-1] if hasattr(model, "steps") else model
        pins[name] = {
            "outputs": cases.outputs(model, cases.columns(model, cases.QUERIES)),
            "members": cases.members(last),
            "signatures": {
                member: cases.signature(getattr(type(last), member))
                for member in ("__init__", "fit", "kneighbors", "pair_distance", "add_task")
                if hasattr(last, member)
            },
        }
        if hasattr(model, "add_task") and model.task_column is not None:
            labels = [cases.NEW_SITE["kind"]] * hasattr(model, "predict")
            model.add_task(cases.columns(model, cases.NEW_SITE), *labels)
            pins[name]["grown"] = cases.outputs(model, cases.columns(model, cases.NEW_SITE))
    save_model(metric_only(load_model("estimators/tuned.zarr")), "estimators/export.zarr")
    return pins


def pin_table_models():
    for name, flags in cases.TABLE_MODELS.items():
        run("fit", "training.csv", *cases.LEARNING, *flags, "--out", f"tables/{name}.zarr")
    run("export", "tables/default.zarr", "--out", "tables/export.zarr")
    run("add-task", "tables/default.zarr", "new_site.csv", "--out", "tables/grown.zarr")
    run("add-task", "tables/export.zarr", "new_site.csv", "--out", "tables/export_grown.zarr")
    models = {path.stem: load_model(path) for path in sorted(Path("tables").iterdir())}
    return {
        name: {
            "outputs": cases.outputs(model, cases.NEW_SITE if "grown" in name else cases.QUERIES),
            "members": cases.members(model),
        }
        for name, model in models.items()
    }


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
    commands = {name: ["sweep", f"{name}.toml", "--workers", "0"] for name in cases.SWEEPS}
    commands["evaluate"] = ["evaluate", "training.csv", *cases.LEARNING, "--folds", "3"]
    commands["evaluate"] += ["--repeats", "1"]
    for name, words in commands.items():
        run(*words, "--out", f"{name}.zarr")
        interrupted(4 if name == "holdout" else 7, *words, "--out", f"{name}-half.zarr")
    Path("evaluate.html").unlink()
    return {
        name: {"command": words, "error": open_run(f"{name}.zarr").error.values.tolist()}
        for name, words in commands.items()
    }


def pin_surface():
    sections = {name: list(keys) for name, keys in experiment._KEYS.items()}
    return {
        "names": {
            f"{module}:{name}": cases.signature(thing) if callable(thing) else []
            for module, names in cases.DOCUMENTED.items()
            for name in names
            for thing in [getattr(import_module(module), name)]
        },
        "flags": {command: cases.flags(command) for command in COMMANDS},
        "keys": sections,
        "methods": method_names(),
    }


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return entry


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        cases.write_inputs(Path())
        pins = {
            "estimators": pin_estimators(),
            "tables": pin_table_models(),
            "runs": pin_runs(),
            "surface": pin_surface(),
        }
        Path("pins.json").write_text(json.dumps(pins))
        with tarfile.open(out, "x:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
