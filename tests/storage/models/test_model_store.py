import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import mtml
from mtml import LMNN, InputError, MultiTaskLMNN, MultiTaskLMNNCV, TaskStratifiedKFold
from mtml.experiments.methods import get_method, method_names
from mtml_storage import load_model, save_model
from mtml_storage.models import describe_model, metric_only, model_view, verify_model
from mtml_storage.store.whole import read_store, write_store

FIXTURES = Path(__file__).parent / "fixtures"


def draw(seed):
    y = np.arange(36) % 3
    X = np.random.default_rng(seed).normal(size=(36, 3)) + y[:, None] * [2, 0, 1]
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=np.repeat(["north", "süd"], 18))
    return frame, np.array(["007", "NA", "flu"], dtype=object)[y]


TRAIN, LABELS = draw(0)
TEST, _ = draw(1)


@pytest.fixture(scope="module")
def fitted():
    return MultiTaskLMNN(task_column="site", gamma=3).fit(TRAIN, LABELS)


@pytest.fixture
def store(fitted, tmp_path):
    save_model(fitted, tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def assert_survives(model, X, path):
    save_model(model, path)
    loaded = load_model(path)
    assert type(loaded) is type(model)
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        if hasattr(model, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert verify_model(path) == []
    assert model_view(path).facts
    return loaded


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name in method_names() if "pooled" not in name])
def test_every_method_predicts_exactly_as_before(name, tmp_path):
    method = get_method(name)
    columns = list(TRAIN) if method.multi_task else list("abc")
    model = method.build(task_column="site").fit(TRAIN[columns], LABELS)
    assert repr(assert_survives(model, TEST[columns], tmp_path / "m.zarr")) == repr(model)


def test_no_public_classifier_escapes_the_test_above():
    covered = {type(get_method(name).build()) for name in method_names()} | {MultiTaskLMNNCV}
    public = [getattr(mtml, name) for name in mtml.__all__]
    assert {kind for kind in public if hasattr(kind, "fit") and is_classifier(kind())} <= covered


def test_a_metric_from_triplets_without_labels(tmp_path):
    X = TRAIN[list("abc")].to_numpy()
    save_model(model := mtml.ConstrainedMetric().fit(X, triplets=[[0, 1, 2]]), tmp_path / "m.zarr")
    np.testing.assert_array_equal(load_model(tmp_path / "m.zarr").transform(X), model.transform(X))
    assert model_view(tmp_path / "m.zarr").feature_stress.shape == (1, 3)


def test_a_pipeline_with_scikit_learns_steps(tmp_path):
    numbers = make_pipeline(SimpleImputer(), StandardScaler(), PCA(2))
    columns = ColumnTransformer(
        [("numbers", numbers, list("abc")), ("ward", OneHotEncoder(), ["ward"])],
        remainder="passthrough",
    )
    pipeline = make_pipeline(columns, MultiTaskLMNN(task_column=-1))
    pipeline.fit(TRAIN.assign(ward=["x", "y"] * 18), LABELS)
    assert_survives(pipeline, TEST.assign(ward="y"), tmp_path / "m.zarr")
    with pytest.raises(InputError, match="may hold training rows"):
        metric_only(pipeline)


def test_a_splitter_is_kept_and_a_scorer_is_dropped_with_a_warning(tmp_path):
    cv = TaskStratifiedKFold(2, task_column="site", shuffle=True, random_state=3)
    model = MultiTaskLMNNCV(
        task_column="site", cv=cv, scoring=make_scorer(accuracy_score), gammas=[1], gamma0s=[1, 9]
    ).fit(TRAIN, LABELS)
    with pytest.warns(UserWarning, match="'scoring' is code"):
        loaded = assert_survives(model, TEST, tmp_path / "m.zarr")
    assert vars(loaded.cv) == vars(cv)


def test_what_cannot_be_saved_is_refused_and_nothing_is_written(tmp_path):
    with_code = make_pipeline(FunctionTransformer(lambda X: X), LMNN())
    with pytest.raises(InputError, match="holds a function"):
        save_model(with_code.fit(TRAIN[["a"]], LABELS), tmp_path / "m.zarr")
    with pytest.raises(InputError, match="call fit first"):
        save_model(LMNN(), tmp_path / "m.zarr")
    assert not list(tmp_path.iterdir())


