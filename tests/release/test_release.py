"""What users stored with a release opens whole, and gives the answers that it gave then.

format-1.tar.xz holds what commit 3f5fba5 stored and answered, and format-2.tar.xz what commit
b8a747e did. See write_pins.py.
"""

import json
import runpy
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mtml_flows.cli import main
from mtml_flows.report.results import read_results
from mtml_storage import load_model, open_run, read_run, save_model

HERE = Path(__file__).parent
cases = SimpleNamespace(**runpy.run_path(str(HERE / "cases.py")))
FORMATS = ("format-1", "format-2")


def read_pins(release):
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        return json.load(archive.extractfile("pins.json"))


PINS = {release: read_pins(release) for release in FORMATS}


def every(kind):
    pinned = [(release, name) for release in FORMATS for name in PINS[release][kind]]
    return pytest.mark.parametrize(("release", "name"), pinned)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for release in FORMATS:
        with tarfile.open(HERE / f"{release}.tar.xz") as archive:
            archive.extractall(folder / release, filter="data")
    return folder


def assert_same_answers(now, then):
    for name, value in then.items():
        if np.asarray(value).dtype.kind == "U":
            assert np.array_equal(np.shape(now[name]), np.shape(value))
            for ours, theirs in zip(np.ravel(now[name]), np.ravel(value), strict=True):
                assert ours == theirs or float(ours) == pytest.approx(float(theirs), abs=1e-9)
        else:
            np.testing.assert_allclose(now[name], value, rtol=1e-9, atol=1e-9, err_msg=name)


def queries_for(name, model):
    if name.startswith("wide"):
        return cases.wide(1)[0][::8]
    return cases.columns(model, cases.NEW_SITE if name == "grown" else cases.QUERIES)


@every("estimators")
def test_a_stored_estimator_is_whole(stored, release, name, tmp_path):
    pin = PINS[release]["estimators"][name]
    model = load_model(stored / release / f"estimators/{name}.zarr")
    queries = queries_for(name, model)
    assert_same_answers(cases.outputs(model, queries), pin["outputs"])
    save_model(model, tmp_path / "again.zarr")
    assert_same_answers(cases.outputs(load_model(tmp_path / "again.zarr"), queries), pin["outputs"])


@every("estimators")
def test_a_stored_estimator_takes_a_new_task(stored, release, name):
    model = load_model(stored / release / f"estimators/{name}.zarr")
    if not hasattr(model, "add_task") or model.task_column is None or name.startswith("wide"):
        pytest.skip("it has no tasks, or not the pinned table's")
    rows = cases.columns(model, cases.NEW_SITE.assign(site="coast"))
    old = queries_for(name, model)
    before = model.transform(old)
    model.add_task(rows, *([cases.NEW_SITE["kind"]] if hasattr(model, "predict") else []))
    assert "coast" in model.tasks_
    assert len(model.transform(rows)) == len(rows)
    np.testing.assert_array_equal(model.transform(old), before)


def test_the_stored_default_serves_an_unknown_task(stored):
    model = load_model(stored / "format-2/estimators/default.zarr")
    then = PINS["format-2"]["estimators"]["default"]["unknown_task"]
    assert_same_answers(cases.outputs(model, cases.columns(model, cases.NEW_SITE)), then)


@pytest.mark.parametrize("kind", ["estimators", "tables"])
def test_a_stored_threshold_decides_as_it_did(stored, kind):
    model = load_model(stored / f"format-2/{kind}/threshold.zarr")
    decisions = model.predict_pairs(cases.pairs(cases.QUERIES[["site", *cases.FEATURES]]))
    assert decisions.tolist() == PINS["format-2"][kind]["threshold"]["pairs"]
    assert 0 < decisions.mean() < 1


@every("tables")
def test_a_stored_table_model_is_whole(stored, release, name):
    path = stored / release / f"tables/{name}.zarr"
    rows = cases.NEW_SITE if "grown" in name else cases.QUERIES
    then = PINS[release]["tables"][name]["outputs"]
    assert_same_answers(cases.outputs(load_model(path), rows), then)
    assert main(["show", str(path)]) == main(["verify", str(path)]) == 0


