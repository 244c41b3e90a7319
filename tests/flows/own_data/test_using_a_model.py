import re
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from mtml import LMNN, InputError
from mtml_storage import load_model, save_model
from mtml_storage.models import model_view
from mtml_storage.store.whole import read_store

FIXED = "--gamma 1 --gamma0 0.01"


@pytest.fixture(autouse=True)
def files(mtml, model):
    shutil.copytree(model.parent, ".", dirs_exist_ok=True)


@pytest.fixture
def test(visits):
    return visits(1)


def embeddings(result):
    return result.table.filter(like="embedding_").to_numpy()


def test_predict_gives_the_inputs_rows_and_a_prediction(mtml, test):
    result = mtml("predict model.zarr test.csv")
    pd.testing.assert_frame_equal(result.table.drop(columns="prediction"), test)
    wrong = (result.table["prediction"] != test["dx"]).sum()
    assert wrong <= 3
    assert f"{wrong} of the 54 rows with a label" in result.err


def test_python_predicts_as_the_command_does(mtml, test):
    table = mtml("predict model.zarr test.csv --probabilities").table
    model = load_model("model.zarr")
    for given in (test, "test.csv"):
        assert model.predict(given).tolist() == table["prediction"].tolist()
    north = model.predict(test[["a", "b", "noise"]].to_numpy()[:18], task="north")
    assert north.tolist() == table["prediction"][:18].tolist()
    np.testing.assert_allclose(model.predict_proba(test), table.filter(like="probab"), atol=1e-11)


def test_columns_are_found_in_any_order_case_and_format(mtml, test):
    expected = mtml("predict model.zarr test.csv").table["prediction"]
    other = test.drop(columns=["dx", "id"]).iloc[:, ::-1].rename(columns=str.upper).assign(x="y")
    other.to_csv("other.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    other.to_excel("other.xlsx", startrow=2)
    for name in ("other.csv", "other.xlsx"):
        assert mtml("predict model.zarr", name).table["prediction"].equals(expected)
        assert mtml("predict model.zarr", name).table["NOISE"].equals(test["noise"])


def test_probabilities_are_graded_and_agree_with_the_prediction(mtml):
    table = mtml("predict model.zarr test.csv --probabilities").table
    shares = table[["probability_007", "probability_None", "probability_flu"]]
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.idxmax(axis=1).tolist() == ("probability_" + table["prediction"]).tolist()
    assert shares.max(axis=1).between(0.4, 0.99).any()


def test_probabilities_are_as_sure_as_the_model_is_right(mtml, visits):
    for name, seed in (("hard", 0), ("new", 1)):
        rows = visits(seed, per_class=40)
        rows["a"] += 2 * np.random.default_rng(seed + 5).normal(size=len(rows))
        rows.to_csv(f"{name}.csv", index=False)
    mtml(f"fit hard.csv --label dx --task site {FIXED} --out hard.zarr")
    table = mtml("predict hard.zarr new.csv --probabilities").table
    accuracy = np.mean(table["prediction"] == table["dx"])
    assert accuracy < 0.7
    assert table.filter(like="probab").max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)


def test_the_explanation_is_what_a_search_of_the_embeddings_finds(mtml, visits, test):
    train = visits(0)
    distances = cdist(
        *(embeddings(mtml(f"transform model.zarr {t}.csv")) for t in ("test", "train"))
    )
    distances[test["site"].to_numpy()[:, None] != train["site"].to_numpy()] = np.inf
    table = mtml("predict model.zarr test.csv --explain 2").table
    for rank, nearest in enumerate(distances.argsort(axis=1).T[:2], 1):
        assert table[f"neighbor_{rank}_row"].tolist() == (nearest + 2).tolist()
        assert table[f"neighbor_{rank}_id"].tolist() == train["id"][nearest].tolist()
        assert table[f"neighbor_{rank}_label"].tolist() == train["dx"][nearest].tolist()
        np.testing.assert_allclose(
            table[f"neighbor_{rank}_distance"], distances[range(54), nearest]
        )


