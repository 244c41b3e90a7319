"""The files in deploy/: the scheduled deployment for real, and the others as far as they parse."""

import os
import runpy
import shutil
import signal
import socket
from pathlib import Path

import httpx
import pytest
import yaml

from mtml_flows.experiment import load_experiment
from mtml_flows.sweep import run_experiment
from mtml_storage import open_run

DEPLOY = Path(__file__).parents[3] / "deploy"
LEASES = "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"
EXPERIMENT = 'methods = ["euclidean"]\nratios = [0.1]\nrepeats = 2\ndata.name = "digits"\n'


class Prefect:
    """A real server as the Compose file sets it up, a client of its API, and its command."""

    def __init__(self, processes, home, wait_for):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        url = f"http://127.0.0.1:{self.port}/api"
        recipe = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["prefect"]
        processes.environment |= {
            LEASES: recipe["environment"][LEASES],
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": url,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
            "PREFECT_SERVER_CONCURRENCY_INITIAL_DEPLOYMENT_LEASE_DURATION": "30",
            "DO_NOT_TRACK": "1",
            "no_proxy": "127.0.0.1",
        }
        self.processes, self.wait_for = processes, wait_for
        self.api = httpx.Client(base_url=url, trust_env=False, timeout=60)

    def start(self):
        command = ("server", "start", "--host", "127.0.0.1", "--port", self.port)
        self.server = self.processes.start("-m", "prefect", *command)
        self.wait_for(self._is_up)

    def deploy(self):
        shutil.copy(DEPLOY / "prefect.yaml", self.processes.folder)
        self.api.post("/work_pools/", json={"name": "mtml", "type": "process"}).raise_for_status()
        process = self.processes.start("-m", "prefect", "--no-prompt", "deploy", "--all")
        assert process.wait() == 0, process.log.read_text()
        return self.api.get("/deployments/name/mtml-scheduled-benchmark/nightly").json()

    def _is_up(self):
        assert self.server.poll() is None, self.server.log.read_text()
        try:
            return self.api.get("/health").is_success
        except httpx.TransportError:
            return False


@pytest.fixture
def prefect(processes, tmp_path, wait_for):
    processes.environment["MTML_RUNS"] = str(tmp_path / "runs")
    prefect = Prefect(processes, tmp_path / "prefect", wait_for)
    with prefect.api:
        prefect.start()
        yield prefect


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("change", "state"), [("protocol.pca = 2", "Regression"), ("", "Completed")]
)
def test_a_worker_runs_the_deployment(prefect, processes, tmp_path, wait_for, change, state):
    api = prefect.api
    experiment, baseline = tmp_path / "nightly.toml", tmp_path / "baseline.zarr"
    experiment.write_text(EXPERIMENT)
    run_experiment(load_experiment(experiment), baseline, workers=0)
    experiment.write_text(EXPERIMENT + change)

    processes.environment["MTML_BASELINE"] = str(baseline)
    deployment = prefect.deploy()
    assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert wait_for(lambda: api.post("/flow_runs/filter").json())[0]["auto_scheduled"]
    # Or a test at two in the morning would start the real benchmark too.
    api.post(f"/deployments/{deployment['id']}/pause_deployment").raise_for_status()

    request = {"parameters": {"benchmark": str(experiment), "workers": 1, "slowdown": None}}
    run = api.post(f"/deployments/{deployment['id']}/create_flow_run", json=request).json()
    worker = processes.start("-m", "prefect", "worker", "start", "--pool", "mtml", "--run-once")
    worker.wait()
    ended = api.get(f"/flow_runs/{run['id']}").json()
    assert ended["state_name"] == state, worker.log.read_text()
    assert ("euclidean on digits" in ended["state"]["message"]) == (state == "Regression")
    (store,) = (tmp_path / "runs").glob("*.zarr")
    assert store.name.startswith(run["expected_start_time"][:10])
    assert open_run(store).error.notnull().all()
    artifacts = {each["key"]: each["data"] for each in api.post("/artifacts/filter").json()}
    assert artifacts.keys() == {"mtml-nightly", "mtml-regression-check"}
    page = tmp_path / "runs" / "index.html"
    assert f"]({page.as_uri()})" in artifacts["mtml-regression-check"]
    assert store.stem in page.read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_after_a_reboot_during_a_run_the_next_one_starts(prefect, wait_for):
    api, deployment = prefect.api, prefect.deploy()
    api.post(f"/deployments/{deployment['id']}/pause_deployment").raise_for_status()

    def post(path, body):
        """A busy server answers 503, on which Prefect's own client tries again too."""
        return wait_for(lambda: (reply := api.post(path, json=body)).is_success and reply.json())

    def takes_the_slot(run):
        """What a worker asks before it starts a run."""
        reply = post(f"/flow_runs/{run['id']}/set_state", {"state": {"type": "PENDING"}})
        return reply["status"] == "ACCEPT"

    create = f"/deployments/{deployment['id']}/create_flow_run"
    first, second = post(create, {"name": "first"}), post(create, {"name": "second"})
    assert takes_the_slot(first) and not takes_the_slot(second)
    os.killpg(prefect.server.pid, signal.SIGKILL)
    prefect.server.wait()
    prefect.start()
    wait_for(lambda: takes_the_slot(second))


def test_compose_publishes_only_on_loopback_and_has_no_default_secret():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    assert "ports" not in services["scheduler"]
    secrets = [
        value
        for service in services.values()
        for name, value in service.get("environment", {}).items()
        if "KEY" in name or "AUTH" in name
    ]
    assert secrets and all(value.startswith("${") and ":?" in value for value in secrets)


def test_workers_in_containers_are_told_their_memory():
    """Dask would give a thread the container's memory divided by the host's cores."""
    from dask.utils import parse_bytes

    worker = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["worker"]
    documents = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    (pods,) = (each for each in documents if each["metadata"]["name"] == "mtml-worker")
    (pod,) = pods["spec"]["template"]["spec"]["containers"]
    for command, limit in (
        (worker["command"].split(), worker["mem_limit"] + "iB"),
        (pod["command"], pod["resources"]["limits"]["memory"]),
    ):
        given = command[command.index("--memory-limit") + 1]
        assert 0.5 <= parse_bytes(given) / parse_bytes(limit) < 1


def test_the_kubernetes_driver_is_a_valid_command():
    from mtml_flows import cli

    documents = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    (job,) = (document for document in documents if document["kind"] == "Job")
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    assert cli._parse(command[1:]).scheduler == "tls://mtml-scheduler:8786"


def test_the_slurm_recipe_writes_a_job_that_leaves_before_its_limit():
    recipe = runpy.run_path(str(DEPLOY / "slurm.py"))
    args, rest = recipe["parse"](["study.toml", "--out", "run.zarr", "--minutes", "10"])
    assert rest == ["study.toml", "--out", "run.zarr"]
    script = recipe["job_script"](args, "tls://127.0.0.1:1", "mtml")
    assert "#SBATCH -t 10" in script and "--lifetime 570s" in script and "--nthreads 8" in script
