"""Runs that keep their predictions, and those that leave out a task."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import f1_score, log_loss
from sklearn.svm import SVC

from mtml import MultiTaskLMNN
from mtml.exceptions import InputError
from mtml_flows.experiment import Experiment
from mtml_flows.report import summary_text
from mtml_flows.report.results import read_results
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run, read_run
from mtml_storage.runs import schema
from mtml_storage.runs.table import Table
from mtml_storage.store.whole import verify_store

SCORES = ["f1_macro", "neg_log_loss", "roc_auc"]


@pytest.fixture
def run(stand_in, out):
    data = replace(stand_in.blobs(), y=np.take(["ash", "=birch", "cedar"], np.arange(120) % 3))

    def run(store=out, repeats=2, **protocol):
        methods = [LinearDiscriminantAnalysis(), SVC()]
        keys = {"ratios": 0.3, "repeats": repeats, "partly_scored": "SVC", "protocol": protocol}
        return run_experiment(
            Experiment(methods=methods, **keys), store, datasets=[data], workers=0
        )

    run.data = data
    return run


def test_a_new_score_needs_no_refit_and_equals_a_stored_one(run, out, tmp_path):
    run(tmp_path / "stored.zarr", scores=SCORES)
    run(keep_predictions=True)
    stored = open_run(tmp_path / "stored.zarr")[SCORES]
    xr.testing.assert_equal(open_run(out, scores=SCORES)[SCORES], stored)
    assert run(scores=SCORES).computed == 0
    xr.testing.assert_equal(open_run(out)[SCORES], stored)
    assert stored.roc_auc.isnull().all() and stored.neg_log_loss.loc["SVC"].isnull().all()
    text = summary_text(out)
    assert "For 'SVC', neg_log_loss is NaN where the method gives no probabilities" in text
    assert "roc_auc is NaN where a task has more than two classes" in text

    method = "LinearDiscriminantAnalysis"
    rows = read_run(out).predictions(method=method, repeat=1).query("task == 'south'")
    assert rows["label"].tolist() == run.data.y[rows["row"]].tolist()
    expected = stored.sel({"method": method, "repeat": 1, "task": "south"})
    assert f1_score(rows["label"], rows["prediction"], average="macro") == expected.f1_macro
    loss = log_loss(rows["label"], rows.filter(like="probability_"))
    assert loss == pytest.approx(-expected.neg_log_loss.item())
    plain = xr.open_datatree(out, engine="zarr", consolidated=False)["predictions/0"]
    assert plain.probability.shape == (4 * 84, 3)


def test_a_resumed_run_keeps_the_settings_that_it_was_stored_with(run, out):
    run(scores="f1_macro")
    assert run(repeats=3, keep_predictions=True).computed == 2
    assert open_run(out).f1_macro.notnull().all()
    assert b"cedar" not in b"".join(path.read_bytes() for path in out.rglob("zarr.json"))
    with pytest.raises(InputError, match="has no predictions"):
        read_run(out).predictions()
    with pytest.raises(InputError, match="made without the score roc_auc_ovr"):
        run(scores="roc_auc_ovr")


def test_predictions_outlast_a_crash_before_their_cell_and_a_lost_file(
    run, out, tmp_path, monkeypatch
):
    monkeypatch.setattr(schema, "BLOCK_ROWS", 30)
    run(tmp_path / "whole.zarr", keep_predictions=True)
    whole, append = read_run(tmp_path / "whole.zarr").predictions(), Table.append

    def dying(table, rows):
        if "status" in rows:
            raise OSError("the power is cut")
        append(table, rows)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="power"):
        patch.setattr(Table, "append", dying)
        run(keep_predictions=True)
    assert run().computed == 4
    pd.testing.assert_frame_equal(read_run(out).predictions(), whole)
    (out / "predictions/0/probability/c/2/0").unlink()
    assert run().computed == 3  # Of 84 rows each, after the 84 that the crash left.
    pd.testing.assert_frame_equal(read_run(out).predictions(), whole)
    assert verify_store(out) == []


def test_a_task_that_is_left_out_is_added_to_one_fit_of_the_others(stand_in, out, monkeypatch):
    data, fit, sizes = stand_in.blobs(tasks=[*"abc"]), MultiTaskLMNN.fit, []
    monkeypatch.setattr(MultiTaskLMNN, "fit", lambda m, X, y: sizes.append(len(X)) or fit(m, X, y))
    keys = {"rows_per_class": [0, 4], "protocol": {"leave_out": "task"}, "parameters": {"tol": 0.1}}
    experiment = Experiment(methods=["von_neumann", "lda", "lda_pooled"], **keys)
    assert run_experiment(experiment, out, datasets=[data], workers=0).computed == 18
    assert sizes == [120] * 3
    run, errors = read_run(out), open_run(out).error
    assert errors.loc["lda", 0].isnull().all() and errors.loc["lda_pooled", 0].count() == 3
    X, (train, test) = np.column_stack([data.X, data.task_codes]), run.split("blobs", 4, 1)
    is_new = data.task[train] == (task := data.task[test[0]])
    model = MultiTaskLMNN(task_column=-1, tol=0.1).fit(X[train[~is_new]], data.y[train[~is_new]])
    model.add_task(X[train[is_new]], data.y[train[is_new]])
    expected = 1 - model.score(X[test], data.y[test])
    assert errors.loc["von_neumann", 4, 1, task] == pytest.approx(expected)
    [results], _ = read_results(run)
    assert results.interval("lda", 4).mean == pytest.approx(errors.loc["lda", 4].mean().item())


def test_a_data_set_can_have_its_own_size_scaling_and_aim(stand_in, out):
    skewed = replace(stand_in.blobs(name="skewed"), y=np.arange(120) % 3 == 0)
    weighted = {"class": SVC(C=1e-3), "when_balanced": {"class_weight": "balanced"}}
    own = {"rows_per_task": [18], "scoring": "balanced_accuracy", "standardize": True}
    datasets = [replace(skewed, name="plain"), skewed]

    def run(own):
        keys = {"rows_per_task": 9, "by_dataset": {"skewed": own}}
        experiment = Experiment(estimators={"svm": weighted}, **keys)
        return run_experiment(experiment, out, datasets=datasets, workers=0)

    assert run(own).computed == 2
    cells = read_run(out).cells()
    assert cells.n_train.values.tolist() == [[9, 9], [18, 18]]
    assert (cells.balanced_error[0] == 0.5).all() and (cells.balanced_error[1] < 0.4).all()
    assert [r.measure for r in read_results(read_run(out))[0]] == ["error", "balanced_error"]
    with pytest.raises(InputError, match="standardize of skewed was True"):
        run(own | {"standardize": False})
