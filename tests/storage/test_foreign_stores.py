"""Stores that were damaged, or edited and signed again: the right result, or one clear line."""

import json
import random
import shutil
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from mtml.exceptions import InputError
from mtml_storage.store import lease, sizes
from mtml_storage.store.locations import Folder
from mtml_storage.store.manifest import MARKER, Manifest, checksum
from mtml_storage.store.whole import pack_store, read_store, verify_store, write_store

VARIABLES = {
    "metric": (("row", "column"), np.arange(6.0).reshape(2, 3)),
    "names": (("row",), np.array(["Zürich", "007"], dtype=object)),
}
DEEP = b"[" * 100_000
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**12,
    1.5,
    "",
    "gzip",
    [],
    [300_000_000],
    [[1]],
    {},
    {"name": "x"},
]


@pytest.fixture
def store(tmp_path):
    write_store(tmp_path / "model.zarr", "model", VARIABLES, {})
    return tmp_path / "model.zarr"


def edit(store, key, data):
    """As someone would who knows the format."""
    manifest = Manifest.decode((store / MARKER).read_bytes())
    (store / key).write_bytes(data)
    signed = replace(manifest, files=manifest.files | {key: checksum(data)})
    (store / MARKER).write_bytes(signed.encode())


def opens_right(store):
    try:
        verify_store(store)
        arrays = read_store(store, "model").arrays
    except InputError as error:
        assert "\n" not in str(error) and store.name in str(error)
        return False
    assert {n: a.tolist() for n, a in arrays.items()} == {
        name: values.tolist() for name, (_, values) in VARIABLES.items()
    }
    return True


def damaged(data, rng):
    at = rng.randrange(len(data))
    flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
    return rng.choice([flipped] * 6 + [data[:at], data[at:], data[:at] + bytes(99), DEEP])


def change_one_value(node, rng):
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.7:
        change_one_value(node[key], rng)
    else:
        node[key] = rng.choice(ODD_VALUES)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("tries", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_damaged_zip(store, tmp_path, compression, tries):
    packed, rng = tmp_path / "model.zip", random.Random(0)
    pack_store(store, tmp_path / "plain.zip")
    with zipfile.ZipFile(tmp_path / "plain.zip") as plain, zipfile.ZipFile(packed, "w") as copy:
        for name in plain.namelist():
            copy.writestr(zipfile.ZipInfo(name), plain.read(name), compression)
    whole, outcomes = packed.read_bytes(), set()
    for _ in range(tries):
        packed.write_bytes(damaged(whole, rng))
        outcomes.add(opens_right(packed))
    assert outcomes == {True, False}


def test_a_damaged_file(store):
    rng = random.Random(1)
    for key in Folder(store).find():
        whole = (store / key).read_bytes()
        for _ in range(15):
            (store / key).write_bytes(damaged(whole, rng))
            opens_right(store)
        (store / key).write_bytes(whole)
    assert opens_right(store)


def test_a_damaged_lease_record_names_nobody(store):
    rng, location = random.Random(2), Folder(store)
    with lease.hold(location):
        whole = location.get("lease/2/zarr.json")
    for _ in range(200):
        change_one_value(record := json.loads(whole), rng)
        (store / "lease/2/zarr.json").write_text(json.dumps(record))
        writer = lease.current_writer(location)
        assert writer is None or writer.startswith("process ")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("key", ["metric/zarr.json", "names/zarr.json", "zarr.json"])
def test_edited_metadata(store, key):
    rng, whole, outcomes = random.Random(3), (store / key).read_bytes(), set()
    for _ in range(80):
        change_one_value(node := json.loads(whole), rng)
        edit(store, key, json.dumps(node).encode())
        try:
            outcomes.add(bool(read_store(store, "model")))
        except InputError as error:
            assert "\n" not in str(error)
            outcomes.add(False)
    assert outcomes == {True, False}
    edit(store, key, DEEP)
    assert not opens_right(store)


def test_a_signed_manifest_of_another_shape_is_damage(store):
    for fields in ({"files": [1]}, {"files": {"a\0": ""}}, {"state": 1}, {"sequence": "1"}):
        (store / MARKER).write_bytes(Manifest(**fields).encode())
        assert not opens_right(store)


def test_an_unknown_codec_is_named(store):
    edit(
        store, "metric/zarr.json", (store / "metric/zarr.json").read_bytes().replace(b"zstd", b"xy")
    )
    with pytest.raises(InputError, match=r"array metric of .*does not use the codecs .*'xy'"):
        read_store(store, "model")


def peak_of_refusal(store, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_store(store, "model")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("in_one_chunk", [False, True])
def test_a_size_that_is_declared_and_not_stored_is_not_allocated(store, name, in_one_chunk):
    node = json.loads((store / name / "zarr.json").read_text())
    node["shape"][0] = 300_000_000
    if in_one_chunk:
        node["chunk_grid"]["configuration"]["chunk_shape"][0] = 300_000_000
    edit(store, f"{name}/zarr.json", json.dumps(node).encode())
    assert peak_of_refusal(store, "300,?000,?000|900,000,000") < 10e6


def test_what_is_stored_but_exceeds_the_memory_is_refused(tmp_path, monkeypatch):
    store = tmp_path / "zeros.zarr"
    write_store(store, "model", {"zeros": (("row",), np.zeros(10_000_000))}, {})
    monkeypatch.setattr(sizes, "available_memory", lambda: 100e6)
    assert peak_of_refusal(store, "GiB of memory") < 10e6
    with (store / "zeros/c/0").open("wb") as file:
        file.truncate(70 * 2**20)
    packed = shutil.make_archive(tmp_path / "zeros", "zip", store)
    assert max(peak_of_refusal(each, "GiB of memory") for each in (store, packed)) < 10e6


def test_one_long_text_does_not_widen_the_rest(tmp_path):
    names = np.array(["x" * 20_000, *map(str, range(5000))], dtype=object)
    write_store(tmp_path / "s.zarr", "model", {"names": (("row",), names)}, {})
    np.testing.assert_array_equal(
        read_store(tmp_path / "s.zarr", "model").arrays["names"], names, strict=True
    )
