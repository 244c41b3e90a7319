"""Stores on S3 servers that run on loopback: moto's, and SeaweedFS where it is installed."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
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
EXAMPLES = Path(__file__).parents[3] / "examples"
LEARN = "--label diagnosis --task site --group patient"
OLD = {"old": ((), np.array(1)), "array_1": (("row", "column"), np.ones((1, 1)))}
NEW = {"array_1": (("row",), np.arange(2))}
BUCKET_NUMBERS = count()


def free_ports(number):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(number)]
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
                yield s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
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
    name = f"test-{next(BUCKET_NUMBERS)}"
    server.mkdir(name)
    return f"s3://{name}"


@pytest.mark.slow
def test_the_trend_of_a_whole_bucket_checks_every_night(stand_in, bucket, tmp_path):
    files, first = s3fs.S3FileSystem(skip_instance_cache=True), tmp_path / "first.zarr"
    stand_in.sweep(first)
    for day in (1, 2, 3):
        files.put(f"{first}/", f"{bucket}/2030-01-0{day}.zarr/", recursive=True)
    files.pipe_file(f"{bucket}/2030-01-03.zarr/objective/c/0", b"torn")
    assert main(["pack", str(first), "--out", f"{bucket}/2030-01-04.zarr.zip"]) == 0
    assert main(["report", bucket, "--out", f"{bucket}/index.html"]) == 0
    page = files.cat_file(f"{bucket}/index.html").decode()
    assert "3 nights, from 2030-01-01 to 2030-01-04" in page
    assert "objective/c/0 does not match its checksum" in page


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
                self.reply_headers = {name: reply.getheader(name) for name in self.reply_headers}
                return reply.status, reply.read()

        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply_headers = {"Content-Length": None, "Content-Type": None, "ETag": None}
            status, body = (faults and faults[0](self)) or self.forward()
            self.close_connection = True
            if status:
                self.send_response(status)
                self.reply_headers["Content-Length"] = self.reply_headers["Content-Length"] or len(
                    body
                )
                for name, value in self.reply_headers.items():
                    if value is not None:
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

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
@pytest.mark.filterwarnings("ignore:.*plain Zarr")
@pytest.mark.parametrize("writes", range(3, 18, 2))
def test_a_replacement_that_breaks_off_leaves_one_whole_store(bucket, faults, writes):
    model, left = f"{bucket}/model.zarr", iter(range(writes))
    old, new = ({name: ((), np.array(number)) for name in "ab"} for number in (1, 2))
    write_store(model, "model", old, {})

    def break_off(request):
        is_write = request.command in ("PUT", "DELETE") and "/lease/" not in request.path
        return refusal(403, "AccessDenied") if is_write and next(left, None) is None else None

    faults.append(break_off)
    try:
        write_store(model, "model", new, {}, force=True)
        expected = 2
    except OSError as error:
        assert "AccessDenied" in str(error)
        expected = 1
    assert read_store(model, "model").arrays == {"a": expected, "b": expected}
    faults.clear()
    write_store(model, "model", new, {}, force=True)
    assert read_store(model, "model").arrays == {"a": 2, "b": 2}


def overtake(model, faults, monkeypatch, is_the_moment):
    """Hold one of a writer's requests back while its successor writes the old model again.

    Return whether the writer succeeded, or None if that moment never came.
    """
    monkeypatch.setattr(lease, "_live_holder", lambda location, number: None)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 1e6)
    write_store(model, "model", OLD, {})
    location, overtaken, one_at_a_time = locate(model), [], threading.Lock()

    def files():
        keys = [key for key in location.find() if not key.startswith(("lease", "manifest/staged"))]
        return dict(zip(keys, location.get_many(keys), strict=True))

    def pause(request):
        with one_at_a_time:
            if not (faults and is_the_moment(request)):
                return
            faults.clear()
        write_store(model, "model", OLD, {}, force=True)
        overtaken.append(True)

    before = files()
    faults.append(pause)
    try:
        write_store(model, "model", NEW, {}, force=True)
        has_succeeded = True
    except InputError as error:
        assert "another" in str(error)
        has_succeeded = False
    faults.clear()
    if not overtaken:
        return None
    assert files() == before
    assert read_store(model, "model").arrays.keys() == OLD.keys()
    return has_succeeded


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "key"), [("PUT", "model.zarr/array_1/zarr.json"), ("DELETE", "model.zarr/old/c")]
)
def test_a_late_request_changes_nothing(bucket, faults, monkeypatch, method, key):
    def is_the_moment(request):
        return request.command == method and request.path.endswith(key)

    assert overtake(f"{bucket}/model.zarr", faults, monkeypatch, is_the_moment) is False


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_writer_may_be_paused_at_every_write(bucket, faults, monkeypatch):
    outcomes = []
    while None not in outcomes:
        writes = count(-1)  # The first takes the lease.

        def is_the_moment(request, writes=writes):
            return request.command in ("PUT", "DELETE") and next(writes) == len(outcomes)

        model = f"{bucket}/{len(outcomes)}.zarr"
        outcomes.append(overtake(model, faults, monkeypatch, is_the_moment))
    # Only the last two, which give the lease back, come after its last check.
    assert len(outcomes) > 25 and not any(outcomes[:-3])


@pytest.mark.slow
def test_a_reply_that_is_cut_off_is_one_line(bucket, faults, capsys):
    def cut_off(request):
        status, body = request.forward()
        return status, body[: len(body) // 2] if status == 200 else body

    write_store(f"{bucket}/model.zarr", "model", OLD, {})
    faults.append(lambda request: cut_off(request) if "zarr.json" in request.path else None)
    assert main(["verify", f"{bucket}/model.zarr"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot read" in line and "payload is not completed" in line


def test_an_endpoint_without_a_scheme_is_one_line(bucket, monkeypatch, capsys):
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    assert main(["show", f"{bucket}/model.zarr"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "Invalid endpoint" in line and "begins with http://" in line


def test_a_stores_files_are_fetched_together_and_once(bucket, faults):
    write_store(f"{bucket}/model.zarr", "model", {name: ((), np.array(1)) for name in "abc"}, {})
    together, chunks = threading.Barrier(3, timeout=120), []

    def wait_for_the_others(request):
        if request.path.endswith("/c"):
            chunks.append(request.command)
            together.wait()

    faults.append(wait_for_the_others)
    assert read_store(f"{bucket}/model.zarr", "model").arrays == {"a": 1, "b": 1, "c": 1}
    assert chunks == ["GET"] * 3


@pytest.fixture
def mtml(server, bucket, tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. `@` stands for the bucket, which has the examples."""
    for name in ("clinics.csv", "new_patients.csv", "new_site.csv"):
        server.put_file(str(EXAMPLES / name), f"{bucket}/{name}")
    monkeypatch.chdir(tmp_path)

    def run(command, code=0):
        found = main(command.replace("@", bucket).split())
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed.out + printed.err

    return run


