"""The two promises: programs written against a release keep working, and its stores keep opening.

format-1.tar.xz holds what commit 3f5fba5 stored and answered; see write_pins.py.
"""

import json
import runpy
import shutil
import tarfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mtml.experiments.methods import get_method
from mtml_flows import experiment
from mtml_flows.cli import main
from mtml_flows.report.results import read_results
from mtml_storage import load_model, open_run, read_run, save_model

HERE = Path(__file__).parent
cases = SimpleNamespace(**runpy.run_path(str(HERE / "cases.py")))
with tarfile.open(HERE / "format-1.tar.xz") as archive:
    PINS = json.load(archive.extractfile("pins.json"))
# Another processor rounds otherwise, which moves a fit within its gap of 1e-3.
WITHIN_THE_GAP = {"objective_": 2e-3, "gamma_": 1e-9, "gamma0_": 1e-9}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_same_answers(now, then):
    for name, value in then.items():
        if np.asarray(value).dtype.kind == "U":
            assert np.array_equal(np.shape(now[name]), np.shape(value))
            for ours, theirs in zip(np.ravel(now[name]), np.ravel(value), strict=True):
                assert ours == theirs or float(ours) == pytest.approx(float(theirs), abs=1e-9)
        else:
            np.testing.assert_allclose(now[name], value, rtol=1e-9, atol=1e-9, err_msg=name)


def assert_same_fit(now, then):
    for name in WITHIN_THE_GAP.keys() & then.keys():
        assert now[name] == pytest.approx(then[name], rel=WITHIN_THE_GAP[name], abs=1e-9), name
    if "predict" in then:
        assert np.sum(np.not_equal(now["predict"], then["predict"])) <= 1
    else:
        columns = (np.array(fit["transform"], dtype=object).T for fit in (now, then))
        signed = np.array(list(map(with_signs_of, *columns)), dtype=object).T
        assert_same_answers(now | {"transform": signed.tolist()}, then)


def with_signs_of(column, pinned):
    """An eigenvector's sign depends on the processor, in the release too."""
    if isinstance(pinned[0], str) or np.dot(column, pinned) >= 0:
        return column
    return [-value for value in column]


