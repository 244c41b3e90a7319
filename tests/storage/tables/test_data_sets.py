"""Parquet data sets of many parts, Feather, JSON lines, and data frames of every library."""

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table
from mtml_storage.tables.new_rows import RowStream


def read(path, task="site"):
    return read_table(path, label="diagnosis", task=task)


def save_parts(folder, frame, names):
    folder.mkdir()
    for name, rows in zip(names, np.array_split(np.arange(len(frame)), len(names)), strict=True):
        frame.iloc[rows].to_parquet(folder / name, index=False)
    return folder


PARTS = {
    "Spark": ["part-00000-3f2a-c000.snappy.parquet", "part-00001-3f2a-c000.snappy.parquet"],
    "Dask": ["part.0.parquet", "part.1.parquet"],
    "Hugging Face": ["train-00000-of-00002.parquet", "train-00001-of-00002.parquet"],
    "DuckDB": ["data_0.parquet", "data_1.parquet"],
    "Arrow": [f"{digit * 32}-0.parquet" for digit in "ab"],
    "table.parquet": ["a.parquet", "b.parquet"],
}


@pytest.mark.parametrize("writer", PARTS)
def test_the_parts_of_a_data_set_are_one_table(frame, tmp_path, assert_reads_as, writer):
    folder = save_parts(tmp_path / writer, frame, PARTS[writer])
    assert_reads_as(read(folder))
    for given in (folder, sorted(folder.iterdir())):
        assert set(read(given, task=None).tasks) == {"all"}


def test_files_with_names_of_their_own_stay_tasks(frame, tmp_path):
    folder = save_parts(tmp_path / "sites", frame, ["north.parquet", "south.parquet"])
    assert set(read(folder, task=None).tasks) == {"north", "south"}


def test_each_data_set_is_a_task(frame, tmp_path):
    north = save_parts(tmp_path / "north.parquet", frame, PARTS["Spark"])
    south = save_parts(tmp_path / "south", frame, PARTS["Spark"][:1])
    assert read([north, south], task=None).tasks.tolist() == ["north"] * 150 + ["south"] * 150


def test_the_csv_parts_of_one_table_are_one_task(frame, write, tmp_path):
    for name in ("part-00000.csv", "part-00001.csv"):
        write(frame.to_csv(index=False), f"export/{name}")
    write("", "export/_SUCCESS")
    assert set(read(tmp_path / "export", task=None).tasks) == {"export"}


def test_parts_may_be_empty_or_differ_in_their_columns(frame, tmp_path):
    (tmp_path / "_SUCCESS").touch()
    frame[:0].drop(columns="shift").to_parquet(tmp_path / "a.parquet")
    frame[:50].drop(columns="shift").to_parquet(tmp_path / "b.parquet")
    frame[50:].astype({"count": float}).to_parquet(tmp_path / "c.parquet")
    data = read(tmp_path)
    assert data.feature_names == ["weight", "count", "shift"]
    np.testing.assert_array_equal(data.X[50:], frame[data.feature_names][50:])
    assert not any("skipped" in note for note in data.notes)


@pytest.mark.parametrize("keys", [["site"], ["site", "diagnosis"]])
def test_the_folders_of_a_hive_partition_are_columns(frame, tmp_path, monkeypatch, keys):
    frame.to_parquet(tmp_path / "hive", partition_cols=keys)
    monkeypatch.chdir(tmp_path / "hive")
    for folder in (tmp_path / "hive", "."):
        data = read(folder)
        found = sorted(zip(data.X.tolist(), data.tasks, data.labels, strict=True))
        values = frame[["weight", "shift", "count"]].to_numpy().tolist()
        assert found == sorted(zip(values, frame["site"], frame["diagnosis"], strict=True))
        assert not any("skipped" in note for note in data.notes)


