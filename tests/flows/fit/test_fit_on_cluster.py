import os
import signal

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine

import mtml
from mtml.solvers import solving
from mtml_flows.fit import fit_on_cluster
from mtml_flows.fit.executor import DaskExecutor
from mtml_flows.runtime.cluster import connect

MODEL = mtml.MultiTaskLMNN(gamma=100, task_column=0, n_jobs=1)


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as client:
        yield client


def wine(tasks=3):
    X, y = load_wine(return_X_y=True)
    return np.column_stack([np.arange(len(y)) % tasks, X / X.std(axis=0)]), y


def assert_same(fitted, X, y):
    expected = clone(fitted).fit(X, y)
    assert fitted.duality_gap_ <= 1e-3
    assert fitted.n_iter_ == expected.n_iter_
    np.testing.assert_allclose(fitted.metrics_, expected.metrics_, atol=1e-7)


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


def test_cross_validation_fans_out_its_folds(client):
    X, y = wine()
    model = mtml.MultiTaskLMNNCV(gammas=[1, 100], gamma0s=[1, 100], task_column=0, n_jobs=1)
    assert_same(fit_on_cluster(model, X, y, scheduler=client.scheduler.address), X, y)


def test_many_tasks_share_dask_tasks(client):
    X, y = wine(tasks=9)
    with solving(executor=DaskExecutor(client)):
        fitted = clone(MODEL).fit(X, y)
    assert_same(fitted, X, y)


@pytest.mark.parametrize("how", ["killed", "retired"])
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
