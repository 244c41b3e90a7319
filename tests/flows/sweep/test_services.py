"""Start-up, in a script of the kind that a user writes: with no main guard."""

import os
import socket
from contextlib import suppress

import httpx
import pytest

from mtml_flows.runtime.progress import progress_bar

SCRIPT = """
import os, sys
from mtml_flows.runtime.services import in_flow, run_flow, step

print("script ran", flush=True)

def pools():
    import numpy, threadpoolctl
    return threadpoolctl.threadpool_info()

def body(client):
    from prefect.runtime import flow_run, task_run

    assert in_flow() and flow_run.flow_name == "probe"
    assert step("inner", lambda: task_run.task_name) == "inner"
    assert {pool["num_threads"] for pool in client.submit(pools).result()} == {1}
    return len(client.nthreads())

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
try:
    print("workers:", run_flow("probe", body))
except ValueError as error:
    sys.exit(str(error))
"""
LOCKED = """
import httpx
from distributed import Client
from mtml_flows.runtime.services import run_flow

def body(client):
    from prefect.client.orchestration import get_client

    assert client.submit(abs, -1).result() == 1
    nannies = [nanny.address for nanny in client.cluster.workers.values()]
    addresses = [client.scheduler.address, *client.nthreads(), *nannies]
    print("schemes:", {address.partition(":")[0] for address in addresses})
    try:
        Client(client.scheduler.address.replace("tls", "tcp"), timeout=3, set_as_default=False)
    except OSError:
        print("without keys: refused")
    page = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/json/identity.json"
    print("status page:", httpx.get(page, trust_env=False).status_code)
    with get_client(sync_client=True) as prefect:
        print("with the password:", prefect.hello().status_code)
        print("without:", httpx.get(f"{prefect.api_url}hello", trust_env=False).status_code)

run_flow("probe", body, workers=1)
"""
with_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")


@with_affinity
@pytest.mark.slow
def test_the_cluster_follows_the_cpus_allowed(processes, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        processes.environment |= {"OPENBLAS_NUM_THREADS": "2", "http_proxy": proxy}
        script = processes.start("script.py")
        script.wait()
    assert script.log.read_text() == "script ran\nworkers: 1\n"


@with_affinity
@pytest.mark.slow
def test_an_absent_prefect_server_is_named(processes, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        processes.environment |= {"PREFECT_API_URL": url, "PREFECT_HOME": str(tmp_path / "home")}
        script = processes.start("script.py")
        script.wait()
    _, message = script.log.read_text().splitlines()
    assert message.startswith(f"cannot reach the Prefect server at {url}")


@with_affinity
@pytest.mark.slow
def test_a_prefect_server_that_wants_a_password_is_named(processes, tmp_path, wait_for):
    (tmp_path / "script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes.environment |= {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_HOME": str(tmp_path / "home"),
        "PREFECT_SERVER_API_AUTH_STRING": "admin:test",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "1",
        "no_proxy": "127.0.0.1",
    }
    server = processes.start(
        *("-m", "prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port", port)
    )

    def is_up():
        assert server.poll() is None, server.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/api/health", trust_env=False).is_success

    wait_for(is_up)
    for password, last_words in (("wrong", "set PREFECT_API_AUTH_STRING"), ("test", "workers: 1")):
        processes.environment["PREFECT_API_AUTH_STRING"] = f"admin:{password}"
        script = processes.start("script.py")
        script.wait()
        assert last_words in script.log.read_text().splitlines()[1]


@pytest.mark.slow
def test_the_local_cluster_and_server_ask_for_keys(processes, tmp_path):
    (tmp_path / "script.py").write_text(LOCKED)
    script = processes.start("script.py")
    script.wait()
    assert script.log.read_text().splitlines() == [
        "schemes: {'tls'}",
        "without keys: refused",
        "status page: 404",
        "with the password: 200",
        "without: 401",
    ]


def test_a_log_gets_few_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    with progress_bar("[bold]run", 1000) as bar:
        for done in range(1001):
            bar.update(done=done)
    lines = capsys.readouterr().err.splitlines()
    assert lines == [f"[bold]run [{'.' * 20}] 0/1000", f"[bold]run [{'#' * 20}] 1000/1000"]


def test_the_time_left_goes_by_the_pace_of_this_run(capsys, monkeypatch):
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    with progress_bar("run", 1000) as bar:
        for seconds, done in (0, 400), (60, 500), (540, 940):  # 400 are of an earlier run.
            monkeypatch.setattr("time.monotonic", lambda seconds=seconds: seconds)
            bar.update(done=done)
    ends = [line.split("] ")[1] for line in capsys.readouterr().err.splitlines()]
    assert ends == ["400/1000", "500/1000, about 5 min left", "940/1000, about 60 s left"]
