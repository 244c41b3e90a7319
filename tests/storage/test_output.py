import os
import subprocess
import sys

import pytest

from mtml import InputError
from mtml_storage.store.output import atomic_file, check_output, write_text


def test_a_file_is_replaced_only_by_force_and_keeps_its_permissions(tmp_path):
    path = tmp_path / "new" / "out.txt"
    write_text(path, "first")
    path.chmod(0o600)
    with pytest.raises(InputError, match="--force"):
        write_text(path, "second")
    assert path.read_text() == "first"
    write_text(path, "third", force=True)
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("third", 0o600)
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path, force=True) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "out.txt"
    with pytest.raises(InputError, match="exists"), atomic_file(path) as draft:
        draft.write_text("mine")
        path.write_text("theirs")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


def test_a_killed_writers_draft_goes_with_the_next_write(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    (tmp_path / f".out.txt.{dead.pid}-0123abcd.partial").touch()
    kept = {f".out.txt.{os.getppid()}-0123abcd.partial", ".out.txt.partial", "out.txt.partial"}
    for name in kept:
        (tmp_path / name).touch()
    write_text(tmp_path / "out.txt", "new")
    assert {file.name for file in tmp_path.iterdir()} == kept | {"out.txt"}


def test_even_force_spares_inputs_folders_and_pipes(tmp_path):
    table = tmp_path / "table.csv"
    table.touch()
    (tmp_path / "link.csv").symlink_to(table)
    (tmp_path / "store").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="would replace the input"):
        check_output(tmp_path / "link.csv", force=True, inputs=[table])
    with pytest.raises(InputError, match="inside the input"):
        check_output(tmp_path / "store" / "zarr.json", force=True, inputs=[tmp_path / "store"])
    with pytest.raises(InputError, match="is a folder"):
        write_text(tmp_path, "", force=True)
    with pytest.raises(InputError, match="pipe"):
        write_text(tmp_path / "pipe", "", force=True)
    with pytest.raises(InputError, match="is not a folder"):
        check_output(table / "out.csv", force=True)
