"""Search and verification from the command line, in sweeps, and in a table model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from sklearn.metrics import accuracy_score, average_precision_score

from mtml import InputError
from mtml.experiments.dataset import Dataset
from mtml_flows import evaluate
from mtml_flows.experiment import Experiment
from mtml_flows.report import summary_text, write_report
from mtml_flows.sweep import run_experiment
from mtml_storage import load_model, open_run, read_run, save_model

COLUMNS = "t.csv --label item --task camera --group shot"
CLOSED = "--param von_neumann=0 --param form=whitening"


def photos(seed=0, items=6, shots=4):
    """Two copies of each shot. Two directions of noise drown the items."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(items, 6))
    item = np.tile(np.arange(items), 2 * shots)
    rows = centres[item] + rng.normal(size=(len(item), 6)) * [9, 9, 0.1, 0.1, 0.1, 0.1]
    table = pd.DataFrame(rows @ np.linalg.qr(centres.T @ centres)[0]).add_prefix("f")
    table = table.assign(item=item + 7, camera=np.repeat(["a", "b"], items * shots))
    return pd.concat([table.assign(shot=table.index.map("s{}".format))] * 2, ignore_index=True)


@pytest.fixture
def table(mtml):
    photos().to_csv("t.csv", index=False)
    return photos()


def mean_average_precision(rows, table, across):
    distances, (item, task, shot) = (
        cdist(rows, rows),
        table[["item", "camera", "shot"]].to_numpy().T,
    )
    values = []
    for at in range(len(rows)):
        able = ((task != task[at]) == across) & (shot != shot[at])
        if (same := item[able] == item[at]).any():
            ranks = distances[at, able].round(9).argsort(kind="stable")
            values.append((task[at], average_precision_score(same[ranks], -np.arange(len(ranks)))))
    return pd.DataFrame(values).groupby(0)[1].mean().to_numpy()


def test_evaluate_scores_unseen_classes_as_brute_force_does(mtml, table):
    flags = "--goal search --unseen-classes --no-standardize --repeats 1 --out run.zarr --methods"
    result = mtml(f"evaluate {COLUMNS} {flags} euclidean lfda")
    assert result.code == 0, result.err
    assert "--method lfda --scoring map_across --unseen-classes" in result.out
    assert "Accuracy" not in result.out and "learned metric" in Path("run.html").read_text("utf-8")
    run, cube, tested = read_run("run.zarr"), open_run("run.zarr"), []
    for repeat in range(3):
        train, test = (table.iloc[rows] for rows in run.split("table", 2 / 3, repeat))
        assert not set(train["item"]) & set(test["item"]) and len(train) + len(test) == len(table)
        tested += sorted(set(test["item"]))
        cell = cube.sel({"method": "euclidean", "repeat": repeat}).squeeze()
        for name, across in ("map_across", True), ("map", False):
            expected = mean_average_precision(test.filter(like="f"), test, across)
            np.testing.assert_allclose(cell[name], expected)
        np.testing.assert_allclose(cell["error"], 1 - cell["recall@1_across"])
    assert sorted(tested) == sorted(set(table["item"]))
    assert "map_at_r" in xr.open_zarr("run.zarr", consolidated=False)
    assert mtml("verify run.zarr").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["search", "verify"])
def test_the_usual_methods_answer_whether_learning_helps(goal):
    columns = {"label": "item", "task": "camera", "group": "shot"}
    found = evaluate(photos(shots=9), **columns, goal=goal, repeats=1, progress=False)
    assert found.verdict[0].startswith("Learning a metric helps.")
    assert found["method"].nunique() == 6 and found["mean"].notna().all()


def test_a_sweep_picks_a_grids_best_by_the_score_and_notes_lone_queries(tmp_path):
    table = photos().assign(item=lambda t: t["item"].mask(t["shot"] == "s0", 99))
    is_test = table["shot"].str[1:].astype(int) % 24 < 12
    data = Dataset(
        "d", table.filter(like="f"), *table[["item", "camera", "shot"]].T.values, is_test
    )
    keys = {"grid": {"shrinkage": [0.0, 0.9, 1.0]}, "protocol": {"scoring": "map_across"}}
    experiment = Experiment(methods=["rca"], ratios=[1.0], **keys)
    run_experiment(experiment, tmp_path / "r.zarr", datasets=[data], workers=0, progress=False)
    means = open_run(tmp_path / "r.zarr")["map_across"].mean("task")
    text = summary_text(tmp_path / "r.zarr")
    assert f"{means.max().item():.3f}" in text and means.max() > means.min() + 0.2
    assert "left out where a query's class has no other row to find" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol",
    [
        {"scoring": "map_across", "unseen_classes": True, "tuning": "cv"},
        {"scoring": "pair_roc_auc", "test_share": 0.5, "tuning": "holdout", "tuning_folds": 2},
        {"scoring": "map", "leave_out": "task", "tuning": "fit"},
    ],
)
def test_every_protocol_tunes_and_scores_any_metric(protocol, tmp_path):
    table, store = photos(shots=12), tmp_path / "r.zarr"
    data = Dataset("d", table.filter(like="f"), *table[["item", "camera", "shot"]].T.values)
    methods = ["euclidean", "search", "von_neumann", "auto", "nca"]
    experiment = Experiment(methods=methods, rows_per_class=[6], protocol=protocol)
    assert not run_experiment(experiment, store, datasets=[data], workers=0, progress=False).failed
    means = open_run(store)[protocol["scoring"]].to_series().groupby("method").mean()
    assert means.notna().all() and means[["search", "von_neumann"]].min() > means["euclidean"] + 0.1
    assert protocol["scoring"] in write_report(store).read_text("utf-8")