def test_a_delta_table_is_not_read_with_its_deleted_rows(frame, tmp_path):
    (save_parts(tmp_path / "t", frame, PARTS["Spark"]) / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        read(tmp_path / "t")


SAVED_AS = {
    "pandas.feather": lambda path, f: f.to_feather(path, chunksize=40),
    "polars.arrow": lambda path, f: pl.from_pandas(f).write_ipc(path),
    "stream.arrow": lambda path, f: pl.from_pandas(f).write_ipc_stream(path),
    "pandas.jsonl": lambda path, f: f.to_json(path, orient="records", lines=True),
    "packed.jsonl.gz": lambda path, f: path.write_bytes(
        gzip.compress(pl.from_pandas(f).write_ndjson().replace("\n", "\r\n\r\n").encode("utf-16"))
    ),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_feather_and_json_lines(frame, tmp_path, assert_reads_as, name):
    SAVED_AS[name](tmp_path / name, frame)
    assert_reads_as(read(tmp_path / name))


def test_json_lines_with_nested_values_vectors_and_late_keys(write, monkeypatch):
    monkeypatch.setattr("mtml_storage.tables.json_lines.rows_per_batch", lambda width: 4)
    records = [{"y": n % 2, "blood": {"iron": n / 2}, "v": [n, 0.5]} for n in range(6)]
    records[1]["blood"]["iron"], records[2]["blood"]["iron"], records[5]["late"] = None, "NA", 7.5
    data = read_table(write("\n".join(map(json.dumps, records))), label="y")
    assert data.feature_names == ["blood.iron", "v_1", "v_2", "late"]
    np.testing.assert_array_equal(data.X[:, 0], [0, np.nan, np.nan, 1.5, 2, 2.5])
    assert data.X[5].tolist() == [2.5, 5, 0.5, 7.5]
    one_row = write(json.dumps(records[5]), "one.jsonl")
    assert next(iter(RowStream(one_row, data.schema, ["all"], ReadOptions()))).X[0, 3] == 7.5


@pytest.mark.parametrize("line", ['{"y": 1, "x": ', "[1, 2]"])
def test_a_broken_json_line_is_named(write, line):
    with pytest.raises(InputError, match="row 3 cannot be read"):
        read_table(write(f'{{"y": 1, "x": 2}}\n\n{line}\n'), label="y")


def through_parquet(frame, path):
    frame.to_parquet(path)
    return path


LIBRARIES = {
    "pandas": lambda frame, path: frame,
    "polars": lambda frame, path: pl.from_pandas(frame),
    "pyarrow": lambda frame, path: pa.Table.from_pandas(frame),
    "Parquet": through_parquet,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_frame_is_a_table(frame, tmp_path, assert_reads_as, library):
    assert_reads_as(read(LIBRARIES[library](frame, tmp_path / "t.parquet")))


@pytest.mark.parametrize("library", LIBRARIES)
def test_declared_categories_are_no_numbers_and_ids_stay_ids(frame, tmp_path, library):
    declared = {
        "ward": np.resize(["1", "2", "3", None], 150),
        "floor": np.resize([4, 7] if library in ("pandas", "Parquet") else ["4", "7"], 150),
        "patient": [f"P{n // 2}" for n in range(150)],
        "tube": [f"T{n}" for n in range(150)],
    }
    frame = frame.assign(**{name: pd.Categorical(values) for name, values in declared.items()})
    data = read(LIBRARIES[library](frame, tmp_path / "t.parquet"))
    assert data.feature_names[3:] == ["ward=1", "ward=2", "ward=3", "floor=7"]
    np.testing.assert_array_equal(data.X[:4, 3:6], [*np.eye(3), [np.nan] * 3])


def test_a_pandas_frame_of_awkward_columns():
    frame = pd.DataFrame(
        {
            0: pd.arrays.SparseArray([0, 1.5, 0, 2]),
            1: [1.5, "2.5", pd.NA, 4],
            2: pd.date_range("2024-01-01", periods=4),
            "y": list("pqpq"),
        }
    )
    expected = [[0, 1.5], [1.5, 2.5], [0, np.nan], [2, 4]]
    np.testing.assert_array_equal(read_table(frame, label="y").X, expected)
    with pytest.raises(InputError, match="repeats a name"):
        read_table(frame.set_axis(["a", "a", "b", "y"], axis=1), label="y")


def test_the_index_that_dask_saves_is_no_feature(frame, tmp_path, assert_reads_as):
    table = pa.Table.from_pandas(frame).append_column("__null_dask_index__", [np.arange(150) % 7])
    parquet.write_table(table, tmp_path / "t.parquet")
    assert_reads_as(read(tmp_path / "t.parquet"))