def test_a_stored_export_embeds_as_its_model(stored):
    rows = cases.QUERIES[["site", *cases.FEATURES]]
    embedded = load_model(stored / "format-1/estimators/export.zarr").transform(rows)
    then = PINS["format-1"]["estimators"]["tuned"]["outputs"]["transform"]
    np.testing.assert_allclose(embedded, then)


@every("runs")
def test_a_stored_run_opens_and_reports(stored, release, name, tmp_path):
    path = stored / release / f"{name}.zarr"
    np.testing.assert_array_equal(open_run(path).error.values, PINS[release]["runs"][name]["error"])
    assert main(["show", str(path)]) == main(["verify", str(path)]) == 0
    assert main(["show", str(stored / release / f"{name}-half.zarr")]) == 0
    if name in ("folds", "evaluate", "kept"):
        assert main(["report", str(path), "--out", str(tmp_path / "run.html")]) == 0


def test_kept_predictions_are_whole(stored):
    now = read_run(stored / "format-2/kept.zarr").predictions(method="lda")
    then = PINS["format-2"]["runs"]["kept"]["predictions"]
    assert_same_answers({name: np.asarray(now[name]).tolist() for name in then}, then)


def test_packed_archives_open(stored):
    pins, folder = PINS["format-2"], stored / "format-2"
    answers = cases.outputs(load_model(folder / "model.zip"), cases.QUERIES)
    assert_same_answers(answers, pins["tables"]["default"]["outputs"])
    errors = open_run(folder / "run.zip").error.values
    np.testing.assert_array_equal(errors, pins["runs"]["kept"]["error"])


def test_the_summary_of_released_folds_is_their_pooled_error(stored):
    run = read_run(stored / "format-1/folds.zarr")
    [results], _ = read_results(run)
    cells = run.cells()
    # Format 1 stored values whose mean over a round is the pooled balanced error.
    pooled = cells.balanced_error[cells.method.values == "logistic"].mean().item()
    assert results.interval("logistic", 2 / 3, "balanced_error").mean == pytest.approx(pooled)


@pytest.mark.parametrize(
    ("release", "name", "reason"),
    [
        ("format-1", "evaluate", "by other rules"),
        ("format-1", "holdout", "by other rules"),
        ("format-2", "grid", "set no rows aside"),
        ("format-2", "untuned", "another default classifier"),
    ],
)
def test_a_run_whose_cells_would_differ_today_is_not_added_to(
    stored, monkeypatch, capsys, release, name, reason
):
    monkeypatch.chdir(stored / release)
    half = Path(f"{name}-half.zarr")
    before = {path: path.read_bytes() for path in half.rglob("*") if path.is_file()}
    assert main([*PINS[release]["runs"][name]["command"], "--out", str(half)]) == 2
    assert reason in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in half.rglob("*") if path.is_file()}


def test_a_released_grid_says_that_its_winner_was_chosen_on_the_test_rows(stored, capsys):
    assert main(["best", str(stored / "format-2/grid.zarr")]) == 0
    assert "winner was chosen on the test rows" in capsys.readouterr().out


def test_a_run_whose_cells_are_the_same_today_ends_as_it_would_have(stored, monkeypatch, tmp_path):
    monkeypatch.chdir(stored / "format-2")
    half = shutil.copytree("kept-half.zarr", tmp_path / "run.zarr")
    assert (open_run(half).status == "pending").any()
    assert main([*PINS["format-2"]["runs"]["kept"]["command"], "--out", str(half)]) == 0
    now, then = open_run(half), open_run("kept.zarr")
    np.testing.assert_array_equal(now.error, then.error)
    np.testing.assert_allclose(now.neg_log_loss, then.neg_log_loss, rtol=1e-3)
    assert now.format_version == 3
