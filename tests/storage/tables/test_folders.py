"""Each file of a folder is read or named, and a model finds its columns in new files."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table
from mtml_storage.tables.new_rows import RowStream
from mtml_storage.tables.new_tasks import read_new_tasks
from mtml_storage.tables.ranges import TrainingRanges

ROWS = "1.5,7,p\n2.5,3,q\n3.5,9,p\n0.5,1,q\n"


def test_each_file_is_a_task_or_is_named(write, tmp_path):
    for name in ("north.csv", "west.txt", "east", "north.csv.bak"):
        write(f"a,b,y\n{ROWS}", name)
    others = ["README", "codes.txt", "broken.dat", "plot.png", "old/x.csv"]
    for name, text in zip(others, ["a b y", "k,v\n1,2\n", 'a,b,y\n1,"', "x", "x"], strict=True):
        write(text, name)
    data = read_table(tmp_path, label="y")
    assert set(data.tasks) == {"north", "west", "east"}
    assert "broken.dat, row 2: a quote" in data.notes[0]
    assert (
        "'README', 'broken.dat', 'codes.txt', 'north.csv.bak', 'old', 'plot.png'" in data.notes[1]
    )


def test_headerless_files_in_which_a_column_is_empty(write, tmp_path):
    write("p,1,,\nq,2,,\n", "a.data")
    write("p,3,4,9\nq,6,7,8\n", "b.data")
    write("What the columns mean.", "study.names")
    data = read_table(tmp_path, label="1")
    np.testing.assert_array_equal(data.X[1:3], [[2, np.nan, np.nan], [3, 4, 9]])
    write("p,3,4\nq,6,7\n", "c.data")
    with pytest.raises(InputError, match=r"c\.data has no header and 3 columns, but .* 4"):
        read_table(tmp_path, label="1")


def test_new_rows_without_a_header_may_lack_the_label_unless_that_is_unclear(write):
    schema = read_table(write("p,1,5,\nq,2,3,\np,4,1,\n"), label="1").schema

    def features(text):
        return next(iter(RowStream(write(text), schema, ["all"], ReadOptions()))).X.tolist()

    assert features("7,2\n") == features("q,7,2\n") == features(",7,2,\n") == [[7, 2]]
    with pytest.raises(InputError, match="end in a separator"):
        features("7,2,\n")


def test_a_model_that_kept_single_quotes_still_matches_them(write):
    path = write("'x','y'\n1.5,'p'\n2.5,'q'\n3.5,'p'\n")
    schema = read_table(path, label="y").schema
    model = {"tasks": [], "classes": [], "options": ReadOptions()}
    model["ranges"] = TrainingRanges.unknown(1)
    assert read_new_tasks(path, schema=schema, **model).labels.tolist() == ["p", "q", "p"]
    columns = (replace(schema.columns[0], name="'x'"),)
    stored = replace(schema, label="'y'", columns=columns, single_quotes=False)
    data = read_new_tasks(path, schema=stored, **model)
    assert data.labels.tolist() == ["'p'", "'q'", "'p'"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf_8(frame, tmp_path):
    for suffix, save in {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
    }.items():
        save(tmp_path / f"t.{suffix}", index=False)
        (tmp_path / f"t.{suffix}").rename(
            tmp_path / os.fsdecode(b"\xe9" + f"{suffix}.{suffix}".encode())
        )
    data = read_table(tmp_path, label="diagnosis")
    assert set(data.tasks) == {r"\xe9csv", r"\xe9parquet", r"\xe9xlsx"}
    assert data.origins.files[0] == r"\xe9csv.csv"


def test_public_folders_read_as_numpy_reads_them(shared_data):
    heart = read_table(shared_data / "heart", label="14")
    rows = [
        np.genfromtxt(path, delimiter=",") for path in sorted((shared_data / "heart").iterdir())
    ]
    np.testing.assert_array_equal(heart.X, np.vstack(rows)[:, :13])
    assert (len(heart.X), len(set(heart.tasks))) == (920, 4)
    path = shared_data / "gas-drift" / "batch4.dat.gz"
    expected = np.loadtxt(path, converters=lambda cell: float(cell.split(":")[-1]))
    np.testing.assert_array_equal(read_table(path, label=None).X, expected[:, 1:])
