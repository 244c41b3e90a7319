"""Keeps an output as private as what it was made from, and as the file that it replaces.

Readers report each table and store that they open with `remember_input`. Within
`remembering_inputs`, which every command runs in, all that is written afterwards is closed to
those who could not read one of these inputs.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class _Barrier:
    """A file or folder that keeps some accounts from reading an input."""

    group: int | None  # The group that it lets through besides the owner, if any.
    above: Path | None = None  # Its path, if it is a folder on the way to the input.


_barriers: ContextVar[set[_Barrier] | None] = ContextVar("barriers", default=None)


@contextmanager
def remembering_inputs() -> Iterator[None]:
    """Limit the outputs of a block, or of a decorated function, by the inputs that it opens."""
    outer = _barriers.get()
    token = _barriers.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _barriers.reset(token)


def remember_input(path: Path | None) -> None:
    """Note who can read this input. None stands for one on S3, which needs its user's keys."""
    barriers = _barriers.get()
    if barriers is None:
        return
    if path is None:
        barriers.add(_Barrier(group=None))
        return
    with suppress(OSError):  # Its reader says what is wrong with it.
        path = path.resolve()
        found = [_barrier(path), *(_barrier(folder, is_above=True) for folder in path.parents)]
        barriers.update(barrier for barrier in found if barrier is not None)


def create_file(path: Path, like: Path) -> None:
    """Create an empty file that lets in nobody whom `protect` is going to keep out."""
    path.touch(
        0o600 if like.is_file() else 0o666 & _allowed(path, _new_group(path)), exist_ok=False
    )


def protect(path: Path, like: Path) -> None:
    """Give `path` the mode and group of `like`, if that exists, less what the inputs forbid.

    A file that is to be like a folder only loses the rights that the folder does not give.
    """
    own = path.stat()
    try:
        wanted = like.stat()
    except OSError:
        wanted = own
    mode = stat.S_IMODE(wanted.st_mode) & _allowed(path, wanted.st_gid)
    if stat.S_ISDIR(wanted.st_mode) and not stat.S_ISDIR(own.st_mode):
        mode &= own.st_mode
    if wanted.st_gid != own.st_gid:
        try:
            os.chown(path, -1, wanted.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # These rights were meant for another group.
    if mode != stat.S_IMODE(own.st_mode):
        with suppress(PermissionError):  # Some file systems have no modes.
            path.chmod(mode)


def _barrier(path: Path, *, is_above: bool = False) -> _Barrier | None:
    status = path.stat()
    if is_above:
        for_group, for_others = status.st_mode & stat.S_IXGRP, status.st_mode & stat.S_IXOTH
    else:
        for_group, for_others = status.st_mode & stat.S_IRGRP, status.st_mode & stat.S_IROTH
    if for_group and for_others:
        return None
    return _Barrier(status.st_gid if for_group else None, path if is_above else None)


def _allowed(output: Path, group: int) -> int:
    """The permission bits that an output of this group may have."""
    barriers = _barriers.get() or set()
    folders = {barrier.above for barrier in barriers}
    if folders - {None}:
        # A closed folder above an input adds nothing if the output is in it, or in another one.
        around = set(output.resolve().parents)
        if any(_is_for_its_owner(folder) for folder in around - folders):
            around = {folder for folder in folders if folder is not None}
        barriers = {barrier for barrier in barriers if barrier.above not in around}
    if not barriers:
        return 0o7777
    if all(barrier.group == group for barrier in barriers):
        return 0o7777 & ~stat.S_IRWXO
    return 0o7777 & ~stat.S_IRWXO & ~stat.S_IRWXG


def _is_for_its_owner(folder: Path) -> bool:
    return not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)


def _new_group(path: Path) -> int:
    """The group that a new file is given."""
    folder = path.parent.stat()
    inherits = folder.st_mode & stat.S_ISGID or not hasattr(os, "getegid")
    return folder.st_gid if inherits else os.getegid()