def test_a_job_needs_nothing_but_s3(mtml, server, bucket):
    mtml(f"fit @/clinics.csv {LEARN} --method euclidean --out @/model.zarr")
    assert f"{bucket}/model.zip" in mtml("pack @/model.zarr --out @/model.zip")
    predict = "predict @/model.zip @/new_patients.csv"
    mtml(f"{predict} --out @/p.csv")
    assert mtml(predict).startswith(server.cat_file(f"{bucket}/p.csv").decode())
    assert "--force" in mtml(f"{predict} --out @/p.csv", code=2)
    assert "replace the input" in mtml(f"{predict} --out @/new_patients.csv --force", code=2)
    mtml("transform @/model.zip @/new_patients.csv --out @/p.csv --force")
    assert server.cat_file(f"{bucket}/p.csv").count(b"\n") == 25
    assert f"{bucket}/absent.csv does not exist" in mtml("predict @/model.zip @/absent.csv", code=2)
    assert f"{bucket}/clinics.csv" in mtml("fit @/clinics.csv --label y --out @/m.zarr", code=2)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_folders_experiments_and_reports_on_s3(mtml, server, bucket):
    rng = np.random.default_rng(0)
    for site in "ab":
        table = pd.DataFrame({"x": rng.normal(size=40), "y": ["p", "q"] * 20})
        server.pipe_file(f"{bucket}/sites/{site}.csv", table.to_csv(index=False).encode())
    data = f'data = {{ table = "{bucket}/sites", label = "y" }}'
    Path("study.toml").write_text(f'methods = ["euclidean"]\nratios = [0.5]\nrepeats = 1\n{data}')
    mtml("sweep study.toml --workers 0 --out @/run.zarr")
    assert open_run(f"{bucket}/run.zarr").task.values.tolist() == ["a", "b"]
    mtml("verify @/run.zarr --refit 1")
    assert f"{bucket}/run.html" in mtml("report @/run.zarr --out @/run.html --export @/tables")
    assert server.info(f"{bucket}/run.html")["ContentType"] == "text/html"
    assert server.glob(f"{bucket}/tables/*.csv")
    mtml("evaluate @/sites --label y --methods euclidean --repeats 1 --report @/page.html")
    assert server.cat_file(f"{bucket}/page.html").rstrip().endswith(b"</html>")
    assert [path.name for path in Path().iterdir()] == ["study.toml"]
    mtml("report @/run.zarr")
    assert Path("run.html").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_add_task_on_s3_prints_no_traceback(mtml, bucket):
    mtml(f"fit @/clinics.csv {LEARN} --method von_neumann --gamma 1 --gamma0 1 --out @/m.zarr")
    command = f"add-task {bucket}/m.zarr {bucket}/new_site.csv --out {bucket}/m.zarr --force"
    done = subprocess.run(
        [sys.executable, "-m", "mtml_flows", *command.split()], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert all(line.startswith("note: ") for line in done.stderr.splitlines()), done.stderr


def test_a_wrong_bucket_or_endpoint_is_one_line(stand_in, bucket, monkeypatch, capsys):
    assert main(["show", f"{bucket}/absent.zarr"]) == 2
    assert "no store at" in capsys.readouterr().err
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert main(["show", f"{bucket}/absent.zarr"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "AWS_ENDPOINT_URL" in line
