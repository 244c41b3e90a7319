"""What a command writes is no more readable than its inputs, or than the file it replaces."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from mtml_flows import evaluate
from mtml_flows.cli import main
from mtml_flows.report import write_report

EXAMPLES = Path(__file__).parents[3] / "examples"
LEARN = "--label diagnosis --task site --group patient"
FIT = f"fit clinics.csv {LEARN} --method euclidean --out model.zarr --force"
EXPERIMENT = """methods = ["euclidean"]
ratios = [0.5]
repeats = 1
data = { table = "clinics.csv", label = "diagnosis", task = "site", group = "patient" }
"""


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    for name in ("clinics.csv", "new_patients.csv", "new_site.csv"):
        shutil.copyfile(EXAMPLES / name, tmp_path / name).chmod(0o644)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    before = os.umask(0o022)
    yield
    os.umask(before)


def run(*commands):
    for command in commands:
        assert main(command.split()) == 0, command


def modes(*names):
    """Those of the files and folders, and of all that is in them."""
    paths = [path for name in names for path in (Path(name), *Path(name).rglob("*"))]
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.mark.parametrize(
    ("table", "file", "folder"),
    [(0o600, 0o600, 0o700), (0o640, 0o640, 0o750), (0o444, 0o644, 0o755)],
)
def test_outputs_follow_the_table(table, file, folder):
    Path("clinics.csv").chmod(table)
    run(
        FIT,
        "pack model.zarr --out model.zip",
        "predict model.zip new_patients.csv --explain --out p.csv",
        "transform model.zarr new_patients.csv --out e.npy",
    )
    assert modes("model.zip", "p.csv", "e.npy") == {file}
    assert modes("model.zarr") == {file, folder}


def test_runs_and_reports_of_a_private_table_are_private():
    Path("clinics.csv").chmod(0o600)
    Path("study.toml").write_text(EXPERIMENT)
    run("sweep study.toml --workers 0 --out run.zarr", "pack run.zarr")
    page = write_report("run.zarr", export="tables")
    assert modes("run.zarr", "run.zarr.zip", page, *Path("tables").iterdir()) == {0o600, 0o700}


@pytest.mark.slow
def test_an_evaluation_from_python_is_private():
    Path("clinics.csv").chmod(0o600)
    columns = {"label": "diagnosis", "task": "site", "group": "patient"}
    evaluate("clinics.csv", **columns, methods="euclidean", out="run.zarr", report="page.html")
    assert modes("run.zarr", "page.html") == {0o600, 0o700}


def test_private_new_rows_close_what_was_open():
    run(FIT, "predict model.zarr new_patients.csv --out p.csv")
    Path("new_patients.csv").chmod(0o600)
    Path("clinics.csv").chmod(0o600)
    run("predict model.zarr new_patients.csv --out p.csv --force", FIT)
    assert modes("p.csv") == {0o600}
    assert stat.S_IMODE(Path("model.zarr").stat().st_mode) == 0o700


@pytest.mark.parametrize(("file", "folder"), [(0o600, 0o700), (0o664, 0o775)])
def test_a_replaced_store_keeps_its_modes(file, folder):
    run(FIT)
    for path in (Path("model.zarr"), *Path("model.zarr").rglob("*")):
        path.chmod(folder if path.is_dir() else file)
    run(FIT.replace("euclidean", "lda"))
    assert modes("model.zarr") == {file, folder}


def test_a_closed_folder_counts_for_what_leaves_it():
    Path("closed").mkdir(0o700)
    shutil.move("clinics.csv", "closed")
    fit = FIT.replace("clinics", "closed/clinics")
    run(fit, fit.replace("model.zarr", "closed/model.zarr"))
    assert modes("model.zarr") == {0o600, 0o700}
    assert modes("closed/model.zarr") == {0o644, 0o755}


def test_another_group_gets_nothing():
    try:
        os.chown("clinics.csv", -1, os.getegid() + 1)
    except PermissionError:
        pytest.skip("this account cannot give a file to another group")
    Path("clinics.csv").chmod(0o640)
    run(FIT)
    assert modes("model.zarr") == {0o600, 0o700}


@pytest.mark.parametrize(
    "command",
    [
        f"fit clinics.csv {LEARN} --out",
        "predict model.zarr new_patients.csv --out",
        "transform model.zarr new_patients.csv --out",
        "pack model.zarr --out",
        "report model.zarr --out",
        "report model.zarr --export",
        "export model.zarr --out",
        f"evaluate clinics.csv {LEARN} --report",
        "predict model.zarr",
    ],
)
def test_other_addresses_are_refused(command, capsys):
    run(FIT)
    before = set(Path().iterdir())
    assert main([*command.split(), "gs://bucket/name"]) == 2
    assert "a local path or an s3://" in capsys.readouterr().err
    assert set(Path().iterdir()) == before
