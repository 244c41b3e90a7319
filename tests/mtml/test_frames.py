"""Data frames of every library give the same fit, and the same clear errors."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline

from mtml import LMNN, RCA, InputError, Preprocessor, TaskStratifiedKFold
from mtml.data.tasks import take_rows
from mtml_storage import load_model, save_model

ROWS = np.random.default_rng(0).normal(size=(24, 2))
FRAME = pd.DataFrame({"a": ROWS[:, 0], "site": ["north", "south"] * 12, "b": ROWS[:, 1]})
LABELS = np.arange(24) // 2 % 2
LIBRARIES = {
    "pandas": lambda frame: frame,
    "nullable pandas": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def test_an_estimator_takes_any_frame(convert):
    rows = FRAME.to_numpy()
    expected = RCA(task_column=1).fit(rows, LABELS)
    frame = convert(FRAME)
    model = RCA(task_column="site").fit(frame, LABELS)
    np.testing.assert_allclose(model.transform(frame), expected.transform(rows))
    pairs = (take_rows(frame, np.arange(4)), take_rows(frame, np.arange(4, 8)))
    assert type(pairs[0]) is type(frame)
    stacked = np.stack([rows[:4], rows[4:8]], axis=1)
    np.testing.assert_allclose(model.pair_distance(pairs), expected.pair_distance(stacked))
    with pytest.raises(ValueError, match="same order"):
        model.transform(convert(FRAME[["b", "site", "a"]]))


def test_folds_are_the_same_for_any_frame(convert):
    found = TaskStratifiedKFold(3, task_column="site").split(convert(FRAME), LABELS)
    expected = TaskStratifiedKFold(3, task_column=1).split(FRAME.to_numpy(), LABELS)
    assert [test.tolist() for _, test in found] == [test.tolist() for _, test in expected]


def test_text_and_categories_of_digits_become_indicators(convert):
    frame = pd.DataFrame(
        {
            "kind": ["red", "blue", None, "red"],
            "ward": pd.Categorical(["7", "12", "7", "7"]),
            "age": pd.array([1, 2, None, 6], "Int64"),
            "smokes": pd.array([True, None, False, False], "boolean"),
        }
    )
    steps = Preprocessor(standardize=False).fit(convert(frame))
    names = ["kind=blue", "kind=red", "ward=12", "ward=7", "age", "smokes"]
    assert steps.get_feature_names_out().tolist() == names
    expected = [[1, 0, 1, 0, 2, 1 / 3], [1 / 3, 2 / 3, 0, 1, 3, 0]]
    np.testing.assert_allclose(steps.transform(convert(frame))[1:3], expected)


CODES = [[1, 2, 3], [1.0, 2.0, 3.0], ["1", "2", "3"], ["1.0", "2.0", "3.0"], ["01", "02", "03"]]


@pytest.mark.parametrize("seen", CODES, ids=str)
def test_codes_keep_their_meaning_when_their_type_changes(seen):
    steps = Preprocessor(standardize=False).fit(pd.DataFrame({"ward": pd.Categorical(seen)}))
    for later in CODES:
        np.testing.assert_array_equal(steps.transform(pd.DataFrame({"ward": later})), np.eye(3))


def test_codes_that_differ_only_as_text_stay_apart():
    frame = pd.DataFrame({"ward": pd.Categorical(["007", "7"])})
    np.testing.assert_array_equal(Preprocessor(standardize=False).fit_transform(frame), np.eye(2))


def test_a_column_of_nothing_but_new_values_is_pointed_out():
    steps = Preprocessor().fit(pd.DataFrame({"sex": ["f", "m"]}))
    with pytest.warns(UserWarning, match="No value in the column 'sex'"):
        steps.transform(pd.DataFrame({"sex": ["female", "male"]}))


DAYS = pd.date_range("2024-01-01", periods=24)
NOT_NUMBERS = {
    "dates": DAYS,
    "dates with a zone": DAYS.tz_localize("UTC"),
    "date objects": DAYS.date,
    "durations": DAYS - DAYS[0],
    "times": [datetime.time(hour) for hour in range(24)],
    "text": ["red", "blue"] * 12,
    "gaps": pd.array([None, *range(23)], "Int64"),
}


@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_what_is_no_number_is_named(convert, kind):
    frame = convert(FRAME.assign(odd=NOT_NUMBERS[kind]))
    with pytest.raises(InputError, match=r"column 'odd'.*Preprocessor"):
        RCA(task_column="site").fit(frame, LABELS)
    if kind not in ("text", "gaps"):
        with pytest.raises(InputError, match="column 'odd' holds dates, times or durations"):
            Preprocessor(task_column="site").fit(frame)


@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_in_an_array_it_is_named_by_its_position(kind):
    with pytest.raises(InputError, match=r"column 3.*Preprocessor"):
        RCA(task_column=1).fit(FRAME.assign(odd=NOT_NUMBERS[kind]).to_numpy(), LABELS)


def test_text_in_a_column_that_was_empty_is_named(convert):
    steps = Preprocessor(task_column="site").fit(convert(FRAME.assign(remark=np.nan)))
    with pytest.raises(InputError, match="column 'remark' holds 'late'"):
        steps.transform(convert(FRAME.assign(remark="late")))


def test_a_lazy_frame_is_refused():
    with pytest.raises(InputError, match="collect"):
        RCA().fit(pl.from_pandas(FRAME).lazy(), LABELS)


def test_a_pipeline_can_pass_polars_frames_along():
    frame = pl.from_pandas(FRAME.assign(kind=["red", "red", "blue"] * 8))
    steps = Preprocessor(task_column="site").set_output(transform="polars")
    assert steps.fit_transform(frame).dtypes == [pl.Float64] * 4 + [pl.String]
    pipeline = make_pipeline(steps, RCA(task_column="site")).fit(frame, LABELS)
    assert len(pipeline.transform(frame)) == 24


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_preprocessing_fitted_on_named_columns_takes_an_array():
    frame = FRAME.assign(kind=["red", "red", "blue"] * 8)
    steps = Preprocessor(task_column="site").fit(frame)
    np.testing.assert_array_equal(steps.transform(frame.to_numpy()), steps.transform(frame))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_model_of_named_columns_takes_an_array_also_from_its_store(tmp_path):
    model = LMNN(task_column="site").fit(FRAME, LABELS)
    expected = model.transform(FRAME)
    save_model(model, tmp_path / "m.zarr")
    for each in (model, load_model(tmp_path / "m.zarr")):
        np.testing.assert_array_equal(each.transform(FRAME.to_numpy()), expected)
        each.feature_names_in_ = None  # as SHAP does
        np.testing.assert_array_equal(each.transform(FRAME.to_numpy().tolist()), expected)
