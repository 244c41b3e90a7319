"""Real schedulers, workers and drivers, killed at random moments."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

import dask
import psutil
import pytest
import yaml

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_flows.runtime.cluster import connect
from mtml_flows.sweep import dispatch
from mtml_storage import open_run

# The stand-in sleeps for `tol` seconds: 72 cells in 12 chains take 7 s on one worker.
SLOW = {"grid": {"gamma": [1, 2, 3], "gamma0": [1, 2]}, "repeats": 12, "parameters": {"tol": 0.1}}
TOML = """
methods = ["von_neumann"]
ratios = [0.3]
repeats = 12
data.name = "digits"
parameters.tol = 0.1
grid = {gamma = [1, 2, 3], gamma0 = [1, 2]}
"""
PATIENCE = 240
TLS = "distributed.comm.tls"


def in_background(work, *arguments, **keys):
    """In a daemon thread, so that a failing test does not wait for it."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments, **keys))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


@pytest.fixture
def uninterrupted(stand_in, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stand_in, "sleep", lambda seconds: None)
        stand_in.sweep(tmp_path / "uninterrupted.zarr", **SLOW)
    return tmp_path / "uninterrupted.zarr"


@pytest.fixture(autouse=True)
def the_same_pauses_every_time():
    random.seed(0)


def at_a_random_moment():
    time.sleep(random.uniform(0, 0.6))


@pytest.mark.slow
def test_workers_are_killed_and_all_leave_and_return(
    stand_in, out, processes, uninterrupted, wait_for, stored_cells, assert_same_run, monkeypatch
):
    in_flight, submit = [], dispatch.Dispatcher._submit

    def counting(dispatcher, *arguments):
        submit(dispatcher, *arguments)
        in_flight.append(len(dispatcher._flights))

    monkeypatch.setattr(dispatch.Dispatcher, "_submit", counting)
    scheduler = processes.scheduler()
    first, second = processes.worker(scheduler), processes.worker(scheduler)
    run = in_background(stand_in.sweep, out, scheduler=scheduler.address, **SLOW)
    wait_for(lambda: stored_cells(out) or run.done())
    fits = [child for w in (first, second) for child in psutil.Process(w.pid).children()]
    for worker in (first, second):
        at_a_random_moment()
        worker.kill()
    wait_for(lambda: not any(map(is_alive, fits)))
    time.sleep(2)
    assert not run.done()
    processes.worker(scheduler, "--nthreads", 2)
    assert run.result(PATIENCE).computed == 72
    assert_same_run(uninterrupted, out)
    with connect(scheduler=scheduler.address) as client:
        modules = client.run(eval, "list(__import__('sys').modules)").values()
        assert all("mtml_flows.sweep.worker" in m and "prefect" not in m for m in modules)
    assert max(in_flight) <= 2 * dispatch.JOBS_PER_THREAD


@pytest.mark.slow
def test_a_long_fit_outlasts_its_worker(stand_in, out, processes, wait_for, calls, tmp_path):
    scheduler = processes.scheduler()
    worker = processes.worker(scheduler)
    keys = {"grid": {"gamma": [stand_in.LONG, 100]}, "repeats": 1, "checkpoint_seconds": 0}
    run = in_background(stand_in.sweep, out, scheduler=scheduler.address, **keys)
    wait_for(lambda: list(out.glob("checkpoints/*/long/*/manifest/zarr.json")) or run.done())
    fits = psutil.Process(worker.pid).children()
    worker.terminate()  # As a batch queue does.
    wait_for(lambda: not any(map(is_alive, fits)))
    time.sleep(3)
    before = {int(number) for _, word, number in calls() if word == "round"}
    processes.worker(scheduler)
    assert run.result(PATIENCE).computed == 2
    after = {int(number) for _, word, number in calls() if word == "round"}
    assert 0 not in after
    assert before | after == set(range(stand_in.ROUNDS))
    assert not (out / "checkpoints").exists()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_the_scheduler_is_killed(
    stand_in, out, processes, uninterrupted, wait_for, stored_cells, assert_same_run
):
    scheduler = processes.scheduler()
    processes.worker(scheduler)
    run = in_background(stand_in.sweep, out, scheduler=scheduler.address, **SLOW)
    wait_for(lambda: stored_cells(out) or run.done())
    at_a_random_moment()
    scheduler.kill()
    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        run.result(PATIENCE)
    assert 0 < stand_in.sweep(out, **SLOW).kept < 72
    assert_same_run(uninterrupted, out)


@pytest.mark.slow
def test_the_driver_is_watched_rivalled_and_killed(
    stand_in, out, tmp_path, processes, wait_for, stored_cells, assert_same_run, capsys, monkeypatch
):
    (tmp_path / "slow.toml").write_text(TOML)
    command = ["sweep", str(tmp_path / "slow.toml"), "--out"]
    driver = processes.start("-m", "stand_in", *command, out, "--workers", 1)
    wait_for(lambda: stored_cells(out) or driver.poll() is not None)
    driver_process = psutil.Process(driver.pid)
    family = driver_process.children(recursive=True)
    listening = [c for p in (driver_process, *family) for c in p.net_connections() if not c.raddr]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

    at_a_random_moment()
    driver_process.suspend()  # So that it cannot finish while this process looks at its store.
    assert main(["show", str(out)]) == 0
    assert f"running, in process {driver.pid}" in capsys.readouterr().out
    assert main([*command, str(out), "--workers", "0"]) == 2
    assert f"being written by process {driver.pid}" in capsys.readouterr().err
    driver.kill()
    wait_for(lambda: not any(map(is_alive, family)))
    assert main(["show", str(out)]) == 0
    assert "stopped; the same command resumes it" in capsys.readouterr().out

    kept = stored_cells(out)
    finish_here(stand_in, monkeypatch, tmp_path)
    assert f"{72 - kept} computed, {kept} kept" in capsys.readouterr().out
    assert_same_run(tmp_path / "whole.zarr", out)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
