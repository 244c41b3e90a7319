import gc
import os
import signal
import time

import dask
import numpy as np
import pytest
from distributed import Event, LocalCluster, get_worker
from sklearn.base import clone
from sklearn.datasets import load_wine

import mtml
from mtml.solver import solving
from mtml_flows.fit import executor, fit_on_cluster
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime import dask_adapter
from mtml_flows.runtime.cluster import connect

# At this tol descent is in float64. In float32, a last digit moves a fit within its gap.
MODEL = mtml.MultiTaskLMNN(gamma=100, gamma0=1, tol=9e-5, task_column=0, n_jobs=1)


@pytest.fixture(scope="module")
def client():
    """On workers that spill all that they hold from 2% of their memory, and pause at 70%."""
    limits = {"target": 0.01, "spill": 0.02, "pause": 0.7, "terminate": False}
    settings = {f"distributed.worker.memory.{name}": share for name, share in limits.items()}
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    sizes = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    with (
        dask.config.set(settings),
        LocalCluster(**local, **sizes, dashboard_address=None) as cluster,
        connect(scheduler=cluster.scheduler_address) as client,
    ):
        yield client


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def pause(client, monkeypatch):
    """Fills a worker's memory until the test ends."""
    monkeypatch.setattr(executor, "PAUSE_SECONDS", 0.5)

    def status(address):
        return client.scheduler_info(n_workers=-1)["workers"][address]["status"]

    def fill(address):
        client.run(lambda: setattr(time, "ballast", np.ones(700_000_000 // 8)), workers=[address])
        eventually(lambda: status(address) == "paused")

    yield fill
    client.run(lambda: setattr(time, "ballast", None))
    eventually(lambda: set(map(status, client.nthreads())) == {"running"})


def wine(tasks=3):
    X, y = load_wine(return_X_y=True)
    return np.column_stack([np.arange(len(y)) % tasks, X / X.std(axis=0)]), y


def assert_same(fitted, X, y):
    expected = clone(fitted).fit(X, y)
    assert fitted.duality_gap_ <= fitted.tol
    assert fitted.n_iter_ == expected.n_iter_
    # Rounding differs from one fit on a cluster to the next, by up to 2e-7 here.
    np.testing.assert_allclose(fitted.metrics_, expected.metrics_, atol=1e-5)


def test_the_flow_resumes_on_worker_processes_and_gives_the_estimators_result(client, tmp_path):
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
    assert_same(fitted, X, y)
    assert not where["checkpoint"].exists()
    computed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(computed.values()) > 20


@pytest.mark.slow
def test_cross_validation_fans_out_its_folds(client):
    X, y = wine()
    grid = {"gammas": [1, 100], "gamma0s": [1, 100]}
    model = mtml.MultiTaskLMNNCV(**grid, tol=MODEL.tol, task_column=0, n_jobs=1)
    assert_same(fit_on_cluster(model, X, y, scheduler=client.scheduler.address), X, y)


@pytest.mark.slow
def test_many_tasks_share_dask_tasks(client):
    X, y = wine(tasks=9)
    with solving(executor=DaskExecutor(client)):
        fitted = clone(MODEL).fit(X, y)
    assert_same(fitted, X, y)


def test_spilling_costs_no_round_and_the_workers_forget_the_fit(client):
    X, y = wine()
    rounds = []

    def on_round(number, objective, gap):
        rounds.append(number)
        if number <= 2:
            eventually(
                lambda: not any(client.run(lambda dask_worker: len(dask_worker.data.fast)).values())
            )
            assert all(client.run(lambda dask_worker: len(dask_worker.data.slow)).values())

    with solving(executor=DaskExecutor(client), on_round=on_round):
        fitted = clone(MODEL).fit(X, y)
    assert len(rounds) == len(set(rounds))
    assert_same(fitted, X, y)
    gc.collect()
    eventually(lambda: not any(client.run(lambda: len(executor._HELD)).values()))


def test_a_paused_workers_tasks_move_to_another(client, pause):
    X, y = wine()
    rounds = []

    def on_round(number, objective, gap):
        rounds.append(number)
        if rounds == [1, 2]:
            pause(min(client.nthreads()))

    with solving(executor=DaskExecutor(client), on_round=on_round):
        fitted = clone(MODEL).fit(X, y)
    assert rounds[:4] == [1, 2, 2, 3]
    assert_same(fitted, X, y)


def test_a_cluster_that_stays_paused_is_named(client, pause, monkeypatch):
    monkeypatch.setattr(executor, "WAIT_FOR_WORKERS_SECONDS", 0)
    for address in client.nthreads():
        pause(address)
    with solving(executor=DaskExecutor(client)), pytest.raises(ConnectionError, match="paused"):
        clone(MODEL).fit(*wine())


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


@pytest.mark.parametrize("how", ["killed", pytest.param("retired", marks=pytest.mark.slow)])
def test_a_lost_worker_does_not_change_the_result(client, how):
    X, y = wine()
    client.wait_for_workers(2, timeout=120)
    address, pid = min(client.run(os.getpid).items())
    lost = []

    def on_round(number, objective, gap):
        if number == 2 and not lost:
            lost.append(address)
            if how == "killed":
                os.kill(pid, signal.SIGKILL)
            else:
                client.retire_workers([address])

    with solving(executor=DaskExecutor(client), on_round=on_round):
        fitted = clone(MODEL).fit(X, y)
    assert address not in client.nthreads()
    assert_same(fitted, X, y)
