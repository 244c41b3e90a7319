import gzip
import re
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import ncompress
import numpy as np
import pytest
from scipy.io import loadmat

from mtml.exceptions import InputError
from mtml.experiments.protocol import Protocol
from mtml.experiments.splits import make_split
from mtml_storage.datasets import credit, dataset_names, load_dataset
from mtml_storage.datasets.files import DataFile, parse_numbers, table_checksum

TABLE = np.array([[1.5, 2, 0], [3, -4.25, 1]])
TEXT = b"1.5,2,0\n3,-4.25,1\n"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MTML_DATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MTML_DATA_MIRROR", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def home(tmp_path, cache):
    """A web server on loopback: its folder and its address."""
    folder = tmp_path / "home"
    folder.mkdir()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield folder, f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def data_file(address):
    return DataFile("set/a.data", f"{address}/a.data", parse_numbers, table_checksum(TABLE))


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        b" 1.50  2 0\r\n3 -4.250 1\r\n\r\n",
        gzip.compress(TEXT, mtime=0),
        ncompress.compress(TEXT),
    ],
    ids=["commas", "blanks", "gzip", "compress"],
)
def test_a_file_is_downloaded_once_in_whatever_form_it_has(home, cache, content):
    folder, address = home
    (folder / "a.data").write_bytes(content)
    np.testing.assert_array_equal(data_file(address).read(None), TABLE)
    (folder / "a.data").unlink()
    np.testing.assert_array_equal(data_file(address).read(None), TABLE)
    assert [path.name for path in (cache / "set").iterdir()] == ["a.data"]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace(b"4.25", b"4.26"),
        TEXT[:8],
        b"",
        b"<html>Sign in",
        gzip.compress(TEXT, mtime=0)[:-9],
    ],
)
def test_other_content_is_refused_and_not_cached(home, cache, content):
    folder, address = home
    (folder / "a.data").write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        data_file(address).read(None)
    assert not list((cache / "set").iterdir())


def test_a_file_that_has_gone_is_reported(home):
    with pytest.raises(InputError, match=r"a\.data \(HTTP 404\)"):
        data_file(home[1]).read(None)


def test_offline_the_error_names_the_file_and_where_to_put_it(cache, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MTML_DATA_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(InputError, match="--data-dir") as refusal:
            load_dataset("vowel")
    assert str(cache / "vowel" / "vowel-context.data") in str(refusal.value)


def test_a_data_folder_is_never_filled_by_download(tmp_path):
    with pytest.raises(InputError, match=r"usps.zip\.train\.gz is missing.*https://"):
        load_dataset("usps", tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unknown_name_gets_a_suggestion_and_every_known_one_a_credit():
    with pytest.raises(InputError, match="did you mean 'letters'"):
        load_dataset("letter")
    assert all(":" in credit(name) for name in dataset_names())


def test_digits_are_dealt_evenly_into_five_tasks():
    digits = load_dataset("digits")
    assert np.bincount(digits.task_codes).tolist() == [360, 360, 359, 359, 359]
    assert all(len(set(digits.y[digits.task == task])) == 10 for task in digits.tasks)


@pytest.mark.parametrize(
    ("name", "shape", "tasks", "test_rows", "compatible"),
    [
        ("vowel", (990, 10), 2, 462, True),
        pytest.param("letters", (45869, 128), 8, 0, False, marks=pytest.mark.slow),
        ("usps", (7291, 256), 5, 0, False),
        ("isolet", (7797, 617), 5, 0, True),
        ("coil-16-18", (3 * 9822, 83), 3, 3 * 4000, False),
        ("vowel-speakers", (990, 10), 2, 0, True),
        ("heart", (920, 13), 4, 0, True),
        ("landmine", (14820, 9), 29, 0, True),
        ("school", (7405, 27), 60, 0, True),
        ("penguins", (333, 4), 3, 0, True),
        ("clinc", (5250, 384), 10, 0, False),
        pytest.param("gas-drift", (6697, 128), 8, 0, True, marks=pytest.mark.slow),
        pytest.param("letter-pairs", (2939, 128), 6, 0, False, marks=pytest.mark.slow),
        ("iris", (150, 4), 1, 0, True),
        ("wine", (178, 13), 1, 0, True),
        ("breast-cancer", (683, 9), 1, 0, True),
        ("pima", (768, 8), 1, 0, True),
        ("liver", (345, 6), 1, 0, True),
        ("sonar", (208, 60), 1, 0, True),
        ("ionosphere", (351, 34), 1, 0, True),
    ],
)
def test_the_public_sets_have_their_published_sizes(
    shared_data, name, shape, tasks, test_rows, compatible
):
    data = load_dataset(name, shared_data)
    assert (data.X.shape, len(data.tasks), data.label_compatible) == (shape, tasks, compatible)
    assert (0 if data.is_test is None else data.is_test.sum()) == test_rows


@pytest.mark.slow
def test_a_letter_shared_by_two_tasks_is_split_once(shared_data):
    data = load_dataset("letters", shared_data)
    train = make_split(data, Protocol(), 0.03, 0).train
    a_rows = [
        data.X[train[(data.task[train] == t) & (data.y[train] == "a")]] for t in ("a/g", "a/o")
    ]
    assert len(a_rows[0]) == 121
    np.testing.assert_array_equal(*a_rows)


@pytest.mark.slow
def test_the_forms_at_the_public_homes_give_the_same_data(shared_data, home, monkeypatch):
    folder, address = home
    monkeypatch.setenv("MTML_DATA_MIRROR", address)
    for name in ("vowel", "pima", "isolet", "heart"):
        (folder / name).mkdir()
    vowel, pima = "vowel/vowel-context.data", "pima/pima-indians-diabetes.data"
    (folder / vowel).write_text((shared_data / vowel).read_text().replace(",", " "))
    for site in (shared_data / "heart").iterdir():
        (folder / "heart" / site.name).write_text(re.sub(",(?=,)", ",?", site.read_text()))
    words = {"0": "tested_negative", "1": "tested_positive"}
    rows = [row[:-1] + words[row[-1]] for row in (shared_data / pima).read_text().split()]
    (folder / pima).write_text("\n".join(["% ARFF", "@relation pima", "@data", *rows]))
    groups = [loadmat(shared_data / f"isolet/Isolet{group}.mat") for group in range(1, 5)]
    table = np.vstack([np.hstack([group["fea"], group["gnd"]])[::-1] for group in groups])
    np.savetxt(folder / "isolet/isolet1+2+3+4.data.Z", table, fmt="%.4f", delimiter=", ")
    (folder / "isolet/isolet5.data.Z").symlink_to(shared_data / "isolet/isolet5.data.Z")
    for name in ("vowel", "pima", "isolet", "heart"):
        assert load_dataset(name).checksum == load_dataset(name, shared_data).checksum
