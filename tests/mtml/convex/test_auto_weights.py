"""The default weights follow the data's scale."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from mtml import AdditiveLMNN, ConstrainedMetric, MultiTaskLMNN

MODELS = [
    MultiTaskLMNN(task_column=0),
    MultiTaskLMNN(task_column=0, divergence="frobenius"),
    AdditiveLMNN(task_column=0),
    ConstrainedMetric(task_column=0),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(("unit", "tasks"), [(16, 3), (1, 5)])
def test_untuned_it_is_no_worse_than_the_euclidean_metric(model, unit, tasks):
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    X, y, task, n = X[order] / unit, y[order], np.arange(len(y)) % tasks, 40 * tasks
    ours, apart = np.column_stack([task, X]), np.column_stack([1e3 * task, X])
    euclidean = KNeighborsClassifier(1).fit(apart[:n], y[:n]).score(apart[n:], y[n:])
    assert clone(model).fit(ours[:n], y[:n]).score(ours[n:], y[n:]) >= euclidean


def test_auto_is_a_multiple_of_the_pull_and_numbers_keep_their_meaning(oracle):
    X, y = oracle.blobs()
    pull = sum(
        0.5 * np.square(rows[i] - rows[j]).sum() / 3
        for rows, labels in oracle.by_task(X, y)
        for i, j in oracle.target_pairs(rows, labels)
    )
    auto = MultiTaskLMNN(task_column=0).fit(X, y)
    assert (auto.gamma_, auto.gamma0_) == pytest.approx((60 * pull / 2, 5 * pull))
    given = MultiTaskLMNN(task_column=0, gamma=auto.gamma_, gamma0=auto.gamma0_).fit(X, y)
    np.testing.assert_array_equal(given.metrics_, auto.metrics_)
    half = MultiTaskLMNN(task_column=0, gamma=7).fit(X, y)
    assert (half.gamma_, half.gamma0_) == (7, auto.gamma0_)


def test_an_added_task_is_tied_by_the_gamma_of_the_fit(oracle):
    X, y = oracle.blobs(n=54, tasks=3)
    new = X[:, 0] == 2
    auto = MultiTaskLMNN(task_column=0).fit(X[~new], y[~new])
    given = clone(auto).set_params(gamma=auto.gamma_).fit(X[~new], y[~new])
    for model in auto, given:
        model.add_task(X[new], y[new])
    np.testing.assert_array_equal(given.metrics_, auto.metrics_)
