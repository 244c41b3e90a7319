import json
import zipfile
from itertools import filterfalse

import numpy as np
import pytest
import xarray as xr
import zarr

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.checkpoints import open_checkpoints
from mtml_storage.store.locations import Folder, locate
from mtml_storage.store.manifest import MARKER, Manifest
from mtml_storage.store.whole import pack_store, read_store, store_kind, verify_store, write_store

VARIABLES = {
    "metric": (("task", "row", "column"), np.arange(18.0).reshape(2, 3, 3)),
    "task": (("task",), np.array(["Zürich/../x", "007"])),
    "zeros": (("row",), np.zeros(3, dtype=np.int32)),
    "flag": ((), np.array(True)),
    "word": ((), np.array("one")),
    "none": (("nothing", "row"), np.empty((0, 3))),
    "history/gap": (("round",), np.array([0.5, np.nan])),
}


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "model.zarr"
    write_store(path, "model", VARIABLES, {"note": "kept"})
    return path


def test_arrays_come_back_as_written(store):
    contents = read_store(store, "model")
    assert contents.attributes["note"] == "kept"
    assert contents.arrays.keys() == VARIABLES.keys()
    for name, (_, values) in VARIABLES.items():
        values = values.astype(object) if values.dtype.kind == "U" else values
        np.testing.assert_array_equal(contents.arrays[name], values, strict=True)


@pytest.mark.filterwarnings("error")
def test_plain_zarr_and_xarray_open_it(store):
    group = zarr.open_group(store, mode="r")
    assert group.attrs["format_version"] == 3
    assert group["metric"].metadata.codecs[-1].to_dict()["name"] == "crc32c"
    data = xr.open_zarr(store, consolidated=False)
    assert data.metric.sel(task="007").values[0, 0] == 9
    assert xr.open_zarr(store, group="history", consolidated=False).gap.values[0] == 0.5


def test_loss_or_change_of_any_file_is_noticed(store):
    for key in filterfalse(lease.is_lease_file, Folder(store).find()):
        original = (store / key).read_bytes()
        for damaged in (None, original[: len(original) // 2]):
            (store / key).unlink() if damaged is None else (store / key).write_bytes(damaged)
            with pytest.raises(InputError, match="damaged"):
                read_store(store, "model")
            assert [problem.split()[0] for problem in verify_store(store)] == [key]
        (store / key).write_bytes(original)
    assert verify_store(store) == []


def test_newer_format_and_other_kind_are_refused(store):
    with pytest.raises(InputError, match="holds a model, not a run"):
        read_store(store, "run")
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["format_version"] = 4
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="install a newer mtml"):
        store_kind(store)


def test_force_replaces_only_a_store_of_the_same_kind(store, tmp_path):
    with pytest.raises(InputError, match="--force"):
        write_store(store, "model", {}, {})
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.txt").write_text("precious")
    for other, kind in ((tmp_path / "thesis", "model"), (store, "run")):
        with pytest.raises(InputError, match="even --force"):
            write_store(other, kind, {}, {}, force=True)
    write_store(store, "model", {"new": ((), np.array(1))}, {}, force=True)
    assert list(read_store(store, "model").arrays) == ["new"]
    assert (tmp_path / "thesis" / "draft.txt").read_text() == "precious"


def test_the_empty_folders_of_a_killed_writer_go_with_the_next_write(tmp_path):
    (tmp_path / "store/manifest/staged/0a1b/values/c").mkdir(parents=True)
    write_store(tmp_path / "store", "toy", {"values": ((), np.array(1))}, {})
    assert not (tmp_path / "store/manifest/staged").exists()


def test_no_name_leads_out_of_a_store(tmp_path):
    with pytest.raises(ValueError, match="cannot name"):
        write_store(tmp_path / "s.zarr", "model", {"../x": ((), np.array(1))}, {})
    assert Manifest.decode(Manifest(1, {"../x": "0"}).encode()) is None


def test_wrong_places_get_plain_errors(tmp_path):
    (tmp_path / "table.csv").write_text("a,b")
    for target, message in [
        (tmp_path / "absent", "no store at"),
        (tmp_path, "not an mtml store"),
        (tmp_path / "table.csv", "is a file"),
        ("gs://bucket/run", "local path or an s3://"),
    ]:
        with pytest.raises(InputError, match=message):
            store_kind(target)


def test_packed_store_reads_the_same_and_cannot_change(store, tmp_path):
    packed = tmp_path / "model.zip"
    pack_store(store, packed)
    assert read_store(packed, "model").arrays["metric"].sum() == 153
    with zarr.storage.ZipStore(packed) as plain:
        assert xr.open_zarr(plain, consolidated=False).metric.sum() == 153
    assert MARKER in zipfile.ZipFile(packed).namelist()
    with pytest.raises(InputError, match="unzip"):
        locate(packed).put({"a": b""})


def test_a_torn_checkpoint_falls_back_to_the_one_before(tmp_path):
    path = tmp_path / "fit.zarr"
    with open_checkpoints(path, interval=1e6) as checkpoints:
        assert checkpoints.load("ab12") is None
        assert not checkpoints.due()
        for number in (1, 2, 3):
            checkpoints.save("ab12", {"0/round": np.array(number), "L": np.eye(2) * number})
    with open_checkpoints(path, interval=0) as checkpoints:
        assert checkpoints.due()
        assert checkpoints.load("ab12")["0/round"] == 3
    (path / "ab12/1/array_1/c.0.0").write_bytes(b"torn")
    with open_checkpoints(path) as checkpoints:
        np.testing.assert_array_equal(checkpoints.load("ab12")["L"], np.eye(2) * 2)
        checkpoints.save("ab12", {"0/round": np.array(4)})
        assert read_store(path / "ab12/0", "checkpoint").attributes["sequence"] == 2
        assert checkpoints.load_all() == {"ab12": {"0/round": 4}}
        checkpoints.discard()
    assert not path.exists()


def test_discarding_checkpoints_spares_what_else_is_in_their_folder(tmp_path):
    with open_checkpoints(tmp_path) as checkpoints:
        checkpoints.save("ab12", {"round": np.array(1)})
        write_store(tmp_path / "model", "model", VARIABLES, {})
        checkpoints.discard()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert verify_store(tmp_path / "model") == []


def test_checkpoints_stay_out_of_other_stores(store):
    with pytest.raises(InputError, match="holds a model"), open_checkpoints(store):
        pass