def test_more_neighbours_than_a_task_has_are_empty(mtml):
    table = mtml("predict model.zarr test.csv --explain 19").table
    assert set(table["neighbor_19_row"]) == set(table["neighbor_19_label"]) == {""}


def test_the_common_embedding_is_one_space_for_all_tasks(mtml, test):
    test.assign(site="west").to_csv("west.csv", index=False)
    assert mtml("transform model.zarr test.csv --common --out e.npy").code == 0
    moved = embeddings(mtml("transform model.zarr west.csv --common"))
    np.testing.assert_allclose(np.load("e.npy"), moved, rtol=1e-6)
    assert not np.allclose(embeddings(mtml("transform model.zarr west.csv")), moved)


def test_a_table_of_many_batches_streams(mtml, test, monkeypatch):
    pd.concat([test] * 8).to_csv("long.csv", index=False)
    whole = mtml("predict model.zarr long.csv").table
    monkeypatch.setattr("mtml_storage.tables.delimited.rows_per_batch", lambda width: 40)
    monkeypatch.setattr("mtml_storage.tables.source.MAX_ROWS", 100)
    assert mtml("predict model.zarr long.csv --out p.parquet").code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), whole)


def test_a_late_mistake_leaves_no_output_and_the_old_one_whole(mtml, test, monkeypatch):
    monkeypatch.setattr("mtml_storage.tables.delimited.rows_per_batch", lambda width: 40)
    long = pd.concat([test] * 8, ignore_index=True).astype(str)
    long.loc[400, "a"] = "high"
    long.to_csv("long.csv", index=False)
    Path("p.csv").write_text("old")
    before = set(Path().iterdir())
    assert mtml("predict model.zarr test.csv --out p.csv").is_refusal("--force")
    for out in ("p.csv --force", "p.xlsx"):
        result = mtml(f"predict model.zarr long.csv --out {out}")
        assert result.is_refusal("long.csv, row 402, column 'a'")
    assert (Path("p.csv").read_text(), set(Path().iterdir())) == ("old", before)
    assert mtml("predict model.zarr test.csv --out test.csv --force").is_refusal("the input")


