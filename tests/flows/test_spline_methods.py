"""The spline paper's methods by name: in `mtml fit`, in a model store, and in experiments."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from mtml import KernelFeatures, MultiTaskLMNN, ThinPlateSpline
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import Trial
from mtml.experiments.methods import get_method, method_names
from mtml.experiments.protocol import Protocol
from mtml_flows.benchmarks import tml
from mtml_flows.cli import main
from mtml_flows.experiment import Experiment, load_experiment
from mtml_flows.sweep import run_experiment
from mtml_storage import load_model, open_run, save_model

METHODS = [get_method(name) for name in method_names()[method_names().index("tml_nn") :]]

ROOT = Path(__file__).resolve().parents[2]
UNPOOLED = [method for method in METHODS if not method.pooled]
FEWER = {"n_anchors": 8, "n_kernel_components": 6, "n_estimators": 5, "smoothness": 1.0}


def table(seed):
    """Three classes, and a task code in the last column."""
    y = np.arange(48) % 3
    rows = np.random.default_rng(seed).normal(size=(48, 3)) + 4 * np.eye(3)[y]
    return np.column_stack([rows, np.arange(48) % 2]), np.take(["a", "b", "c"], y)


def small(method):
    return {name: FEWER[name] for name in FEWER.keys() & set(method.parameter_names())}


def answers(model, X):
    names = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")
    return [getattr(model, name)(X) for name in names if hasattr(model, name)]


def assert_survives_a_store(model, columns, path):
    (X, y), (queries, _) = table(0), table(1)
    save_model(model.fit(X[:, columns], y), path)
    loaded = answers(load_model(path), queries[:, columns])
    for before, after in zip(answers(model, queries[:, columns]), loaded, strict=True):
        assert_array_equal(before, after)


@pytest.mark.parametrize("method", UNPOOLED, ids=lambda method: method.name)
def test_a_stored_model_answers_exactly_as_before(method, tmp_path):
    columns = slice(None if method.multi_task else -1)
    assert_survives_a_store(method.build(small(method)), columns, tmp_path / "model.zarr")


@pytest.mark.parametrize("transformer", [ThinPlateSpline, KernelFeatures])
def test_a_stored_pipeline_answers_exactly_as_before(transformer, tmp_path):
    model = make_pipeline(transformer(task_column=-1), MultiTaskLMNN(task_column=-1))
    assert_survives_a_store(model, slice(None), tmp_path / "model.zarr")


def fit_and_predict(name, params, folder):
    for seed, file in enumerate(("train.csv", "test.csv")):
        X, y = table(seed)
        frame = pd.DataFrame(X[:, :3], columns=["u", "v", "w"])
        frame.assign(site=np.where(X[:, 3], "north", "south"), kind=y).to_csv(
            folder / file, index=False
        )
    model, out = str(folder / "model.zarr"), str(folder / "out.csv")
    fit = ["fit", str(folder / "train.csv"), "--label", "kind", "--task", "site", "--method", name]
    settings = [part for key in params for part in ("--param", f"{key}={params[key]}")]
    assert main([*fit, *settings, "--out", model]) == 0
    assert main(["predict", model, str(folder / "test.csv"), "--out", out]) == 0
    predicted = pd.read_csv(out)
    return (predicted["prediction"] == predicted["kind"]).mean()


@pytest.mark.parametrize("name", ["tml_nn_printed", "gb_lmnn", "plml", "kernel_tml_svm"])
@pytest.mark.slow
def test_fit_takes_the_method_by_name(name, tmp_path):
    params = {
        "tml_nn_printed": {"n_anchors": 8},
        "gb_lmnn": {"n_estimators": 5},
        "plml": {"alpha2": 0.1, "n_anchors": 3},
        "kernel_tml_svm": {"C1": 1, "C2": 1, "width": 5},
    }
    assert fit_and_predict(name, params[name], tmp_path) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", [method.name for method in METHODS])
def test_fit_tunes_every_method_on_its_full_grid(name, tmp_path):
    assert fit_and_predict(name, {}, tmp_path) > 0.7


def test_a_sweep_runs_every_method(tmp_path):
    X, y = table(0)
    experiment = Experiment(
        methods=[method.name for method in METHODS], ratios=[0.7], parameters=FEWER
    )
    data = Dataset("blobs", X[:, :3], y, X[:, 3].astype(int))
    assert not run_experiment(experiment, tmp_path / "run.zarr", datasets=[data], workers=0).failed
    errors = open_run(tmp_path / "run.zarr")["error"].mean("task")
    assert errors.notnull().sum() == len(METHODS)
    assert errors.max() < 0.4


def test_kernel_tml_svm_takes_the_width_that_the_rbf_svm_chose():
    X, y = table(0)
    data = Dataset("blobs", X[:, :3], y == "a", np.zeros(len(y), int))
    trial = Trial(data, Protocol(folds=3, tuning="cv", tuning_folds=2, quick=True), 2 / 3, 0)
    rbf, kernel = (trial.evaluate(name).details["chosen"] for name in ("rbf_svm", "kernel_tml_svm"))
    assert kernel["width"] == rbf["width"]


def test_the_benchmark_is_100_three_fold_splits_of_seven_sets_and_eleven_methods(capsys):
    experiment = tml.experiment()
    assert (len(experiment.data.names), len(experiment.methods)) == (7, 11)
    assert (experiment.repeats, experiment.protocol.folds) == (300, 3)
    assert main(["benchmark", "tml", "--repeats", "0", "--dry-run"]) == 2
    assert "--repeats must be at least 1" in capsys.readouterr().err


@pytest.mark.slow
def test_the_quick_benchmark_ranks_under_both_tests(shared_data, tmp_path, capsys):
    out = str(tmp_path / "tml.zarr")
    command = ["benchmark", "tml", "--quick", "--workers", "0", "--data-dir", str(shared_data)]
    assert main([*command, "--out", out]) == 0
    points = [line for line in capsys.readouterr().out.splitlines() if "Points" in line]
    totals = [sum(map(float, line.split("t-test")[1].split())) for line in points]
    assert totals == [7 * 21, 7 * 21, 7 * 6, 7 * 6]


def test_the_manuals_examples_run(capsys):
    page = (ROOT / "docs" / "splines.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "TMLNN() 1.0" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["nonlinear_vowel", "printed_tml"])
def test_the_experiments_behind_the_results_are_valid(name):
    assert load_experiment(ROOT / "examples" / f"{name}.toml").protocol.tuning == "cv"