def assert_still_takes(now, then):
    """Old parameters keep their kind, default and position; new ones are optional."""
    assert [parameter for parameter in then if parameter not in now] == []
    positional = [parameter for parameter in then if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert [p for p in now if p[1] == "POSITIONAL_OR_KEYWORD"][: len(positional)] == positional
    assert not [p for p in now if p not in then and p[2] == "required" and "VAR" not in p[1]]


@pytest.mark.parametrize("name", PINS["estimators"])
def test_a_stored_estimator_is_whole(stored, name, tmp_path):
    pin, model = PINS["estimators"][name], load_model(stored / f"estimators/{name}.zarr")
    queries = cases.columns(model, cases.QUERIES)
    assert_same_answers(cases.outputs(model, queries), pin["outputs"])
    assert set(pin["members"]) <= set(cases.members(model[-1] if "pipeline" in name else model))
    save_model(model, tmp_path / "again.zarr")
    assert_same_answers(cases.outputs(load_model(tmp_path / "again.zarr"), queries), pin["outputs"])
    if "grown" in pin:
        rows = cases.columns(model, cases.NEW_SITE)
        if hasattr(model, "predict"):
            model.add_task(rows, cases.NEW_SITE["kind"])
        else:
            model.add_task(rows)
        assert_same_fit(cases.outputs(model, rows), pin["grown"])


@pytest.mark.parametrize("name", PINS["estimators"])
def test_an_estimator_fits_as_it_did(name):
    pin, model = PINS["estimators"][name], cases.fit(cases.estimators()[name])
    assert_same_fit(cases.outputs(model, cases.columns(model, cases.QUERIES)), pin["outputs"])
    last = model[-1] if "pipeline" in name else model
    assert set(pin["members"]) <= set(cases.members(last))
    for member, then in pin["signatures"].items():
        now = cases.signature(getattr(type(last), member))
        # A parameter may become optional.
        then = [p for p in then if p[2] != "required"] if member == "kneighbors" else then
        now = now[2:] if member == "kneighbors" else now
        assert_still_takes(now, then)


@pytest.mark.parametrize("name", PINS["tables"])
def test_a_stored_table_model_is_whole(stored, name):
    pin, path = PINS["tables"][name], stored / f"tables/{name}.zarr"
    model = load_model(path)
    rows = cases.NEW_SITE if "grown" in name else cases.QUERIES
    assert_same_answers(cases.outputs(model, rows), pin["outputs"])
    assert set(pin["members"]) <= set(cases.members(model))
    assert main(["show", str(path)]) == main(["verify", str(path)]) == 0


def test_stored_exports_embed_as_their_models(stored):
    rows = cases.QUERIES[["site", *cases.FEATURES]]
    embedded = load_model(stored / "estimators/export.zarr").transform(rows)
    np.testing.assert_allclose(embedded, PINS["estimators"]["tuned"]["outputs"]["transform"])


@pytest.mark.parametrize("name", PINS["runs"])
def test_a_stored_run_opens_and_reports(stored, name, tmp_path):
    path = stored / f"{name}.zarr"
    np.testing.assert_array_equal(open_run(path).error.values, PINS["runs"][name]["error"])
    assert main(["show", str(path)]) == main(["verify", str(path)]) == 0
    assert main(["show", str(stored / f"{name}-half.zarr")]) == 0
    if name in ("folds", "evaluate"):
        assert main(["report", str(path), "--out", str(tmp_path / "run.html")]) == 0


@pytest.mark.parametrize("name", cases.SWEEPS)
def test_a_half_finished_sweep_ends_as_it_would_have(stored, name, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    half = shutil.copytree(f"{name}-half.zarr", tmp_path / "run.zarr")
    assert (open_run(half).status == "pending").any()
    assert main([*PINS["runs"][name]["command"], "--out", str(half)]) == 0
    now, then = (read_run(path).cells() for path in (half, f"{name}.zarr"))
    assert now.key.values.tolist() == then.key.values.tolist()
    assert now.parent.values.tolist() == then.parent.values.tolist()
    np.testing.assert_array_equal([now.n_train, now.n_test], [then.n_train, then.n_test])
    # On another processor, the release too gives one row of all these cells another class.
    moved = (abs(now.error - then.error) * now.n_test).round().values
    assert moved.sum() <= 1
    for variable in ("error", "balanced_error"):
        same = (cells[variable].values[moved == 0] for cells in (now, then))
        np.testing.assert_allclose(*same, atol=1e-12, err_msg=variable)
    np.testing.assert_allclose(now.objective, then.objective, rtol=2e-3, atol=1e-6)


def test_the_summary_of_released_folds_is_their_pooled_error(stored):
    run = read_run(stored / "folds.zarr")
    [results], _ = read_results(run)
    cells = run.cells()
    # Format 1 stored values whose mean over a round is the pooled balanced error.
    pooled = cells.balanced_error[cells.method.values == "logistic"].mean().item()
    assert results.interval("logistic", 2 / 3, "balanced_error").mean == pytest.approx(pooled)


def test_a_released_evaluation_is_not_added_to(stored, monkeypatch, capsys):
    monkeypatch.chdir(stored)
    before = read_run("evaluate-half.zarr").cells()
    assert main([*PINS["runs"]["evaluate"]["command"], "--out", "evaluate-half.zarr"]) == 2
    assert "tuned other models than fit builds" in capsys.readouterr().err
    assert read_run("evaluate-half.zarr").cells().identical(before)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.TABLE_MODELS)
def test_the_command_fits_as_it_did(stored, name, tmp_path):
    flags = cases.TABLE_MODELS[name] or ["--method", "von_neumann"]
    command = ["fit", str(stored / "training.csv"), *cases.LEARNING, *flags]
    assert main([*command, "--out", str(tmp_path / "model.zarr")]) == 0
    now = cases.outputs(load_model(tmp_path / "model.zarr"), cases.QUERIES)
    then = PINS["tables"][name]["outputs"]
    if name == "frobenius" and now["gamma0_"] != then["gamma0_"]:
        # Tuning's fits are rough, so it may take a point that the release scored one row lower.
        grid = load_model(stored / "tables/frobenius.zarr").cv_results_
        chosen = np.equal(grid["gamma"], now["gamma_"]) & np.equal(grid["gamma0"], now["gamma0_"])
        scores = np.asarray(grid["mean_test_score"])
        assert round((scores.max() - scores[chosen].item()) * len(cases.TRAINING)) <= 1
        weights = ["--gamma", str(then["gamma_"]), "--gamma0", str(then["gamma0_"])]
        assert main([*command, *weights, "--out", str(tmp_path / "fixed.zarr")]) == 0
        now = cases.outputs(load_model(tmp_path / "fixed.zarr"), cases.QUERIES)
        then = {key: then[key] for key in ("objective_", "predict")}
    assert_same_fit(now, then)


@pytest.mark.parametrize("name", PINS["surface"]["names"])
def test_a_documented_name_stays(name):
    module, _, attribute = name.partition(":")
    thing = getattr(import_module(module), attribute)
    if callable(thing):
        assert_still_takes(cases.signature(thing), PINS["surface"]["names"][name])


def test_flags_keys_and_methods_stay():
    surface = PINS["surface"]
    for command, then in surface["flags"].items():
        now = cases.flags(command)
        for flag, choices in then.items():
            assert not now[flag] or set(choices) <= set(now[flag]), (command, flag)
    for section, keys in surface["keys"].items():
        assert set(keys) <= set(experiment._KEYS[section])
    assert [get_method(name).name for name in surface["methods"]] == surface["methods"]
