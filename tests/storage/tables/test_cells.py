"""Limits, units and marks for no value, as laboratories and programs write them."""

import numpy as np
import pytest

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table
from mtml_storage.tables.new_rows import RowStream


@pytest.fixture
def column(write):
    def column(cells):
        rows = "".join(f"{cell}\t{n}.5\t{'pq'[n % 2]}\n" for n, cell in enumerate(cells))
        return write(f"x\tother\ty\n{rows}")

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["5.1", "<4.5", "7.25", "6"], [5.1, 4.5, 7.25, 6]),
        (["5,1", "< 4,5", "7,25", "≥90", "6"], [5.1, 4.5, 7.25, 90, 6]),
        (["5 mg/L", "<=0.5 mg/l", "7 mg/L"], [5, 0.5, 7]),
        (["<4.5"] * 9 + ["5.1", "6.2"], [4.5] * 9 + [5.1, 6.2]),
    ],
)
def test_a_value_beyond_a_limit_is_read_at_the_limit(column, cells, values):
    data = read_table(column(cells), label="y")
    assert data.X[:, 0].tolist() == values
    assert sum("in 'x' at their limit" in note for note in data.notes) == 1


def test_a_new_row_may_be_the_only_one_beyond_a_limit(column):
    schema = read_table(column(["5.1", "7.25", "6"]), label="y").schema
    (rows,) = RowStream(column(["<4.5"]), schema, ["all"], ReadOptions())
    assert rows.X[0, 0] == 4.5


@pytest.mark.parametrize(
    "levels", [["<18", "18-65", ">65"], ["<=50K", ">50K"], ["1a", "2a", "3a", "1b"]]
)
def test_brackets_and_stages_stay_categories(column, levels):
    assert read_table(column(levels * 4), label="y").schema.columns[0].levels == (*sorted(levels),)


@pytest.mark.parametrize("at", [0, 9])
def test_a_unit_may_differ_in_letter_case(column, at):
    cells = [f"{n}.5 {'Kg' if n == at else 'kg'}" for n in range(30)]
    data = read_table(column(cells), label="y")
    assert data.X[:, 0].tolist() == (np.arange(30) + 0.5).tolist()
    assert data.schema.columns[0].unit == "kg"


@pytest.mark.parametrize(
    ("usual", "odd"), [("kmpl", "km/kg"), ("mg", "Mg"), ("%", ""), ("", "lb")], ids=str
)
@pytest.mark.parametrize("at", [0, 9])
def test_the_cell_with_the_odd_unit_is_named(column, usual, odd, at):
    cells = [f"{n}.5 {odd if n == at else usual}" for n in range(30)]
    with pytest.raises(InputError, match=f"row {at + 2}, column 'x': '{cells[at].strip()}'"):
        read_table(column(cells), label="y")


@pytest.mark.parametrize("mark", ["NA", "NULL", "nan"])
def test_a_programs_mark_for_no_value_is_no_category(column, mark):
    path = column(["f", "m", mark] * 4)
    data = read_table(path, label="y")
    assert data.feature_names == ["x=m", "other"]
    np.testing.assert_array_equal(data.X[:3, 0], [0, 1, np.nan])
    assert f"read {mark!r} in 'x' as missing (--categorical" in data.notes[0]
    assert f"x={mark}" in read_table(path, label="y", categorical=["x"]).feature_names


def test_na_among_codes_is_a_category_with_advice(column):
    data = read_table(column(["EU", "NA", "APAC"] * 4), label="y")
    assert "x=NA" in data.feature_names
    assert "--missing NA" in data.notes[0]


def test_a_spreadsheets_day_numbers_are_pointed_out(column):
    days = read_table(column([45_292 + 9 * n % 40 for n in range(12)]), label="y")
    assert any("spreadsheet's dates" in note and "--ignore 'x'" in note for note in days.notes)
    assert not read_table(column([20_000 + 3_500 * n for n in range(12)]), label="y").notes
