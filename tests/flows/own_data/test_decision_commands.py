"""The decisions of `mtml predict`, `add-task --replace`, `check` and `compare --table`."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mtml import InputError
from mtml_flows.cli import main
from mtml_flows.own_data import checking
from mtml_flows.report.trade_offs import trade_offs
from mtml_storage import load_model
from mtml_storage.models import model_view


def draw(seed, **sizes):
    """The classes 2 and 10 sort differently as numbers and as text."""
    rng = np.random.default_rng(seed)
    sites = np.repeat(list(sizes), list(sizes.values()))
    is_ill = np.arange(len(sites)) % 2
    return pd.DataFrame(
        {
            "site": sites,
            "marker": (rng.normal(size=len(sites)) + 2 * is_ill).round(3),
            "cholesterol": rng.normal(240, 40, len(sites)).round(1),
            "sex": rng.choice(["f", "m"], len(sites)),
            "dx": np.array([2, 10])[is_ill],
        }
    )


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    draw(0, north=50, south=50, west=10).to_csv(folder / "train.csv", index=False)
    draw(1, north=100, south=100, west=100).to_csv(folder / "new.csv", index=False)
    settings = ["--label", "dx", "--task", "site", "--out", str(folder / "default.zarr")]
    assert main(["fit", str(folder / "train.csv"), *settings]) == 0
    return folder


@pytest.fixture(autouse=True)
def new(mtml, clinics):
    shutil.copytree(clinics, ".", dirs_exist_ok=True)
    return pd.read_csv("new.csv")


def line(text, start):
    return next(each for each in text.splitlines() if each.startswith(start))


def test_the_command_decides_as_the_loaded_model_does(mtml, new):
    result = mtml("predict default.zarr new.csv --coverage 0.95 --sensitivity 0.9 --positive 10")
    table, model = result.table, load_model("default.zarr")
    sets = model.predict_set(new, 0.95)
    written = [sorted(map(int, str(text).split("|"))) for text in table["prediction_set"]]
    assert written == [model.classes_[own].tolist() for own in sets]
    assert table["refer"].tolist() == (sets.sum(axis=1) != 1).tolist()
    assert f"referred {table['refer'].sum()} of 300 rows" in result.err

    is_flagged = model.predict_proba(new)[:, 1] >= model.sensitivity_threshold(0.9, positive=10)
    assert table["flag"].tolist() == is_flagged.tolist()
    assert is_flagged[new["dx"] == 10].mean() > 0.8
    assert re.search(r"sensitivity \d+% \(\d+% to \d+%", line(result.err, "note: task 'north'"))
    assert "too few labels to tell: 5" in line(result.err, "note: task 'west'")


def test_a_strange_row_is_none_of_these(mtml, new):
    new.loc[0, ["marker", "cholesterol"]] = -4, 400
    new.to_csv("odd.csv", index=False)
    table = mtml("predict default.zarr odd.csv --reject 0.05 --coverage 0.9").table
    assert table.loc[0, ["prediction", "prediction_set"]].tolist() == ["none of these", ""]
    assert table.loc[0, "refer"] and table["rejected"].mean() < 0.12
    typicality = load_model("default.zarr").typicality(new)
    assert (table["prediction"] == "none of these").tolist() == (typicality < 0.05).tolist()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--coverage 0.999", "needs at least 999 held-out rows, and the model has 110"),
        ("--sensitivity 0.99 --positive 2", "held-out rows of class '2'"),
        ("--sensitivity 0.9 --positive ill", "no class 'ill'"),
        ("--sensitivity 0.9", "go together"),
        ("--coverage 90", "between 0 and 1"),
        ("--reject nan", "between 0 and 1"),
        ("--reject 0.001", "needs at least 999 held-out rows"),
    ],
)
def test_an_impossible_request_is_refused_before_any_output(mtml, flags, words):
    result = mtml(f"predict default.zarr new.csv {flags}")
    assert result.is_refusal(words) and not result.out


def test_a_model_without_held_out_outputs_needs_a_refit(mtml):
    assert mtml("fit train.csv --label dx --task site --method lda --out lda.zarr").code == 0
    assert mtml("export default.zarr --out export.zarr").code == 0
    for name in ("lda.zarr", "export.zarr"):
        for flags in ("--coverage 0.9", "--reject 0.05", "--sensitivity 0.9 --positive 2"):
            assert mtml(f"predict {name} new.csv {flags}").is_refusal("needs a refit")
        assert mtml(f"check {name} new.csv").is_refusal("a refit")
        with pytest.raises(InputError, match="needs a refit"):
            load_model(name).predict_set("new.csv")
    export = load_model("export.zarr")
    assert export.rule_.held_out is None and not hasattr(export, "typicality_")


def test_check_names_the_task_and_the_column_that_moved(mtml, new, monkeypatch):
    same = mtml("check default.zarr new.csv")
    error = np.mean((load_model("default.zarr").predict(new) != new["dx"])[:100])
    assert same.code == 0 and f"{error:.1%}" in line(same.out, "north")

    new.loc[new["site"] == "south", "cholesterol"] /= 38.67
    new.drop(columns="dx").to_csv("mmol.csv", index=False)
    monkeypatch.setattr(checking, "MOST_ROWS", 40)
    moved = mtml("check default.zarr mmol.csv")
    assert moved.code == 1 and "error" not in moved.out
    assert re.search(r"south: 'cholesterol' moved, its median from 2\d\d\S* to 6\.", moved.out)
    assert "marker" not in moved.out and "north:" not in moved.out
    assert line(moved.out, "north").split()[1] == "100"

    unknown = mtml("check default.zarr new.csv --task-name east")
    assert unknown.code == 1 and "add-task" in unknown.out


def test_a_replaced_task_changes_alone_and_compare_shows_it(mtml, new):
    swapped = draw(2, South=40).assign(dx=lambda rows: 12 - rows["dx"])
    pd.concat([swapped, draw(3, east=8)]).to_csv("south.csv", index=False)
    assert mtml("add-task default.zarr south.csv --out new.zarr").is_refusal("--replace")
    result = mtml("add-task default.zarr south.csv --replace --out new.zarr")
    assert result.code == 0 and "until the next `mtml fit`" in result.err
    assert "'south'" in line(result.out, "replaced") and "'east'" in line(result.out, "added")

    old, replaced = load_model("default.zarr"), load_model("new.zarr")
    is_south = (new["site"] == "south").to_numpy()
    before, after = (model.predict_proba(new) for model in (old, replaced))
    np.testing.assert_array_equal(after[~is_south], before[~is_south])
    nearest = mtml("predict new.zarr south.csv --explain 1").table
    assert set(nearest["neighbor_1_file"]) == {"south.csv"}
    assert nearest["neighbor_1_row"].tolist() == list(range(2, 50))

    wrong = [100.0 * (model.predict(new) != new["dx"])[is_south] for model in (old, replaced)]
    paired = stats.ttest_rel(wrong[1], wrong[0]).confidence_interval()
    change = wrong[1].mean() - wrong[0].mean()
    result = mtml("compare default.zarr new.zarr --table new.csv")
    figures = [float(cell) for cell in line(result.out, "south").split()[2:]]
    expected = [wrong[0].mean(), wrong[1].mean(), change, paired.high - change]
    assert result.code == 0 and figures == pytest.approx(expected, abs=0.006)
    for tolerance, code in ((change / 3 - 0.1, 1), (change / 3 + 0.1, 0)):
        judged = mtml("compare default.zarr new.zarr --table new.csv --tolerance", tolerance)
        assert judged.code == code
    lost = mtml("compare new.zarr default.zarr --table south.csv --tolerance 100")
    assert lost.code == 1 and "no result for task 'east'" in lost.out


def test_compare_says_what_it_lacks(mtml, new):
    assert mtml("compare default.zarr default.zarr").is_refusal("--table")
    new.drop(columns="dx").to_csv("bare.csv", index=False)
    assert mtml("compare default.zarr default.zarr --table bare.csv").is_refusal("no row has a")


def test_a_regressor_is_checked_compared_and_replaced_alike(mtml, new):
    fit = "fit train.csv --label marker --task site --goal regression --out numbers.zarr"
    assert mtml(fit).code == 0
    predicted = load_model("numbers.zarr").predict(new)
    rmse = f"{np.sqrt(np.mean((predicted - new['marker'])[:100] ** 2)):.4g}"
    assert rmse in line(mtml("check numbers.zarr new.csv").out, "north")

    draw(2, south=20).eval("marker = marker + 3").to_csv("south.csv", index=False)
    assert mtml("add-task numbers.zarr south.csv --replace --out new.zarr").code == 0
    nearest = mtml("predict new.zarr south.csv --explain 1").table
    assert nearest["neighbor_1_row"].tolist() == list(range(2, 22))
    result = mtml("compare numbers.zarr new.zarr --table new.csv --tolerance 5")
    assert result.code == 1 and line(result.out, "north").split()[2:4] == [rmse, rmse]

    table = mtml("predict numbers.zarr new.csv --reject 0.1 --coverage 0.9").table
    assert 0 < table["rejected"].sum() < 60
    assert (table["prediction"] == "").tolist() == table["rejected"].tolist()


def test_the_report_has_a_picture_for_each_decision():
    row, _ = trade_offs(model_view("default.zarr"))
    assert [figure.name for figure in row.blocks] == ["coverage", "sensitivity", "rejection"]
