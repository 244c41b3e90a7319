import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mtml import MultiTaskLMNN, MultiTaskLMNNCV
from mtml.exceptions import InputError
from mtml.experiments.dataset import Dataset
from mtml.experiments.evaluation import PER_TASK, SCALARS, Trial
from mtml.experiments.methods import get_method, method_names
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import cross_validation
from mtml.experiments.tuning import Recipe, Validation

QUICK = Protocol(tuning="cv", tuning_folds=2, quick=True)


def two_tasks(seed=0):
    """Three skewed classes in two informative columns, beside three noisy ones."""
    rng = np.random.default_rng(seed)
    y = np.tile([0, 0, 1, 2], 40)
    signal = np.array([[0, 0], [2, 0], [0, 2]])[y] + 0.6 * rng.normal(size=(160, 2))
    X = np.hstack([signal, 3 * rng.normal(size=(160, 3))])
    return Dataset("two", X, y, np.repeat(["a", "b"], 80))


def with_task(data):
    return np.column_stack([data.X, data.task_codes])


@pytest.fixture
def fits(monkeypatch):
    """For every multi-task fit, whether it had an earlier one to start from."""
    calls, fit = [], MultiTaskLMNN.fit

    def recorded(self, X, y):
        calls.append(hasattr(self, "_warm"))
        return fit(self, X, y)

    monkeypatch.setattr(MultiTaskLMNN, "fit", recorded)
    return calls


