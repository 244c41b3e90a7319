"""What would give a wrong result is put right or refused, and good data is left alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

from mtml import InputError
from mtml_storage import read_table

ROWS = np.arange(120)


def table(x, name="x", **columns):
    noise = np.random.default_rng(1).normal(size=len(x))
    labels = np.random.default_rng(2).choice(["p", "q"], len(x))
    return pd.DataFrame({name: x, "noise": noise, "y": labels} | columns)


def read(frame, **options):
    return read_table(frame, label="y", **options)


def draw(kind):
    rng = np.random.default_rng(0)
    return {
        "weight": rng.normal(75, 10, 120).round(1),
        "signed": rng.normal(0, 2, 120).round(2),
        "age": rng.integers(18, 90, 120),
        "income": rng.lognormal(10, 1, 120).round(),
        "flag": rng.integers(2, size=120),
        "likert": rng.integers(1, 6, 120),
        "mild": rng.normal(14, 3, 120).round(),
    }[kind].astype(float)


def with_cells(kind, *values):
    x = draw(kind)
    x[: len(values)] = values
    return x


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("weight", [-999]),
        ("weight", [-9]),
        ("weight", [-4321, -4321]),
        ("weight", [-999] * 100),
        ("signed", [-99.9]),
        ("signed", [-200]),
        ("signed", [-273.15] * 3),
        ("age", [-1] * 6),
        ("income", [-99]),
        ("flag", [-9]),
        ("likert", [-9, -8, -7] * 4),
    ],
)
def test_a_code_is_missing_unless_the_column_is_taken_as_written(kind, cells):
    x = with_cells(kind, *cells)
    data = read(table(x))
    np.testing.assert_array_equal(data.X[:, 0], np.where(len(cells) > ROWS, np.nan, x))
    assert any(f"{cells[0]} as missing" in note and "--as-is 'x'" in note for note in data.notes)
    np.testing.assert_array_equal(read(table(x), as_is="x").X[:, 0], x)


@pytest.mark.parametrize("code", [-999, -99, -9, -200, -12345])
def test_a_code_counts_as_an_empty_cell_in_every_column(code):
    X, y = load_wine(return_X_y=True)
    holes = np.random.default_rng(0).random(X.shape) < 0.02
    data = read(pd.DataFrame(np.where(holes, code, X)).add_prefix("x").assign(y=y))
    np.testing.assert_array_equal(data.X, np.where(holes, np.nan, X))


SPARSE = np.where(ROWS % 10, 0, 5 + ROWS / 100)


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("two values", np.where(ROWS % 7, 5, -999)),
        ("scale", ROWS % 5 - 1),
        ("steps", 100 * (ROWS % 7) - 100),
        ("floor", np.maximum(draw("signed"), -2)),
        ("pixel", np.where(ROWS % 4, np.linspace(0.5, 1, 120), -1)),
        ("standardised", (SPARSE - SPARSE.mean()) / SPARSE.std()),
        ("log", np.log(SPARSE + 1e-9).round()),
        ("clusters", np.where(ROWS % 7 < 3, -12, 10) + ROWS % 3),
        ("x", with_cells("mild", -3)),
        ("x", with_cells("mild", -1)),
        ("temperature", with_cells("mild", -9)),
        ("temperature", with_cells("mild", -2, -2, -2)),
        ("signed", with_cells("signed", -9)),
        ("balance", with_cells("income", -200)),
        ("weight", with_cells("weight", 99)),
        ("income", with_cells("income", 999, 99999)),
        ("two values", np.where(ROWS % 7, 0, 999)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_real_values_that_resemble_codes_are_kept(name, x):
    np.testing.assert_array_equal(read(table(x, name)).X[:, 0], x)


@pytest.mark.parametrize(("kind", "value"), [("weight", 999), ("age", 99999), ("likert", 99)])
def test_a_far_value_of_nines_may_be_a_ceiling(kind, value):
    frame = table(with_cells(kind, 3, value))
    with pytest.raises(InputError, match=rf"row 2, column 'x'.*--missing {value}.*--as-is 'x'"):
        read(frame)
    assert np.isnan(read(frame, missing=[value]).X[1, 0])
    assert read(frame, as_is="x").X[1, 0] == value


def test_skewed_and_sparse_columns_are_read_as_they_are():
    rng = np.random.default_rng(0)
    for rows in (12, 40, 400):
        shape = rows, 100
        sparse = rng.lognormal(1, 1, shape) * (rng.random(shape) < 0.05)
        kinds = [rng.lognormal(0, 2, shape).round(1), sparse.round(), rng.random(shape) < 0.03]
        kinds += [(sparse - sparse.mean()).round(3), rng.standard_t(2, shape).round(2)]
        X = np.hstack(kinds)
        data = read(pd.DataFrame(X).add_prefix("x").assign(y=np.arange(rows) % 2))
        np.testing.assert_array_equal(data.X, X)
        assert not data.schema.codes and data.groups is None


@pytest.mark.parametrize(
    "copy",
    [
        np.where(ROWS % 3 == 0, 120, 40),
        np.array(["A", "B", "C"])[ROWS % 3],
        np.where(ROWS % 11, ROWS % 3, np.nan),
        ROWS % 3 + 10 * (ROWS // 60),
    ],
    ids=["coarser", "text", "with gaps", "by site"],
)
def test_a_column_that_repeats_the_label_stops_the_reading(copy):
    frame = table(copy, "billed", y=ROWS % 3, site=ROWS // 60)
    with pytest.raises(InputError, match=r"--ignore 'billed'.*--as-is 'billed'"):
        read(frame, task="site")
    assert read(frame, task="site", as_is="billed").schema.columns[0].name == "billed"
    assert read(frame, task="site", ignore="billed").feature_names == ["noise"]


def test_a_column_that_tells_the_task_or_follows_the_label_by_chance_is_kept():
    own_labels = table(ROWS // 40 * 100, site=ROWS // 40, y=ROWS // 20)
    assert "x" in read(own_labels, task="site").feature_names
    six_patients = table(ROWS // 60, patient=ROWS // 20, y=ROWS // 60)
    assert "x" in read(six_patients).feature_names


@pytest.mark.parametrize(
    ("labels", "is_measurement"),
    [
        (ROWS % 12 / 4, True),
        (np.random.default_rng(0).normal(50, 8, 150).round(), True),
        (np.random.default_rng(0).binomial(40, 0.5, 5000), True),
        (ROWS % 26, False),
        (ROWS % 3 / 2, False),
        (
            np.repeat(np.random.default_rng(0).permutation(40), 2 + 200 // np.arange(1, 41) ** 2),
            False,
        ),
        ([f"c{n % 60}" for n in ROWS], False),
    ],
)
def test_a_measurement_is_no_label(labels, is_measurement):
    frame = table(np.random.default_rng(0).normal(size=len(labels)), y=labels)
    if is_measurement:
        with pytest.raises(InputError, match=r"continuous.*--as-is 'y'"):
            read(frame)
    assert len(read(frame, as_is=["y"] if is_measurement else []).X) == len(labels)


def test_evenly_spread_ages_are_a_measurement_and_numbered_classes_are_not():
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 60, 800)
    with pytest.raises(InputError, match="continuous"):
        read(table(ages + 10 * rng.normal(size=800), y=ages))
    assert len(set(read(table(rng.normal(size=60)[ages] + rng.random(800), y=ages)).labels)) == 40


@pytest.mark.parametrize("word", ["NA", "null", "?", "NaN", "-999"])
def test_a_word_for_no_value_as_a_label_needs_settling(write, word):
    frame = table(draw("weight"), y=np.where(ROWS % 7 == 3, word, ROWS % 2))
    path = write(frame.to_csv(index=False))
    with pytest.raises(InputError, match=r"row 5, column 'y'.*--missing.*--as-is 'y'"):
        read(path)
    assert set(read(path, as_is="y").labels) == {"0", "1", word}
    assert set(read(path, missing=word).labels) == {"0", "1"}

    frame.loc[8, "x"] = np.nan
    settled = write(frame.to_csv(index=False, na_rep=word))
    assert read(settled).labels.tolist() == frame["y"][frame["y"] != word].tolist()
    assert word in read(settled, as_is="y").labels


@pytest.mark.parametrize("labels", [("none", "mild"), ("-", "+"), ("Na", "K"), ("-1", "1")])
def test_ordinary_answers_are_classes(labels):
    assert set(read(table(draw("weight"), y=np.resize(labels, 120))).labels) == set(labels)
