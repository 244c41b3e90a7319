"""deploy/slurm.py on a real Slurm of one node, on loopback (Debian: slurm-wlm and munge)."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mtml_storage import open_run

ROOT = Path(__file__).parents[3]
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
MinJobAge=3600
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=all Nodes=localhost Default=YES
"""
# The stand-in sleeps for `tol` seconds: 60 cells take one minute on two cores.
EXPERIMENT = """
methods = ["von_neumann"]
ratios = [0.3]
repeats = 20
data.name = "digits"
parameters.tol = 2
grid.gamma = [1, 2, 3]
"""
RECIPE = (
    "import runpy, stand_in; stand_in.Sweep.trial = stand_in.StandInSweep.trial; "
    f"runpy.run_path({str(ROOT / 'deploy/slurm.py')!r}, run_name='__main__')"
)


def wait_for(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(1)
    return found


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def jobs(states="all"):
    return ask("squeue", "--noheader", "--format=%i", f"--states={states}")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((tmp_path / "log").open("a"))
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


@pytest.fixture
def slurm(start, tmp_path, monkeypatch):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))) or os.geteuid():
        pytest.skip("needs Slurm and munge, and root to start them")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = [each.getsockname()[1] for each in (a, b)]
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(ports=ports, folder=tmp_path))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    (tmp_path / "munge.key").touch(0o600)
    (tmp_path / "munge.key").write_bytes(os.urandom(128))
    files = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "seed")]
    start("munged", "--foreground", "--force", f"--socket={tmp_path}/munge.socket", *files)
    wait_for((tmp_path / "munge.socket").exists, 30)
    # Slurm listens on the address of its host's name.
    as_localhost = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$0" -D')
    daemons = [psutil.Process(start(*as_localhost, name).pid) for name in ("slurmctld", "slurmd")]
    wait_for(lambda: ask("sinfo", "--noheader", "--format=%T") == ["idle"], 60)
    listening = (c for daemon in daemons for c in daemon.net_connections() if not c.raddr)
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    yield
    ask("scancel", "--me")
    wait_for(lambda: not jobs("pending,running,completing"), 90)


@pytest.fixture
def recipe(slurm, start, tmp_path, monkeypatch):
    subprocess.run([ROOT / "deploy/make-tls.sh", tmp_path / "tls"], check=True)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "tls/dask.yaml"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/flows/sweep"), prepend=os.pathsep)
    (tmp_path / "study.toml").write_text(EXPERIMENT)
    sizes = "--jobs 1 --cores 2 --memory 3GB --minutes 1 --interface lo"
    command = (sys.executable, "-c", RECIPE, "study.toml", "--out", "run.zarr", *sizes.split())
    return lambda *more: start(*command, *more)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_jobs_that_expire_or_are_killed_are_replaced(recipe, tmp_path):
    driver = recipe()
    wait_for(lambda: jobs("completed") or driver.poll() is not None)
    (second,) = wait_for(lambda: jobs("running"), 120)
    ask("scancel", second)  # Before its worker has reached the scheduler.
    assert driver.wait(900) == 0, (tmp_path / "log").read_text()
    assert second in jobs("cancelled") and len(jobs()) >= 3
    errors = open_run(tmp_path / "run.zarr").error
    assert errors.notnull().all() and errors.size >= 60
    wait_for(lambda: not jobs("pending,running"), 30)


@pytest.mark.slow
def test_a_terminated_driver_leaves_no_job(recipe, tmp_path):
    driver = recipe()
    wait_for(lambda: (tmp_path / "run.zarr/error/c").exists() or driver.poll() is not None)
    driver.terminate()
    assert driver.wait(120) == 128 + signal.SIGTERM
    assert jobs() and not jobs("pending,running")


@pytest.mark.slow
def test_jobs_that_cannot_work_are_not_sent_for_ever(recipe, tmp_path, monkeypatch):
    assert recipe("--partition", "absent").wait(120) == 1
    assert "sbatch failed" in (tmp_path / "log").read_text()
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__PYTHON", "/bin/false")
    assert recipe().wait(300) != 0
    assert "Jobs keep ending without a worker" in (tmp_path / "log").read_text()
