from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import get_scorer, get_scorer_names, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from mtml.baselines.forest import RandomForest
from mtml.baselines.taskwise import TaskWise
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.methods import get_method
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import cross_validation
from mtml.experiments.tuning import Validation
from mtml.selection import scores
from mtml.selection.held_out import HeldOut
from mtml.selection.scores import Need, Score, Scorer, get_score

TASKS = np.arange(120) // 60


def table(n_classes, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(120) % n_classes
    return np.column_stack([rng.normal(size=(120, 3)) + np.eye(3)[y], TASKS]), y


def asked(model, X, y, shares_labels=True):
    tasks, classes = X[:, -1].astype(int), model.classes_
    return HeldOut.ask(model, X, y, tasks, classes, graded=True, shares_labels=shares_labels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_scorer_gives_scikit_learns_number_or_nan_where_it_has_none(n_classes):
    model = LinearDiscriminantAnalysis().fit(*table(n_classes))
    X, y = table(n_classes, seed=1)
    held, compared = asked(model, X, y), 0
    for name in get_scorer_names():
        try:
            values, note = get_score(name).of(held, 2)
        except InputError:
            continue
        try:
            expected = [get_scorer(name)(model, X[own], y[own]) for own in (TASKS == 0, TASKS == 1)]
        except ValueError:
            expected = [np.nan, np.nan]
            assert "two classes" in note
        np.testing.assert_allclose(values, expected, rtol=1e-12, err_msg=name)
        compared += 1
    assert compared > 35


@pytest.mark.parametrize(
    "name", ["roc_auc", "average_precision", "f1", "recall", "precision", "matthews_corrcoef"]
)
def test_a_task_without_positives_has_no_score_and_not_zero(name):
    X, y = table(2)
    held = asked(LinearDiscriminantAnalysis().fit(X, y), X, y * (TASKS == 0))
    values, note = get_score(name).of(held, 2)
    assert values[0] > 0 and np.isnan(values[1])
    assert note == "a task's test rows lack a class"


def test_what_is_defined_stays_although_a_class_is_lacking_or_never_predicted():
    X, y = table(2)
    model, y = LinearDiscriminantAnalysis().fit(X, y), y * (TASKS == 0)
    held = asked(model, X, y)
    expected = log_loss(y[60:], model.predict_proba(X[60:]), labels=[0, 1])
    assert get_score("neg_log_loss").of(held, 2)[0][1] == pytest.approx(-expected)
    assert get_score("precision").of(replace(held, predicted=0 * y), 2)[0][0] == 0


def test_tasks_with_their_own_two_classes_have_a_roc_auc():
    X, y = table(2)
    y = y + 2 * TASKS
    model = TaskWise(estimator=SVC(), task_column=-1).fit(X, y)
    values, _ = get_score("roc_auc").of(asked(model, X, y, shares_labels=False), 2)
    rows, labels = X[60:, :-1], y[60:]
    assert values[1] == get_scorer("roc_auc")(SVC().fit(rows, labels), rows, labels)
    assert (
        get_score("neg_log_loss").of(asked(model, X, y), 2)[1]
        == "the method gives no probabilities"
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [("roc-auc", "did you mean 'roc_auc'"), ("f1_samples", "not for one class")],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        get_score(name)


def searched(scoring):
    X, y = table(2)
    data = Dataset("t", X[:, :-1], y, TASKS, groups=np.arange(120) // 2)
    splits = cross_validation(data, np.arange(120), 3, seed=0)
    tuner = Validation(data, Protocol(tuning="cv", scoring=scoring), splits, seed=0)
    return tuner.choose(get_method("logistic"), {}), splits


def test_tuning_by_a_scorer_is_grid_search_on_its_mean_over_tasks():
    def by_task(model, X, y):
        parts = (X[:, -1] == 0, X[:, -1] == 1)
        return np.mean([get_scorer("neg_log_loss")(model, X[own], y[own]) for own in parts])

    choice, splits = searched("neg_log_loss")
    model, (stage,) = get_method("logistic").build(), choice.stages
    search = GridSearchCV(model, stage["axes"], scoring=by_task, cv=splits).fit(*table(2))
    np.testing.assert_allclose(stage["score"], search.cv_results_["mean_test_score"])
    assert choice.params == search.best_params_


def test_tasks_that_are_each_too_small_for_a_score_are_tuned_together():
    (X, y), few = table(2), [0, 2, 61, 63]
    model = LinearDiscriminantAnalysis().fit(X, y)
    assert Scorer("roc_auc", True)(model, X[few], y[few]) == get_scorer("roc_auc")(
        model, X[few], y[few]
    )


def test_a_new_score_is_one_entry_and_sees_the_model_the_groups_and_all_tasks(monkeypatch):
    def nearness_to_ten(held):
        assert len(held.X) == len(held.groups) == 2 * len(set(held.groups))
        return dict.fromkeys(held.tasks.tolist(), -abs(held.model.C - 10))

    own = Score("near", nearness_to_ten, Need("a model", ("predict",), ("model",)))
    monkeypatch.setattr(scores, "OWN_SCORES", (*scores.OWN_SCORES, own))
    assert searched("near")[0].params == {"C": 10.0}


def test_task_wise_passes_scikit_learns_checks():
    check_estimator(TaskWise(estimator=LinearDiscriminantAnalysis(solver="lsqr")), on_skip=None)


@pytest.mark.parametrize("tasks", ["separate", "pooled", "indicator"])
def test_task_wise_is_the_plain_loop(tasks):
    (X, y), (queries, _), plain = table(3), table(3, seed=1), SVC()
    found = (
        TaskWise(estimator=plain, tasks=tasks, task_column=-1).fit(X, y).decision_function(queries)
    )
    marks = X[:, :-1].var(axis=0).mean() ** 0.5 * np.eye(2)[TASKS] * (tasks == "indicator")
    X, queries = (np.hstack([rows[:, :-1], marks[:, marks.any(axis=0)]]) for rows in (X, queries))
    own = slice(60 if tasks == "separate" else 0, None)
    expected = clone(plain).fit(X[own], y[own]).decision_function(queries[60:])
    np.testing.assert_allclose(found[60:], expected)


def test_a_task_of_one_class_predicts_it():
    X, y = table(3)
    model = TaskWise(estimator=LinearDiscriminantAnalysis(), task_column=-1)
    model.fit(X, np.where(TASKS, 2, y))
    assert model.predict_proba(X[60:]).tolist() == [[0, 0, 1]] * 60
    assert set(model.predict(X[60:])) == {2}


def test_the_storable_forest_is_scikit_learns():
    (X, y), (queries, _) = table(3), table(3, seed=1)
    settings = {"n_estimators": 7, "class_weight": "balanced", "random_state": 3}
    ours, theirs = (
        kind(**settings).fit(X[2:], y[2:]) for kind in (RandomForest, RandomForestClassifier)
    )
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


def test_a_weighted_forest_takes_labels_that_are_digits_as_text():
    X, y = np.arange(12.0)[:, None], np.repeat(["7", "10", "x"], 4)
    forest = RandomForestClassifier(15, class_weight="balanced", random_state=0)
    assert TaskWise(estimator=forest).fit(X, y).predict(X[1::4]).tolist() == ["7", "10", "x"]
