"""A writer on a disk is paused at any step, loses its lease, and wakes after its successor."""

import os
import random
import shutil
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.locations import Folder
from mtml_storage.store.manifest import CheckedFiles
from mtml_storage.store.staging import replace_files
from mtml_storage.store.whole import encode_store, read_store, write_store

OLD = {"old": ((), np.array(1)), "turned": ((), np.array(1))}
NEW = {"turned": (("row",), np.arange(2))}
CHANGES = ("replace", "unlink", "rmdir", "mkdir", "touch")


@pytest.fixture(autouse=True)
def every_lease_has_expired(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(lease, "_live_holder", lambda location, number: None)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1e6)


@pytest.fixture
def before_each_step(monkeypatch):
    """A list of functions to call before each change to the disk, and each listing."""
    calls = []

    def watched(step):
        def watch(*arguments, **keys):
            for call in calls:
                call()
            return step(*arguments, **keys)

        return watch

    for name in CHANGES:
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    monkeypatch.setattr(Folder, "find", watched(Folder.find))
    return calls


def outside_the_lease(store):
    return {key: store.get(key) for key in store.find() if not key.startswith("lease/")}


def pause_at_every_step(before_each_step, start, writer, successor):
    """Yield whether the writer succeeded, for each step at which its successor came between."""
    for step in count():
        store = Folder(shutil.copytree(start, start.with_name(f"step-{step}")))
        steps, left_by_successor = count(), []

        def pause(store=store, steps=steps, step=step, left=left_by_successor):
            if next(steps) == step:
                before_each_step.clear()
                successor(store)
                left.append(outside_the_lease(store))

        before_each_step.append(pause)
        try:
            writer(store)
            has_succeeded = True
        except InputError as error:
            assert "another" in str(error)
            has_succeeded = False
        before_each_step.clear()
        if not left_by_successor:
            return
        yield store, left_by_successor[0], has_succeeded


def replace(store, files):
    with lease.hold(store) as held:
        replace_files(held, files)


@pytest.mark.parametrize("is_deleted_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_paused_writer_leaves_its_successors_model(tmp_path, before_each_step, is_deleted_first):
    """The successor writes the old model again: just the files that the writer means to delete."""
    write_store(tmp_path / "start", "model", OLD, {})
    old, outcomes = encode_store("model", OLD, {}), []

    def successor(store):
        if is_deleted_first:  # Then the numbers of the leases begin again.
            shutil.rmtree(store.path)
            replace(store, old)
        replace(store, old)

    def writer(store):
        write_store(store, "model", NEW, {}, force=True)

    for store, left, has_succeeded in pause_at_every_step(
        before_each_step, tmp_path / "start", writer, successor
    ):
        assert left.keys() == {*old, "manifest/zarr.json"}
        if outside_the_lease(store) == left:
            outcomes.append("overtaken" if has_succeeded else "stopped")
        else:
            assert has_succeeded and read_store(store, "model").arrays.keys() == NEW.keys()
            outcomes.append("came second")
    # It may come second if it had no lease yet, and be overtaken while it gives its lease back.
    first, last = outcomes.index("stopped"), len(outcomes) - outcomes[::-1].index("stopped")
    assert set(outcomes[:first]) == {"came second"}
    assert set(outcomes[first:last]) == {"stopped"} and last - first > 50
    assert set(outcomes[last:]) <= {"overtaken"} and len(outcomes) - last < 20


@pytest.mark.slow
def test_a_paused_writer_leaves_its_successors_rows(tmp_path, before_each_step):
    """As a run commits: both rewrite one chunk, and the writer also drops one that is needed."""

    def commit(store, files, remove=()):
        with lease.hold(store) as held:
            checked = CheckedFiles(held.fenced)
            if checked.interrupted:
                checked.settle(())
            checked.commit(files, {}, remove)

    commit(Folder(tmp_path / "start"), {"a/c/0": b"1", "b/c/0": b"1"})
    stopped = 0
    for store, left, has_succeeded in pause_at_every_step(
        before_each_step,
        tmp_path / "start",
        lambda store: commit(store, {"a/c/0": b"12"}, remove=["b/c/0"]),
        lambda store: commit(store, {"a/c/0": b"13", "b/c/0": b"1"}),
    ):
        assert CheckedFiles(store).damage() == {}
        assert has_succeeded or outside_the_lease(store) == left
        stopped += not has_succeeded
    assert stopped > 30


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*plain Zarr")
@pytest.mark.parametrize("seed", range(100))
def test_three_writers_in_any_order_leave_one_whole_model(tmp_path, before_each_step, seed):
    """Each runs for a random number of steps, and the model is read in between."""
    store, rng, succeeded = tmp_path / "model.zarr", random.Random(seed), []
    write_store(store, "model", OLD, {"by": "nobody"})
    turns, returned = {}, threading.Semaphore(0)

    def wait_for_turn():
        if turn := turns.get(threading.current_thread()):
            returned.release()
            turn.acquire()

    def write(number):
        wait_for_turn()
        with suppress(InputError, OSError):
            write_store(store, "model", (OLD, NEW)[number % 2], {"by": number}, force=True)
            succeeded.append(number)
        del turns[threading.current_thread()]
        returned.release()

    before_each_step.append(wait_for_turn)
    writers = [threading.Thread(target=write, args=(number,), daemon=True) for number in range(3)]
    for writer in writers:
        turns[writer] = threading.Semaphore(0)
        writer.start()
        returned.acquire()
    while turns:
        writer = rng.choice(list(turns))
        for _ in range(rng.choice([1, 5, rng.randrange(200)])):
            if writer in turns:
                turns[writer].release()
                returned.acquire()
        author = read_store(store, "model").attributes["by"]
    assert author in (succeeded or ["nobody"])
