"""How every local file is written: under another name, synced, and then renamed."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mtml_storage.store.access import create_file, protect

_DRAFT = re.compile(r"\.(?:.*\.(?:(\d{1,9})-)?[0-9a-f]{8}|[0-9a-f]{32})\.partial")


@contextmanager
def drafted(target: Path, *, force: bool, like: Path) -> Iterator[Path]:
    """Yield an empty file that becomes `target`, with the mode of `like`, after the block.

    Without `force`, a `target` that exists by then raises FileExistsError.
    """
    # In the same folder, since a rename is atomic only within one file system.
    draft = target.with_name(f"{_stem(target)}{os.getpid()}-{secrets.token_hex(4)}.partial")
    try:
        create_file(draft, like)
        yield draft
        with draft.open("r+b") as file:  # Without the sync, a power cut can leave it empty.
            os.fsync(file.fileno())
        protect(draft, like)
        if force:
            draft.replace(target)
        else:
            _publish_new(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def is_draft(key: str) -> bool:
    """Whether mtml chose this name for a file that it had not finished."""
    return _DRAFT.fullmatch(key.rpartition("/")[2]) is not None


def remove_orphans(target: Path) -> None:
    """Remove the drafts of this file that killed processes left."""
    with suppress(OSError):
        for path in target.parent.iterdir():
            draft = path.name.startswith(_stem(target)) and _DRAFT.fullmatch(path.name)
            if draft and draft[1] and not psutil.pid_exists(int(draft[1])):
                path.unlink()


def sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _stem(target: Path) -> str:
    return f".{target.name[:50]}."


def _publish_new(draft: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails if another process has made the file meanwhile.
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:  # This file system has no hard links.
        if target.exists():
            raise FileExistsError(target) from None
        draft.replace(target)
