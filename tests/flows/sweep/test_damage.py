"""A store that is torn, robbed of a file or out of room ends whole, or is clearly refused."""

import errno
import json
import shutil
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_flows.sweep import recorder
from mtml_storage import open_run, read_run
from mtml_storage.runs import schema
from mtml_storage.runs.writer import write_run
from mtml_storage.store import locations
from mtml_storage.store.whole import verify_store

GRID = {"gamma": [1, 10, 100], "gamma0": [0.1, 5]}


@pytest.fixture
def whole(stand_in, tmp_path, monkeypatch):
    """A finished run of twelve cells in three blocks."""
    monkeypatch.setattr(schema, "BLOCK_ROWS", 5)
    stand_in.sweep(tmp_path / "whole.zarr", grid=GRID)
    return tmp_path / "whole.zarr"


def tear(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    "harm",
    [pytest.param(tear, marks=pytest.mark.slow), lambda path: path.unlink()],
    ids=["torn", "deleted"],
)
@pytest.mark.parametrize(
    ("key", "lost"),
    [
        ("error/c/0/0", 5),
        pytest.param("details/c/2", 2, marks=pytest.mark.slow),
        pytest.param("splits/role/c/0/0", 0, marks=pytest.mark.slow),
        pytest.param("error/zarr.json", 0, marks=pytest.mark.slow),
        pytest.param("task/c/0", 0, marks=pytest.mark.slow),
        pytest.param("zarr.json", 0, marks=pytest.mark.slow),
        ("manifest/zarr.json", 0),
    ],
)
def test_damage_is_noticed_then_repaired(
    stand_in, whole, out, assert_same_run, capsys, harm, key, lost
):
    shutil.copytree(whole, out)
    harm(out / key)
    with pytest.raises(InputError, match="damaged"):
        open_run(out)
    assert main(["verify", str(out)]) == 1
    assert key in capsys.readouterr().out
    assert stand_in.sweep(out, grid=GRID).computed == lost
    assert_same_run(whole, out)
    assert xr.open_zarr(out, consolidated=False).error.notnull().sum().compute() == 24
    assert verify_store(out) == []


def test_without_any_manifest_the_store_is_refused(stand_in, whole):
    shutil.rmtree(whole / "manifest")
    with pytest.raises(InputError, match="damaged"):
        stand_in.sweep(whole, grid=GRID)


def test_an_edited_record_is_not_written_over(stand_in, whole):
    root = json.loads((whole / "zarr.json").read_text())
    root["attributes"]["solver_version"] = -1
    (whole / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match=r"zarr\.json does not match"):
        stand_in.sweep(whole, grid=GRID)
    assert json.loads((whole / "zarr.json").read_text()) == root


class Disk:
    """Stops taking writes after some number of files, as a full disk or a dead process does."""

    def __init__(self, monkeypatch):
        self.left, self.written, create = np.inf, 0, locations._write

        def limited(path, data):
            if self.left <= 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            self.left, self.written = self.left - 1, self.written + 1
            create(path, data)

        monkeypatch.setattr(locations, "_write", limited)


@pytest.mark.slow
def test_writes_may_stop_anywhere_twice_in_a_row(
    stand_in, whole, tmp_path, monkeypatch, assert_same_run, stored_cells
):
    monkeypatch.setattr(recorder, "_MOST_SECONDS", 0)  # A commit for every cell.
    disk = Disk(monkeypatch)
    stand_in.sweep(tmp_path / "counted", grid=GRID)
    rng, total = np.random.default_rng(0), disk.written
    for first in [1, 2, 3, 10, *rng.integers(10, total - 30, 4)]:
        out, committed = tmp_path / f"run-{first}", 0
        for disk.left in (first, rng.integers(1, 25)):
            with pytest.raises(OSError, match=r"cannot write to .*No space left"):
                stand_in.sweep(out, grid=GRID)
            if first > 40:  # Past its creation, it is sound at every moment, and loses nothing.
                assert stored_cells(out) >= committed
                committed = stored_cells(out)
        disk.left = np.inf
        assert stand_in.sweep(out, grid=GRID).kept >= committed
        assert_same_run(whole, out)


@pytest.mark.parametrize("stride", [40, pytest.param(3, marks=pytest.mark.slow)])
def test_a_full_disk_leaves_the_committed_cells_readable(
    stand_in, tmp_path, monkeypatch, stored_cells, stride
):
    """The disk fills at any write of a new run, and stays full until the next attempt."""
    disk = Disk(monkeypatch)
    for room in count(0, stride):
        out, disk.left = tmp_path / f"{room}.zarr", room
        with suppress(OSError):
            stand_in.sweep(out, repeats=1)
        if disk.left > 0:
            break
        assert stored_cells(out) in (0, 1)  # It raises for a store that reads as damaged.
    assert room > 50 and stored_cells(out) == 1


def test_a_commit_that_broke_off_does_not_spoil_the_next(stand_in, whole, monkeypatch):
    """A folder for a new chunk needs room too, when other chunks are already replaced."""
    cell = {"dataset": "blobs", "method": "von_neumann", "status": "ok", "error": [0.1, 0.2]}
    publish = locations.Folder.publish

    def publish_half(folder, drafts):
        publish(folder, dict(list(drafts.items())[: (len(drafts) + 1) // 2]))
        if len(drafts) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    with write_run(whole, lambda stored: stored, (), ()) as writer:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(locations.Folder, "publish", publish_half)
            writer.add_cells([{"key": "lost", **cell}])
        assert read_run(whole).cells().sizes["cell"] == 12
        writer.set_attributes(writer.attributes)
    assert read_run(whole).cells().sizes["cell"] == 12


def test_a_reader_keeps_its_view_while_the_run_grows(stand_in, whole):
    reader = read_run(whole)
    stand_in.sweep(whole, grid=GRID, repeats=3)
    assert reader.cells().sizes["cell"] == 12
    assert read_run(whole).cells().sizes["cell"] == 18


@pytest.mark.slow
def test_100_000_cells_stay_under_1000_files(stand_in, out):
    stand_in.sweep(out, repeats=1)
    labels = {"dataset": "blobs", "method": "von_neumann", "status": "ok", "error": [0.1, 0.2]}
    with write_run(out, lambda stored: stored, (), ()) as writer:
        for batch in range(8):
            writer.add_cells([{"key": f"{batch}-{n}", **labels} for n in range(12_500)])
    assert len(read_run(out).columns("key")["key"]) == 100_001
    assert len(locations.Folder(out).find()) < 600
