"""A numeric label through every command."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, median_absolute_error, r2_score

import mtml_flows
from mtml import InputError, MultiTaskRegressor
from mtml_flows.experiment import Experiment
from mtml_flows.sweep import best_estimator
from mtml_storage import load_model, read_run, read_table

FIT = "fit pupils.csv --goal regression --label score --task school --out model.zarr"
STUDY = """
methods = ["task_mean", "mixed_model"]
ratios = [0.5]
repeats = 2
[data]
table = "pupils.csv"
goal = "regression"
label = "score"
task = "school"
[protocol]
keep_predictions = true
{protocol}
[estimators.mine]
class = "sklearn.linear_model:Ridge"
tasks = "indicator"
{rest}
"""


def pupils(seed=0, schools=("east", "north", "west"), size=24):
    rng, school = np.random.default_rng(seed), np.repeat(schools, size)
    hours, before = rng.uniform(0, 10, len(school)).round(1), rng.normal(50, 9, len(school)).round()
    level = np.array([4.0 * len(name) + ord(name[0]) / 5 for name in school])
    score = (level + 2 * hours + 0.4 * before + rng.normal(0, 2, len(school))).round(1)
    return pd.DataFrame({"school": school, "hours": hours, "before": before, "score": score})


@pytest.fixture(autouse=True)
def tables(mtml):
    pupils().to_csv("pupils.csv", index=False)
    pupils(1).to_csv("new.csv", index=False)


def test_fit_predict_add_task_and_report(mtml):
    assert mtml(FIT.replace("--goal regression ", "")).is_refusal("--goal regression")
    fitted = mtml(FIT)
    assert fitted.code == 0, fitted.err
    assert "MultiTaskRegressor" in fitted.out and "RMSE" in fitted.out

    result = mtml("predict model.zarr new.csv --coverage 0.9 --explain 1")
    found, train, new = pd.read_csv(io.StringIO(result.out)), pupils(), pupils(1)
    direct = MultiTaskRegressor(task_column="school").fit(train.iloc[:, :3], train["score"])
    np.testing.assert_allclose(found["prediction"], direct.predict(new.iloc[:, :3]))
    np.testing.assert_allclose(found[["lower", "upper"]], direct.predict_interval(new.iloc[:, :3]))
    np.testing.assert_allclose(
        found["neighbor_1_label"], train["score"][found["neighbor_1_row"] - 2]
    )
    assert f"MAE {mean_absolute_error(new['score'], found['prediction']):.5g}" in result.err
    model = load_model("model.zarr")
    np.testing.assert_allclose(model.predict(new), found["prediction"])
    np.testing.assert_allclose(model.predict_interval(new), found[["lower", "upper"]])
    assert mtml("predict model.zarr new.csv --probabilities").is_refusal("no probabilities")
    assert mtml("export model.zarr --out shared.zarr").is_refusal("regressor")

    pupils(2, ["highlands"], 12).to_csv("added.csv", index=False)
    assert mtml("add-task model.zarr added.csv --out grown.zarr").code == 0
    grown, later = load_model("grown.zarr"), pupils(3, ["highlands"])
    assert mean_absolute_error(later["score"], grown.predict(later)) < 3
    np.testing.assert_array_equal(grown.predict(new), model.predict(new))

    assert mtml("report grown.zarr --out page.html").code == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("R²", "Predicted against observed", "Residuals"))


@pytest.mark.parametrize("method", ["task_mean", "ridge_pooled", "mixed_model", "boosting"])
def test_the_rivals_are_stored_and_predict(mtml, method):
    assert mtml(FIT, "--method", method).code == 0
    new, means = pupils(1), pupils().groupby("school")["score"].mean()
    predicted = load_model("model.zarr").predict(new)
    if method == "task_mean":
        np.testing.assert_allclose(predicted, means[new["school"]])
    else:
        assert r2_score(new["score"], predicted) > 0.7


def test_outcomes_are_read_as_people_write_them():
    table = pupils().assign(pupil=[f"P{row // 2:03}" for row in range(72)])
    typed = table.assign(score=[f"{value} pts".replace(".", ",") for value in table["score"]])
    typed.loc[[3, 9, 20], "score"] = ["NA", "", "-999 pts"]
    typed.to_csv("typed.csv", sep=";", decimal=",", index=False)
    data = read_table("typed.csv", label="score", task="school", goal="regression")
    np.testing.assert_array_equal(data.labels, table["score"].drop([3, 9, 20]))
    assert data.schema.group == "pupil"
    assert sum("left out" in note and "score" in note for note in data.notes) == 2


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"score": 7}, "", "is 7 in every row"),
        ({"score": ["low", "high"] * 36}, "", "needs numbers"),
        ({"log": np.log(pupils()["score"])}, "", "--ignore 'log'"),
        ({}, "--method von_neumann", "classifies"),
        ({}, "--scoring f1", "not for a numeric outcome"),
    ],
)
def test_mistakes_are_refused(mtml, change, flags, words):
    pupils().assign(**change).to_csv("pupils.csv", index=False)
    assert mtml(FIT, *flags.split()).is_refusal(words)


def test_an_evaluation_scores_all_the_folds_predictions_together(mtml):
    found = mtml_flows.evaluate(
        "pupils.csv",
        **{"label": "score", "task": "school", "goal": "regression", "folds": 2, "repeats": 1},
        **{"out": "run.zarr", "report": "page.html", "progress": False},
    )
    means = found.set_index(["method", "task", "score"])["mean"]
    assert {"auto", "task_mean", "ridge", "mixed_model", "boosting"} <= set(found["method"])
    assert means["auto", "(all)", "rmse"] < means["task_mean", "(all)", "rmse"] / 2
    east = read_run("run.zarr").predictions(method="boosting").query("task == 'east'")
    np.testing.assert_allclose(east["label"], pupils()["score"][east["row"]])
    pair = east["label"], east["prediction"]
    assert means["boosting", "east", "r2"] == pytest.approx(r2_score(*pair))
    assert means["boosting", "east", "mae"] == pytest.approx(mean_absolute_error(*pair))
    assert means["boosting", "east", "rmse"] == pytest.approx(
        np.sqrt(np.mean(np.subtract(*pair) ** 2))
    )
    assert found.verdict[-1].startswith("Lowest error")
    page = Path("page.html").read_text(encoding="utf-8")
    assert all(word in page for word in ("RMSE", "MAE", "R²", "Predicted against observed"))
    assert "accuracy" not in page


@pytest.mark.slow
def test_a_sweep_tunes_any_regressor_for_any_regression_scorer(mtml):
    protocol = 'scoring = "neg_median_absolute_error"\ntuning = "cv"\ntuning_folds = 2'
    text = STUDY.format(protocol=protocol, rest="tune = { alpha = [1e4, 0.01] }")
    Path("study.toml").write_text(text)
    result = mtml("sweep study.toml --out run.zarr --workers 0")
    assert result.code == 0, result.err
    run = read_run("run.zarr")
    cells = run.cells(details=True, scores=["neg_max_error"])
    cell = cells.isel(cell=np.flatnonzero(cells["method"] == "mine")[0]).sel(task="west")
    assert '"alpha":0.01' in cell["details"].item()
    west = run.predictions(key=cell["key"].item()).query("task == 'west'")
    assert -cell["neg_median_absolute_error"] == median_absolute_error(west.label, west.prediction)
    assert -cell["neg_max_error"] == np.abs(west.label - west.prediction).max()
    assert mtml("report run.zarr --out page.html").code == 0
    assert "RMSE" in mtml("compare run.zarr run.zarr --tolerance 0").out


@pytest.mark.parametrize(
    "search",
    [
        "[grid]\nalpha = [1e4, 0.1]",
        pytest.param(
            "[optimize]\nfits = 8\nalpha = {low = 0.01, high = 1e4, log = true}",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_study_prefers_the_lower_error(mtml, search):
    Path("study.toml").write_text(STUDY.format(protocol="", rest=search))
    result = mtml("sweep study.toml --out run.zarr --workers 0")
    assert result.code == 0, result.err
    best = best_estimator("run.zarr", method="mine", experiment="study.toml")
    assert best[-1].estimator.alpha < 10
    assert "RMSE" in mtml("best run.zarr").out
    assert mtml("report run.zarr --out page.html").code == 0
    assert mtml("fit pupils.csv --from-run run.zarr --method mixed_model --out m.zarr").code == 0
    assert load_model("m.zarr").predict(pupils()).dtype == float


@pytest.mark.parametrize(
    ("goal", "keys", "message"),
    [
        ("regression", {"methods": ["lda"]}, "classifies"),
        ("regression", {"methods": ["auto"], "protocol": {"scoring": "f1"}}, "numeric outcome"),
        (None, {"methods": [Ridge()]}, "or the goal regression"),
        (None, {"methods": ["auto"], "protocol": {"scores": ["r2"]}}, "the goal regression"),
    ],
)
def test_an_experiment_keeps_classes_and_numbers_apart(goal, keys, message):
    with pytest.raises(InputError, match=message):
        Experiment(data={"table": "pupils.csv", "label": "score", "goal": goal}, ratios=0.5, **keys)
