"""Rows without a label are read beside the others, and know which labelled rows they go with."""

import numpy as np
import pandas as pd
import pytest

from mtml import InputError
from mtml.data.unlabelled_rows import UNTIED
from mtml_storage import read_table

ROLES = {"label": "dx", "task": "site"}


def visits(seed, n=40):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "patient": [f"P{seed}{row:03}" for row in range(n)],
            "site": np.repeat(["North", "South"], n // 2),
            "a": rng.normal(size=n).round(4),
            "b": rng.normal(size=n).round(4),
            "dx": np.tile(["ill", "well"], n // 2),
        }
    )


def noted(data, *words):
    return any(all(word in note for word in words) for note in data.notes)


def test_they_are_given_apart_and_change_nothing_of_the_labelled_rows():
    table = visits(0)
    table.loc[::4, "dx"] = None
    plain, both = read_table(table, **ROLES), read_table(table, **ROLES, keep_unlabelled=True)
    assert plain.unlabelled is None and noted(plain, "left out 10 rows")
    assert np.array_equal(both.X, plain.X) and both.schema == plain.schema
    assert np.array_equal(both.unlabelled.X, table[["a", "b"]][::4]) and not noted(
        both, "left out 1"
    )
    X, labels, tasks, _ = both.with_unlabelled_rows()
    assert len(X) == len(tasks) == 40 and labels[30:].tolist() == [None] * 10


def test_a_further_table_is_read_by_name_and_its_labels_are_ignored():
    pool = visits(1).assign(site=["north", "SOUTH", "East", "east"] * 10)
    pool.loc[3:, "dx"] = ""
    data = read_table(visits(0), **ROLES, unlabelled=pool.rename(columns=str.upper).iloc[:, ::-1])
    assert np.array_equal(data.unlabelled.X, pool[["a", "b"]]) and len(data.X) == 40
    assert set(data.unlabelled.tasks) == {"North", "South", "East"}
    assert noted(data, "ignored the labels of 3 rows")
    with pytest.raises(InputError, match="lacks the column 'b'"):
        read_table(visits(0), **ROLES, unlabelled=pool.drop(columns="b"))
    with pytest.raises(InputError, match="far outside"):
        read_table(visits(0), **ROLES, unlabelled=visits(1).assign(a=1000 + visits(1).a))
    with pytest.raises(InputError, match="regressor"):
        read_table(visits(0), label="a", goal="regression", unlabelled=pool)


def test_only_many_far_values_are_a_sign_of_other_units():
    for n_far in (1, 8):
        pool = visits(1)
        pool.loc[: n_far - 1, "a"] += 30
        data = read_table(visits(0), **ROLES, unlabelled=pool)
        assert noted(data, "check the units") == (n_far == 8)


def test_remarks_totals_and_copies_are_no_unlabelled_rows(tmp_path):
    table, path = visits(0), tmp_path / "table.csv"
    others = "x,,1,2,\nx,Total,1,2,\nx,North,see below,2,\nx,North,,,\nx,North,0.5,0.25,\n"
    copies = table[:3].assign(dx="").to_csv(index=False, header=False)
    path.write_text(table.to_csv(index=False) + others + copies)
    data = read_table(path, **ROLES, keep_unlabelled=True)
    assert data.unlabelled.X.tolist() == [[0.5, 0.25]]
    assert noted(data, "3 unlabelled rows with a labelled copy") and noted(data, "'Total'")


def test_rows_that_are_equal_by_chance_stay():
    coarse = visits(0, 200).assign(a=lambda t: t.a.round(), b=lambda t: t.b.round())
    coarse.loc[::3, "dx"] = None
    assert len(read_table(coarse, **ROLES, keep_unlabelled=True).unlabelled) >= 66


def test_the_missing_value_of_r_is_no_label(tmp_path):
    table = visits(0)
    table.loc[:4, "dx"], table.loc[9, "a"] = None, np.nan
    table.to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    data = read_table(tmp_path / "r.csv", **ROLES, keep_unlabelled=True)
    assert len(data.unlabelled) == 5 and set(data.labels) == {"ill", "well"}


def test_a_row_is_tied_to_its_patient_even_if_the_labelled_rows_repeat_none():
    pool = visits(1)
    pool.loc[:1, "patient"] = ["P0007", "P0003"]
    data = read_table(visits(0), **ROLES, unlabelled=pool)
    assert data.groups is None and data.unlabelled.ties.tolist() == [7, 3, *[UNTIED] * 38]


def test_a_row_is_tied_to_its_block_of_time():
    table = visits(0, 200).drop(columns="patient").assign(site="North")
    table["date"] = pd.date_range("2024-01-01", periods=200).astype(str)
    table["dx"] = np.tile(np.repeat(["ill", "well"], 10), 10)
    table.loc[5::20, "dx"] = None
    data = read_table(table, **ROLES, keep_unlabelled=True)
    assert data.groups[data.unlabelled.ties].tolist() == [f"block 00{n // 2}" for n in range(2, 12)]
