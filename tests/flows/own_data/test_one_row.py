"""A few rows take a short way through a model, which must lead where the long one does."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mtml import InputError, MultiTaskClassifier
from mtml_flows.cli import main
from mtml_storage import load_model


@pytest.fixture(scope="module")
def table(visits):
    table = visits(0).drop(columns="id")
    rng = np.random.default_rng(0)
    table["age"] = rng.integers(20, 70, len(table))
    table.loc[:3, "age"] = -999
    table["ward"] = rng.choice(["x", "y", "z"], len(table))
    return table


@pytest.fixture(scope="module")
def store(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    table.to_csv(folder / "train.csv", index=False)
    roles = ["--label", "dx", "--task", "site", "--missing", "77"]
    assert main(["fit", str(folder / "train.csv"), *roles, "--out", str(folder / "m.zarr")]) == 0
    return folder / "m.zarr"


def outcome(model, rows, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return model.predict_proba(rows, **options).tolist(), [str(w.message) for w in caught]
        except InputError as error:
            return str(error)


@pytest.mark.parametrize(
    "change",
    [
        *({"age": value} for value in (-999, -9999, 999, 77, 5000.5, np.nan, np.inf, None)),
        *({"age": value} for value in ("40", "40 kg", True, pd.Timestamp("2020-01-01"))),
        *({"ward": value} for value in ("x", " y", "Z", "new", None, 3)),
        *({"site": value} for value in ("South", "east", None)),
    ],
    ids=str,
)
def test_one_row_is_read_and_checked_as_any_table_is(store, table, change):
    model, row = load_model(store), table[20:21].assign(**change)
    # Any option sends the rows the long way.
    assert outcome(model, row) == outcome(model, row, sheets=())


def test_arrays_and_other_frames_and_a_later_as_is(store, table):
    model, rows = load_model(store), table[20:22].assign(age=999)
    assert "far above" in outcome(model, rows)
    model.as_is = ["age"]
    expected = outcome(model, rows, sheets=())
    assert outcome(model, rows) == outcome(model, pl.from_pandas(rows)) == expected
    assert outcome(model, rows.drop(columns=["site", "dx"]).to_numpy(), task="south") == expected


def test_caches_change_no_answer_and_outlive_nothing(store, table, visits):
    estimator = load_model(store).estimator
    X = np.column_stack([estimator.train_rows_ + 0.1, estimator.train_tasks_])
    cold = pickle.dumps(estimator.rule_)
    singly = np.vstack([estimator.predict_proba(row[None]) for row in X])
    np.testing.assert_allclose(singly, load_model(store).estimator.predict_proba(X), atol=1e-9)
    assert len(pickle.dumps(estimator.rule_)) == len(cold)

    y, unused = estimator.classes_[estimator.train_labels_], load_model(store).estimator
    new = np.column_stack([2 * X[::3, :-1], np.full(18, -5)])  # It sorts before the old tasks.
    both = np.vstack([X, new])
    for model in (estimator, unused):
        model.add_task(new, y[::3])
    np.testing.assert_array_equal(estimator.predict_proba(both), unused.predict_proba(both))

    other = MultiTaskClassifier(**estimator.get_params()).fit(new, y[::3])
    estimator.fit(new, y[::3])
    np.testing.assert_array_equal(estimator.predict_proba(new), other.predict_proba(new))
