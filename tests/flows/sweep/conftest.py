import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml_storage import read_run
from mtml_storage.runs.schema import CONDITIONS

HERE = Path(__file__).parent
PATIENCE = 180


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """No test cuts the power, and on a busy disk the syncs would take most of their time."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    import stand_in

    return stand_in


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def calls(stand_in, tmp_path, monkeypatch):
    """Reads the (process, method, gamma) of each stand-in fit since it was last called."""
    log = tmp_path / "calls.log"
    monkeypatch.setenv(stand_in.LOG, str(log))

    def take():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [tuple(line.split()) for line in lines]

    return take


@pytest.fixture
def assert_same_run():
    def check(first, second):
        cells = (read_run(s).cells(details=True) for s in (first, second))
        xr.testing.assert_identical(*(c.drop_vars([*CONDITIONS, "fit_seconds"]) for c in cells))

    return check


def _wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return found


@pytest.fixture
def wait_for():
    return _wait_for


@pytest.fixture
def stored_cells():
    def count(store):
        try:
            return len(read_run(store).columns("key")["key"])
        except InputError as error:
            assert "no store" in str(error)
            return 0

    return count


class Processes:
    """Real processes, each in a group of its own, all of which end with the test."""

    def __init__(self, folder):
        self.folder, self.started, self.environment = folder, [], {}

    def start(self, *arguments, program=(sys.executable,), path=(), **options):
        paths = os.pathsep.join(map(str, (*path, HERE, os.environ.get("PYTHONPATH", HERE))))
        with (self.folder / f"process-{len(self.started)}.log").open("w") as log:
            process = subprocess.Popen(
                [*program, *map(str, arguments)],
                **{"stdout": log, "stderr": log, "cwd": self.folder, "text": True, **options},
                env={**os.environ, "PYTHONPATH": paths, **self.environment},
                start_new_session=True,
            )
        process.log = Path(log.name)
        self.started.append(process)
        return process

    def scheduler(self, *options):
        file = self.folder / f"scheduler-{len(self.started)}.json"
        process = self.start(
            *("-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", 0),
            *("--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file),
            *options,
        )
        _wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        process.address = json.loads(file.read_text())["address"]
        return process

    def worker(self, scheduler, *options, **keys):
        """In an empty folder, with no nanny to bring it back."""
        folder = self.folder / f"worker-{len(self.started)}"
        folder.mkdir()
        return self.start(
            *("-m", "distributed.cli.dask_worker", scheduler.address, "--no-nanny"),
            *("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--nthreads", 1, "--local-directory", folder, *options),
            cwd=folder,
            **keys,
        )

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def processes(tmp_path):
    started = Processes(tmp_path)
    yield started
    started.close()
