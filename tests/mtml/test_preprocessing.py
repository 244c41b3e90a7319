import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.estimator_checks import check_estimator

from mtml import LMNN, InputError
from mtml.estimators.preprocessing import Preprocessor
from mtml_storage import load_model, save_model

X = np.random.default_rng(0).normal(size=(30, 5)) * [1, 10, 100, 0.1, 3] + 7
TASKS = np.repeat([4, 9, 2], 10)


def test_scikit_learns_checks():
    check_estimator(Preprocessor(), on_skip=None)


@pytest.mark.parametrize("rows", [30, 4])
@pytest.mark.parametrize("pca", [2, 0.8])
def test_the_steps_agree_with_scikit_learn(rows, pca):
    scaler = StandardScaler().fit(normalize(X[:rows]))
    axes = PCA(pca).fit(scaler.transform(normalize(X[:rows])))
    expected = axes.transform(scaler.transform(normalize(X)))
    steps = Preprocessor(l2_normalize=True, pca=pca).fit(X[:rows])
    np.testing.assert_allclose(steps.transform(X), expected, atol=1e-8)


def test_pca_stops_at_the_rank():
    assert Preprocessor(pca=50).fit_transform(X[:3]).shape == (3, 2)


def test_gaps_take_the_training_mean_and_constants_stay_finite():
    train = np.array([[1, 0.1, np.nan], [3, 0.1, np.nan], [np.nan, 0.1, np.nan]])
    query = [[np.nan, 0.1, np.nan], [5, 1.1, 2]]
    raw = Preprocessor(standardize=False).fit(train).transform(query)
    np.testing.assert_allclose(raw, [[2, 0.1, 0], [5, 1.1, 2]])
    scaled = Preprocessor().fit(train).transform(query)
    np.testing.assert_allclose(scaled, [[0, 0, 0], [3, 1, 2]], atol=1e-12)


def test_centring_removes_each_tasks_offset_also_of_an_added_task():
    plain, shifted = (np.column_stack([X + TASKS[:, None] * k, TASKS]) for k in (0, 50))
    steps = [Preprocessor(task_column=-1, center_tasks=True).fit(t[:20]) for t in (plain, shifted)]
    np.testing.assert_allclose(steps[0].transform(plain[:20]), steps[1].transform(shifted[:20]))
    unknown = steps[0].transform(plain[20:])[:, :-1] * steps[0].scale_
    np.testing.assert_allclose(unknown, X[20:] - X[:20].mean(axis=0))
    before = steps[1].transform(shifted[:20])
    after = steps[1].add_task(shifted[15:]).transform(shifted)
    np.testing.assert_array_equal(after[:20], before)
    np.testing.assert_allclose(after[20:, :-1].mean(axis=0), 0, atol=1e-9)


def test_the_task_column_passes_through():
    first = Preprocessor(task_column=0).fit_transform(np.column_stack([TASKS, X]))
    assert first[:, 0].tolist() == TASKS.tolist()
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame.insert(2, "site", [f"s{task}" for task in TASKS])
    named = Preprocessor(task_column="site").fit_transform(frame)
    assert named[:, -1].tolist() == frame["site"].tolist()
    np.testing.assert_array_equal(named[:, :-1].astype(float), first[:, 1:])


@pytest.mark.parametrize("pca", [0, 1.5, -2, "3"])
def test_a_senseless_pca_is_refused(pca):
    with pytest.raises(InputError, match="pca"):
        Preprocessor(pca=pca).fit(X)


def mixed():
    return pd.DataFrame(
        {
            "colour": ["red", "blue", None, "red"],
            "site": ["a", "a", "b", "b"],
            "age": pd.array([1, 2, None, 6], "Int64"),
            "zone": pd.Categorical([30, 4, 4, 30]),
            "typed": ["1", "2", "3", "4.5"],
        },
        index=[7, 5, 3, 1],
    )


def test_categories_become_named_indicators_in_a_typed_frame(tmp_path):
    steps = Preprocessor(task_column="site", standardize=False).set_output(transform="pandas")
    expected = pd.DataFrame(
        {
            "colour=blue": [0, 1, 1 / 3, 0],
            "colour=red": [1, 0, 2 / 3, 1],
            "age": [1.0, 2, 3, 6],
            "zone=4": [0.0, 1, 1, 0],
            "zone=30": [1.0, 0, 0, 1],
            "typed": [1, 2, 3, 4.5],
            "site": mixed()["site"].tolist(),
        },
        index=mixed().index,
    )
    pd.testing.assert_frame_equal(steps.fit_transform(mixed()), expected)
    save_model(steps, tmp_path / "steps.zarr")
    unseen = load_model(tmp_path / "steps.zarr").transform(mixed().fillna({"colour": "green"}))
    pd.testing.assert_frame_equal(unseen, expected)


def test_a_pipeline_keeps_the_task_columns_name():
    steps = Preprocessor(task_column="site", pca=2), LMNN(task_column="site")
    frame, y = pd.concat([mixed()] * 3), [0, 1, 0, 1] * 3
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(frame, y)
    assert steps[0].get_feature_names_out().tolist() == ["PC1", "PC2", "site"]
    assert pipeline.score(frame, y) == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1", "2", "3", "n/a"], "numbers and also 'n/a'"),
        (map("id{}".format, range(1001)), "1,001"),
    ],
)
def test_a_slip_or_an_identifier_is_no_category(values, message):
    with pytest.raises(InputError, match=message):
        Preprocessor().fit(pd.DataFrame({"x": list(values)}))


def test_sparse_rows_of_any_width_are_reduced():
    wide = np.zeros((30, 5000))
    wide[:, :5] = X
    found = Preprocessor(pca=3).fit_transform(csr_array(wide))
    np.testing.assert_allclose(found, Preprocessor(pca=3).fit_transform(X), atol=1e-9)
