"""Replaces all the files of a store at once.

The new files are *staged* in a folder of their own inside the store. One fenced write of the
*pointer*, a manifest that names this folder, commits them: from then on readers find them there.
They are then published under their own keys, for plain Zarr, and the pointer is removed.

Staged files are drafts in the sense of `fence`. A successor deletes them before it publishes its
own, so that a paused writer cannot publish over it.
"""

import secrets
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.base import Location
from mtml_storage.store.drafts import is_draft
from mtml_storage.store.manifest import MARKER, POINTER, STAGED, Manifest, Staged


def replace_files(held: lease.Lease, files: Mapping[str, bytes]) -> None:
    """Make `files` the whole store. A failure raises only if they were not committed."""
    store = held.store
    manifest = Manifest.of(files)
    if Staged.decode(store.get(POINTER)) is None:
        _delete_leftovers(held)  # A killed writer's files may be what fills the disk.
    obsolete = sorted(named_files(store) - files.keys())
    staged = Staged(manifest, f"{STAGED}/{secrets.token_hex(8)}", obsolete)
    contents = {**files, MARKER: manifest.encode()}
    is_committed = False
    try:
        store.put({staged.key(key): data for key, data in contents.items()})
        held.fenced.put({POINTER: staged.encode()})
        is_committed = True
        _publish(held, staged, contents)
    except BaseException as error:
        is_published = False
        with suppress(OSError, InputError):  # The first error is the one to show.
            if is_committed or Staged.decode(store.get(POINTER)) == staged:
                is_committed = True
                left = [key for key in contents if store.get(staged.key(key)) is not None]
                _publish(held, staged, left)
                is_published = True
        if not (is_committed and isinstance(error, OSError | InputError)):
            raise
        if not (is_published or held.is_lost):
            warnings.warn(
                f"{store} is written and mtml reads it, but its files are not all in place, and "
                f"earlier ones may remain ({error}). Write it again before you share it or open it "
                "with plain Zarr.",
                stacklevel=2,
            )
    finally:
        with suppress(OSError):  # The next writer removes them.
            if Staged.decode(store.get(POINTER)) != staged:
                store.delete(store.find(staged.folder) + store.empty_folders(staged.folder))


def named_files(location: Location) -> set[str]:
    """The keys that mtml has written: those of the store, and of any unfinished replacement."""
    marker, pointer = location.get_many([MARKER, POINTER])
    keys = set((Manifest.decode(marker) or Manifest()).files)
    if staged := Staged.decode(pointer):
        keys.update(staged.manifest.files, staged.obsolete)
    return keys


def _publish(held: lease.Lease, staged: Staged, keys: Collection[str]) -> None:
    """Move the staged files into place, the manifest last, and then remove the pointer."""
    _delete_leftovers(held, but=staged)
    held.fenced.delete(set(staged.obsolete).intersection(held.store.find()))
    held.store.publish({staged.key(key): key for key in keys if key != MARKER})
    held.store.publish({staged.key(key): key for key in keys if key == MARKER})
    held.fenced.delete([POINTER])


def _delete_leftovers(held: lease.Lease, but: Staged | None = None) -> None:
    """Delete what earlier writers have staged or drafted. Nobody uses those names again."""
    spared = (POINTER, f"{lease.FOLDER}/", *([f"{but.folder}/"] if but else []))
    keys = held.store.find() + held.store.empty_folders(STAGED)
    found = (key for key in keys if not key.startswith(spared))
    leftovers = [key for key in found if key.startswith(f"{STAGED}/") or is_draft(key)]
    if leftovers:
        held.check()  # So none of those listed is a successor's.
        held.store.delete(leftovers)
