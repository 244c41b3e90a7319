import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from mtml import LMNN
from mtml.baselines.linear import TaskLDA, TaskLogisticRegression
from mtml.baselines.neighbors import UniqueTaskLMNN, WhitenedNeighbors
from mtml.exceptions import InputError

FEATURES, LABELS = load_iris(return_X_y=True)
# Task 0 has three classes, task 1 two, and task 2 one.
TASKS = np.arange(150) % (LABELS + 1)
X = np.column_stack([FEATURES, TASKS])


def test_logistic_regression_is_scikit_learns_on_each_tasks_classes():
    model = TaskLogisticRegression(task_column=-1).fit(X, LABELS)
    for task in (0, 1):
        own = np.flatnonzero(task == TASKS)
        expected = LogisticRegression(max_iter=1000).fit(FEATURES[own], LABELS[own])
        np.testing.assert_allclose(
            model.predict_proba(X[own])[:, expected.classes_], expected.predict_proba(FEATURES[own])
        )
    assert set(model.predict(X[TASKS == 2] * [0, 0, 0, 0, 1])) == {2}


def test_only_a_pooled_classifier_serves_an_unknown_task():
    stranger = [[*FEATURES[0], 9]]
    assert TaskLDA(per_task=False, task_column=-1).fit(X, LABELS).predict(stranger) == [0]
    with pytest.raises(InputError, match="Unknown task 9"):
        TaskLDA(task_column=-1).fit(X, LABELS).predict(stranger)


def test_with_many_rows_shrinkage_vanishes():
    rng = np.random.default_rng(0)
    y = rng.choice(3, size=20_000, p=[0.6, 0.3, 0.1])
    rows = (rng.normal(size=(len(y), 3)) + np.eye(3)[y]) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 2]]
    expected = LinearDiscriminantAnalysis().fit(rows, y).predict_proba(rows)
    np.testing.assert_allclose(TaskLDA().fit(rows, y).predict_proba(rows), expected, atol=0.01)
    whitened = WhitenedNeighbors().fit(rows, y).transform(rows)
    np.testing.assert_allclose(np.cov(whitened[y == 0].T), np.eye(3), atol=0.05)


def test_unique_task_learns_on_all_rows_and_looks_within_the_task():
    model = UniqueTaskLMNN(task_column=-1).fit(X, LABELS)
    for metric in model.metrics_:
        np.testing.assert_allclose(metric, LMNN().fit(FEATURES, LABELS).metric_, atol=1e-9)
    assert (TASKS[model.kneighbors(X, 3)[1]] == TASKS[:, None]).all()
