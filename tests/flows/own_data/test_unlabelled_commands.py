"""The commands learn from unlabelled rows, and suggest rows whose labels can be read back."""

import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr
from sklearn.pipeline import make_pipeline

from mtml import InputError, MultiTaskClassifier, Preprocessor
from mtml_flows.cli import main
from mtml_storage import load_model, read_run, read_table
from mtml_storage.models import metric_only

ROLES = "--label dx --task site"


def draw(seed, sites=("north", "south"), n=30):
    """Three classes that lie well apart, and an offset for each site."""
    rng, classes = np.random.default_rng(seed), np.arange(n * len(sites)) % 3
    offsets = np.repeat([len(site) for site in sites], n)[:, None]
    values = 4 * np.eye(3)[classes] + offsets + rng.normal(size=(len(classes), 3))
    return pd.DataFrame(
        {
            "id": [f"secret-{seed}-{row}" for row in range(len(classes))],
            "site": np.repeat(sites, n),
            **dict(zip("abc", values.round(5).T, strict=True)),
            "dx": np.array(["cold", "flu", "well"])[classes],
        }
    )


def save(table, name):
    table.to_csv(name, index=False)
    return table


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """18 labelled rows, 42 with an empty label, and a pool in which the site east is new."""
    folder = tmp_path_factory.mktemp("unlabelled")
    table = draw(0)
    save(table.assign(dx=table.dx.where(table.index % 30 < 9)), folder / "table.csv")
    save(draw(1, ("north", "east")).drop(columns="dx"), folder / "pool.csv")
    paths = [folder / "table.csv", "--unlabelled", folder / "pool.csv", "--out", folder / "m.zarr"]
    assert main(["fit", *map(str, paths), *ROLES.split(), "--center-tasks"]) == 0
    return folder


@pytest.fixture
def mtml(mtml, fitted, tmp_path):
    shutil.copytree(fitted, tmp_path, dirs_exist_ok=True)
    return mtml


def accuracy(mtml, model, table):
    save(table, "new.csv")
    return np.mean(mtml(f"predict {model} new.csv").table.prediction == table.dx)


def test_a_fit_uses_them_and_serves_a_task_without_labels(mtml):
    model = load_model("m.zarr")
    assert model.tasks == ["north", "south", "east"] and len(model.train_rows_) == 18
    assert model.classes_.tolist() == ["cold", "flu", "well"] and 90 < model.n_unlabelled_ <= 102
    scores = f"{model.best_score_:.1%} with them, {model.supervised_score_:.1%} without"
    assert f"{model.n_unlabelled_} used; held-out accuracy {scores}" in mtml("show m.zarr").out
    assert accuracy(mtml, "m.zarr", draw(2, ("east",))) > 0.85
    assert mtml("predict m.zarr new.csv --explain --coverage 0.8 --reject 0.1").code == 0
    assert mtml("check m.zarr new.csv").code == 0


def test_no_store_holds_an_unlabelled_row(mtml):
    assert mtml("export m.zarr --out metric.zarr").code == 0
    refused = mtml("add-task metric.zarr table.csv --unlabelled pool.csv --out x")
    assert refused.is_refusal("an export cannot")
    model, pool = load_model("m.zarr"), pd.read_csv("pool.csv")
    raw = pool[list("abc")].to_numpy()
    prepared = model.prepare(raw, pool.site.to_numpy(object))[:, :-1]
    for store in ("m.zarr", "metric.zarr"):
        members = zarr.open_group(store, mode="r").members(max_depth=None)
        arrays = [np.ravel(each[...]) for _, each in members if isinstance(each, zarr.Array)]
        numbers = np.concatenate([own for own in arrays if own.dtype.kind == "f"])
        for rows in (raw, prepared):
            is_stored = np.isin(rows, numbers)
            assert not (is_stored.all(axis=1) if store == "m.zarr" else is_stored).any()
        assert "secret-1" not in str([own.tolist() for own in arrays if own.dtype.kind != "f"])


def test_an_export_is_refused_if_a_mean_rests_on_a_few_unlabelled_rows(mtml):
    save(draw(3, ("west",), n=3).drop(columns="dx"), "west.csv")
    assert mtml("add-task m.zarr west.csv --out more.zarr").code == 0
    assert mtml("export more.zarr --out metric.zarr").is_refusal("'west'", "fewer than 5")