def test_the_registry_loads_no_numerical_library():
    code = (
        "import sys, mtml.experiments.methods as m; m.method_names(); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("name", method_names())
def test_every_method_builds_and_has_the_parameters_that_it_tunes(name):
    method = get_method(name)
    tuned = {key for quick in (False, True) for stage in method.stages(quick) for key in stage}
    assert set(map(method.path, tuned | set(method.while_tuning))) <= set(
        method.build().get_params()
    )


def test_names_are_forgiving_and_mistakes_get_a_suggestion():
    assert get_method("Von-Neumann-pooled").name == "von_neumann_pooled"
    with pytest.raises(InputError, match="did you mean 'frobenius'"):
        get_method("frobenious")
    with pytest.raises(InputError, match="did you mean 'gamma'"):
        get_method("frobenius").build({"gama": 1})


def test_a_cell_is_what_scikit_learn_computes_with_preprocessing_from_training_rows():
    data = two_tasks()
    trial = Trial(data, Protocol(standardize=True, pca=3), 0.3, 0)
    outcome, (train, test) = trial.evaluate("euclidean"), trial.split
    X = make_pipeline(StandardScaler(), PCA(3)).fit(data.X[train]).transform(data.X)
    for at, task in enumerate(data.tasks):
        known, new = (rows[data.task[rows] == task] for rows in (train, test))
        predicted = KNeighborsClassifier(1).fit(X[known], data.y[known]).predict(X[new])
        balanced = 1 - balanced_accuracy_score(data.y[new], predicted)
        expected = [np.mean(predicted != data.y[new]), balanced, len(known), len(new)]
        assert [outcome.per_task[key][at] for key in PER_TASK[:4]] == pytest.approx(expected)


@pytest.mark.parametrize(
    "protocol", [QUICK, replace(QUICK, tuning="holdout", test_share=0.4)], ids=["cv", "holdout"]
)
def test_test_rows_have_no_say_in_scaling_tuning_or_the_fit(protocol):
    data, protocol = two_tasks(), replace(protocol, standardize=True, pca=4, tune_loss=True)
    trial = Trial(data, protocol, 0.3, 0)
    X = data.X.copy()
    X[trial.split.test] = X[trial.split.test] * 50 + 9
    before = trial.evaluate("von_neumann")
    after = Trial(replace(data, X=X), protocol, 0.3, 0).evaluate("von_neumann")
    assert before.details["chosen"].keys() == {"n_neighbors", "mu", "gamma", "gamma0"}
    assert json.dumps(before.details) == json.dumps(after.details)
    assert before.scalars["objective"] == after.scalars["objective"]
    assert before.per_task["error"].sum() < after.per_task["error"].sum()


def test_one_fit_serves_the_pooled_variant_and_starts_the_next_gamma(fits):
    data = two_tasks()
    trial = Trial(data, Protocol(), 0.3, 0)
    plain, pooled = (trial.evaluate(m, {"gamma": 10}) for m in ("frobenius", "frobenius_pooled"))
    assert fits == [False]
    alone = Trial(data, Protocol(), 0.3, 0).evaluate("frobenius_pooled", {"gamma": 10})
    np.testing.assert_array_equal(pooled.per_task["error"], alone.per_task["error"])
    assert plain.per_task["error"].tolist() != pooled.per_task["error"].tolist()
    trial.evaluate("frobenius", {"gamma": 100})
    trial.evaluate("frobenius", {"gamma": 100, "mu": 0.3})
    assert fits == [False, False, True, False]
    assert plain.scalars.keys() == set(SCALARS)
    assert plain.scalars["duality_gap"] <= 1e-3
    assert (plain.per_task["geometry"] > 0.5).all()


def test_one_search_serves_the_pooled_variant(fits):
    trial = Trial(two_tasks(seed=1), QUICK, 0.3, 0)
    plain = trial.evaluate("von_neumann").details["tuning"][0]
    assert len(fits) == 2 * np.size(plain["error"]) + 1
    fits.clear()
    assert trial.evaluate("von_neumann_pooled").details["tuning"][0]["error"] != plain["error"]
    assert len(fits) <= 1


def test_a_search_scores_like_grid_search_and_leaves_given_values_alone():
    data, method = two_tasks(), get_method("logistic")
    splits = cross_validation(data, np.arange(160), 4, seed=0)
    tuner = Validation(data, Protocol(tuning="cv"), splits, seed=0)
    (stage,) = tuner.choose(method, {}).stages
    search = GridSearchCV(method.build(), stage["axes"], cv=splits).fit(with_task(data), data.y)
    np.testing.assert_allclose(stage["error"], 1 - search.cv_results_["mean_test_score"])
    assert tuner.choose(method, {}).params == search.best_params_
    assert tuner.choose(method, {"C": 3.0}).params == {}


def test_configure_gives_the_estimator_that_tunes_itself_or_a_tuned_one():
    data = two_tasks()

    def configured(name, **params):
        return Recipe(get_method(name), params).configure(data.examples)[0]

    tuned = configured("mtlmnn_pooled", gamma=5.0)
    assert isinstance(tuned, MultiTaskLMNNCV)
    assert (tuned.divergence, tuned.pooled, tuned.gammas) == ("additive", True, [5.0])
    assert type(configured("frobenius", gamma=5.0, gamma0=1.0)) is MultiTaskLMNN
    assert configured("logistic").C in get_method("logistic").search[0]["C"]


def test_the_seed_of_a_fit_moves_its_folds():
    data = two_tasks()
    rows = data.examples[np.arange(0, len(data.y), 3)]

    def scores(seed):
        recipe = Recipe(get_method("von_neumann"), {"gamma": 10.0}, seed=seed)
        model = recipe.configure(rows)[0].fit(rows.with_task_column, rows.labels)
        return model.cv_results_["mean_test_score"].tolist()

    assert scores(1) == scores(1) != scores(2) != scores(0)


def test_a_fold_stores_its_own_balanced_error_and_its_counts():
    X = np.arange(40.0)[:, None]
    data = Dataset("rare", X, np.isin(X[:, 0], (5, 30)), np.zeros(40))
    trials = (Trial(data, Protocol(folds=5), 0.8, fold) for fold in range(5))
    outcomes = [trial.evaluate("euclidean", {"n_votes": 9}) for trial in trials]
    assert sorted(o.per_task["balanced_error"].item() for o in outcomes) == [0, 0, 0, 0.5, 0.5]
    counts = {
        key: sum(np.array(o.details["classes"][key]) for o in outcomes)
        for key in ("wrong", "tested")
    }
    assert (counts["wrong"].tolist(), counts["tested"].tolist()) == ([[0, 2]], [[38, 2]])
