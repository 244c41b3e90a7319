"""Folds and members on real worker processes, so that all of them are pickled."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_wine

from mtml import MultiTaskClassifier, SearchMetric
from mtml.solver import solving
from mtml_flows.fit.jobs import map_jobs
from mtml_flows.runtime.cluster import connect


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as client:
        yield client


@pytest.mark.parametrize(
    "kind", [MultiTaskClassifier, pytest.param(SearchMetric, marks=pytest.mark.slow)]
)
def test_a_fit_on_workers_equals_one_in_this_process(client, kind):
    X, y = load_wine(return_X_y=True)
    X, sent = np.column_stack([np.arange(178) % 3, X]), []

    def map_fits(function, jobs):
        sent.extend(jobs)
        return map_jobs(client, function, jobs)

    with solving(map_fits=map_fits):
        remote = kind(task_column=0).fit(X[::2], y[::2])
    assert len(sent) >= 9
    local = kind(task_column=0).fit(X[::2], y[::2])
    np.testing.assert_allclose(remote.predict_proba(X), local.predict_proba(X), atol=1e-3)
    assert remote.best_score_ == pytest.approx(local.best_score_)


def test_the_table_goes_to_each_worker_once(client):
    def copy_in_use(table, job):
        return table.setdefault("first job", job)

    copies = set(map_jobs(client, partial(copy_in_use, {}), range(40)))
    assert len(copies) <= 2