def test_a_pipeline_does_not_export_a_mean_whose_rows_it_never_counted():
    table = pd.concat([draw(0, n=9), draw(1, ("west",), n=3).assign(dx=None)])
    steps = Preprocessor(task_column="site", center_tasks=True)
    model = make_pipeline(steps, MultiTaskClassifier(task_column=-1))
    model.fit(table[["site", *"abc"]], table.dx)
    with pytest.raises(InputError, match="task 'west' has no labelled row"):
        metric_only(model)


def test_a_task_without_labels_is_left_out_if_classes_are_not_shared(mtml):
    done = mtml(f"fit table.csv --unlabelled pool.csv {ROLES} --shared-classes no --out own.zarr")
    assert "left out the task 'east'" in done.err and "with them" in done.out
    assert load_model("own.zarr").tasks == ["north", "south"]
    assert mtml("add-task own.zarr pool.csv --task-name west --out x").is_refusal("'west'", "share")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit table.csv --label a --goal regression --out x", "a regressor cannot"),
        (f"fit table.csv {ROLES} --goal search --out x", "for search cannot"),
        (f"fit table.csv {ROLES} --method lda --out x", "lda cannot"),
        (f"fit table.csv {ROLES} --labelled-only --out x", "--labelled-only"),
        ("evaluate table.csv --label a --goal regression", "a regressor cannot"),
        (f"evaluate table.csv {ROLES} --methods lda", "named cannot"),
    ],
)
def test_what_cannot_use_a_further_table_says_so(mtml, command, cause):
    assert mtml(f"{command} --unlabelled pool.csv").is_refusal(cause, "--unlabelled")


def test_other_methods_leave_them_out_as_before(mtml):
    done = mtml(f"fit table.csv {ROLES} --method lda --out lda.zarr")
    assert "left out 42 rows without a label" in done.err and "unlabelled" not in done.out
    assert len(mtml("suggest table.csv --model lda.zarr -n 5").table) == 5
    assert mtml("suggest pool.csv --model lda.zarr").is_refusal("give only rows of its tasks")


@pytest.mark.parametrize("n_labels", [0, 6])
def test_a_task_is_added_from_few_labels_or_none(mtml, n_labels):
    west = draw(3, ("far west",))
    save(west.assign(dx=west.dx[:n_labels])[:20], "west.csv")
    save(pd.concat([west[20:], draw(4, ("north",))]).drop(columns="dx"), "more.csv")
    done = mtml("add-task m.zarr west.csv --unlabelled more.csv --out more.zarr")
    assert f"{n_labels} labelled rows and {30 - n_labels} unlabelled rows" in done.out
    assert "30 unlabelled rows of 'north', which the model has" in done.err
    assert accuracy(mtml, "more.zarr", draw(5, ("far west",))) > 0.85
    before, after = (load_model(name).predict_proba("pool.csv") for name in ("m.zarr", "more.zarr"))
    assert np.allclose(before, after)


def test_rows_without_labels_replace_no_task(mtml):
    assert mtml("add-task m.zarr pool.csv --replace --out x").is_refusal("'north'", "labelled rows")


def test_an_evaluation_scores_labelled_rows_only_and_can_be_refitted_from_its_archive(mtml):
    flags = "--methods auto --folds 2 --repeats 1 --out run.zarr"
    done = mtml(f"evaluate table.csv --unlabelled pool.csv {ROLES} {flags}")
    assert "Unlabelled rows: 102, which are never scored" in done.out
    assert read_run("run.zarr").columns("n_test")["n_test"].sum() == 18
    assert mtml("pack run.zarr --with-data --out run.zip").code == 0
    for name in ("table.csv", "pool.csv"):
        Path(name).unlink()
    assert mtml("verify run.zip --refit 1").code == 0