@pytest.mark.parametrize("moment", ["starting", "running"])
def test_a_signal_to_the_whole_group_is_one_line(
    stand_in, out, tmp_path, processes, wait_for, stored_cells, number, moment
):
    (tmp_path / "slow.toml").write_text(TOML.replace("0.1", "1"))
    (tmp_path / "scratch").mkdir()
    processes.environment["TMPDIR"] = str(tmp_path / "scratch")
    driver = processes.start("-m", "stand_in", "sweep", "slow.toml", "--out", out, "--workers", 2)
    children = psutil.Process(driver.pid).children
    if moment == "starting":
        wait_for(lambda: any("spawn_main" in " ".join(child.cmdline()) for child in children()))
    else:
        wait_for(lambda: stored_cells(out))
    family = children(recursive=True)
    os.killpg(driver.pid, number)
    assert driver.wait(PATIENCE) == 128 + number
    wait_for(lambda: not any(map(is_alive, family)))
    lines = driver.log.read_text().splitlines()
    assert [line for line in lines[1:] if not line.startswith("slow [")] == ["mtml: interrupted"]
    assert not list((tmp_path / "scratch").glob("mtml-*"))


FULL_DISK = """
mount -t tmpfs -o size=4m none disk || exit 99
"$0" -m stand_in sweep slow.toml --out disk/run.zarr --workers 0 &
until [ -e disk/run.zarr/error/c ]; do sleep 0.1; done
cat /dev/zero > disk/filler 2> /dev/null
wait $!
status=$?
cp -r disk/run.zarr run.zarr
exit $status
"""


@pytest.mark.slow
def test_the_disk_fills_up(stand_in, out, tmp_path, processes, assert_same_run, monkeypatch):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("cannot mount a small file system here")
    (tmp_path / "slow.toml").write_text(TOML.replace("0.1", "0.5"))
    (tmp_path / "disk").mkdir()
    shell = processes.start("sh", "-c", FULL_DISK, sys.executable, program=own_mounts)
    if shell.wait(PATIENCE) == 99:
        pytest.skip("cannot mount a small file system here")
    assert shell.returncode == 2
    assert shell.log.read_text().endswith(
        "cannot write to disk/run.zarr: No space left on device\n"
    )
    finish_here(stand_in, monkeypatch, tmp_path)
    assert_same_run(tmp_path / "whole.zarr", out)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("workers", [0, 2])
def test_the_driver_is_killed_again_and_again(
    stand_in,
    out,
    tmp_path,
    processes,
    wait_for,
    stored_cells,
    assert_same_run,
    monkeypatch,
    workers,
):
    (tmp_path / "slow.toml").write_text(TOML.replace("= 12", "= 40"))
    for _ in range(6):
        before = stored_cells(out)
        command = ("sweep", "slow.toml", "--out", out, "--workers", workers)
        driver = processes.start("-m", "stand_in", *command)
        wait_for(lambda: stored_cells(out) > before or driver.poll() is not None)  # noqa: B023
        time.sleep(random.uniform(0, 2))
        driver.kill()
        assert driver.wait() in (0, -signal.SIGKILL), driver.log.read_text()
    finish_here(stand_in, monkeypatch, tmp_path)
    assert_same_run(tmp_path / "whole.zarr", out)


def finish_here(stand_in, monkeypatch, folder):
    """Resume run.zarr, and make whole.zarr in one go, without the stand-in's pauses."""
    monkeypatch.setattr(stand_in.Sweep, "trial", "stand_in:Trial")
    monkeypatch.setattr(stand_in, "sleep", lambda seconds: None)
    for store in (folder / "run.zarr", folder / "whole.zarr"):
        assert main(["sweep", str(folder / "slow.toml"), "--out", str(store), "--workers=0"]) == 0


@pytest.mark.slow
def test_a_worker_with_another_version_is_refused(stand_in, out, tmp_path, processes, wait_for):
    other = tmp_path / "other" / "mtml-9.9.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: mtml\nVersion: 9.9\n")
    scheduler = processes.scheduler()
    run = in_background(stand_in.sweep, out, scheduler=scheduler.address)
    wait_for(lambda: (out / "splits/role/c").exists() or run.done())
    processes.worker(scheduler, path=[other.parent])  # It joins after the check at the start.
    with pytest.raises(InputError, match=r"has mtml 9\.9"):
        run.result(PATIENCE)
    assert open_run(out).error.isnull().all()
    with pytest.raises(InputError, match=r"has mtml 9\.9"), connect(scheduler=scheduler.address):
        pass


@pytest.mark.slow
def test_tls_lets_in_only_those_with_the_certificate(stand_in, out, tmp_path, processes):
    script = Path(__file__).parents[3] / "deploy" / "make-tls.sh"
    for name in ("ours", "theirs"):
        subprocess.run([script, tmp_path / name], check=True)
    ours, theirs = (tmp_path / name / "dask.yaml" for name in ("ours", "theirs"))
    processes.environment["DASK_CONFIG"] = str(ours)
    scheduler = processes.scheduler("--protocol", "tls")
    processes.worker(scheduler)

    def configured(path):
        tls = yaml.safe_load(path.read_text())["distributed"]["comm"]["tls"]
        return dask.config.set({TLS: {**dask.config.get(TLS), **tls}})

    with configured(theirs), pytest.raises(InputError, match="cannot reach"):
        stand_in.sweep(out, scheduler=scheduler.address)
    with configured(ours):
        assert stand_in.sweep(out, scheduler=scheduler.address).computed == 2
