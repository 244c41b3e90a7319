"""The commands on real fits of a user's table."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtml import MultiTaskLMNN
from mtml_flows.cli import main
from mtml_flows.experiment import load_experiment
from mtml_flows.runtime import cluster
from mtml_flows.sweep import run_experiment
from mtml_flows.sweep.recorder import Recorder
from mtml_storage import open_run, read_run
from mtml_storage.runs.writer import write_run

EXPERIMENT = """
methods = ["euclidean", "von_neumann", "von_neumann_pooled"]
ratios = [0.4]
repeats = 2
[data]
table = "clinic.csv"
label = "diagnosis"
task = "site"
[protocol]
standardize = false
[grid]
gamma = [1, 10]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder with a table, its experiment, and the run of that in one process."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    labels = np.tile([0, 1, 2], 30)
    rows = (rng.normal(size=(90, 4)) * [1, 1, 4, 4] + labels[:, None] * [2, -1, 0, 0]).round(3)
    table = pd.DataFrame(rows, columns=list("abcd"))
    table = table.assign(diagnosis=labels, site=np.repeat(["../east", "west"], 45))
    table.to_csv(folder / "clinic.csv", index=False)
    (folder / "clinic.toml").write_text(EXPERIMENT)
    run_experiment(load_experiment(folder / "clinic.toml"), folder / "run.zarr", workers=0)
    return folder


