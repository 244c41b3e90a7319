"""What the commands spare, and how they meet odd names, rivals, damage and SIGTERM."""

import json
import os
import random
import shutil
import signal
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mtml_flows.cli import main
from mtml_flows.own_data import applying
from mtml_storage import load_model, models, open_run
from mtml_storage.store.locations import Folder
from mtml_storage.store.manifest import MARKER, Manifest
from mtml_storage.tables import writers

EXAMPLES = Path(__file__).parents[3] / "examples"
FIT = "--label diagnosis --task site --group patient --gamma 1 --gamma0 1"
SWEEP = "sweep study.toml --workers 0 --out"
ODD = os.fsdecode(b"caf\xe9")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("safety") / "start")
    experiment = 'methods = ["euclidean"]\nratios = [0.1]\nrepeats = 2\ndata.name = "digits"'
    (folder / "study.toml").write_text(experiment)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(os, "fsync", lambda descriptor: None)
        for command in (f"fit clinics.csv {FIT} --out model.zarr", f"{SWEEP} run.zarr"):
            assert main(command.split()) == 0
    return folder


@pytest.fixture
def mtml(start, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "work"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def run(command):
        return main(command.split()), capsys.readouterr().err

    return run


def test_force_spares_a_table_in_the_models_folder(mtml):
    shutil.copy("clinics.csv", "model.zarr")
    for command in (f"fit model.zarr/clinics.csv {FIT}", "add-task model.zarr new_site.csv"):
        code, message = mtml(f"{command} --out model.zarr --force")
        assert code == 2 and "holds clinics.csv" in message
    assert Path("model.zarr/clinics.csv").exists()


def test_two_add_task_commands_lose_no_task(mtml, monkeypatch):
    command = "add-task model.zarr new_site.csv --out model.zarr --force --task-name"
    save = models.save_model

    def after_a_rival(*arguments, **keys):
        monkeypatch.setattr(models, "save_model", save)
        assert mtml(f"{command} first")[0] == 0
        save(*arguments, **keys)

    monkeypatch.setattr(models, "save_model", after_a_rival)
    code, message = mtml(f"{command} second")
    assert code == 2 and "run it again" in message
    assert mtml(f"{command} second")[0] == 0
    assert load_model("model.zarr").tasks[-2:] == ["first", "second"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_log_fails_only_a_command_that_prints_its_result(mtml):
    for command, code in (("export model.zarr --out shared.zarr", 0), ("show shared.zarr", 2)):
        with suppress(OSError), Path("/dev/full").open("w") as full, redirect_stdout(full):
            found = mtml(command)[0]
        assert found == code


def test_sigterm_leaves_no_draft(mtml, monkeypatch):
    def terminated(batches, file, separator):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)  # As `timeout` does.

    monkeypatch.setattr(writers, "_write_delimited", terminated)
    monkeypatch.setattr("logging.disable", lambda: None)
    monkeypatch.setattr("mtml_flows.runtime.signals._ECHO_SECONDS", 1e6)
    before, handler = set(Path().iterdir()), signal.getsignal(signal.SIGTERM)
    assert mtml("predict model.zarr new_patients.csv --out p.csv") == (143, "mtml: interrupted\n")
    assert set(Path().iterdir()) == before
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize(
    "commands",
    [
        [
            f"export model.zarr --out {ODD}.zarr",
            f"pack {ODD}.zarr",
            f"verify {ODD}.zarr.zip",
            *(f"predict model.zarr new_patients.csv --out {ODD}.{e}" for e in ("parquet", "xlsx")),
        ],
        pytest.param(
            [
                f"fit clinics.csv {FIT} --workers 1 --out {ODD}.zarr",
                f"show {ODD}.zarr",
                f"report {ODD}.zarr --export {ODD}",
                f"transform {ODD}.zarr new_patients.csv --out {ODD}.npy",
                f"sweep study.toml --workers 1 --out {ODD}/run.zarr",
                f"report {ODD}/run.zarr",
                f"compare run.zarr {ODD}/run.zarr",
            ],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["files", "flows"],
)
def test_names_that_are_not_utf8(mtml, commands):
    try:
        Path(ODD).mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    for command in commands:
        code, message = mtml(command)
        assert code == 0, message


def test_blocks_change_no_prediction(mtml, monkeypatch):
    command = "predict model.zarr clinics.csv --probabilities --explain --out"
    whole = mtml(f"{command} whole.csv")
    monkeypatch.setattr(applying, "BLOCK_BYTES", 20_000)
    blocks, write = [], writers._write_delimited
    monkeypatch.setattr(
        writers, "_write_delimited", lambda all, *to: blocks.extend(all) or write(blocks, *to)
    )
    assert mtml(f"{command} blocks.csv") == whole
    assert len(blocks) > 2 and max(block.nbytes for block in blocks) <= 20_000
    pd.testing.assert_frame_equal(pd.read_csv("blocks.csv"), pd.read_csv("whole.csv"), atol=1e-6)


@pytest.mark.slow
def test_a_flipped_bit_in_a_run_is_noticed_or_harmless(mtml):
    rng, whole = random.Random(0), open_run("run.zarr").error.values
    for _ in range(60):
        shutil.rmtree("copy.zarr", ignore_errors=True)
        copy = Folder(Path(shutil.copytree("run.zarr", "copy.zarr")))
        data = bytearray(copy.get(key := rng.choice([k for k in copy.find() if "lease" not in k])))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        copy.put({key: data})
        for command in ("show copy.zarr", f"{SWEEP} copy.zarr"):
            code, message = mtml(command)
            if code == 0:
                np.testing.assert_array_equal(open_run("copy.zarr").error.values, whole)
            else:
                assert code == 2 and len(message.splitlines()) == 1, key


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.clear(),
        lambda state: state.update(tables=[]),
        lambda state: state["tables"]["cells"].update(blocks=[300_000_000]),
        lambda state: state["tables"]["cells"].update(block_rows=300_000_000),
        lambda state: state["tables"]["cells"].update(block_rows="many"),
        lambda state: state["tables"]["cells"]["columns"]["error"].update(dtype="code"),
        lambda state: state["tables"]["cells"]["columns"]["error"].update(axes={"task": 10**9}),
        lambda state: state["tables"]["cells"]["columns"].update({"../x": {"dtype": "int8"}}),
        lambda state: state["tables"]["splits"].update(folder="../"),
    ],
)
def test_a_run_with_an_edited_layout_is_one_line(mtml, change):
    marker = Path("run.zarr", MARKER)
    manifest = Manifest.decode(marker.read_bytes())
    change(state := json.loads(json.dumps(manifest.state)))
    marker.write_bytes(replace(manifest, state=state).encode())
    before = set(Path().iterdir())
    for command in ("show run.zarr", f"{SWEEP} run.zarr"):
        code, message = mtml(command)
        assert (code == 2 and len(message.splitlines()) == 1) or (code == 0 and "sweep" in command)
    assert set(Path().iterdir()) == before
