"""Commands that once gave a wrong result with at most a note now give the right one, or stop."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import recall_score

from mtml import InputError, Preprocessor
from mtml_flows import evaluate
from mtml_storage import load_model, read_run
from mtml_storage.tables import ReadOptions

FIT = "fit t.csv --label y --task site --out m.zarr --force"


def patients(rows, seed=0, **columns):
    rng, ill = np.random.default_rng(seed), np.arange(rows) // 2 % 2
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) + ill[:, None], columns=list("abc")).round(3)
    frame["fever"] = (37 + ill + 0.4 * rng.normal(size=rows)).round(1)
    usual = {"site": np.resize(["A", "B"], rows), "y": np.array(["well", "ill"])[ill]}
    return frame.assign(**usual | columns)


def in_fahrenheit(frame):
    return frame.assign(fever=(1.8 * frame["fever"] + 32).round(1))


@pytest.fixture
def fit(mtml):
    def fit(frame, flags="--method lda"):
        frame.to_csv("t.csv", index=False)
        result = mtml(f"{FIT} {flags}")
        assert result.code == 0, result.err
        return load_model("m.zarr")

    return fit


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("code", [-999, -99, -200, -9])
def test_a_code_counts_as_an_empty_cell_whatever_rows_come_with_it(fit, code):
    X, y = load_wine(return_X_y=True)
    holes = np.random.default_rng(0).random(X.shape) < 0.04
    coded, empty = (
        pd.DataFrame(np.where(holes, value, X)).add_prefix("x").assign(site="A", y=y)
        for value in (code, np.nan)
    )
    model = fit(empty[::2])
    right = model.predict_proba(empty[1::2])
    np.testing.assert_allclose(model.predict_proba(coded[1::2]), right)
    one_by_one = [model.predict_proba(coded[row : row + 1])[0] for row in range(1, 20, 2)]
    np.testing.assert_allclose(one_by_one, right[:10])
    np.testing.assert_allclose(fit(coded[::2]).predict_proba(coded[1::2]), right)


def test_a_model_remembers_its_codes_and_what_it_takes_as_written(fit, mtml):
    frame = patients(60)
    frame.loc[:3, ["a", "fever"]] = -37
    model = fit(frame, "--method lda --as-is fever")
    new = patients(40, 1)
    with pytest.warns(UserWarning, match="-37 as missing in 'a'"):
        coded = model.predict_proba(new.assign(a=-37))
    with pytest.warns(UserWarning, match="filled"):
        np.testing.assert_allclose(coded, model.predict_proba(new.assign(a=np.nan)))
    new.assign(fever=-999).to_csv("new.csv", index=False)
    result = mtml("predict m.zarr new.csv")
    assert result.code == 0 and "fever" not in result.err


def test_a_far_999_stops_the_prediction(fit, mtml):
    fit(patients(60))
    patients(3, fever=[37, 999, 38]).to_csv("new.csv", index=False)
    assert mtml("predict m.zarr new.csv").is_refusal("row 3", "--missing 999", "--as-is 'fever'")
    for flag in ("--missing 999", "--as-is fever"):
        assert mtml(f"predict m.zarr new.csv {flag}").code == 0


@pytest.mark.parametrize("factor", [1.8, 1e-3])
def test_a_column_in_other_units_stops_the_prediction(fit, mtml, factor):
    model, new = fit(patients(60)), patients(40, 1)
    new["fever"] *= np.where(new["site"] == "B", factor, 1)
    new.to_csv("new.csv", index=False)
    result = mtml("predict m.zarr new.csv")
    assert result.is_refusal("task 'B'", "20 of 20", "--as-is 'fever'") and not result.out
    assert mtml("predict m.zarr new.csv --as-is FEVER").code == 0
    with pytest.raises(InputError, match="training range"):
        model.predict(new)
    model.as_is = "fever"
    assert (model.predict(new) == load_model("m.zarr").predict(new, as_is=["fever"])).all()
    with pytest.warns(UserWarning, match="19 of 19 values of 'fever'"):
        load_model("m.zarr").predict(new[:38])


def test_time_and_long_tails_do_not_stop_the_prediction(fit, mtml):
    def drawn(rows, seed, year):
        rng = np.random.default_rng(seed)
        tail, rare = (
            rng.lognormal(0, 2, rows),
            rng.lognormal(size=rows) * (np.arange(rows) % 9 == 4),
        )
        return patients(rows, seed, tail=tail, rare=rare, year=year + np.arange(rows) % 3)

    fit(drawn(24, 0, 2010))
    drawn(400, 1, 2024).to_csv("new.csv", index=False)
    result = mtml("predict m.zarr new.csv")
    assert result.code == 0 and "'year'" not in result.err


def test_a_new_task_in_other_units_needs_centring_or_consent(fit, mtml):
    paper = "--gamma 1 --gamma0 1"
    in_fahrenheit(patients(24, 1, site="C")).to_csv("new.csv", index=False)
    in_fahrenheit(patients(40, 2)).to_csv("old.csv", index=False)
    fit(patients(40), paper)
    assert mtml("export m.zarr --out e.zarr").code == 0
    assert load_model("e.zarr").ranges is None
    for store in ("m.zarr", "e.zarr"):
        assert mtml(f"add-task {store} new.csv --out g.zarr").is_refusal("--as-is 'fever'")
    assert mtml("add-task m.zarr new.csv --out g.zarr --as-is fever").code == 0
    assert mtml("predict g.zarr new.csv").code == 0
    fit(patients(40), f"{paper} --center-tasks")
    assert mtml("add-task m.zarr new.csv --out g.zarr --force").code == 0
    assert mtml("predict g.zarr new.csv").code == 0
    assert mtml("predict g.zarr old.csv").is_refusal("'fever'")


def test_a_new_task_is_grouped_by_the_models_column_or_by_its_own_ids(fit, mtml):
    fit(patients(40, who=np.arange(40) // 4), "--gamma 1 --gamma0 1 --group who")
    for column in ("who", "donor"):
        patients(24, 1, site="C", **{column: np.arange(24) // 4}).to_csv("new.csv", index=False)
        assert mtml("add-task m.zarr new.csv --out g.zarr --force").code == 0
        groups = load_model("g.zarr").train_groups_[40:]
        assert pd.factorize(groups)[0].tolist() == (np.arange(24) // 4).tolist()


def test_plain_whole_numbers_come_back_as_numbers(fit, mtml):
    frame = patients(60, y=np.where(np.arange(60) // 2 % 2, 10, 2))
    model = fit(frame, "--gamma 1 --gamma0 1")
    assert (model.predict(frame) == frame["y"]).all() and model.classes_.tolist() == [2, 10]
    assert (model.classes_[model.predict_proba(frame).argmax(axis=1)] == frame["y"]).all()
    table = mtml("predict m.zarr t.csv --probabilities --explain 1").table
    assert ((table["probability_10"] > 0.5) == (table["neighbor_1_label"] == 10)).all()
    model.numeric_labels = False
    assert set(model.predict(frame)) == {"2", "10"}

    frame.assign(site="C").to_csv("new.csv", index=False)
    mtml("add-task m.zarr new.csv --out g.zarr")
    assert load_model("g.zarr").classes_.tolist() == [2, 10]
    assert fit(frame.replace({"y": {2: "02"}})).classes_.tolist() == ["02", "10"]


def test_our_own_predictions_read_back(fit, mtml):
    fit(patients(60).replace({"ill": "+ve", "well": "-ve", "A": "=A"}))
    first, second = mtml("predict m.zarr t.csv --out p.csv"), mtml("predict m.zarr p.csv")
    assert "'+ve" in Path("p.csv").read_text()
    assert re.search(r"error [\d.]+%", first.err)[0] in second.err


def test_only_a_flag_of_the_papers_model_selects_it(mtml):
    patients(40).to_csv("t.csv", index=False)
    for flag in ("--tol 0.001", "--param max_iter=5"):
        assert mtml(f"{FIT} {flag}").is_refusal(flag.split()[0], "--method")
    result = mtml(f"{FIT} --gamma 1 --gamma0 1 --tol 0.01")
    assert "--gamma belongs to the paper's model" in result.err
    assert load_model("m.zarr").method == "von_neumann"


def test_uneven_classes_get_their_recall(mtml):
    frame = patients(600, y=np.where(np.arange(600) % 50 < 2, "rare", "usual"))
    frame.to_csv("t.csv", index=False)
    fitted = mtml(f"{FIT} --method euclidean")
    # On its own training rows this model finds every row, though the labels are noise.
    assert int(re.search(r"held-out recall +'rare' \S+ \((\d+) of 24\)", fitted.out)[1]) < 8
    frame.assign(a=frame["a"] + 0.3).to_csv("new.csv", index=False)
    result = mtml("predict m.zarr new.csv")
    recall = recall_score(frame["y"], result.table["prediction"], pos_label="rare")
    assert f"'rare' {recall:.1%}" in result.err
    patients(40).to_csv("t.csv", index=False)
    assert "recall" not in mtml(f"{FIT} --method lda").out + mtml("predict m.zarr t.csv").err


def drifting_sensors():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 8)).cumsum(axis=0)).add_prefix("sensor_")
    labels = np.repeat(rng.permutation(["a", "b"] * 15), 20)
    return frame.assign(date=pd.date_range("2020-01-01", periods=600).astype(str), y=labels)


def test_neighbours_in_time_do_not_flatter_an_evaluation_or_a_fit(fit):
    asked = {"label": "y", "methods": "euclidean", "progress": False}
    assert 0.33 < evaluate(drifting_sensors(), **asked)["mean"][0] < 0.67
    assert evaluate(drifting_sensors(), **asked, as_is="date", repeats=1)["mean"][0] > 0.85
    assert fit(drifting_sensors()[::3].assign(site="A"), "").best_score_ < 0.7


def test_a_new_task_is_cut_into_blocks_of_time_too(fit):
    model = fit(drifting_sensors().assign(site="A"), "--method lda")
    added = model.read_new_tasks(drifting_sensors().assign(site="B"), ReadOptions())
    assert pd.factorize(added.groups)[0].tolist() == (np.arange(600) // 120).tolist()


def test_an_experiment_holds_out_blocks_of_time(mtml):
    drifting_sensors().to_csv("t.csv", index=False)
    start = 'methods = ["euclidean"]\nprotocol.folds = 4\n[data]\ntable = "t.csv"\nlabel = "y"\n'
    for name, keys in (("blocks", ""), ("rows", 'as_is = "date"')):
        Path(f"{name}.toml").write_text(start + keys)
        assert mtml(f"sweep {name}.toml --out {name}.zarr --workers 0").code == 0
    blocks, rows = (
        read_run(f"{name}.zarr").split("table", 0.75, 0)[1] for name in ("blocks", "rows")
    )
    assert (len(blocks), np.ptp(blocks)) == (150, 149) and np.ptp(rows) > 500


def with_a_site_of_ill_patients():
    others = patients(80)
    return pd.concat([others, patients(48, 1, site="C").query("y == 'ill'")], ignore_index=True)


def test_a_task_with_one_class_is_named_and_has_no_balanced_score(mtml):
    frame = with_a_site_of_ill_patients()
    asked = {"methods": "lda_pooled", "scoring": ["accuracy", "f1"], "repeats": 1}
    found = evaluate(frame, label="y", task="site", **asked, out="run.zarr")
    scores = found.pivot(index="task", columns="score", values="mean")
    assert scores.loc["C", ["balanced_accuracy", "f1", "specificity"]].isna().all()
    assert scores["balanced_accuracy"]["(all)"] == pytest.approx(
        scores["balanced_accuracy"][["A", "B"]].mean()
    )
    kept = pd.concat(read_run("run.zarr").predictions(repeat=fold) for fold in range(5))
    recalls = (kept["label"] == kept["prediction"]).groupby([kept["task"], kept["label"]]).mean()
    for (task, label), recall in recalls.items():
        name = "sensitivity" if label == "ill" else "specificity"
        assert scores[name][task] == pytest.approx(recall)

    frame.to_csv("t.csv", index=False)
    shown = mtml("show run.zarr").out
    assert "Task 'C' has one class only" in shown and "recall of 'ill'" in shown
    assert re.findall(r"^A +([a-z1 ]+?)  +\d", shown, re.MULTILINE) == [
        *("accuracy", "balanced accuracy", "f1", "sensitivity", "specificity")
    ]
    assert re.search(r"one class only +'C' \(all 'ill'\)", mtml(f"{FIT} --method lda").out)


@pytest.mark.parametrize("offset", [0, 5])
def test_centring_keeps_the_class_of_a_task_that_has_only_one(fit, offset):
    frame = with_a_site_of_ill_patients()
    new = patients(400, 2, site="C")
    for rows in (frame, new):
        rows.loc[rows["site"] == "C", ["a", "b", "c", "fever"]] += offset
    model = fit(frame, "--method lda_pooled --center-tasks")
    assert recall_score(new["y"], model.predict(new), average=None).min() > 0.85

    steps = Preprocessor(task_column="site", center_tasks=True).fit(frame.drop(columns="y"))
    only_ill = new.query("y == 'ill'").assign(site="D")
    steps.add_task(only_ill.drop(columns="y"), only_ill["y"])
    np.testing.assert_array_equal(steps.task_means_[-1], steps.mean_)


def test_the_verdict_says_whether_sharing_helps_the_default():
    rng, ill = np.random.default_rng(0), np.arange(64) % 2
    frame = pd.DataFrame(rng.normal(size=(64, 20)) + 0.9 * ill[:, None]).add_prefix("x")
    # The last site trains on one row of each class, too few for the default alone.
    frame = frame.assign(y=ill, site=np.minimum(np.arange(64) // 20, 3))
    asked = {"methods": ["auto", "auto_alone"], "folds": 2, "repeats": 1}
    found = evaluate(frame, label="y", task="site", **asked)
    means = found.query("task == '(all)' and score == 'accuracy'").set_index("method")["mean"]
    (sentence,) = (text for text in found.verdict if text.startswith("For the default classifier"))
    assert f"Multi-task classifier ({means['auto']:.1%})" in sentence
    assert f"better than Default, each task alone ({means['auto_alone']:.1%})" in sentence