@pytest.fixture
def here(study, tmp_path, monkeypatch):
    """A copy of the study, elsewhere, as the current folder."""
    shutil.copytree(study, tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    return tmp_path / "moved"


def test_a_cell_is_what_the_estimator_gives(study):
    table = pd.read_csv(study / "clinic.csv")
    X, y = table.drop(columns="diagnosis"), table.diagnosis
    train, test = read_run(study / "run.zarr").split("table", 0.4, 1)
    model = MultiTaskLMNN(gamma=10, task_column="site").fit(X.iloc[train], y.iloc[train])
    errors = (y.iloc[test] != model.predict(X.iloc[test])).groupby(X.site).mean()
    cell = open_run(study / "run.zarr").sel({"method": "von_neumann", "repeat": 1, "gamma": 10})
    cell = cell.squeeze("ratio")
    np.testing.assert_allclose(cell.error.sel(task=errors.index.to_list()), errors)
    assert cell.objective == pytest.approx(model.objective_)


@pytest.mark.slow
def test_two_workers_give_the_same_run_and_no_chatter(here, processes, assert_same_run):
    home = here / "home"
    processes.environment["PREFECT_HOME"] = str(home)
    command = ("sweep", here / "clinic.toml", "--out", here / "cluster.zarr", "--workers", 2)
    driver = processes.start("-m", "mtml_flows", *command)
    assert driver.wait() == 0, driver.log.read_text()
    output = driver.log.read_text()
    assert "10 cells: 10 computed" in output and "MT von Neumann" in output
    assert not any(word in output for word in ("INFO", "WARNING", "Warning", "distributed."))
    assert not home.exists()
    assert_same_run(here / "run.zarr", here / "cluster.zarr")


@pytest.mark.slow
def test_a_fit_goes_on_from_its_checkpoint(here, monkeypatch, assert_same_run):
    experiment = load_experiment("clinic.toml").model_copy(update={"checkpoint_seconds": 0})
    take, saved = Recorder.take, []

    def counting(recorder, job, event):
        take(recorder, job, event)
        if hasattr(event, "snapshot"):
            saved.append((event.key, len(event.snapshot["history"])))
            if len(saved) == 1:
                raise OSError("the power is cut")

    monkeypatch.setattr(Recorder, "take", counting)
    with pytest.raises(OSError, match="power"):
        run_experiment(experiment, "cut.zarr", workers=0)
    run_experiment(experiment, "cut.zarr", workers=0)
    assert saved.count(saved[0]) == 1  # That round was not done a second time.
    assert_same_run("run.zarr", "cut.zarr")


def test_failed_cells_set_the_exit_code(here, stand_in, monkeypatch, capsys):
    monkeypatch.setattr(stand_in.Sweep, "trial", "stand_in:Trial")
    Path("bad.toml").write_text(EXPERIMENT.replace("[1, 10]", f"[1, {stand_in.RAISES}]"))
    command = ["sweep", "bad.toml", "--out", "bad.zarr", "--workers", "0"]
    assert [main(command), main(command)] == [1, 1]
    assert "(and 3 more): ArithmeticError: unlucky" in capsys.readouterr().err
    assert main(["show", "bad.zarr"]) == 0
    assert "6 of 10 done, 4 failed, 0 pending" in capsys.readouterr().out
    monkeypatch.setenv(stand_in.CURED, "1")
    assert main([*command, "--retry-failed"]) == 0


def test_verify_refits_from_the_same_warm_starts(here, capsys):
    assert main(["verify", "run.zarr", "--refit", "100"]) == 0
    assert "Refitted 10 cells: all agree" in capsys.readouterr().out
    Path("clinic.csv").rename("renamed.csv")
    assert main(["verify", "run.zarr", "--refit", "1"]) == 2
    assert main(["verify", "run.zarr", "--refit", "1", "--data", "renamed.csv"]) == 0
    pd.read_csv("renamed.csv").iloc[1:].to_csv("clinic.csv", index=False)
    assert main(["verify", "run.zarr", "--refit", "1"]) == 2
    assert "its checksum differs" in capsys.readouterr().err


def make_worse(store):
    """Store another result for one cell, with sound checksums."""
    cell = read_run(store).cells(details=True).isel(cell=0)
    record = {name: cell[name].values[()] for name in cell.variables}
    with write_run(store, lambda stored: stored, (), ()) as writer:
        writer.add_cells([record | {"error": record["error"] + 0.1}])


def test_verify_finds_a_result_that_does_not_reproduce(here, capsys):
    make_worse("run.zarr")
    assert main(["verify", "run.zarr", "--refit", "10"]) == 1
    assert "1 of 10 refitted cells differ" in capsys.readouterr().out


def test_compare_flags_a_rise_past_the_tolerance(here, study, capsys):
    baseline = str(study / "run.zarr")
    assert main(["compare", baseline, "run.zarr", "--tolerance", "0"]) == 0
    assert "10 with identical errors" in capsys.readouterr().out
    make_worse("run.zarr")  # Ten points, in one of Euclidean's two repeats.
    assert main(["compare", baseline, "run.zarr"]) == 0
    assert "+5.00" in capsys.readouterr().out
    assert main(["compare", baseline, "run.zarr", "--tolerance", "4.9"]) == 1
    assert main(["compare", baseline, "run.zarr", "--tolerance", "5.1"]) == 0
    assert main(["compare", "run.zarr", baseline, "--tolerance", "0"]) == 0


def test_compare_says_what_was_made_differently(here, capsys):
    Path("other.toml").write_text(EXPERIMENT.replace("false", "true").replace("= 2", "= 1"))
    assert main(["sweep", "other.toml", "--out", "other.zarr", "--workers", "0"]) == 0
    assert main(["compare", "run.zarr", "other.zarr", "--tolerance", "100"]) == 1
    output = capsys.readouterr().out
    assert "standardize was False, and is True" in output
    assert "5 cells of the first run have no result in the second" in output


def test_a_packed_run_reads_and_unpacks_to_a_run_that_resumes(here, assert_same_run, capsys):
    assert [main(["pack", "run.zarr"]), main(["pack", "run.zarr"])] == [0, 2]
    assert_same_run("run.zarr", "run.zarr.zip")
    assert main(["verify", "run.zarr.zip", "--refit", "1"]) == 0
    assert main(["sweep", "clinic.toml", "--out", "run.zarr.zip", "--workers", "0"]) == 2
    assert "unzip it" in capsys.readouterr().err
    shutil.unpack_archive("run.zarr.zip", "again.zarr")
    assert run_experiment(load_experiment("clinic.toml"), "again.zarr").kept == 10


def test_a_store_holds_only_zarr_and_no_absolute_path(study):
    for path in (study / "run.zarr").rglob("*"):
        if path.is_file() and "c" not in path.parts[-3:]:
            assert json.loads(path.read_text())["zarr_format"] == 3
            assert str(study) not in path.read_text()


def test_an_absent_scheduler_is_one_line(here, monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
        monkeypatch.setenv("PREFECT_API_URL", f"http://{address}/api")
        assert main(["sweep", "clinic.toml", "--out", "a.zarr", "--scheduler", address]) == 2
        assert "cannot reach a Dask scheduler" in capsys.readouterr().err


@pytest.mark.slow
def test_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "--workers", "0"]) == 0
    assert "Stored in mtml-demo.zarr" in capsys.readouterr().out
    error = open_run("mtml-demo.zarr").error.mean(["ratio", "repeat", "task"]).to_series()
    assert error.von_neumann < error.euclidean < error.single_task
    assert error.auto < error.frobenius < error.euclidean
