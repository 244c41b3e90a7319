"""Structs, struct arrays and cell arrays, in both of MATLAB's file formats."""

import h5py
import numpy as np
import pytest
import scipy.io

from mtml import InputError
from mtml_storage.tables import ReadOptions, arrays, read_table
from mtml_storage.tables.new_rows import RowStream

X = np.random.default_rng(0).normal(size=(9, 3))
Y = np.arange(9) % 2 + 1.0


class Elements(list):
    """A struct array. A plain list is a cell array."""


def for_scipy(value):
    if isinstance(value, dict):
        return {name: for_scipy(member) for name, member in value.items()}
    if isinstance(value, Elements):
        records = [tuple(for_scipy(element).values()) for element in value]
        return np.array(records, dtype=[(name, object) for name in value[0]])
    if isinstance(value, list):
        return np.fromiter(map(for_scipy, value), dtype=object)
    return value


def put(group, name, value):
    """Lay a value out as MATLAB 7.3 does."""

    def references(items):
        store = group.file.require_group("#refs#")
        nodes = [put(store, str(len(store)), item) for item in items]
        return np.array([[node.ref] for node in nodes], dtype=h5py.ref_dtype)

    if isinstance(value, dict | Elements):
        node, kind = group.create_group(name), "struct"
        for field in value if isinstance(value, dict) else value[0]:
            if isinstance(value, dict):
                put(node, field, value[field])
            else:
                node[field] = references([element[field] for element in value])
    elif isinstance(value, list):
        node, kind = group.create_dataset(name, (len(value), 1), h5py.ref_dtype), "cell"
        node[...] = references(value)
    elif np.asarray(value).dtype.kind == "U":
        letters = [list(map(ord, text)) for text in np.atleast_1d(value)]
        node, kind = group.create_dataset(name, data=np.array(letters, "u2").T), "char"
    else:
        node, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


@pytest.fixture(params=["5", "7.3"])
def save(request, tmp_path):
    def save(**variables):
        path = tmp_path / "t.mat"
        if request.param == "5":
            scipy.io.savemat(path, for_scipy(variables))
            return path
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                put(file, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
        return path

    return save


def rows(start, stop, **more):
    return {"X": X[start:stop], "y": Y[start:stop], **more}


def assert_whole(data, tasks):
    assert (data.X.tolist(), data.labels.tolist()) == (X.tolist(), list("121212121"))
    assert "".join(data.tasks) == tasks


def test_structs_with_the_same_fields_are_chosen_like_sheets(save):
    path = save(a=rows(0, 6), b=rows(6, 9), names=["u", "vv", "w"])
    with pytest.raises(InputError, match=r"the structs 'a', 'b' .* --sheet"):
        read_table(path, label="y")
    data = read_table(path, label="y", options=ReadOptions(sheets=["a", "b"]))
    assert_whole(data, "aaaaaabbb")
    assert data.feature_names == ["u", "vv", "w"]
    assert (
        read_table(path, label="y", options=ReadOptions(sheets=["b"])).X.tolist() == X[6:].tolist()
    )


def test_a_struct_does_not_replace_a_variable_outside_it(save):
    with pytest.raises(InputError, match="separate tables"):
        read_table(save(**rows(0, 6), study={"test": rows(6, 9)}), label="y")
    assert_whole(read_table(save(**rows(0, 9), zoom={"X": 2.0}), label="y"), "all" * 9)


def test_structs_with_different_fields_are_one_table(save):
    assert_whole(read_table(save(inputs={"X": X}, outputs={"y": Y}), label="y"), "all" * 9)


@pytest.mark.parametrize("kind", [Elements, list])
def test_each_element_is_a_task(save, kind):
    path = save(data=kind([rows(0, 5, site="n"), rows(5, 6, site="e"), rows(6, 9, site="s")]))
    assert_whole(read_table(path, label="y"), "111112333")
    assert_whole(read_table(path, label="y", task="site"), "nnnnnesss")


def test_each_element_with_one_label_is_a_row(save):
    path = save(data=Elements({"X": x, "y": y} for x, y in zip(X, Y, strict=True)))
    assert_whole(read_table(path, label="y"), "all" * 9)


def test_each_tasks_labels_may_be_words(save):
    path = save(X=[X[:4], X[4:]], y=[list("1212"), list("12121")])
    assert_whole(read_table(path, label="y"), "111122222")


def test_a_letter_for_each_row(save):
    path = save(**rows(0, 9), site=np.array(list("nnnnsssss")))
    assert_whole(read_table(path, label="y", task="site"), "nnnnsssss")


def test_a_single_new_row_stays_a_row(save):
    schema = read_table(save(**rows(0, 9)), label="y").schema
    (new,) = RowStream(save(X=X[:1]), schema, ["all"], ReadOptions())
    assert new.X.tolist() == X[:1].tolist()


def test_tasks_that_do_not_line_up_are_refused(save):
    with pytest.raises(InputError, match="'y' do not line up"):
        read_table(save(data=Elements([rows(0, 5), rows(5, 9) | {"y": Y[:3]}])), label="y")


def test_a_nested_matrix_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_CELLS", 20)
    with pytest.raises(InputError, match="27 cells"):
        read_table(save(study=rows(0, 9)), label="y")