def test_plain_xarray_and_zarr_read_the_metrics_and_the_history(fitted, store):
    data = xr.open_zarr(store, consolidated=False)
    np.testing.assert_array_equal(data["metrics"].sel(task="süd"), fitted.metrics_[1])
    np.testing.assert_array_equal(data["common_metric"], fitted.common_metric_)
    assert data["feature"].values.tolist() == list("abc")
    np.testing.assert_array_equal(data["objective"], fitted.history_["objective"])
    np.testing.assert_array_equal(data["gap"], fitted.history_["gap"])
    attributes = zarr.open_group(store, mode="r").attrs
    assert attributes["format_version"] == 3
    assert attributes["contains_training_rows"] is True
    assert attributes["duality_gap"] == fitted.duality_gap_
    assert "contains 36 rows" in describe_model(store)


def test_a_bare_estimator_exports_too(fitted, tmp_path):
    save_model(metric_only(fitted), tmp_path / "m.zarr")
    shared = load_model(tmp_path / "m.zarr")
    np.testing.assert_array_equal(shared.transform(TEST), fitted.transform(TEST))
    assert not hasattr(shared, "train_rows_")
    assert len(fitted.train_rows_) == 36
    with pytest.raises(InputError, match="training rows"):
        shared.predict(TEST)


def test_a_lost_chunk_is_refused_not_read_as_zeros(store):
    next(path for path in (store / "components" / "c").rglob("*") if path.is_file()).unlink()
    with pytest.raises(InputError, match="components"):
        load_model(store)


def rewrite(store, change):
    arrays = read_store(store, "model").arrays
    change(arrays)
    variables = {n: ([f"d{i}" for i in range(a.ndim)], a) for n, a in arrays.items()}
    write_store(store, "model", variables, {}, force=True)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("pathlib", "Path"),
        ("mtml.exceptions", "InputError"),
        ("mtml.numerics.linalg", "np"),
        ("mtml.x", "Y"),
    ],
)
def test_only_estimators_are_built(store, module, name):
    def rename(arrays):
        tree = json.loads(arrays["state/tree"].item()) | {"module": module, "class": name}
        arrays["state/tree"] = np.array(json.dumps(tree))

    rewrite(store, rename)
    with pytest.raises(InputError, match="not an estimator that this mtml knows"):
        load_model(store)


@pytest.mark.parametrize("part", ["state", "params"])
def test_a_store_cannot_name_a_folder_to_unpickle_from(tmp_path, part):
    X, y = np.random.default_rng(0).normal(size=(12, 2)), np.arange(12) % 2
    store, cache = tmp_path / "model.zarr", tmp_path / "cache"
    save_model(make_pipeline(StandardScaler(), LMNN()).fit(X, y), store)

    def plant(arrays):
        tree = json.loads(arrays["state/tree"].item())
        planted = {"steps": tree["state"]["steps"], "memory": str(cache)}
        tree |= (
            {"state": tree["state"] | planted}
            if part == "state"
            else {"params": planted, "state": {}}
        )
        arrays["state/tree"] = np.array(json.dumps(tree))

    rewrite(store, plant)
    assert load_model(store).fit(X, y).memory is None
    assert not cache.exists()


def test_verify_notices_metrics_that_the_model_does_not_apply(store):
    rewrite(store, lambda arrays: arrays.update(metrics=2 * arrays["metrics"]))
    assert "`metrics`" in verify_model(store)[0]


def test_a_model_of_format_1_opens_for_ever():
    model = load_model(FIXTURES / "model-format-1.zip")
    expected = pd.read_csv(FIXTURES / "model-format-1-predictions.csv", keep_default_na=False)
    assert model.predict(expected).tolist() == expected["prediction"].tolist()
    shares = expected.filter(like="probability_")
    np.testing.assert_allclose(model.predict_proba(expected), shares, atol=1e-8)
    assert verify_model(FIXTURES / "model-format-1.zip") == []
