import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.experiments.protocol import Protocol
from mtml_flows.own_data import comparison, new_task_curve
from mtml_flows.report import verdict
from mtml_flows.report.results import Results
from mtml_storage import load_model, read_run

EVALUATE = "evaluate t.csv --label dx --task site --folds 3 --repeats 1"


def scores(out, title):
    line = next(line for line in out.splitlines() if re.match(rf"{title}  ", line))
    return [float(number) for number in re.findall(r"([\d.]+) ±", line)]


def without_learning(monkeypatch, method):
    """Run one quick method, for tests that are about the splits and the scores."""
    monkeypatch.setattr(comparison, "choose_methods", lambda dataset: [method])
    monkeypatch.setattr(verdict, "SHARED", method)


def test_the_answer_the_report_and_the_run(mtml, visits, monkeypatch):
    monkeypatch.setattr(new_task_curve, "_SHUFFLES", 1)
    rows = visits(0, sites=["north", "west"]).replace({"west": "<script>alert(1)</script>"})
    rows.to_csv("t.csv", index=False)
    result = mtml(f"{EVALUATE} --out run.zarr --leave-one-task-out")
    assert result.code == 0
    assert all(len(scores(result.out, get_method(name).title)) == 2 for name in comparison.METHODS)
    assert scores(result.out, "MT von Neumann")[0] > scores(result.out, "Euclidean")[0] + 20
    assert len(scores(result.out, "north")) == 5
    assert "Tasks that sharing harms:" in result.out
    assert "Labels per class" in result.out
    page = Path("run.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page

    # One summary: the other commands print the same table and verdict from the store.
    lines = [line for line in result.out.splitlines() if line.startswith(("MT von", "Sharing"))]
    assert len(lines) == 4 and set(lines) <= set(mtml("show run.zarr").out.splitlines())
    assert mtml("report run.zarr --out again.html").code == 0
    reported = Path("again.html").read_text(encoding="utf-8")
    assert all(
        number in reported for line in lines for number in re.findall(r"[\d.]+ ± [\d.]+", line)
    )
    compared = mtml("compare run.zarr run.zarr").out
    error = float(re.search(r"euclidean +\S+ +3 +(\S+)", compared)[1])
    assert error == pytest.approx(100 - scores(result.out, "Euclidean")[0], abs=0.011)

    again = mtml(f"{EVALUATE} --out run.zarr")
    assert scores(again.out, "MT von Neumann") == scores(result.out, "MT von Neumann")
    assert Path("run.html").read_text(encoding="utf-8") == page
    assert Path("run-2.html").exists()
    assert mtml(f"{EVALUATE} --report run.html").is_refusal("--force")


@pytest.mark.parametrize("method", ["von_neumann", "von_neumann_pooled", "logistic"])
def test_evaluate_scores_what_fit_builds(mtml, visits, monkeypatch, method):
    without_learning(monkeypatch, method)
    rows = visits(0, sites=["north", "west"]).assign(patient=np.arange(36) // 2)
    rows["a"] += np.random.default_rng(0).normal(size=36)
    rows.to_csv("t.csv", index=False)
    flags = "--label dx --task site --group patient --seed 3"
    assert mtml(f"evaluate t.csv {flags} --folds 2 --repeats 1 --out run.zarr").code == 0
    run = read_run("run.zarr")
    cell = run.cells(details=True).isel(cell=1)
    train, test = (rows.iloc[part] for part in run.split("table", 0.5, 1))
    train.to_csv("train.csv", index=False)
    assert mtml(f"fit train.csv {flags} --method {method} --out model.zarr").code == 0
    model = load_model("model.zarr")
    missed = (model.predict(test) != test["dx"]).groupby(test["site"]).mean()
    assert cell.error.values.tolist() == missed.tolist()
    for name, value in json.loads(cell.details.item())["chosen"].items():
        assert value == getattr(model.estimator, f"{name}_", getattr(model.estimator, name, None))
    np.testing.assert_equal(cell.objective.item(), getattr(model, "objective_", np.nan))


def test_a_rare_class_is_pooled_over_the_folds(mtml, monkeypatch):
    without_learning(monkeypatch, "euclidean")
    rng, lines = np.random.default_rng(0), np.arange(120)
    rows = pd.DataFrame({"x": rng.normal(size=120), "site": lines // 30, "dx": lines % 30 >= 28})
    rows["x"] += 2 * rows["dx"]
    rows.to_csv("t.csv", index=False)
    out = mtml("evaluate t.csv --label dx --task site --repeats 1 --out run.zarr").out
    run, predicted = read_run("run.zarr"), np.empty(120, bool)
    for fold in range(5):
        train, test = run.split("table", 0.8, fold)
        for row in test:
            own = rows.iloc[train][lambda known, row=row: known["site"] == row // 30]
            predicted[row] = own["dx"].iloc[(own["x"] - rows["x"][row]).abs().argmin()]
    by_site = map(balanced_accuracy_score, *np.reshape([rows["dx"], predicted], (2, 4, 30)))
    expected = [np.mean(predicted == rows["dx"]), np.mean(list(by_site))]
    assert scores(out, "Euclidean") == pytest.approx(100 * np.array(expected), abs=0.006)
    assert 0 <= run.cells().balanced_error.min() <= run.cells().balanced_error.max() <= 1


def test_groups_take_away_the_flattery_of_repeated_visits(mtml, monkeypatch):
    without_learning(monkeypatch, "euclidean")
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), 4)
    rows = pd.DataFrame(rng.normal(size=(60, 3))[patient], columns=list("abc"))
    rows = rows.assign(patient=patient, site=patient // 30, dx=patient % 2)
    rows.to_csv("t.csv", index=False)
    assert scores(mtml(EVALUATE).out, "Euclidean")[0] > 95
    assert scores(mtml(f"{EVALUATE} --group patient --out r.zarr").out, "Euclidean")[0] < 70
    run = read_run("r.zarr")
    train, test = run.split("table", run.cells()["ratio"].values[0], 0)
    assert not set(patient[train]) & set(patient[test])
    assert mtml(f"{EVALUATE} --group site").is_refusal("just one group")


def test_always_naming_the_majority_has_a_balanced_accuracy_of_a_half(mtml, monkeypatch):
    without_learning(monkeypatch, "logistic")
    pd.DataFrame({"x": 1.5, "dx": ["common"] * 6 + ["rare"] * 2}).to_csv("t.csv", index=False)
    result = mtml("evaluate t.csv --label dx --repeats 1")
    assert scores(result.out, "Logistic regression") == [75.0, 50.0]
    assert "nothing to share" in result.out
    assert mtml("evaluate t.csv --label dx --leave-one-task-out").is_refusal("two tasks")


def test_too_few_rows_are_a_clear_refusal_and_a_lone_row_is_named(mtml, visits, monkeypatch):
    visits(0, per_class=1).to_csv("t.csv", index=False)
    assert mtml(EVALUATE).is_refusal("nothing to learn")
    without_learning(monkeypatch, "euclidean")
    visits(0)[:37].to_csv("t.csv", index=False)
    assert "Not tested, for having one row or group only: 'west'." in mtml(EVALUATE).out


def test_the_verdict_tells_harm_from_chance():
    noise = np.random.default_rng(0).normal(size=(15, 4))
    noise = 0.04 * (noise - noise.mean(axis=0))
    errors = np.vstack([np.full((15, 4), 0.4), 0.4 - noise - [0.3, 0.31, -0.2, -0.01]])
    cells = pd.DataFrame({"method": np.repeat(["single_task", "von_neumann"], 15), "ratio": 0.8})
    cells = cells.assign(repeat=np.arange(30) % 15, parameters="{}", n_train=80, n_test=20)
    per_task = {"error": errors, "n_train": np.full((30, 4), 80), "n_test": np.full((30, 4), 20)}
    tasks, methods = ["a", "b", "odd", "level"], ["single_task", "von_neumann"]
    cells["error"] = errors.mean(axis=1)
    result = Results("table", tasks, methods, cells, per_task, 5, "accuracy")
    answer, harm, *_ = verdict.verdict(result)
    assert answer.startswith("Sharing helps. MT von Neumann (70.0%) is 10.0 ± ")
    assert result.interval("single_task", 0.8, task=0) == pytest.approx((0.6, 0.03))
    assert (
        harm == "Tasks that sharing harms: 'odd'. Lower with sharing, but maybe by chance: 'level'."
    )


def test_tasks_with_their_own_labels_are_not_pooled(visits):
    rows = visits(0)
    dataset = Dataset("t", rows[["a", "b"]].to_numpy(), rows["site"] + rows["dx"], rows["site"])
    assert not any("pooled" in name for name in comparison.choose_methods(dataset))


@pytest.mark.slow
def test_the_curve_learns_nothing_from_test_patients_and_beats_euclid(visits, monkeypatch):
    rows = visits(0, sites=["north", "south"], per_class=9)
    patients = np.arange(54)
    patients[27:33] = patients[:6]
    X = rows[["a", "b", "noise"]].to_numpy()
    dataset = Dataset("t", X, rows["dx"], rows["site"], patients)
    seen, splits, fit_others = [], new_task_curve._splits, new_task_curve._fit_others

    def spy_splits(*args):
        for pool, test in splits(*args):
            yield pool, test
            assert not set(patients[test]) & set(patients[[*pool, *seen[-1]]])

    def spy_fit(dataset, protocol, coded, rows):
        seen.append(rows)
        return fit_others(dataset, protocol, coded, rows)

    monkeypatch.setattr(new_task_curve, "_SHUFFLES", 1)
    monkeypatch.setattr(new_task_curve, "_splits", spy_splits)
    monkeypatch.setattr(new_task_curve, "_fit_others", spy_fit)
    protocol = Protocol(tuning="fit", standardize=True)
    curve = new_task_curve.new_task_curve(dataset, protocol, "accuracy")
    assert curve.sizes == [0, 1, 2, 3, 5]
    gains = curve.scores["add-task"] - curve.scores["Euclidean"]
    assert gains[:, 1:].mean() > 0.2
