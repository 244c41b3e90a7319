"""Stata, SPSS, SAS and R files, with their value labels and declared missing values."""

import gzip
import pickle
import sqlite3
import sys
import tarfile
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
from rdata.conversion.to_r import build_r_object

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table, source
from mtml_storage.tables.new_rows import RowStream


def plain(frame):
    return frame.astype({"site": object, "diagnosis": object})


def read(path, **options):
    return read_table(path, label="diagnosis", task="site", options=ReadOptions(**options))


SAVED_AS = {
    "t.dta": lambda path, f: f.to_stata(path, write_index=False, version=118),
    "old.dta": lambda path, f: f.to_stata(path, version=114),
    "t.sav": lambda path, f: pyreadstat.write_sav(f, path),
    "t.zsav": lambda path, f: pyreadstat.write_sav(f, path, compress=True),
    "t.xpt": lambda path, f: pyreadstat.write_xport(f, path),
    "t.rds": lambda path, f: rdata.write_rds(path, plain(f)),
    "text.rds": lambda path, f: rdata.write_rds(
        path, plain(f), file_format="ascii", compression="xz"
    ),
    "factors.rds": lambda path, f: rdata.write_rds(path, plain(f).astype({"site": "category"})),
    "t.RData": lambda path, f: rdata.write_rda(path, {"seed": np.ones(1), "study": plain(f)}),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_format_reads_alike_whatever_its_name(frame, tmp_path, assert_reads_as, name):
    SAVED_AS[name](tmp_path / name, frame)
    assert_reads_as(read((tmp_path / name).rename(tmp_path / "download")))


@pytest.mark.parametrize("name", ["t.dta", "old.dta", "t.sav", "t.rds"])
def test_a_file_cut_short_is_refused(frame, tmp_path, name):
    SAVED_AS[name](path := tmp_path / name, frame)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize("name", ["t.dta", "t.sav", "t.xpt", "t.rds"])
def test_too_many_rows_are_refused(frame, tmp_path, monkeypatch, name):
    SAVED_AS[name](tmp_path / name, frame)
    monkeypatch.setattr(source, "MAX_ROWS", 149)
    with pytest.raises(InputError, match="the limit is 149 rows"):
        read(tmp_path / name)


def test_the_older_transport_formats(tmp_path):
    table = pd.DataFrame({"X": [0, 1.5, 2.25, np.nan], "Z": [1, 5, 2, 3.0], "Y": list("pqpq")})
    pyreadstat.write_por(table, tmp_path / "t.por")
    pyreadstat.write_xport(table, tmp_path / "t.xpt", file_format_version=5)
    for name in ("t.por", "t.xpt"):
        np.testing.assert_array_equal(read_table(tmp_path / name, label="y").X, table[["X", "Z"]])


CODED = pd.DataFrame(
    {
        "y": [1, 2] * 6,
        "region": [1, 2, 3] * 4,
        "liking": [1, 2, 3, 4, 5, 3] * 2,
        "age": [31, 47, 98, 52, 99, 28] * 2,
    }
)
LABELS = {
    "y": {1: "well", 2: "ill"},
    "region": {1: "coast", 2: "hills", 3: "town", 8: "other", 9: "other"},
    "liking": {1: "not at all", 5: "very much"},
}


def save_spss(path, table):
    missing = {"age": [{"lo": 98, "hi": 99}]}
    pyreadstat.write_sav(table, path, variable_value_labels=LABELS, missing_ranges=missing)


def save_stata(path, table):
    table = table.astype({"age": object}).replace({"age": {98: "a", 99: "b"}})
    missing = {"age": ["a", "b"]}
    pyreadstat.write_dta(table, path, variable_value_labels=LABELS, missing_user_values=missing)


@dataclass
class WithAttributes:
    value: object
    attributes: dict


def write_attributes(given, converter):
    written = converter.convert_to_r_object(given.value)
    attributes = converter.convert_to_r_attributes(given.attributes)
    is_object = "class" in given.attributes
    return build_r_object(
        written.info.type, value=written.value, is_object=is_object, attributes=attributes
    )


def save_r(path, table, **attributes):
    """A tibble whose columns have attributes, which rdata does not write of its own accord."""
    columns = [
        table[name].to_numpy(float)
        if table[name].dtype != "Int32"
        else np.ma.masked_equal(table[name].to_numpy("i4", na_value=-1), -1)
        for name in table
    ]
    columns = [
        WithAttributes(values, attributes[name]) if name in attributes else values
        for name, values in zip(table, columns, strict=True)
    ]
    own = {
        "names": np.array(list(table)),
        "class": np.array(["tbl_df", "tbl", "data.frame"]),
        "row.names": np.arange(1, len(table) + 1, dtype=np.int32),
    }
    constructors = {WithAttributes: write_attributes}
    rdata.write_rds(path, WithAttributes(columns, own), constructor_dict=constructors)


def save_haven(path, table):
    kind = {"class": np.array(["haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double"])}
    columns = {}
    for name, labels in LABELS.items():
        codes, texts = np.array(list(labels), float), np.array(list(labels.values()))
        columns[name] = kind | {"labels": WithAttributes(codes, {"names": texts})}
    save_r(path, table, **columns, age=kind | {"na_range": np.array([98.0, 99.0])})


@pytest.mark.parametrize("save", [save_spss, save_stata, save_haven])
def test_value_labels_and_declared_missing_values(tmp_path, save):
    save(path := tmp_path / "survey", CODED)
    data = read_table(path, label="y")
    assert data.labels.tolist() == ["well", "ill"] * 6
    assert data.feature_names == ["region=coast", "region=hills", "region=town", "liking", "age"]
    np.testing.assert_array_equal(data.X[:, :3], np.tile(np.eye(3), (4, 1)))
    np.testing.assert_array_equal(data.X[:, 3], CODED["liking"])
    np.testing.assert_array_equal(data.X[:6, 4], [31, 47, np.nan, 52, np.nan, 28])
    assert any("'liking' as numbers" in note and "5 = very much" in note for note in data.notes)

    # In this one row every code has a label, yet `liking` stays the number that it was.
    save(path, CODED[:1])
    (new,) = RowStream(path, data.schema, ["all"], ReadOptions())
    assert new.X.tolist() == data.X[:1].tolist()


@pytest.mark.parametrize("kind", ["Date", "POSIXct"])
def test_rs_dates_are_no_measurements(tmp_path, kind):
    table = CODED[["y", "age"]].assign(seen=[19_000 + 37 * n % 100 for n in range(11)] + [np.nan])
    save_r(tmp_path / "t.rds", table, seen={"class": np.array([kind])})
    assert read_table(tmp_path / "t.rds", label="y", as_is="age").feature_names == ["age"]


def test_rs_na_of_every_type_and_its_factors_of_digits(tmp_path):
    table = pd.DataFrame(
        {
            "count": pd.array([4, None, 7, 1] * 2, "Int32"),
            "smokes": pd.array([True, False, None, True] * 2, "boolean"),
            "ward": pd.Categorical(["1", "2", "3", "1"] * 2),
            "sex": pd.Series([None, "f", "m", "f"] * 2, dtype=object),
            "y": pd.Series(list("pq") * 4, dtype=object),
        }
    )
    rdata.write_rds(tmp_path / "t.rds", table)
    data = read_table(tmp_path / "t.rds", label="y")
    assert data.feature_names == ["count", "smokes=True", "ward=1", "ward=2", "ward=3", "sex=m"]
    assert np.argwhere(np.isnan(data.X[:4])).tolist() == [[0, 5], [1, 0], [2, 1]]


def test_na_in_a_factor(tmp_path):
    table = CODED[["y", "age"]].assign(sex=pd.array([1, 2, None] * 4, "Int32"))
    factor = {"levels": np.array(["f", "m"]), "class": np.array(["factor"])}
    save_r(tmp_path / "t.rds", table, sex=factor)
    np.testing.assert_array_equal(
        read_table(tmp_path / "t.rds", label="y", as_is="age").X[:3, 1], [0, 1, np.nan]
    )


def test_a_list_of_rs_matrices(tmp_path):
    X = np.random.default_rng(0).normal(size=(6, 3))
    rdata.write_rds(tmp_path / "t.rds", {"X": X, "y": np.array(list("pq") * 3)})
    assert read_table(tmp_path / "t.rds", label="y").X.tolist() == X.tolist()


def test_several_data_frames_are_chosen_like_sheets(frame, tmp_path):
    rdata.write_rda(tmp_path / "t.rda", {"train": plain(frame), "test": plain(frame[:9])})
    with pytest.raises(InputError, match=r"'train', 'test'.*--sheet"):
        read(tmp_path / "t.rda")
    assert len(read(tmp_path / "t.rda", sheets=["test"]).X) == 9


def test_a_folder_is_not_read_twice_for_its_copies_in_other_formats(frame, tmp_path):
    frame.to_csv(tmp_path / "north.csv", index=False)
    for name in ("north.dta", "south.dta"):
        SAVED_AS["t.dta"](tmp_path / name, frame)
    assert set(read(tmp_path).origins.files) == {"north.csv", "south.dta"}


@pytest.mark.parametrize(("name", "library"), [("t.sav", "pyreadstat"), ("t.rds", "rdata")])
def test_without_the_extra_it_is_named(frame, tmp_path, monkeypatch, name, library):
    SAVED_AS[name](tmp_path / name, frame)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"mtml\[formats\]"):
        read(tmp_path / name)


