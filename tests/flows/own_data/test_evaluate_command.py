import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

from mtml.exceptions import InputError
from mtml.experiments import methods
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml_flows import evaluate
from mtml_flows.own_data import comparison
from mtml_flows.report import verdict
from mtml_flows.report.results import Results
from mtml_storage import load_model, open_run, read_run

EVALUATE = "evaluate t.csv --label dx --task site --folds 3 --repeats 1"


UNTUNED = replace(get_method("von_neumann"), search=(), fixed={"gamma": 1.0, "gamma0": 0.01})


def scores(out, title):
    line = next(line for line in out.splitlines() if re.match(rf"{title}  ", line))
    return [float(number) for number in re.findall(r"([\d.]+) ±", line)]


def test_the_answer_the_report_and_the_run(mtml, visits, monkeypatch):
    monkeypatch.setitem(methods._CLASSIFIERS_BY_NAME, "von_neumann", UNTUNED)
    rows = visits(0, sites=["north", "west"]).replace({"west": "<script>alert(1)</script>"})
    rows.to_csv("t.csv", index=False)
    command = f"{EVALUATE} --folds 2 --methods euclidean,single_task von_neumann --out run.zarr"
    result = mtml(command)
    assert result.code == 0
    assert scores(result.out, "MT von Neumann")[0] > scores(result.out, "Euclidean")[0] + 20
    assert len(scores(result.out, "north")) == 4
    assert "Tasks that sharing harms:" in result.out
    assert "holds each test row's label" in result.out
    page = Path("run.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page and "<title>t.csv</title>" in page
    assert "<script" not in page and 'id="table-confusion-by-task-50"' in page

    # One summary: the other commands print the same table and verdict from the store.
    lines = [line for line in result.out.splitlines() if line.startswith(("MT von", "Sharing"))]
    assert len(lines) == 3 and set(lines) <= set(mtml("show run.zarr").out.splitlines())
    error = float(re.search(r"euclidean +\S+ +2 +(\S+)", mtml("compare run.zarr run.zarr").out)[1])
    assert error == pytest.approx(100 - scores(result.out, "Euclidean")[0], abs=0.011)
    assert mtml(f"{command} --report run.html").is_refusal("--force")


@pytest.mark.slow
def test_the_usual_methods_the_curve_and_both_resumed(mtml, visits):
    visits(0, sites=["north", "west"]).to_csv("t.csv", index=False)
    command = f"{EVALUATE} --out run.zarr --leave-one-task-out --scoring accuracy,neg_log_loss"
    first, page = mtml(command), Path("run.html").read_text(encoding="utf-8")
    assert all(scores(first.out, get_method(name).title) for name in comparison.METHODS)
    assert "For 'SVM', 'SVM, pooled', neg_log_loss is NaN" in first.out
    errors = open_run("run-new-task.zarr").error.mean(["repeat", "task"])
    assert errors.rows_per_class.values.tolist() == [0, 1, 2, 3]
    assert errors[0, 1:].mean() < errors.loc["euclidean", 1:].mean() - 0.2
    again = mtml(command)
    assert again.out == first.out.replace("run.html", "run-2.html") and "[" not in again.err
    assert mtml("report run.zarr --out again.html").code == 0
    reported = Path("again.html").read_text(encoding="utf-8")
    numbers = re.findall(r"[\d.]+ ± [\d.]+", first.out.partition("By task")[0])
    assert all(number in page and number in reported for number in numbers)
    assert mtml("report run-new-task.zarr").code == 0


@pytest.mark.parametrize(
    ("method", "scoring"),
    [
        ("auto", ""),
        pytest.param("von_neumann_pooled", "--scoring roc_auc_ovr", marks=pytest.mark.slow),
        pytest.param("svm", "--scoring f1_macro", marks=pytest.mark.slow),
        *(
            pytest.param(name, scoring, marks=pytest.mark.slow)
            for name in comparison.METHODS
            for scoring in ("", "--scoring balanced_accuracy")[name == "auto" :]
        ),
    ],
)
def test_evaluate_scores_what_fit_builds(mtml, visits, method, scoring):
    rows = visits(0, sites=["north", "west"]).assign(patient=np.arange(36) // 2)
    rows["a"] += np.random.default_rng(0).normal(size=36)
    settings = {"label": "dx", "task": "site", "group": "patient", "seed": 3}
    asked = {"methods": method, "scoring": scoring.split()[1:], "folds": 2, "repeats": 1}
    evaluate(rows, **settings, **asked, out="run.zarr")
    run = read_run("run.zarr")
    cell = run.cells(details=True).isel(cell=1)
    train, test = (rows.iloc[part] for part in run.split("table", 0.5, 1))
    train.to_csv("train.csv", index=False)
    flags = " ".join(f"--{name} {value}" for name, value in settings.items())
    assert mtml(f"fit train.csv {flags} {scoring} --method {method} --out model.zarr").code == 0
    model, kept = load_model("model.zarr"), run.predictions(repeat=1)
    missed = (model.predict(test) != test["dx"]).groupby(test["site"]).mean()
    assert cell.error.values.tolist() == missed.tolist()
    assert kept["prediction"].tolist() == model.predict(test).tolist()
    if hasattr(model.estimator, "predict_proba"):
        np.testing.assert_allclose(kept.filter(like="probability"), model.predict_proba(test))
    tuned = getattr(model.estimator, "estimator", model.estimator)
    for name, value in json.loads(cell.details.item()).get("chosen", {}).items():
        assert value == getattr(tuned, f"{name}_", getattr(tuned, name, None))
    np.testing.assert_equal(cell.objective.item(), getattr(model, "objective_", np.nan))


def test_one_call_on_a_frame_gives_a_tidy_table_that_a_notebook_shows(
    visits, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rows = visits(0, sites=["<b>", "west"], per_class=3)
    chosen = {"nb": {"class": GaussianNB(), "tasks": "pooled"}, "lda": "lda"}
    asked = {"methods": chosen, "scoring": "f1_macro", "folds": 2, "repeats": 1}
    table = evaluate(rows, label="dx", task="site", **asked, leave_one_task_out=True)
    assert list(table) == ["method", "task", "score", "mean", "half_width"]
    means = table.pivot(index=["method", "score"], columns="task", values="mean")
    assert type(means) is pd.DataFrame and means.shape == (6, 3)
    np.testing.assert_allclose(means["(all)"], means[["<b>", "west"]].mean(axis=1))
    shown = table._repr_html_()
    assert table.verdict[-1] in shown and "&lt;b&gt;" in shown
    assert f"{means['(all)']['nb', 'f1_macro']:.3f} ±" in shown
    no_labels = table.new_task.query("rows_per_class == 0").groupby("method")["mean"].count()
    assert no_labels.to_dict() == {"lda": 0, "nb": 9}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods forrest", "did you mean 'forest'"),
        ("--methods sklearn.svm:SVR", "is a regressor"),
        ("--methods svm --scoring neg_log_loss", "needs probabilities"),
        ("--scoring roc_auc", "more than two classes"),
        ("--scoring f2", "unknown scorer"),
        ("--group site", "just one group"),
        ("--task id --leave-one-task-out", "just one row"),
    ],
)
def test_a_mistake_is_refused_before_any_work(mtml, visits, flags, message):
    visits(0).to_csv("t.csv", index=False)
    assert mtml(f"{EVALUATE} {flags} --out run.zarr").is_refusal(message)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def means(table, **settings):
    """Accuracy and balanced accuracy, over all tasks."""
    found = evaluate(table, label="dx", repeats=1, keep_predictions=False, **settings)
    return found.query("task == '(all)'")["mean"].tolist(), " ".join(found.verdict)


def test_a_rare_class_is_pooled_over_the_folds(tmp_path):
    rng, lines = np.random.default_rng(0), np.arange(120)
    rows = pd.DataFrame({"x": rng.normal(size=120), "site": lines // 30, "dx": lines % 30 >= 28})
    rows["x"] += 2 * rows["dx"]
    found, _ = means(rows, task="site", methods="euclidean", out=tmp_path / "run.zarr")
    run, predicted = read_run(tmp_path / "run.zarr"), np.empty(120, bool)
    for fold in range(5):
        train, test = run.split("table", 0.8, fold)
        for row in test:
            own = rows.iloc[train][lambda known, row=row: known["site"] == row // 30]
            predicted[row] = own["dx"].iloc[(own["x"] - rows["x"][row]).abs().argmin()]
    by_site = map(balanced_accuracy_score, *np.reshape([rows["dx"], predicted], (2, 4, 30)))
    expected = [np.mean(predicted == rows["dx"]), np.mean(list(by_site))]
    assert found == pytest.approx(expected)
    assert 0 <= run.cells().balanced_error.min() <= run.cells().balanced_error.max() <= 1


def test_groups_take_away_the_flattery_of_repeated_visits():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), 4)
    # Exact copies would stay on one side of a split even without groups.
    visits = rng.normal(size=(60, 3))[patient] + 0.01 * rng.normal(size=(240, 3))
    rows = pd.DataFrame(visits, columns=list("abc"))
    rows = rows.assign(patient=patient, site=patient // 30, dx=patient % 2)
    settings = {"task": "site", "methods": "euclidean", "folds": 3, "features": [*"abc"]}
    assert means(rows, **settings, as_is="patient")[0][0] > 0.95
    assert means(rows, **settings)[0][0] < 0.7
    assert means(rows, **settings, group="patient")[0][0] < 0.7


def test_always_naming_the_majority_has_a_balanced_accuracy_of_a_half():
    rows = pd.DataFrame({"x": 1.5, "dx": ["common"] * 6 + ["rare"] * 2})
    found, said = means(rows, methods=DummyClassifier())
    assert found == [0.75, 0.5] and "nothing to share" in said
    with pytest.raises(InputError, match="two tasks"):
        means(rows, leave_one_task_out=True)


def test_too_few_rows_are_a_clear_refusal_and_a_lone_row_is_named(visits, monkeypatch):
    monkeypatch.setattr(comparison, "METHODS", ["euclidean", "auto"])
    with pytest.raises(InputError, match="nothing to learn"):
        means(visits(0, sites=["north"], per_class=1), task="site")
    _, said = means(visits(0)[:37], task="site", methods="euclidean", folds=2)
    assert "Not tested, for having one row or group only: 'west'." in said


def test_the_verdict_tells_harm_from_chance():
    noise = np.random.default_rng(0).normal(size=(15, 4))
    noise = 0.04 * (noise - noise.mean(axis=0))
    errors = np.vstack([np.full((15, 4), 0.4), 0.4 - noise - [0.3, 0.31, -0.2, -0.01]])
    cells = pd.DataFrame({"method": np.repeat(["single_task", "von_neumann"], 15), "ratio": 0.8})
    cells = cells.assign(repeat=np.arange(30) % 15, parameters="{}", n_train=80, n_test=20)
    per_task = {"error": errors, "n_train": np.full((30, 4), 80), "n_test": np.full((30, 4), 20)}
    tasks, order = ["a", "b", "odd", "level"], ["single_task", "von_neumann"]
    cells = cells.assign(error=errors.mean(axis=1), choosing_loss=errors.mean(axis=1), setting="{}")
    result = Results("table", tasks, order, cells, per_task, 5, "accuracy")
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
