import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.arrays import group_metadata
from mtml_storage.store.locations import Folder

HOLD = """
import sys
from mtml_storage.store import lease, locations
with lease.hold(locations.locate(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def location(tmp_path):
    return Folder(tmp_path / "run.zarr")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)


def test_a_live_writer_is_named_and_a_killed_one_is_replaced(location):
    command = [sys.executable, "-c", HOLD, str(location)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(InputError, match=f"process {holder.pid}"), lease.hold(location):
            pass
        holder.kill()
    (location.path / "lease/.zarr.json.1-0123abcd.partial").touch()
    assert lease.current_writer(location) is None
    with lease.hold(location) as held:
        held.check()
        assert location.find() == ["lease/2/zarr.json", "lease/zarr.json"]
    assert not location.path.exists()


def test_of_writers_that_start_together_at_most_one_holds(tmp_path):
    location, together = Folder(tmp_path), threading.Barrier(6)
    location.put({"lease/1/zarr.json": group_metadata({"released": True})})

    def contend(_):
        together.wait()
        try:
            with lease.hold(location):
                together.wait()
            return True
        except InputError:
            together.wait()
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(contend, range(6))) == 1


def test_a_silent_writer_on_another_machine_is_replaced(location, short_lease):
    record = {"host": "far", "machine": "other", "pid": 1, "started": 0, "renewed": time.time()}
    location.put({"lease/7/zarr.json": group_metadata(record)})
    with lease.hold(location):
        assert "lease/8/zarr.json" in location.find()


def test_a_renewing_writer_on_another_machine_is_respected(location, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    machines = iter(range(10**6))
    monkeypatch.setattr(lease, "_machine", lambda: next(machines))
    with lease.hold(location), pytest.raises(InputError, match="being written"):
        lease.hold(location).__enter__()


def test_a_writer_that_was_replaced_notices(location):
    with lease.hold(location) as held:
        assert location.put_if_absent("lease/2/zarr.json", b"theirs")
        with pytest.raises(InputError, match="taken over"):
            held.check()
    assert location.get("lease/2/zarr.json") == b"theirs"


def test_a_server_that_ignores_conditional_writes_is_refused(tmp_path):
    class Careless(Folder):
        def put_if_absent(self, key, data):
            self.put({key: data})
            return True

    with pytest.raises(InputError, match="If-None-Match"), lease.hold(Careless(tmp_path)):
        pass
