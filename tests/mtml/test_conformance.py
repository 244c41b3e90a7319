"""The one list of estimators, and what every one of them has to do."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator

import mtml
from mtml import InputError
from mtml.baselines.forest import RandomForest
from mtml.baselines.linear import TaskLDA, TaskLogisticRegression
from mtml.baselines.nca import NCA
from mtml.baselines.neighbors import UniqueTaskLMNN, WhitenedNeighbors
from mtml.baselines.svm import LibSVC
from mtml.estimators.euclidean import EuclideanNeighbors
from mtml.experiments.methods import get_method, method_names
from mtml_storage import load_model, save_model

pytestmark = [
    pytest.mark.filterwarnings("ignore::mtml.splines.features.LinearMapWarning"),
    pytest.mark.filterwarnings("ignore:PLML learned no metric"),
]

# Each with the arguments that choose a model, and those that only make it quick.
ESTIMATORS = [
    (mtml.MultiTaskClassifier(), {}),
    (mtml.LMNN(), {}),
    (mtml.LMNN(rule="prototypes"), {}),
    (mtml.MultiTaskLMNN(rule="kernel_ridge"), {}),
    (mtml.MultiTaskLMNN(), {}),
    (mtml.MultiTaskLMNN(divergence="frobenius"), {}),
    (mtml.AdditiveLMNN(), {}),
    (mtml.MultiTaskLMNNCV(), {"gammas": [100.0], "gamma0s": [1.0, 100.0]}),
    (mtml.ConstrainedMetric(), {"max_pairs": 300}),
    (mtml.TaskRelationshipMetric(), {"max_pairs": 300}),
    (mtml.CommonSubspaceLMNN(), {"tol": 0.1}),
    (
        mtml.SearchMetric(),
        {
            "form": "whitening",
            "shrinkage": 0.1,
            "cut": "none",
            "von_neumann": 1,
            "unit_length": False,
        },
    ),
    (mtml.RCA(), {}),
    (mtml.LFDA(), {}),
    (mtml.Preprocessor(), {}),
    (mtml.ThinPlateSpline(), {}),
    (mtml.KernelFeatures(), {}),
    (mtml.TMLNN(), {"n_anchors": 10}),
    (mtml.TMLNN(loss="printed"), {"n_anchors": 10}),
    (mtml.KernelLMNN(), {"n_kernel_components": 8}),
    (mtml.TMLSVC(), {"n_anchors": 10}),
    (mtml.TMLSVC(kernel="rbf"), {"n_anchors": 10}),
    (mtml.MMC(), {}),
    (mtml.ITML(), {}),
    (mtml.GBLMNN(), {"n_estimators": 3}),
    (mtml.PLML(), {"n_anchors": 3, "smoothness": 1.0}),
    (NCA(), {}),
    (LibSVC(), {}),
    (RandomForest(), {"n_estimators": 5}),
    (EuclideanNeighbors(), {}),
    (WhitenedNeighbors(), {}),
    (UniqueTaskLMNN(), {}),
    (TaskLDA(), {}),
    (TaskLogisticRegression(), {}),
]
NOT_AS_COPIES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "a copy of a row would be its own "
    "neighbour, and be trained on while it is held out; a weight is neither"
    for kind in ("dense", "sparse")
}
DEFAULTS = [model for model, _ in ESTIMATORS]
SMALL = [clone(model).set_params(**quick) for model, quick in ESTIMATORS]
CLASSIFIERS = [model for model in SMALL if is_classifier(model)]
WITH_TASKS = [
    model
    for model in CLASSIFIERS
    if "task_column" in model.get_params() and getattr(model, "loss", "") != "printed"
]
# By default, one of each way to embed: all others inherit theirs.
QUICK_EMBEDDERS = (mtml.MultiTaskLMNN, mtml.KernelLMNN, mtml.SearchMetric)
EMBEDDERS = [
    pytest.param(model, marks=[] if type(model) in QUICK_EMBEDDERS else pytest.mark.slow)
    for model in CLASSIFIERS
    if hasattr(model, "transform")
]


def sites():
    """Three classes at three sites, with the task in the middle."""
    y = np.arange(72) % 3
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(72, 3)) + 4 * np.eye(3)[y])
    X.columns = ["a", "b", "c"]
    X.insert(1, "site", np.repeat(["north", "east", "west"], 24))
    return X, pd.Series(np.array(["x", "y", "z"])[y])


def test_the_list_is_complete():
    exported = [getattr(mtml, name) for name in mtml.__all__]
    kinds = {kind for kind in exported if issubclass(kind, BaseEstimator)}
    built = (get_method(name).build() for name in method_names())
    kinds |= {type(getattr(model, "estimator", model)) for model in built}
    tested_apart = {mtml.TextEncoder, mtml.MultiTaskRegressor}
    assert kinds - tested_apart == set(map(type, DEFAULTS))


def awkward_tables():
    y = np.arange(36) % 3
    X = np.random.default_rng(0).normal(size=(36, 3)) + 6 * np.eye(3)[y]
    return {
        "raw columns": (X * [1e-3, 1, 1e4] + 1e6, y),
        "constant and duplicate columns": (np.column_stack([X, X[:, 0], np.full(36, 0.1)]), y),
        "duplicate rows": (np.tile(X[:6], (9, 1)), np.tile(y[:6], 9)),
        "equal rows in two classes": (np.vstack([X, X[:1]]), np.append(y, 1)),
        "more features than rows": (
            np.tile(X, 15) + np.random.default_rng(1).normal(size=(36, 45)),
            y,
        ),
        "a class of one row": (np.vstack([X, [9, 9, 9]]), np.append(y, 3)),
        "no impostor": (X + 1e3 * y[:, None], y),
    }


# The slow test below checks these.
CHECKED_SLOWLY = (
    *(mtml.LFDA, mtml.RCA, mtml.CommonSubspaceLMNN, mtml.PLML),
    *(mtml.KernelLMNN, mtml.GBLMNN, mtml.TMLSVC, mtml.MultiTaskLMNNCV),
)


@pytest.mark.parametrize("model", [m for m in SMALL if type(m) not in CHECKED_SLOWLY], ids=repr)
def test_scikit_learns_checks_pass(model):
    check_estimator(model, on_skip=None, expected_failed_checks=NOT_AS_COPIES)


@pytest.mark.slow
@pytest.mark.parametrize("model", DEFAULTS, ids=repr)
def test_scikit_learns_checks_pass_with_the_defaults(model):
    check_estimator(model, on_skip=None, expected_failed_checks=NOT_AS_COPIES)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("table", awkward_tables())
@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_awkward_tables_are_learned(model, table):
    X, y = awkward_tables()[table]
    assert clone(model).fit(X, y).score(X, y) > 0.6


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_mistakes_get_an_input_error(model):
    X, y = awkward_tables()["no impostor"]
    with pytest.raises(InputError, match="NaN in row 2"):
        clone(model).fit(np.where(np.arange(36)[:, None] == 2, np.nan, X), y)
    no_label = np.inf if getattr(model, "learns_from_unlabelled", False) else np.nan
    with pytest.raises(InputError, match="no label in row 1"):
        clone(model).fit(X, np.where(np.arange(36) == 1, no_label, y))
    if not isinstance(
        model, EuclideanNeighbors | WhitenedNeighbors | TaskLDA | TaskLogisticRegression
    ):
        with pytest.raises(InputError, match="nothing to learn"):
            clone(model).fit(X[:1], y[:1])


@pytest.mark.parametrize("model", SMALL, ids=repr)
def test_every_parameter_is_checked(model):
    for name in model.get_params():
        with pytest.raises(InputError, match=f"'{name}' parameter"):
            clone(model).set_params(**{name: -1.5}).fit(*awkward_tables()["no impostor"])


@pytest.mark.parametrize("model", WITH_TASKS, ids=repr)
def test_frames_arrays_pickles_and_stores_agree(model, tmp_path):
    X, y = sites()
    named = clone(model).set_params(task_column="site").fit(X, y)
    placed = clone(model).set_params(task_column=1).fit(X.to_numpy(), y.to_numpy())
    assert named.tasks_.tolist() == ["east", "north", "west"]
    save_model(named, tmp_path / "model.zarr")
    X[["a", "b", "c"]] *= 0.3
    for method in {"predict_proba", "transform"} & set(dir(model)):
        expected = getattr(placed, method)(X.to_numpy())
        for other in named, pickle.loads(pickle.dumps(named)), load_model(tmp_path / "model.zarr"):
            np.testing.assert_array_equal(getattr(other, method)(X), expected)


@pytest.mark.parametrize("model", [m for m in WITH_TASKS if hasattr(m, "add_task")], ids=repr)
def test_adding_a_task_leaves_the_others_alone(model):
    X, y = sites()
    new = (X["site"] == "north").to_numpy()
    model = clone(model).set_params(task_column="site").fit(X[~new], y[~new])
    before = model.transform(X[~new])
    model.add_task(X[new].iloc[:12], y[new].iloc[:12])
    assert model.tasks_.tolist() == ["east", "north", "west"]
    np.testing.assert_array_equal(model.transform(X[~new]), before)
    assert model.score(X[new].iloc[12:], y[new].iloc[12:]) > 0.7
    with pytest.raises(InputError, match="already has task 'north'"):
        model.add_task(X[new], y[new])


@pytest.mark.parametrize("model", [m for m in EMBEDDERS if m.values[0] in WITH_TASKS], ids=repr)
def test_neighbours_and_pairs_across_tasks_are_those_of_the_common_space(model):
    X, y = sites()
    model = clone(model).set_params(task_column="site").fit(X, y)
    queries = X.assign(a=X["a"] + 0.5, site="elsewhere")
    space = cdist(model.transform(queries, common=True), model.transform(X, common=True))
    distances, found = model.kneighbors(queries, 30, common=True)
    np.testing.assert_allclose(distances, np.sort(space)[:, :30], atol=1e-9)
    np.testing.assert_allclose(distances, np.take_along_axis(space, found, axis=1), atol=1e-9)
    with pytest.raises(InputError, match="more than the 72 training rows"):
        model.kneighbors(queries, 73, common=True)

    own, common = (cdist(*[model.transform(X, common=it)] * 2)[0] for it in (False, True))
    pairs = X.iloc[[0] * 72], X
    expected = np.where(X["site"] == "north", own, common)
    np.testing.assert_allclose(model.pair_distance(pairs), expected, atol=1e-9)
    np.testing.assert_allclose(model.pair_distance(np.stack(pairs, 1)), expected, atol=1e-9)
    np.testing.assert_allclose(model.pair_distance(pairs, common=True), common, atol=1e-9)
    np.testing.assert_allclose(model.kneighbors(None, 2)[0][0], np.sort(own[1:24])[:2], atol=1e-9)
    np.testing.assert_allclose(model.kneighbors(common=True)[0][0], common[1:].min(), atol=1e-9)


@pytest.mark.parametrize("model", EMBEDDERS, ids=repr)
def test_the_habits_of_metric_learn_work(model):
    X, y = awkward_tables()["a class of one row"]
    model = clone(model).fit(csr_array(X), y)
    expected = cdist(*[model.transform(X)] * 2)
    np.testing.assert_array_equal(model.transform(csr_array(X), common=True), model.transform(X))
    scores = model.pair_score(X[[[0, 1], [2, 5]]])
    np.testing.assert_allclose(scores, -expected[[0, 2], [1, 5]], atol=1e-9)
    np.testing.assert_allclose(model.kneighbors()[0][:, 0], np.sort(expected)[:, 1], atol=1e-9)
    metric = model.get_metric()
    model.fit(X[::-1] ** 2, y)
    np.testing.assert_allclose(cdist(X[:3], X[:3], metric), expected[:3, :3], atol=1e-9)
    assert metric(X[0], X[1], squared=True) == pytest.approx(expected[0, 1] ** 2)


@pytest.mark.parametrize("name", [name for name in method_names() if get_method(name).pooled])
def test_pooling_never_predicts_a_class_of_another_task(name):
    X, y = sites()
    y = X["site"] + y
    model = get_method(name).build(task_column="site").fit(X, y)
    predicted = model.predict(X.assign(a=X["a"] + 1, b=X["b"] - 1))
    assert [label[:-1] for label in predicted] == X["site"].tolist()


def test_labels_that_look_continuous_get_a_warning():
    X = np.random.default_rng(0).normal(size=(120, 2))
    with pytest.warns(UserWarning, match="looks continuous: its 120 rows hold 100 different"):
        EuclideanNeighbors().fit(X, np.arange(120) % 100)
    with warnings.catch_warnings(action="error"):
        EuclideanNeighbors().fit(X, np.arange(120) % 60)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_data_frame_output_does_not_reach_the_inner_steps(model):
    X, y = awkward_tables()["a class of one row"]
    with config_context(transform_output="pandas"):
        framed = clone(model).fit(X, y).predict(X + 1)
    assert framed.tolist() == clone(model).fit(X, y).predict(X + 1).tolist()
