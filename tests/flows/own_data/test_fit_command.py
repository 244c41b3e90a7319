import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from mtml import MultiTaskClassifier, MultiTaskLMNN, MultiTaskLMNNCV, TaskStratifiedKFold
from mtml.experiments.methods import method_names
from mtml_flows.cli import fit
from mtml_flows.own_data import training
from mtml_storage import load_model
from mtml_storage.store.whole import read_store

FIT = "fit train.csv --label dx --task site --out m.zarr"
FIXED = f"{FIT} --gamma 1 --gamma0 0.01"


@pytest.fixture(autouse=True)
def train(mtml, visits):
    frame = visits(0)
    frame.to_csv("train.csv", index=False)
    return frame


def test_the_default_is_tuned_and_reports_its_time_gap_and_rows(mtml, visits):
    result = mtml(FIT)
    model = load_model("m.zarr")
    assert isinstance(model.estimator, MultiTaskClassifier)
    assert f"{model.members_['weight'][0]:.0%} {model.members_['rule'][0]}" in result.out
    assert f"proven gap to the optimum {model.duality_gap_:.1e}" in result.out
    assert "\ntime " in result.out
    assert "contains 54 rows of training data" in result.out
    assert result.err.splitlines()[0] == "note: left out 'id': an id or index"
    assert np.mean(model.predict(visits(1)) == visits(1)["dx"]) > 0.9


@pytest.mark.parametrize(
    ("flags", "method"),
    [
        ("--n-votes 3", "von_neumann"),
        ("--param prior=within_class", "von_neumann"),
        ("--pooled", "von_neumann_pooled"),
        ("--divergence frobenius", "frobenius"),
        ("--param class_weight=balanced --scoring accuracy", "auto"),
    ],
)
def test_a_flag_of_the_nearest_neighbour_model_asks_for_it(flags, method):
    parser = argparse.ArgumentParser()
    fit.add_arguments(parser)
    assert fit._recipe(parser.parse_args(f"{FIT} {flags}".split()[1:])).method.name == method


def test_the_default_serves_every_command(mtml, visits):
    assert mtml(f"{FIT} --scoring balanced_accuracy").code == 0
    assert load_model("m.zarr").estimator.class_weight == "balanced"
    visits(1).to_csv("test.csv", index=False)
    table = mtml("predict m.zarr test.csv --probabilities --explain 1").table
    shares = table.filter(like="probability_")
    assert (shares.idxmax(axis=1) == "probability_" + table["prediction"]).all()
    assert shares.max(axis=1).nunique() > 40
    assert np.mean(table["neighbor_1_label"].astype(str) == table["prediction"]) > 0.5
    assert mtml("transform m.zarr test.csv --common").table.shape == (54, 6)
    visits(2, sites=["east"], per_class=2).to_csv("few.csv", index=False)
    visits(3, sites=["east"]).to_csv("east.csv", index=False)
    assert mtml("export m.zarr --out e.zarr").code == 0
    for store in ("m.zarr", "e.zarr"):
        assert mtml(f"add-task {store} few.csv --out grown.zarr --force").code == 0
        east = mtml("predict grown.zarr east.csv").table
        assert np.mean(east["prediction"] == visits(3, sites=["east"])["dx"]) > 0.8
        assert mtml("verify grown.zarr").code == 0
    assert mtml("predict m.zarr east.csv --unknown-task common").code == 0
    assert mtml("report m.zarr").code == 0


def test_explicit_settings_give_the_estimators_result_on_standardised_columns(mtml, train):
    assert mtml(f"{FIXED} --divergence frobenius --n-neighbors 2 --param mu=0.7").code == 0
    X = StandardScaler().fit_transform(train[["a", "b", "noise"]])
    expected = MultiTaskLMNN(
        divergence="frobenius", gamma=1, gamma0=0.01, n_neighbors=2, mu=0.7, task_column=-1
    ).fit(np.column_stack([X, np.repeat([0, 1, 2], 18)]), train["dx"])
    assert load_model("m.zarr").objective_ == pytest.approx(expected.objective_, rel=2e-3)


def test_preprocessing_is_part_of_the_model(mtml, train, visits):
    assert mtml(f"{FIXED} --l2-normalize --center-tasks --no-standardize --pca 2").code == 0
    model, test = load_model("m.zarr"), visits(1)
    scaled = test.copy()
    scaled[["a", "b", "noise"]] *= np.linspace(1, 50, len(test))[:, None]
    assert model.transform(test).shape == (54, 2)
    np.testing.assert_allclose(model.transform(scaled), model.transform(test), atol=1e-9)
    np.testing.assert_allclose(model.transform(train[:18]).mean(axis=0), 0, atol=1e-9)


def test_groups_govern_the_tuning(mtml, train, monkeypatch):
    patients = np.arange(len(train)) // 6 * 3 + np.arange(len(train)) % 3
    train.assign(patient=patients).to_csv("train.csv", index=False)
    splits, original = [], TaskStratifiedKFold.split

    def split(self, *args, **kwargs):
        splits.extend(made := list(original(self, *args, **kwargs)))
        return iter(made)

    monkeypatch.setattr(TaskStratifiedKFold, "split", split)
    assert mtml(f"{FIT} --gamma 10 --group patient").code == 0
    assert splits
    assert all(not set(patients[fit]) & set(patients[held]) for fit, held in splits)


QUICK_METHODS = {"euclidean", "single_task", "mtlmnn", "lda_pooled", "logistic", "rbf_svm", "nca"}


