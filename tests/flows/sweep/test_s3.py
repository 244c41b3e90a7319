"""Stores on S3 servers that run on loopback: moto's, and SeaweedFS where it is installed."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

from mtml.exceptions import InputError
from mtml_flows.cli import main
from mtml_storage import open_run
from mtml_storage.store import lease
from mtml_storage.store.checkpoints import open_checkpoints
from mtml_storage.store.locations import locate
from mtml_storage.store.whole import read_store, write_store

s3fs = pytest.importorskip("s3fs")
GRID = {"gamma": [1, 10, 100]}


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def server_command(name, port, folder):
    if name == "moto":
        pytest.importorskip("moto.server")
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    flags = [
        f"{part}.port{grpc}" for part in ("master", "volume", "filer") for grpc in ("", ".grpc")
    ]
    ports = zip([*flags, "s3.port.grpc"], free_ports(7), strict=True)
    return [
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-volume.max=200"),
        *("-master.volumeSizeLimitMB=10", *(f"-{flag}={number}" for flag, number in ports)),
    ]


@pytest.fixture(scope="module", params=["moto", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def server(request, tmp_path_factory):
    (port,), folder = free_ports(1), tmp_path_factory.mktemp("s3")
    command = server_command(request.param, port, folder)
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "not-a-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        with subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
            try:
                wait_until_listening(port, process)
                yield
            finally:
                process.kill()


def wait_until_listening(port, process):
    while True:
        assert process.poll() is None, "the server did not start"
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            time.sleep(0.2)


@pytest.fixture
def bucket(server):
    name = f"test-{uuid.uuid4().hex}"
    s3fs.S3FileSystem(skip_instance_cache=True).mkdir(name)
    return f"s3://{name}"


@pytest.mark.slow
def test_a_run_grows_is_repaired_and_packs(stand_in, bucket, tmp_path, assert_same_run):
    remote, local = f"{bucket}/runs/a.zarr", tmp_path / "local.zarr"
    for store in (remote, local):
        stand_in.sweep(store, grid=GRID)
        assert stand_in.sweep(store, grid=GRID, repeats=3).kept == 6
    locate(remote).delete(["error/c/0/0"])
    assert main(["verify", remote]) == 1
    assert stand_in.sweep(remote, grid=GRID, repeats=3).computed == 9
    assert_same_run(local, remote)
    with pytest.raises(InputError, match="other settings"):
        stand_in.sweep(remote, grid=GRID, protocol={"seed": 1})

    plain = xr.open_zarr(remote, consolidated=False, storage_options={"skip_instance_cache": True})
    assert plain.error.mean().compute() == pytest.approx(open_run(local).error.mean())
    assert main(["show", remote]) == 0
    assert main(["pack", remote, "--out", str(tmp_path / "a.zip")]) == 0
    assert_same_run(local, tmp_path / "a.zip")


def test_the_server_lets_one_writer_in(bucket):
    location = locate(f"{bucket}/run.zarr")
    assert [location.put_if_absent("key", data) for data in (b"1", b"2")] == [True, False]
    assert location.get_many(["key", "absent"]) == [b"1", None]
    with lease.hold(location), pytest.raises(InputError, match="being written"):
        lease.hold(locate(str(location))).__enter__()


@pytest.mark.parametrize(
    "server", [pytest.param("seaweedfs", marks=pytest.mark.slow)], indirect=True
)
def test_a_race_for_one_key_has_one_winner(bucket):
    location = locate(f"{bucket}/run.zarr")
    with ThreadPoolExecutor(8) as pool:
        for key in map(str, range(4)):
            assert sum(pool.map(location.put_if_absent, [key] * 8, [b"x"] * 8)) == 1


@pytest.mark.slow
def test_whole_stores_and_checkpoints(bucket):
    model = f"{bucket}/model.zarr"
    write_store(model, "model", {"old": (("row",), np.arange(3))}, {})
    with pytest.raises(InputError, match="--force"):
        write_store(model, "model", {}, {})
    write_store(model, "model", {"new": (("row",), np.arange(2))}, {}, force=True)
    assert list(read_store(model, "model").arrays) == ["new"]
    with open_checkpoints(f"{bucket}/fit.zarr") as checkpoints:
        checkpoints.save("ab", {"round": np.array(2)})
        assert checkpoints.load("ab") == {"round": 2}
        checkpoints.discard()
    assert locate(f"{bucket}/fit.zarr").find() == []


@pytest.fixture
def faults(bucket, monkeypatch):
    """Puts a proxy before the server. A fault maps a request to a reply, or to None for its own."""
    faults, upstream = [], os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            connection = http.client.HTTPConnection(upstream)
            connection.request(self.command, self.path, self.body, dict(self.headers))
            with connection.getresponse() as reply:
                return reply.status, reply.read()

        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = (faults and faults[0](self)) or self.forward()
            self.close_connection = True
            if status:
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        yield faults
        proxy.shutdown()


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


def test_a_lost_reply_does_not_cost_the_lease(bucket, faults):
    def lose_the_reply(request):
        if "If-None-Match" in request.headers:
            faults.clear()
            request.forward()
            return None, b""
        return None

    faults.append(lose_the_reply)
    with lease.hold(locate(f"{bucket}/run.zarr")) as held:
        held.check()
    assert not faults


@pytest.mark.parametrize(
    "reply",
    [
        refusal(403, "AccessDenied"),
        (200, b"<ListBucketResult/>"),
        pytest.param((200, b"<ListBucketRes"), marks=pytest.mark.slow),
    ],
    ids=["refused", "empty", "torn"],
)
def test_a_failed_listing_is_no_takeover(bucket, faults, reply):
    with lease.hold(locate(f"{bucket}/run.zarr")) as held:
        faults.append(lambda request: reply if "list-type" in request.path else None)
        with pytest.raises(OSError, match="cannot list"):
            held.check()
        faults.clear()
        held.check()


def test_a_server_without_conditional_writes_is_named(bucket, faults):
    reply = refusal(501, "NotImplemented")
    faults.append(lambda request: reply if "If-None-Match" in request.headers else None)
    with pytest.raises(InputError, match="If-None-Match"):
        write_store(f"{bucket}/model.zarr", "model", {}, {})


@pytest.mark.slow
@pytest.mark.parametrize("writes", range(3, 18, 2))
def test_a_replacement_that_breaks_off_leaves_one_whole_store(bucket, faults, writes):
    model, left = f"{bucket}/model.zarr", iter(range(writes))
    old, new = ({name: ((), np.array(number)) for name in "ab"} for number in (1, 2))
    write_store(model, "model", old, {})

    def break_off(request):
        is_write = request.command in ("PUT", "DELETE") and "/lease/" not in request.path
        return refusal(403, "AccessDenied") if is_write and next(left, None) is None else None

    faults.append(break_off)
    with pytest.raises(OSError, match="AccessDenied"):
        write_store(model, "model", new, {}, force=True)
    assert read_store(model, "model").arrays in ({"a": 1, "b": 1}, {"a": 2, "b": 2})
    faults.clear()
    write_store(model, "model", new, {}, force=True)
    assert read_store(model, "model").arrays == {"a": 2, "b": 2}


def test_a_wrong_bucket_or_endpoint_is_one_line(stand_in, bucket, monkeypatch, capsys):
    assert main(["show", f"{bucket}/absent.zarr"]) == 2
    assert "no store at" in capsys.readouterr().err
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert main(["show", f"{bucket}/absent.zarr"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "AWS_ENDPOINT_URL" in line
