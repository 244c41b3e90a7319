"""Replacing a whole store: what is spared, who wins, and what a crash at any step leaves."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml_storage.store import lease, locations
from mtml_storage.store.locations import Folder
from mtml_storage.store.manifest import MARKER, STAGED, Manifest
from mtml_storage.store.whole import (
    check_target,
    encode_store,
    pack_store,
    read_store,
    verify_store,
    write_store,
)

OLD = {"kept": (("row",), np.arange(2)), "old": ((), np.array(1)), "turned": ((), np.array(1))}
NEW = {"kept": (("row",), np.arange(5, 7)), "turned": (("row",), np.arange(2))}


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def store(tmp_path):
    write_store(tmp_path / "model.zarr", "model", OLD, {})
    return tmp_path / "model.zarr"


def contents(store):
    return {name: values.tolist() for name, values in read_store(store, "model").arrays.items()}


def as_contents(variables):
    return {name: values.tolist() for name, (_, values) in variables.items()}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add(kind, folder):
    if kind == "link":
        (folder / "data").symlink_to(folder.parent, target_is_directory=True)
    else:
        (folder / kind).parent.mkdir(exist_ok=True)
        (folder / kind).write_text("precious")


@pytest.mark.parametrize("kind", ["table.csv", "kept/notes.txt", "download.partial", "link"])
def test_what_no_manifest_names_is_spared(store, tmp_path, kind):
    (other := tmp_path / "other").mkdir()
    for folder, message in ((store, "does not name"), (other, "not an mtml model")):
        add(kind, folder)
        before = Folder(folder).find()
        with pytest.raises(InputError, match=message):
            write_store(folder, "model", NEW, {}, force=True)
        with pytest.raises(InputError):
            write_store(folder, "model", NEW, {})
        assert Folder(folder).find() == before


def test_a_file_managers_litter_stays_and_stops_nothing(store):
    add(".DS_Store", store)
    write_store(store, "model", NEW, {}, force=True)
    assert (store / ".DS_Store").read_text() == "precious"
    assert contents(store) == as_contents(NEW)


def test_of_two_that_read_a_store_only_the_first_replaces_it(store):
    first, second = (check_target(store, "model", force=True) for _ in range(2))
    write_store(first, "model", NEW, {}, force=True)
    with pytest.raises(InputError, match="another command has changed"):
        write_store(second, "model", {}, {}, force=True)
    with lease.hold(Folder(store)), pytest.raises(InputError, match="being written"):
        write_store(store, "model", {}, {}, force=True)
    assert contents(store) == as_contents(NEW)


@pytest.mark.parametrize("before", [OLD, None], ids=["replaced", "new"])
def test_a_crash_at_any_step_leaves_the_old_store_or_the_new(tmp_path, monkeypatch, before):
    """A copy taken before each change on disk is what a kill at that moment would leave."""
    store, moments = tmp_path / "model.zarr", []
    if before:
        write_store(store, "model", before, {})

    def copying(change):
        def copy_and_change(path, *arguments, **keys):
            if os.path.exists(path):  # noqa: PTH110
                moments.append(shutil.copytree(store, tmp_path / f"moment-{len(moments)}"))
            return change(path, *arguments, **keys)

        return copy_and_change

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        write_store(store, "model", NEW, {}, force=True)
    seen = []
    for moment in moments:
        shutil.rmtree(moment / "lease")  # Its holder, this process, has not really died.
        try:
            seen.append(contents(moment))
            assert verify_store(moment) == []
            pack_store(moment, tmp_path / "packed.zip", force=True)
            assert contents(tmp_path / "packed.zip") == seen[-1]
        except InputError as error:
            assert not before and "no store at" in str(error)
            seen.append(None)
        write_store(moment, "model", NEW, {}, force=seen[-1] is not None)
        assert xr.open_zarr(moment, consolidated=False).kept.values.tolist() == [5, 6]
        assert len(Folder(moment).find()) == len(Folder(store).find())
    turn = seen.index(as_contents(NEW))
    assert 0 < turn < len(seen) - 1
    assert seen == [before and as_contents(before)] * turn + [as_contents(NEW)] * (len(seen) - turn)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_write_that_fails_leaves_nothing_of_itself(store, tmp_path, monkeypatch, error):
    create, before = locations._write, files(store)

    def failing(path, data):
        if "turned" in path.parts:
            raise error
        create(path, data)

    monkeypatch.setattr(locations, "_write", failing)
    for target in (store, tmp_path / "new.zarr"):
        with pytest.raises(error):
            write_store(target, "model", NEW, {}, force=True)
    assert not (tmp_path / "new.zarr").exists()
    assert {path for path, _ in files(store).items() ^ before.items()} <= {
        store / f"lease/{number}/zarr.json" for number in (1, 2)
    }


def test_a_full_disk_raises_only_if_the_old_store_is_left(tmp_path, monkeypatch, recwarn):
    outcomes, room = [], [np.inf]

    def needing_room(change):
        def change_if_room(path, *arguments, **keys):
            if not path.is_dir():
                room[0] -= 1
                if room[0] < 0:
                    raise OSError(errno.ENOSPC, "No space left on device")
            return change(path, *arguments, **keys)

        return change_if_room

    write_store(tmp_path / "start", "model", OLD, {})
    for name in ("mkdir", "touch"):
        monkeypatch.setattr(Path, name, needing_room(getattr(Path, name)))
    for steps in count():
        store, room[0] = shutil.copytree(tmp_path / "start", tmp_path / str(steps)), steps
        try:
            write_store(store, "model", NEW, {}, force=True)
            outcomes.append(NEW)
        except OSError as error:
            assert "No space left" in str(error)
            outcomes.append(OLD)
        assert contents(store) == as_contents(outcomes[-1])
        if room[0] >= 0:
            break
    assert outcomes[0] is OLD and outcomes[-2] is NEW
    assert "plain Zarr" in str(recwarn.pop(UserWarning).message)


def test_a_store_that_an_earlier_release_left_staged_opens(store):
    """Formats 1 and 2 staged a whole store, with its manifest, in one fixed folder."""
    files = encode_store("model", NEW, {})
    Folder(store).child(STAGED).put({**files, MARKER: Manifest.of(files).encode()})
    assert contents(store) == as_contents(NEW)
    write_store(store, "model", OLD, {}, force=True)
    assert contents(store) == as_contents(OLD)
    assert not (store / STAGED).exists()


def test_a_reader_never_mixes_two_stores(store):
    versions = [{name: ((), np.array(number)) for name in "abc"} for number in (1, 2)]

    class Replaced(Folder):
        def get(self, key):
            if key == "b/c" and next(reads) == 0:
                write_store(store, "model", versions[1], {}, force=True)
            return super().get(key)

    write_store(store, "model", versions[0], {}, force=True)
    reads = count()
    assert contents(Replaced(store)) == {"a": 2, "b": 2, "c": 2}


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(store, monkeypatch):
    def scandir(path):
        raise OSError(116, "Stale file handle", path)

    with lease.hold(Folder(store)) as held, monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(OSError, match=r"cannot list .*Stale file handle"):
            held.check()