@pytest.mark.parametrize(
    "method",
    [m if m in QUICK_METHODS else pytest.param(m, marks=pytest.mark.slow) for m in method_names()],
)
def test_every_method_works_by_name(mtml, train, method):
    assert mtml(f"{FIT} --method {method}").code == 0
    predicted = mtml("predict m.zarr train.csv").table["prediction"]
    assert np.mean(predicted == train["dx"]) > 0.45
    assert mtml("verify m.zarr").code == 0


def test_a_fit_that_stops_short_says_so(mtml):
    result = mtml(f"{FIXED} --tol 1e-12 --param max_iter=1")
    assert result.code == 0
    assert result.err.splitlines()[-1].startswith("warning: ")


def test_a_long_fit_shows_progress(mtml, monkeypatch):
    monkeypatch.setattr(training, "QUIET_SECONDS", 0)
    assert f"learning [{'#' * 20}] 100/100 round" in mtml(FIXED).err


def test_ctrl_c_leaves_the_old_model(mtml, monkeypatch):
    mtml(f"{FIT} --method euclidean")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training, "QUIET_SECONDS", 0)
    monkeypatch.setattr(training, "progress_bar", interrupt)
    result = mtml(f"{FIXED} --force")
    assert (result.code, "no model was written" in result.err) == (130, True)
    assert load_model("m.zarr").method == "euclidean"
    assert sorted(path.name for path in Path().iterdir()) == ["m.zarr", "train.csv"]


def test_only_a_model_is_replaced_and_only_by_force(mtml):
    assert mtml(f"{FIT} --method euclidean").code == 0
    assert mtml(FIXED).is_refusal("--force")
    assert mtml(f"{FIXED} --force").code == 0
    assert load_model("m.zarr").method == "von_neumann"
    Path("papers").mkdir()
    Path("papers/thesis.txt").touch()
    assert mtml(f"{FIXED} --force --out papers").is_refusal("not an mtml model")
    assert mtml(f"{FIXED} --force --out train.csv").code == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--method von_newman", "did you mean 'von_neumann'"),
        ("--method lda --gamma 1", "no parameter 'gamma'"),
        ("--method lda --divergence frobenius", "give one"),
        ("--method single_task --pooled", "no pooled variant"),
        ("--param gama=1", "did you mean 'gamma'"),
        ("--param gamma", "NAME=VALUE"),
        ("--gamma -1", "gamma"),
        ("--gamma 1 --gamma0 nan", "gamma0"),
        ("--mu 7", "mu"),
        ("--n-votes 0", "n_votes"),
        ("--n-components 9", "n_components"),
        ("--param max_iter=many", "max_iter"),
        ("--method logistic --param C=-1", "'C'"),
        ("--method euclidean --n-votes 0", "n_votes"),
        ("--task dx", "both name"),
    ],
)
def test_a_wrong_setting_is_one_line_and_no_store(mtml, flags, words):
    assert mtml(f"{FIT} {flags}").is_refusal(words)
    assert not Path("m.zarr").exists()


def test_users_text_is_never_a_path_and_no_path_is_stored(mtml, train, tmp_path):
    train["site"] = np.repeat(["../../out", "/abs", "a/b"], 18)
    train.rename(columns={"a": "../zarr.json"}).to_csv("train.csv", index=False)
    mtml("fit", tmp_path / "train.csv", *FIXED.split()[2:])
    assert load_model("m.zarr").tasks == ["../../out", "/abs", "a/b"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.zarr", "train.csv"]
    assert not {"out", "abs", "b"} & {path.name for path in tmp_path.rglob("*")}
    stored = read_store("m.zarr", "model")
    assert tmp_path.name not in str(
        [stored.attributes, *(a.tolist() for a in stored.arrays.values())]
    )


def test_fit_and_predict_import_neither_prefect_nor_dask():
    script = f"""
import sys
from mtml_flows.cli import main
assert main({FIXED.split()}) == main("predict m.zarr train.csv".split()) == 0
assert not {{"prefect", "dask", "distributed"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_cluster_fit_gets_the_groups_and_a_checkpoint_beside_the_output(mtml, monkeypatch):
    asked = {}

    def fit_here(work, parameters, **cluster):
        asked.update(cluster)
        return work()

    def watched(self, X, y, groups, original=MultiTaskLMNNCV.fit):
        if asked:
            asked.setdefault("groups", len(set(groups)))
        return original(self, X, y, groups=groups)

    monkeypatch.setattr("mtml_flows.fit.flow.run_on_cluster", fit_here)
    monkeypatch.setattr(MultiTaskLMNNCV, "fit", watched)
    assert mtml(f"{FIT}/ --gamma 1 --group id --workers 2").code == 0
    assert (asked["workers"], asked["groups"], asked["checkpoint"]) == (2, 54, "m.zarr.checkpoint")


@pytest.mark.slow
def test_workers_give_the_same_model_and_leave_no_checkpoint(mtml):
    command = [sys.executable, "-m", "mtml_flows", *FIXED.split(), "--workers", "2"]
    subprocess.run(command, check=True, capture_output=True)
    mtml(f"{FIXED} --out local.zarr")
    on_cluster, local = load_model("m.zarr"), load_model("local.zarr")
    assert on_cluster.objective_ == pytest.approx(local.objective_, rel=1e-6)
    assert not Path("m.zarr.checkpoint").exists()
