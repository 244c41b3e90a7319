"""Writes files and folders whole or not at all, and over an existing one only when forced."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mtml.exceptions import InputError

PathLike = str | os.PathLike[str]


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
    target = _prepare(path, force)
    draft = _sibling(target, "partial")
    try:
        yield draft
        _sync(draft)
        if force:
            _keep_permissions(target, draft)
            draft.replace(target)
        else:
            _publish_new(draft, target)
        _sync(target.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: PathLike, *, force: bool = False) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block has succeeded."""
    if Path(path).is_file():
        raise InputError(f"{path} is a file, and a store is a folder; use another name")
    target = _prepare(path, force)
    draft = _sibling(target, "partial")
    draft.mkdir()
    try:
        yield draft
        for written in [*draft.rglob("*"), draft]:
            _sync(written)
        if not target.exists():
            draft.rename(target)
        elif force:
            _keep_permissions(target, draft)
            _swap_folders(draft, target)
        else:
            raise _exists(target)
        _sync(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: PathLike, text: str, *, force: bool = False) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path, force=force) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def _exists(target: Path) -> InputError:
    return InputError(f"{target} exists; use another name, or --force to replace it")


def _prepare(path: PathLike, force: bool) -> Path:
    check_output(path, force=force)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _sibling(target: Path, role: str) -> Path:
    # In the same folder, since a rename is atomic only within one file system.
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.{role}")


def _keep_permissions(target: Path, draft: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)


def _publish_new(draft: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails if another process has made the file meanwhile.
        os.link(draft, target)
    except OSError:
        if target.exists():
            raise _exists(target) from None
        draft.replace(target)  # a file system without hard links


def _swap_folders(draft: Path, target: Path) -> None:
    previous = _sibling(target, "previous")
    try:
        target.rename(previous)
        draft.rename(target)
    finally:
        if target.exists():
            shutil.rmtree(previous, ignore_errors=True)
        else:
            previous.rename(target)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
