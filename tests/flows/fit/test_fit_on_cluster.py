"""One fit on real worker processes, at the default tol, against the same fit in this process."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import numpy as np
import pytest
from distributed import Event, LocalCluster, get_worker
from sklearn.base import clone
from sklearn.datasets import load_wine

import mtml
from mtml.exceptions import InputError
from mtml.metrics import DenseMetrics, LowRankMetrics
from mtml.solver import solve, solving
from mtml_flows.fit import executor, fit_on_cluster, worker
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime import dask_adapter
from mtml_flows.runtime.cluster import connect

MODEL = mtml.MultiTaskLMNN(gamma=10, gamma0=1, task_column=0, n_jobs=1)
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 1,
}


@pytest.fixture(scope="module")
def client():
    """On workers that spill all that they hold from 2% of their memory, and pause at 70%."""
    limits = {"target": 0.01, "spill": 0.02, "pause": 0.7, "terminate": False}
    settings = {f"distributed.worker.memory.{name}": share for name, share in limits.items()}
    with (
        dask.config.set(settings),
        LocalCluster(**LOOPBACK, n_workers=2, memory_limit="1GB") as cluster,
        connect(scheduler=cluster.scheduler_address) as client,
    ):
        yield client


@contextmanager
def workers_in_threads(count):
    """They start at once, and still talk over sockets, so that everything is pickled."""
    with (
        LocalCluster(
            **LOOPBACK, n_workers=count, processes=False, protocol="tcp://", memory_limit=0
        ) as cluster,
        connect(scheduler=cluster.scheduler_address) as client,
    ):
        yield cluster, client


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def pause(client):
    """Fills a worker's memory until the test ends."""

    def status(address):
        return client.scheduler_info(n_workers=-1)["workers"][address]["status"]

    def fill(address):
        client.run(lambda: setattr(time, "ballast", np.ones(700_000_000 // 8)), workers=[address])
        eventually(lambda: status(address) == "paused")

    yield fill
    client.run(lambda: setattr(time, "ballast", None))
    eventually(lambda: set(map(status, client.nthreads())) == {"running"})


def wine():
    """Six tasks of unequal size, which are solved with whole matrices."""
    X, y = load_wine(return_X_y=True)
    return np.column_stack([np.arange(len(y)) ** 2 % 11, X / X.std(axis=0)]), y


def few_rows(d=30):
    """Tasks of unequal size, which are solved in low rank."""
    random = np.random.default_rng(0)
    task = np.repeat(range(12), [4, 6, 5, 7, 6, 4, 6, 9, 4, 5, 6, 1])
    y = np.arange(len(task)) % 2
    hidden = random.normal(size=(len(y), 4)) + y[:, None]
    rows = hidden @ random.normal(size=(4, d)) + random.normal(size=(len(y), d))
    return np.column_stack([task, rows / np.sqrt(d)]), y


def both_forms(quick):
    forms = [
        pytest.param(d, marks=[] if d is quick else pytest.mark.slow) for d in (wine, few_rows)
    ]
    return pytest.mark.parametrize("data", forms)


def assert_same_optimum(fitted, X, y):
    """In float32 a last digit moves a fit within its gap, so compare what the two have proven."""
    local = clone(fitted).fit(X, y)
    assert fitted.duality_gap_ <= fitted.tol
    assert fitted.lower_bound_ <= local.objective_
    assert local.lower_bound_ <= fitted.objective_
    # Each task has its own metric, and not another's.
    apart = np.linalg.norm(fitted.metrics_[:, None] - local.metrics_, axis=(2, 3))
    assert (apart.argmin(axis=1) == np.arange(len(apart))).all()


def fit_on(client, model, X, y, at_round=lambda number: None, **context):
    """The fitted model, and the numbers of the rounds that it took."""
    rounds = []

    def on_round(number, objective, gap):
        rounds.append(number)
        if rounds.count(number) == 1:
            at_round(number)

    with solving(executor=DaskExecutor(client), on_round=on_round, **context):
        return clone(model).fit(X, y), rounds


@pytest.mark.parametrize(
    ("kind", "divergence"),
    [
        (DenseMetrics, "frobenius"),
        (LowRankMetrics, "von_neumann"),
        pytest.param(DenseMetrics, "von_neumann", marks=pytest.mark.slow),
        pytest.param(LowRankMetrics, "frobenius", marks=pytest.mark.slow),
    ],
)
def test_workers_reach_the_optimum_of_one_process(client, monkeypatch, divergence, kind):
    monkeypatch.setattr("mtml.solver.couplings.low_rank.pays", lambda *_: kind is LowRankMetrics)
    X, y = wine() if kind is DenseMetrics else few_rows()
    fitted, _ = fit_on(client, clone(MODEL).set_params(divergence=divergence), X, y)
    assert isinstance(fitted.metric_set_, kind)
    assert_same_optimum(fitted, X, y)


@pytest.mark.parametrize(
    "model",
    [mtml.AdditiveLMNN(), mtml.ConstrainedMetric(), mtml.TaskRelationshipMetric(), mtml.LMNN()],
    ids=repr,
)
def test_so_do_the_other_models(client, model):
    X, y = wine()
    X[:, 0] %= 2
    assert_same_optimum(fit_on(client, model.set_params(task_column=0), X, y)[0], X, y)


@pytest.mark.slow
def test_a_divergence_that_a_script_defines_reaches_the_workers(client):
    class Scripted(mtml.Divergence):
        def value(self, A, B):
            return np.sum((A - B) ** 2)

        def gradient(self, A, B):
            return 2 * (A - B)

    X, y = wine()
    fitted, _ = fit_on(client, clone(MODEL).set_params(divergence=Scripted()), X, y)
    known = clone(MODEL).set_params(divergence="frobenius").fit(X, y)
    assert known.lower_bound_ <= fitted.objective_ <= 1.01 * known.objective_


@pytest.mark.slow
def test_raw_columns_and_a_tight_tol_are_proven_too(client):
    X, y = load_wine(return_X_y=True)
    X = np.column_stack([np.arange(len(y)) % 4, X * np.geomspace(1e-2, 1e2, 13)])
    assert_same_optimum(fit_on(client, clone(MODEL).set_params(tol=1e-6), X, y)[0], X, y)


@pytest.mark.slow
@pytest.mark.parametrize("data", [wine, few_rows])
def test_the_drivers_bytes_in_a_step_do_not_grow_with_the_workers(monkeypatch, data):
    ask, largest = dask_adapter.ask_worker, {}

    async def metered(client, address, handler, tree, instructions):
        reply = await ask(client, address, handler, tree=tree, instructions=instructions)
        if b"task_update" in instructions[-1] or b"smoothed" in instructions[-1]:
            largest[len(tree)] = max(
                largest.get(len(tree), 0), sum(map(len, [*instructions, reply]))
            )
        return reply

    monkeypatch.setattr(dask_adapter, "ask_worker", metered)
    # Rows and results must then travel in many pieces.
    monkeypatch.setattr(executor, "BYTES_IN_TRANSIT", 0)
    monkeypatch.setattr(executor, "LEAST_PIECE_BYTES", 1000)
    for count in 2, 6:
        with workers_in_threads(count) as (_, client):
            fitted, _ = fit_on(client, MODEL, *data())
        assert_same_optimum(fitted, *data())
    assert largest.keys() == {2, 6}  # Each step was one request for all workers.
    assert largest[6] <= 1.2 * largest[2]


def test_the_flow_resumes_on_worker_processes(client, tmp_path):
    X, y = wine()
    where = {"scheduler": client.scheduler.address, "checkpoint": tmp_path / "fit.checkpoint"}
    rounds = []

    def on_round(number, objective, gap):
        rounds.append(number)
        if rounds == [1, 2, 3]:
            raise KeyboardInterrupt

    with solving(on_round=on_round):
        with pytest.raises(KeyboardInterrupt):
            fit_on_cluster(clone(MODEL), X, y, **where)
        fitted = fit_on_cluster(clone(MODEL), X, y, **where)
    assert rounds[:4] == [1, 2, 3, 3]
    assert_same_optimum(fitted, X, y)
    assert not where["checkpoint"].exists()


@both_forms(quick=wine)
def test_a_checkpoint_serves_another_number_of_workers(client, data):
    class Memory(dict):
        load, save, due = dict.get, dict.__setitem__, lambda self: True

        def __bool__(self):
            return True

    def crash(number):
        if number == 3:
            raise SystemExit

    checkpoint = Memory()
    with pytest.raises(SystemExit):
        fit_on(client, MODEL, *data(), crash, checkpoint=checkpoint)
    with workers_in_threads(3) as (_, other):
        fitted, rounds = fit_on(other, MODEL, *data(), checkpoint=checkpoint)
    assert rounds[0] == 3
    assert_same_optimum(fitted, *data())


@both_forms(quick=few_rows)
def test_ctrl_c_keeps_true_metrics(client, data):
    def interrupt(number, objective, gap):
        if number == 3 and not seen:
            seen.append(number)
            raise KeyboardInterrupt

    model, seen = clone(MODEL), []
    with (
        solving(executor=DaskExecutor(client), on_round=interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(*data())
    best = clone(MODEL).fit(*data())
    assert model.lower_bound_ <= best.objective_
    assert best.lower_bound_ <= model.objective_ < 2 * best.objective_


@pytest.mark.slow
def test_cross_validation_fans_out_its_folds(client):
    X, y = wine()
    model = mtml.MultiTaskLMNNCV(gammas=[1, 100], gamma0s=[1, 100], task_column=0, n_jobs=1)
    assert_same_optimum(fit_on_cluster(model, X, y, scheduler=client.scheduler.address), X, y)


def test_the_workers_keep_only_what_is_in_use_and_then_forget_the_fit(client):
    def held():
        return client.run(lambda: [len(share.values) for share in worker._SHARES.values()])

    eventually(lambda: not any(held().values()))
    counts = []
    fit_on(client, MODEL, *few_rows(), lambda _: counts.extend(held().values()))
    assert all(len(count) == 1 and 0 < count[0] < 20 for count in counts)
    gc.collect()
    eventually(lambda: not any(held().values()))


@pytest.mark.slow
def test_a_worker_that_dask_pauses_goes_on_with_its_tasks(client, pause):
    def at_round(number):
        if number == 2:
            pause(min(client.nthreads()))

    fitted, rounds = fit_on(client, MODEL, *wine(), at_round)
    assert rounds == sorted(set(rounds))
    assert_same_optimum(fitted, *wine())


def test_a_cluster_that_stays_paused_is_named(client, pause, monkeypatch):
    monkeypatch.setattr(executor, "WAIT_FOR_WORKERS_SECONDS", 0)
    for address in client.nthreads():
        pause(address)
    with pytest.raises(ConnectionError, match="paused"):
        fit_on(client, MODEL, *wine())


def test_a_fit_is_held_against_the_workers_memory(client):
    X = np.random.default_rng(0).normal(size=(4000, 401))
    X[:, 0] = np.arange(4000) // 100
    with pytest.raises(InputError, match=r"the cluster's workers have 1\.86 GiB"):
        fit_on(client, mtml.AdditiveLMNN(task_column=0), X, np.arange(4000) % 2)


@both_forms(quick=few_rows)
def test_a_worker_that_joins_is_used_from_the_next_round(data):
    with workers_in_threads(1) as (cluster, client):
        busy = []

        def at_round(number):
            busy.append(sum(map(bool, client.processing().values())))
            if number == 2:
                cluster.scale(3)
                client.wait_for_workers(3, timeout=60)

        fitted, rounds = fit_on(client, MODEL, *data(), at_round)
    assert busy[:3] == [1, 1, 3]
    assert rounds == sorted(set(rounds))
    assert_same_optimum(fitted, *data())


@pytest.mark.slow
def test_a_fit_wakes_an_adaptive_cluster_and_keeps_its_worker():
    with workers_in_threads(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
        fitted, rounds = fit_on(client, MODEL, *wine(), lambda _: time.sleep(0.2))
        eventually(lambda: not client.nthreads())
    assert rounds == sorted(set(rounds))
    assert_same_optimum(fitted, *wine())


@pytest.mark.slow
def test_a_lost_scheduler_is_named():
    with workers_in_threads(2) as (cluster, client):

        def on_round(number, objective, gap):
            if number == 2:
                cluster.sync(cluster.scheduler.close)

        with solving(on_round=on_round), pytest.raises(ConnectionError) as caught:
            fit_on_cluster(clone(MODEL), *wine(), scheduler=client.scheduler.address)
    assert "connection to the Dask scheduler" in str(caught.value)
    assert "memory" not in str(caught.value)


def test_the_adapter_sees_a_workers_size_and_a_cancelled_task(client):
    def until_cancelled():
        Event("started").set()
        while not dask_adapter.is_cancelled(get_worker(), "probe"):
            time.sleep(0.05)
        time.noticed = True

    sizes = client.run(lambda dask_worker: dask_adapter.threads_and_memory(dask_worker))
    assert set(sizes.values()) == {(1, 10**9)}
    future = client.submit(until_cancelled, key="probe")
    assert Event("started", client=client).wait(60)
    assert not any(client.run(lambda: hasattr(time, "noticed")).values())
    future.cancel()
    eventually(lambda: any(client.run(lambda: hasattr(time, "noticed")).values()))

    async def ask():
        return await client.nthreads()

    assert dask_adapter.in_background(client, ask()).result(60) == client.nthreads()
    assert dask_adapter.is_connected(client)


@pytest.mark.parametrize(
    ("how", "data", "which"),
    [
        ("killed", few_rows, min),
        pytest.param("killed", wine, max, marks=pytest.mark.slow),
        pytest.param("retired", wine, min, marks=pytest.mark.slow),
    ],
)
def test_a_lost_worker_does_not_change_the_result(client, monkeypatch, how, data, which):
    monkeypatch.setattr(solve, "CHEAP_SNAPSHOT_BYTES", 0)  # As for a large fit.
    client.wait_for_workers(2, timeout=120)
    address, pid = which(client.run(os.getpid).items())

    def at_round(number):
        if number == 3 and how == "killed":
            os.kill(pid, signal.SIGKILL)
        elif number == 3:
            client.retire_workers([address])

    fitted, rounds = fit_on(client, MODEL, *data(), at_round)
    assert rounds[:4] == [1, 2, 3, 2]
    assert address not in client.nthreads()
    assert_same_optimum(fitted, *data())


DRIVER = """
import os, pickle, signal, sys
from mtml.solver import solving
from mtml_flows.fit import fit_on_cluster, flow

def on_round(number, objective, gap):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)

flow.CHECKPOINT_SECONDS = 0
with solving(on_round=on_round):
    fit_on_cluster(*pickle.load(sys.stdin.buffer), scheduler=sys.argv[1], checkpoint=sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.parametrize("data", [wine, few_rows])
def test_a_killed_driver_frees_the_workers_and_its_fit_resumes(client, tmp_path, data):
    checkpoint, rounds = tmp_path / "fit.checkpoint", []
    command = [sys.executable, "-c", DRIVER, client.scheduler.address, checkpoint]
    driver = subprocess.run(command, input=pickle.dumps((MODEL, *data())), timeout=300)
    assert driver.returncode == -signal.SIGKILL
    eventually(lambda: not any(client.run(lambda: len(worker._SHARES)).values()))
    with solving(on_round=lambda number, objective, gap: rounds.append(number)):
        fitted = fit_on_cluster(clone(MODEL), *data(), workers=3, checkpoint=checkpoint)
    assert rounds[0] == 3
    assert_same_optimum(fitted, *data())