@pytest.mark.parametrize(
    ("protocol", "message"),
    [
        ({"unseen_classes": True}, "searched, but not predicted"),
        ({"unseen_classes": True, "scoring": "map", "scores": ["f1"]}, "but not predicted"),
        ({"unseen_classes": True, "scoring": "map", "tuning": "resplit"}, "would see the unseen"),
        ({"unseen_classes": True, "scoring": "map", "leave_out": "task"}, "a task or classes"),
        ({"scoring": "map_across", "leave_out": "task"}, "searches others: use map"),
    ],
)
def test_a_protocol_that_cannot_search_is_refused(protocol, message):
    with pytest.raises(InputError, match=message):
        Experiment(methods=["rca"], rows_per_class=[2], protocol=protocol)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"evaluate {COLUMNS} --scoring recall@500", "k is beyond the gallery"),
        (f"evaluate {COLUMNS} --scoring recall@40", "Only a split's test rows are searched"),
        (f"evaluate {COLUMNS} --goal search --methods forest", "forest gives none"),
        (f"evaluate {COLUMNS} --goal search --scoring f1", "leave out the goal or the scoring"),
        (f"evaluate {COLUMNS} --goal search --leave-one-task-out", "one of classifying"),
        (f"evaluate {COLUMNS} --unseen-classes", "give the goal search or verify"),
        (
            "evaluate t.csv --label shot --task camera --group item --goal verify",
            "pairs are of one kind",
        ),
        ("evaluate t.csv --label camera --goal search --unseen-classes", "at least 4"),
        ("fit t.csv --label camera --goal search --unseen-classes --out m", "at least 4"),
        ("fit t.csv --label shot --group item --goal search --out m", "outside its group"),
        (f"fit {COLUMNS} --goal search --method lda --out m", "lda gives none"),
        (f"fit {COLUMNS} --method search --scoring accuracy --out m", "tuned for search"),
    ],
)
def test_what_cannot_be_scored_is_refused(mtml, table, command, words):
    result = mtml(command)
    assert result.is_refusal(words), result.err


@pytest.mark.slow
def test_a_model_for_search_serves_every_command(mtml, table):
    (new := photos(1)).to_csv("new.csv", index=False)
    fitted = mtml(f"fit {COLUMNS} --goal search {CLOSED} --n-components 4 --out m.zarr")
    assert re.search(r"steps +form whitening.*; map_across [.\d]+ while tuning", fitted.out)
    embedded = mtml("transform m.zarr new.csv --common").table.filter(like="embedding")
    assert embedded.shape[1] == 4 and mean_average_precision(embedded, new, True).min() > 0.9
    assert mtml("export m.zarr --out e.zarr").code == 0
    exported = mtml("transform e.zarr new.csv --common").table
    pd.testing.assert_frame_equal(exported[embedded.columns], embedded)
    predicted = mtml("predict m.zarr new.csv --probabilities --explain").table
    assert (predicted["prediction"] == new["item"].astype(str)).mean() > 0.9
    assert mtml("report m.zarr").code == 0
    assert "best settings by map_across" in Path("m.html").read_text("utf-8")
    added = mtml("add-task m.zarr new.csv --task-name c --out n.zarr")
    assert added.is_refusal("cannot take a new task", "--unknown-task common")


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--workers 2", "--unseen-classes", "--method von_neumann"])
def test_other_ways_to_fit_for_a_goal(mtml, table, flags):
    result, new = mtml(f"fit {COLUMNS} --goal verify {flags} --out m.zarr"), photos(1)
    assert result.code == 0, result.err
    embedded = load_model("m.zarr").transform(new, common=True)
    assert mean_average_precision(embedded, new, True).min() > 0.8


def test_a_table_model_gives_pairs_neighbours_and_numbers(mtml, table):
    assert mtml(f"fit {COLUMNS} --method rca --param shrinkage=0 --out m.zarr").code == 0
    model, new = load_model("m.zarr"), photos(1)
    space = cdist(model.transform(new, common=True), model.transform(table, common=True))
    np.testing.assert_allclose(model.kneighbors(new, 3, common=True)[0], np.sort(space)[:, :3])
    other = new.sample(frac=1, random_state=0)
    same = new["item"].to_numpy() == other["item"].to_numpy()
    model.calibrate_threshold((new, other), same)

    model.numeric_labels = False
    text, shares = model.predict(new), model.predict_proba(new)
    assert set(text) == set(map(str, range(7, 13)))
    model.numeric_labels = None
    assert accuracy_score(new["item"], model.predict(new)) > 0.9
    assert np.array_equal(model.predict(new), text.astype(int))
    assert model.classes_.tolist() == [*range(7, 13)]
    np.testing.assert_array_equal(model.predict_proba(new), np.roll(shares, 3, axis=1))

    save_model(model, "n.zarr")
    assert (load_model("n.zarr").predict_pairs((new, other)) == same).mean() > 0.95
    new.to_csv("new.csv", index=False)
    first, second = (mtml(f"predict {n}.zarr new.csv --probabilities --explain") for n in "mn")
    assert first.out == second.out


QUICKER = {"evaluate": "--methods cosine --folds 2 --repeats 1", "fit": CLOSED}


@pytest.mark.parametrize(
    "more", [QUICKER, pytest.param({}, marks=pytest.mark.slow)], ids=["quicker", "as written"]
)
def test_the_page_on_search_runs_and_its_index_finds_the_models_neighbours(mtml, more):
    page, names = (Path(__file__).parents[3] / "docs/searching.md").read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            _, name, *arguments = line.split()
            result = mtml(name, *arguments, *more.get(name, "").split())
            assert result.code == 0, result.err
    assert np.array_equal(names["found"].keys, names["positions"])
    assert np.mean(names["products"][names["first"]] == names["products"][1::2]) > 0.9