def test_a_sweep_reads_them_only_with_its_key(mtml):
    def sweep(methods, key, more="--dry-run"):
        data = 'table = "table.csv"\nlabel = "dx"\ntask = "site"'
        text = f"methods = {methods}\nratios = [0.7]\n[data]\n{data}\n[protocol]\n{key}"
        Path("study.toml").write_text(text)
        return mtml(f"sweep study.toml --out run.zarr --workers 0 {more}")

    assert sweep(["lda"], "", more="").code == 0
    pd.read_csv("table.csv").dropna().to_csv("table.csv", index=False)
    assert sweep(["lda"], "").code == 0  # The run's identity does not rest on those rows.
    assert sweep(["auto"], 'unlabelled = "untrained"').is_refusal("unlabelled was None")
    assert sweep(["auto"], 'unlabelled = "spare"').is_refusal("finds no row")
    assert sweep(["lda"], 'unlabelled = "untrained"').is_refusal("none of the methods")


def test_suggested_rows_are_filled_in_and_read_back(mtml):
    table = pd.read_csv("table.csv").assign(remark=lambda t: "=1+" + t.id)
    save(table, "table.csv")
    command = "suggest table.csv --model m.zarr -n 6 --out to_label.xlsx"
    assert "skipped 18 rows with a label" in mtml(command).err
    assert mtml(command).is_refusal("exists", "--force")
    blank = table[table.dx.isna()]
    expected = blank.iloc[load_model("m.zarr").suggest(blank, 6)].reset_index(drop=True)
    written = pd.read_excel("to_label.xlsx", engine="openpyxl")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    book, truth = openpyxl.load_workbook("to_label.xlsx"), draw(0).set_index("id").dx
    for row in book.active.iter_rows(min_row=2):
        row[5].value = truth[row[0].value]
        assert row[6].data_type == "s"
    book.save("to_label.xlsx")
    both = ["table.csv", "to_label.xlsx"]
    data = read_table(both, label="dx", task="site", keep_unlabelled=True)
    assert (len(data.X), len(data.unlabelled)) == (24, 36)
    rest = mtml("suggest --model m.zarr -n 99", *both)
    assert set(rest.table.id) == set(blank.id) - set(expected.id) and "only 36 rows" in rest.err


@pytest.mark.parametrize("source", ["--model m.zarr", ROLES])
def test_each_task_gets_its_rows_even_a_new_one(mtml, source):
    save(draw(6, ("north", "east", "west")).drop(columns="dx"), "new.csv")
    chosen = mtml(f"suggest new.csv {source} -n 4 --per-task").table
    assert chosen.site.value_counts().to_dict() == {"east": 4, "north": 4, "west": 4}
    assert chosen.id.is_unique and set(chosen.dx) == {""}


def test_typical_rows_cover_the_classes_and_stay_as_written(mtml):
    table = draw(7, ("north",)).drop(columns="site")
    table = table.assign(a=table.a.map("{:.2f} kg".format))
    table.drop(columns="dx").to_csv("new.csv", sep=";", decimal=",", index=False)
    chosen = mtml("suggest new.csv -n 3").table.set_index("id")
    given = pd.read_csv("new.csv", sep=";", index_col="id").loc[chosen.index]
    pd.testing.assert_frame_equal(chosen, given.assign(label=""))
    assert table.set_index("id").dx[chosen.index].nunique() == 3


def test_rows_from_files_that_are_tasks_find_their_way_back(mtml):
    for site, rows in pd.read_csv("table.csv").groupby("site"):
        save(rows.drop(columns="site"), f"{site}.csv")
    chosen = mtml("suggest north.csv south.csv --label dx -n 2 --per-task").table
    save(chosen.assign(dx="flu"), "to_label.csv")
    files = ["north.csv", "south.csv", "to_label.csv"]
    data = read_table(files, label="dx")
    assert data.tasks[18:].tolist() == ["north", "north", "south", "south"]
    assert data.feature_names == list("abc")
    assert set(read_table(files[:2], label="dx", task_name="one").tasks) == {"one"}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("labelled.csv --model m.zarr", ["no row is left", "60 rows with a label"]),
        ("narrow.csv --model m.zarr", ["lacks the column 'c'"]),
        ("pool.csv --model m.zarr --label other", ["'dx'", "leave --label out"]),
        ("pool.csv --out pool.csv --force", ["would replace the input"]),
        ("pool.csv --out rows.docx", [".xlsx"]),
        ("pool.csv --task clinic", ["no column 'clinic'"]),
    ],
)
def test_a_mistake_in_suggest_names_its_cause(mtml, flags, words):
    save(save(draw(8), "labelled.csv").drop(columns="c"), "narrow.csv")
    assert mtml(f"suggest {flags}").is_refusal(*words)
