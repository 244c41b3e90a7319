"""Writes a file whole or not at all, and over an existing one only when forced."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mtml.exceptions import InputError

PathLike = str | os.PathLike[str]
_DRAFT = re.compile(r"\.(?:.*\.(?:(\d{1,9})-)?[0-9a-f]{8}|[0-9a-f]{32})\.partial")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: PathLike, *, force: bool, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output path now, so that no long work is done for nothing."""
    target = Path(path)
    resolved = target.resolve()
    for source in inputs:
        if Path(source).resolve().is_relative_to(resolved):
            raise InputError(f"writing {target} would replace the input {source}; use another name")
        if resolved.is_relative_to(Path(source).resolve()):
            raise InputError(f"{target} is inside the input {source}; choose a place outside it")
    if os.path.lexists(target) and not force:
        raise _exists(target)
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{target} is a device or a pipe; give the name of a file")
    folder = next(parent for parent in resolved.parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {target}: {folder} is not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {target}: the folder {folder} is read-only")


@contextmanager
def atomic_file(path: PathLike, *, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    check_output(path, force=force)
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_orphans(target)
        with drafted(target, force=force) as draft:
            yield draft
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error
    sync_folder(target.parent)


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    """Write UTF-8 text atomically. It may quote a file name that is not UTF-8."""
    with atomic_file(path, force=force) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace", newline="")


@contextmanager
def drafted(target: Path, *, force: bool) -> Iterator[Path]:
    """How every file is replaced: written under another name, synced, and renamed."""
    # In the same folder, since a rename is atomic only within one file system.
    draft = target.with_name(f"{_stem(target)}{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:  # Without the sync, a power cut can leave it empty.
            os.fsync(file.fileno())
        if force:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
        else:
            _publish_new(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def is_draft(key: str) -> bool:
    """Whether mtml chose this name for a file that it had not finished."""
    return _DRAFT.fullmatch(key.rpartition("/")[2]) is not None


def sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _exists(target: Path) -> InputError:
    return InputError(f"{target} exists; use another name, or --force to replace it")


def _stem(target: Path) -> str:
    return f".{target.name[:50]}."


def _remove_orphans(target: Path) -> None:
    """Remove the drafts of this file that killed processes left."""
    with suppress(OSError):
        for path in target.parent.iterdir():
            draft = path.name.startswith(_stem(target)) and _DRAFT.fullmatch(path.name)
            if draft and draft[1] and not psutil.pid_exists(int(draft[1])):
                path.unlink()


def _publish_new(draft: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails if another process has made the file meanwhile.
        os.link(draft, target)
    except OSError:
        if target.exists():
            raise _exists(target) from None
        draft.replace(target)  # a file system without hard links