def save_sqlite(path, frame):
    with closing(sqlite3.connect(path)) as database:
        frame.to_sql("t", database)


def save_tar(path, frame):
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))


NOT_READ = {
    "pickle.*read_pickle": lambda path, f: path.write_bytes(pickle.dumps(f)),
    "SQLite.*-csv": save_sqlite,
    "HDF5.*Parquet": lambda path, f: h5py.File(path, "w").close(),
    "ORC.*read_orc": lambda path, f: f.to_orc(path),
    "tar archive; unpack": save_tar,
    "web page.*read_html": lambda path, f: f.to_html(path),
    "JSON document.*lines=True": lambda path, f: f.to_json(path),
    "JSON document.*orient": lambda path, f: f.to_json(path, orient="split", indent=2),
    "JSON document.*records": lambda path, f: f.to_json(path, orient="table"),
    "compressed.*unpack": lambda path, f: path.write_bytes(gzip.compress(f.to_parquet())),
}


@pytest.mark.parametrize("message", NOT_READ)
def test_another_known_format_is_named_with_its_conversion(frame, tmp_path, message):
    NOT_READ[message](tmp_path / "download", frame)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "download")


def test_sas_takes_its_value_labels_from_the_catalog_beside_it(tmp_path, monkeypatch):
    """Only SAS writes a catalog, so the library's reading of one is a stand-in."""
    pyreadstat.write_xport(
        CODED[["y", "liking"]], tmp_path / "t.xpt", variable_format={"y": "STATE"}
    )
    (tmp_path / "formats.sas7bcat").touch()
    catalog = SimpleNamespace(value_labels={"STATE": {1.0: "well", 2.0: "ill"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalog))
    assert read_table(tmp_path / "t.xpt", label="y").labels.tolist() == ["well", "ill"] * 6
