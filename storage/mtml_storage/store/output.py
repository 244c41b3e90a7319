"""Writes a file, on disk or on S3, whole or not at all, and over another only when forced."""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.addresses import PathLike, s3_address
from mtml_storage.store.downloads import downloaded_from
from mtml_storage.store.drafts import drafted, remove_orphans, sync_folder

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: PathLike, *, force: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output path or address now, so that no long work is done for nothing."""
    check_apart(path, inputs)
    if not force and output_exists(path):
        raise _exists(path)
    if s3_address(path):
        return
    target = Path(path)
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{target} is a device or a pipe; give the name of a file")
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {target}: {folder} is not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {target}: the folder {folder} is read-only")


def check_apart(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of the inputs, holds one, or lies inside one."""
    target = _comparable(path)
    for source in (downloaded_from(given) or given for given in inputs):
        if _comparable(source).is_relative_to(target):
            raise InputError(f"writing {path} would replace the input {source}; use another name")
        check_outside(path, [source])


def check_outside(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Refuse a place inside one of the inputs. A folder that only gains files may hold them."""
    for source in (downloaded_from(given) or given for given in inputs):
        if _comparable(path).is_relative_to(_comparable(source)):
            raise InputError(f"{path} is inside the input {source}; choose a place outside it")


def output_exists(path: PathLike) -> bool:
    """Whether something has this name already, on disk or on S3."""
    if address := s3_address(path):
        from mtml_storage.store import s3

        return s3.exists(address)
    return os.path.lexists(path)


@contextmanager
def atomic_file(path: PathLike, *, force: bool = False) -> Iterator[Path]:
    """Yield an empty local file that takes the place of `path` once the block has succeeded.

    This is the one way to write an output. `path` may be an ``s3://`` address. A local file keeps
    the mode of the one that it replaces, and is no more readable than the command's inputs.
    """
    check_output(path, force=force)
    address = s3_address(path)
    writing = _uploading(address, force) if address else _replacing(Path(path), force)
    try:
        with writing as draft:
            yield draft
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    """Write UTF-8 text atomically. It may quote a file name that is not UTF-8."""
    with atomic_file(path, force=force) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def _replacing(path: Path, force: bool) -> Iterator[Path]:
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_orphans(target)
    with drafted(target, force=force, like=target) as draft:
        yield draft
    sync_folder(target.parent)


@contextmanager
def _uploading(address: str, force: bool) -> Iterator[Path]:
    from mtml_storage.store import s3

    with tempfile.TemporaryDirectory(prefix="mtml-") as scratch:
        draft = Path(scratch, f"draft{Path(address).suffix}")  # It decides the content type.
        draft.touch()
        yield draft
        s3.upload(draft, address, force=force)


def _comparable(place: PathLike) -> Path:
    """Addresses become relative paths, so that none is taken to lie in a local folder."""
    address = s3_address(place)
    return Path(address) if address else Path(place).resolve()


def _exists(path: PathLike) -> InputError:
    name = s3_address(path) or path
    return InputError(f"{name} exists; use another name, or --force to replace it")
