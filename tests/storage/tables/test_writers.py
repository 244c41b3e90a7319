import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mtml import InputError
from mtml_storage.tables import read_table, writers
from mtml_storage.tables.writers import csv_text, write_batches, write_matrix

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "-1+1", "\uff1d1", '=LEN("a,b")']


def write_table(frame, path):
    write_batches([pa.RecordBatch.from_pydict(frame.to_dict("list"))], path)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_what_is_written_reads_back(frame, tmp_path, assert_reads_as, name):
    write_table(frame, tmp_path / name)
    assert_reads_as(read_table(tmp_path / name, label="diagnosis", task="site"))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.xlsx", "t.parquet"])
@pytest.mark.parametrize(
    "labels", [("-ve", "+ve"), ("=1", "@home", "-"), ("'-ve", "-ve"), ("'a'", "'b'")]
)
def test_text_that_a_spreadsheet_would_run_reads_back(tmp_path, name, labels):
    table = pd.DataFrame({"-log p": np.arange(12) / 7, "+site": "-A", "y": np.resize(labels, 12)})
    write_table(table, tmp_path / name)
    data = read_table(tmp_path / name, label="y", task="+site")
    assert data.labels.tolist() == table["y"].tolist()
    assert (data.feature_names, set(data.tasks)) == (["-log p"], {"-A"})


def test_csv_cells_that_start_like_formulas_become_text():
    rows = list(csv.reader(io.StringIO(csv_text(pd.DataFrame({"=name": FORMULAS})))))
    assert rows == [[f"'{cell.strip()}"] for cell in ["=name", *FORMULAS]]


def test_numbers_and_ordinary_text_are_untouched():
    cells = ["-1.5", "+3", "-1,5", "-2e-3", "-", "+", "a=b", 'say "hi"', "two\nlines", "a;=1"]
    text = csv_text(pd.DataFrame({"cell": cells, "number": -1.25, "gap": np.nan}))
    assert list(csv.reader(io.StringIO(text)))[1:] == [[cell, "-1.25", ""] for cell in cells]


def test_a_workbook_holds_no_formula(tmp_path):
    write_table(pd.DataFrame({"=name": [*FORMULAS, "007", "bell\x07"]}), tmp_path / "t.xlsx")
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert {cell.data_type for cell in column} == {"s"}
    assert [cell.value for cell in column] == [
        "=name",
        *FORMULAS,
        "007",
        "bell\ufffd",
    ]


def test_a_workbook_rounds_no_long_whole_number(tmp_path):
    ids = {
        "signed": pa.array([10**15 - 1, -(10**15) - 1]),
        "unsigned": pa.array([7, 2**64 - 1], pa.uint64()),
        "float": pa.array([1e300, 9007199254740991.0]),
    }
    write_batches([pa.record_batch(ids)], tmp_path / "t.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values)[1:] == [
        (10**15 - 1, 7, 1e300),
        ("-1000000000000001", "18446744073709551615", "9007199254740991"),
    ]


@pytest.mark.parametrize("text", ["x" * 32_768, "\U0001f600" * 16_384], ids=["plain", "pairs"])
def test_a_workbook_cuts_no_text(tmp_path, text):
    with pytest.raises(InputError, match=r"'note' has a cell of 32,768 characters.*\.csv"):
        write_table(pd.DataFrame({"note": [text]}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())
    write_table(pd.DataFrame({"note": [text[1:]]}), tmp_path / "t.xlsx")
    assert openpyxl.load_workbook(tmp_path / "t.xlsx").active["A2"].value == text[1:]


def test_small_batches_share_a_parquet_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_ROW_GROUP_BYTES", 200)
    batches = (pa.record_batch({"n": rows}) for rows in np.arange(100).reshape(10, 10))
    write_batches(batches, tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["n"].to_pylist() == list(range(100))
    assert pq.read_metadata(tmp_path / "t.parquet").num_row_groups == 4


def test_an_unknown_format_is_refused(frame, tmp_path):
    with pytest.raises(InputError, match=r"end the name in \.csv"):
        write_table(frame, tmp_path / "t.docx")


def test_a_matrix_is_written_block_by_block(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(12_000, 3))
    write_matrix(np.split(matrix, [1, 50]), tmp_path / "m.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "m.npy"), matrix.astype("f4"))