def test_no_formula_reaches_a_spreadsheet(mtml, visits):
    rows = visits(0).replace({"flu": "=1+1"}).assign(note="@SUM(A1)")
    rows.to_csv("risky.csv", index=False)
    mtml("fit risky.csv --label dx --task site --method euclidean --out risky.zarr")
    table = mtml("predict risky.zarr risky.csv").table
    assert ("'=1+1" in set(table["prediction"]), set(table["note"])) == (True, {"'@SUM(A1)"})
    mtml("predict risky.zarr risky.csv --out p.xlsx")
    cells = [cell for row in openpyxl.load_workbook("p.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}


def test_gaps_are_filled_and_reported_but_an_empty_row_gets_no_class(mtml, test):
    test.loc[0, "noise"] = np.nan
    test.loc[1, ["a", "b", "noise"]] = np.nan
    test.to_csv("gaps.csv", index=False)
    result = mtml("predict model.zarr gaps.csv")
    assert result.table["prediction"][:2].tolist() == ["007", ""]
    assert "2 in 'noise'" in result.err
    assert "no result for 1 row" in result.err
    with pytest.warns(UserWarning, match="missing values"):
        load_model("model.zarr").predict(test)


def test_a_lost_column_is_refused_unless_a_site_never_had_it(mtml, visits, test):
    test.rename(columns={"noise": "noize"}).to_csv("lost.csv", index=False)
    assert mtml("predict model.zarr lost.csv").is_refusal("'noise'", "did you mean 'noize'")
    for site, rows in visits(0).groupby("site"):
        dropped = ["site", "noise"] if site == "west" else ["site"]
        rows.drop(columns=dropped).to_csv(f"{site}.csv", index=False)
    assert mtml(f"fit north.csv south.csv west.csv --label dx {FIXED} --out files.zarr").code == 0
    table = mtml("predict files.zarr west.csv north.csv").table
    assert table["file"].tolist() == ["west.csv"] * 18 + ["north.csv"] * 18
    assert table["prediction"].equals(table["dx"])
    shutil.copy("west.csv", "tuesday.csv")
    assert mtml("predict files.zarr tuesday.csv").is_refusal("no task 'tuesday'", "--task-name")
    assert mtml("predict files.zarr tuesday.csv --task-name West").code == 0


def test_a_feature_called_task_is_not_taken_for_the_task(mtml, visits):
    for site, rows in visits(0).groupby("site"):
        rows.drop(columns="site").assign(task=["x", "y"] * 9).to_csv(f"{site}.csv", index=False)
    mtml("fit north.csv west.csv --label dx --method euclidean --out files.zarr")
    table = mtml("predict files.zarr west.csv").table
    assert table["prediction"].equals(table["dx"])


def test_without_a_header_the_label_may_be_left_out(mtml, visits):
    rows = visits(0)[["dx", "site", "a", "b"]]
    rows.to_csv("bare.csv", index=False, header=False)
    rows.drop(columns="dx").to_csv("query.csv", index=False, header=False)
    mtml(f"fit bare.csv --label 1 --task 2 {FIXED} --out bare.zarr")
    assert mtml("predict bare.zarr query.csv").table["prediction"].equals(rows["dx"])


def test_predicting_on_a_prediction_keeps_both(mtml):
    mtml("predict model.zarr test.csv --out once.csv")
    assert list(mtml("predict model.zarr once.csv").table)[-2:] == [
        "input_prediction",
        "prediction",
    ]


def test_an_unknown_task_is_refused_or_falls_back_on_request(mtml, visits):
    rows = visits(2, sites=["east"])
    rows.to_csv("east.csv", index=False)
    assert mtml("predict model.zarr east.csv").is_refusal("row 2", "'east'", "--unknown-task")
    result = mtml("predict model.zarr east.csv --unknown-task common")
    assert np.mean(result.table["prediction"] == rows["dx"]) > 0.85
    assert "common metric for task 'east'" in result.err


@pytest.mark.parametrize("base", ["model.zarr", "shared.zarr"])
def test_a_task_is_added_from_a_few_rows_without_the_others_data(mtml, visits, test, base):
    mtml("export model.zarr --out shared.zarr")
    visits(2, sites=["east"], per_class=2).replace({"flu": "cold"}).to_csv("few.csv", index=False)
    later = visits(3, sites=["east"]).replace({"flu": "cold"})
    later.to_csv("later.csv", index=False)
    assert "'cold'" in mtml(f"add-task {base} few.csv --out grown.zarr").out
    table = mtml("predict grown.zarr later.csv --explain 1").table
    assert np.mean(table["prediction"] == later["dx"]) > 0.85
    assert table["neighbor_1_id"].str.startswith("secret-2-").all()
    old, grown = load_model("model.zarr"), load_model("grown.zarr")
    np.testing.assert_array_equal(grown.transform(test), old.transform(test))
    if base == "model.zarr":
        np.testing.assert_array_equal(grown.predict(test), old.predict(test))
    else:
        assert mtml("predict grown.zarr test.csv").is_refusal("no training rows of task 'north'")
    assert mtml("add-task grown.zarr few.csv --out again.zarr").is_refusal("already has")


def test_an_export_embeds_alike_and_holds_no_row(mtml, visits):
    assert "none in the model" in mtml("export model.zarr --out shared.zarr").out
    same = (embeddings(mtml(f"transform {name}.zarr test.csv")) for name in ("model", "shared"))
    np.testing.assert_array_equal(*same)
    assert mtml("predict shared.zarr test.csv").is_refusal("metric-only")
    private = np.append(load_model("model.zarr").train_rows_, visits(0)[["a", "b", "noise"]])

    def leaks(name):
        arrays = read_store(name, "model").arrays.values()
        text = " ".join(str(array.tolist()) for array in arrays if array.dtype == object)
        in_json = np.array(re.findall(r"-?\d+\.\d{3,}(?:e-?\d+)?", text), dtype=float)
        numbers = [in_json, *(array for array in arrays if array.dtype.kind == "f")]
        has_values = any(np.isin(array, private).any() for array in numbers)
        return [has_values, "secret" in text, "train.csv" in text]

    assert (leaks("model.zarr"), leaks("shared.zarr")) == ([True] * 3, [False] * 3)
    assert mtml("export model.zarr --out model.zarr --force").is_refusal("the input")


def test_a_truncated_common_embedding_is_the_same_in_an_export(mtml):
    mtml(f"fit train.csv --label dx --task site {FIXED} --n-components 2 --out two.zarr")
    mtml("export two.zarr --out shared.zarr")
    same = (embeddings(mtml(f"transform {n}.zarr test.csv --common")) for n in ("two", "shared"))
    np.testing.assert_array_equal(*same)


def test_an_export_that_would_reveal_a_row_is_refused(mtml, visits):
    visits(0)[:37].to_csv("lone.csv", index=False)
    mtml(f"fit lone.csv --label dx --task site --center-tasks {FIXED} --out lone.zarr")
    assert mtml("export lone.zarr --out shared.zarr").is_refusal("'west'", "reveal")


def test_what_a_method_cannot_do_is_a_clear_refusal(mtml, visits):
    mtml("fit train.csv --label dx --task site --method lda --out lda.zarr")
    visits(2, sites=["east"]).to_csv("east.csv", index=False)
    assert mtml("transform lda.zarr test.csv").is_refusal("no embeddings")
    assert mtml("predict lda.zarr test.csv --explain").is_refusal("no nearest rows")
    assert mtml("predict lda.zarr east.csv --unknown-task common").is_refusal("no common metric")
    assert mtml("add-task lda.zarr east.csv --out x.zarr").is_refusal("cannot take a new task")
    assert mtml("export lda.zarr --out x.zarr").is_refusal("no linear metric")
    save_model(LMNN().fit([[0], [1], [5], [6]], [0, 0, 1, 1]), "bare.zarr")
    assert mtml("predict bare.zarr test.csv").is_refusal("saved from Python")
    with pytest.raises(InputError, match="needs the 3 columns"):
        load_model("model.zarr").predict(np.zeros((2, 5)), task="north")


def test_the_stressed_features_are_the_informative_ones_also_through_pca(mtml):
    mtml(f"fit train.csv --label dx --task site {FIXED} --pca 3 --out pca.zarr")
    plain, rotated = (model_view(name).feature_stress for name in ("model.zarr", "pca.zarr"))
    assert (plain[:, 2] < 0.02).all()
    np.testing.assert_allclose(rotated, plain, atol=0.02)


@pytest.mark.slow
def test_no_command_builds_all_the_matrices_of_many_wide_tasks(mtml, monkeypatch):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(64, 30)) / 5).add_prefix("x")
    table.assign(site=np.arange(64) // 8, dx=np.arange(64) % 2).to_csv("wide.csv", index=False)
    monkeypatch.setattr("mtml_storage.models.parts.installed_memory", lambda: 1e5)
    monkeypatch.setattr("mtml.metrics.LowRankMetrics.maps", property(lambda _: 1 / 0))
    for command in (
        "fit wide.csv --label dx --task site --out m.zarr --method von_neumann "
        "--gamma 30 --gamma0 3",
        "predict m.zarr wide.csv",
        "transform m.zarr wide.csv",
        "verify m.zarr",
        "export m.zarr --out metrics.zarr",
        "report m.zarr",
    ):
        assert (result := mtml(command)).code == 0, result.err
    assert "directions" in {path.name for path in Path("m.zarr").iterdir()}
