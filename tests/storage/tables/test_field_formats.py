"""ARFF, LIBSVM, labels in a second file, and vectors in a cell."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from mtml import InputError
from mtml_storage.tables import ReadOptions, read_table
from mtml_storage.tables.new_rows import RowStream

X = np.random.default_rng(0).normal(size=(8, 3)).round(3)
LABELS = ["class A", "class B"] * 4
ARFF = """% a comment, with a comma
@RELATION\t'a study'
@attribute 'body weight' integer
@attribute seen date "yyyy-MM-dd"
@attribute ward {1,2,3}
@ATTRIBUTE\ty\t{'très bien', no}

@data
70.5, 2024-01-01, 1, 'très bien'
% another
?,2024-01-02,2,no

{0 80, 1 2024-01-03, 3 no}
60,2024-01-04,3,"très bien"
"""


def new_rows(path, data, **options):
    stream = RowStream(path, data.schema, ["all"], ReadOptions(**options))
    return np.concatenate([rows.X for rows in stream])


def test_arff_with_its_types_gaps_and_sparse_rows(write):
    data = read_table(write(gzip.compress(ARFF.encode())), label="y")
    assert data.feature_names == ["body weight", "ward=1", "ward=2", "ward=3"]
    expected = [[70.5, 1, 0, 0], [np.nan, 0, 1, 0], [80, 1, 0, 0], [60, 0, 0, 1]]
    np.testing.assert_array_equal(data.X, expected)
    assert data.labels.tolist() == ["très bien", "no", "no", "très bien"]
    assert data.origins.rows.tolist() == [9, 11, 13, 14]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "1,2024-01-05,1,100%\n", "row 15 .*100% not found in nominal"),
        (ARFF + "1,2\n", "row 15"),
        (ARFF + "heavy,2024-01-05,1,no\n", "row 15 .*numerical"),
        (ARFF.replace("integer", "relational"), "ARFF header .*line 3"),
        (ARFF.partition("@data")[0], "no rows"),
        ("1 1:0.5\n0 1:2\n1 2:1 1:3\n", "row 3 .*sorted"),
        ("1 1:0.5\n0 1:2 900000:1\n", "limit is 20,000"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_refused_with_its_row(write, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write(text), label="1")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_files_have_zeros_where_they_are_silent(tmp_path, zero_based):
    sparse, y = X * (X > -0.6), np.arange(8) % 2
    sparse[:4, 2] = sparse[4:, 0] = 0
    for name, rows in {"a.libsvm": slice(4), "b.libsvm": slice(4, 8)}.items():
        dump_svmlight_file(
            sparse[rows], y[rows], str(tmp_path / name), zero_based=zero_based, comment="x"
        )
    data = read_table(tmp_path, label=None)
    np.testing.assert_array_equal(data.X, sparse)
    assert (data.labels.tolist(), data.tasks.tolist()) == (list("01" * 4), list("aaaabbbb"))
    np.testing.assert_array_equal(new_rows(tmp_path / "a.libsvm", data), sparse[:4])


LABEL_FILES = {
    "lines.txt": lambda path: path.write_text("\n".join(LABELS)),
    "headed.csv": lambda path: pd.Series(LABELS, name="kind").to_csv(path, index=False),
    "indexed.csv": lambda path: pd.Series(LABELS).to_csv(path),
    "named.csv": lambda path: pd.DataFrame({"y": LABELS, "a": 1, "b": 2}).to_csv(path),
    "named.parquet": lambda path: pd.DataFrame({"y": LABELS, "a": 1}).to_parquet(path),
    "sheet.xlsx": lambda path: pd.Series(LABELS, name="y").to_excel(path, index=False),
    "array.npy": lambda path: np.save(path, LABELS),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_labels_in_a_second_file(tmp_path, name):
    np.save(tmp_path / "x.npy", X)
    LABEL_FILES[name](tmp_path / name)
    data = read_table(tmp_path / "x.npy", label="y", options=ReadOptions(labels=[tmp_path / name]))
    assert (data.X.tolist(), data.labels.tolist()) == (X.tolist(), LABELS)


def test_a_model_of_a_headerless_table_and_its_labels_reads_new_rows(write, tmp_path):
    np.savetxt(path := tmp_path / "x.txt", X)
    labels = [write("\n".join(LABELS), "y.txt")]
    data = read_table(tmp_path, label=None, options=ReadOptions(labels=labels))
    assert data.labels.tolist() == LABELS
    assert (
        new_rows(path, data).tolist() == new_rows(path, data, labels=labels).tolist() == X.tolist()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p\nq\np\n", "has 3 labels and .* 4 rows"),
        ("p\nq\np\nq\np\n", "has 5 labels and .* 4 rows"),
        ("1,0,0\n0,1,0\n0,0,1\n1,0,0\n", "3 columns"),
        ("id,label\nb,p\na,q\nc,p\nd,q\n", "differ in 'id'"),
    ],
)
def test_labels_that_may_not_line_up_are_refused(write, text, message):
    options = ReadOptions(labels=[write(text, "labels.csv")])
    with pytest.raises(InputError, match=message):
        read_table(write("id,x\na,1.5\nb,2\nc,3\nd,1\n"), label=None, options=options)


@pytest.mark.parametrize("vectors", [X.tolist(), list(X), list(map(list, X))], ids=range(3))
def test_vectors_in_a_cell_as_pandas_saves_them(write, vectors):
    frame = pd.DataFrame({"v": vectors, "c": X[:, 0], "y": LABELS})
    data = read_table(path := write(frame.to_csv(index=False)), label="3")
    assert data.feature_names == ["v_1", "v_2", "v_3", "c"]
    assert data.X[:, :3].tolist() == X.tolist()
    assert new_rows(path, data).tolist() == new_rows(frame, data).tolist() == data.X.tolist()
    assert read_table(path, label="y", ignore=["1"]).feature_names == ["c"]


def test_vectors_over_several_lines_and_a_missing_one(write):
    vectors = np.random.default_rng(0).normal(size=(8, 40)).round(4)
    frame = pd.DataFrame({"v": [None, *vectors[1:]], "c": X[:, 0], "y": LABELS})
    data = read_table(write(frame.to_csv(index=False)), label="y")
    vectors[0] = np.nan
    np.testing.assert_array_equal(data.X[:, :40], vectors)


def test_vectors_that_are_not_whole_are_named(write):
    shortened = pd.DataFrame({"v": list(X.repeat(400, axis=1)), "c": X[:, 0], "y": LABELS})
    assert "not whole vectors" in read_table(write(shortened.to_csv()), label="y").notes[-1]
    rows = "".join(f'"[{n}, 1]",{n % 2}\n' for n in range(120))
    with pytest.raises(InputError, match="row 122, column 'v': not a vector of 2"):
        read_table(write(f'v,y\n{rows}"[1, 2, 3]",1\n'), label="y")


def test_lists_that_name_a_few_classes_stay_text(write):
    rows = "".join(f'"[{n % 2}, 9]","[{n % 3}]",{n}.5\n' for n in range(12))
    data = read_table(write(f"age,y,x\n{rows}"), label="y")
    assert (data.feature_names, data.labels[0]) == (["age=[1, 9]", "x"], "[0]")


@pytest.mark.parametrize("name", ["'due date offset'", '"an integer count"', r"'it\'s date x'"])
def test_an_arff_name_is_no_type(write, name):
    text = f"@relation r\n@attribute {name} numeric\n@attribute y {{p,q}}\n@data\n1.5,p\n2,q\n3,p\n"
    data = read_table(write(text), label="y")
    assert data.X.ravel().tolist() == [1.5, 2, 3]
    assert data.feature_names[0].replace("\\", "") == name[1:-1].replace("\\", "")


@pytest.mark.parametrize("levels", [["none", "1", "2", "3"], [f"v{n}" for n in range(30)]])
def test_whatever_arff_declares_nominal_is_categories(write, levels):
    rows = "".join(f"{level},{label}\n" for level in levels for label in "pq")
    text = f"@relation r\n@attribute x {{{','.join(levels)}}}\n@attribute y {{p,q}}\n@data\n{rows}"
    assert set(read_table(write(text), label="y").schema.columns[0].levels) == set(levels)
