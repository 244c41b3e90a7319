"""Writes that fail once another writer has taken over, however long this one was paused.

Checking the lease before a write is not enough, since the pause may come between the two. So each
change is first a draft under a name that nobody else uses. Then the lease is checked, and then the
disk or the server publishes the draft. A successor takes the lease and deletes all drafts before
it reads or writes anything. A draft that is older than that is gone and cannot be published, and a
newer one fails the check.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from mtml_storage.store.base import Location, WritableLocation


class FencedLocation(Location):
    """A store as the holder of its lease sees it.

    Parameters
    ----------
    store : WritableLocation
    drafts : str
        The holder's folder of drafts in the store.
    check : callable
        Raises unless the lease is still held.
    prefix : str
        What all keys begin with, for a store nested in this one.
    """

    def __init__(
        self, store: WritableLocation, drafts: str, check: Callable[[], None], prefix: str = ""
    ) -> None:
        self._store = store
        self._drafts = drafts
        self._check = check
        self._prefix = prefix
        self._view = store.child(prefix.rstrip("/")) if prefix else store

    def __str__(self) -> str:
        return str(self._view)

    def get(self, key: str) -> bytes | None:
        return self._view.get(key)

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._view.get_many(keys)

    def find(self, folder: str = "") -> list[str]:
        return self._view.find(folder)

    def child(self, folder: str) -> "FencedLocation":
        return FencedLocation(self._store, self._drafts, self._check, f"{self._prefix}{folder}/")

    def put(self, files: Mapping[str, bytes]) -> None:
        self.put_in_order([files])

    def put_in_order(self, steps: Sequence[Mapping[str, bytes]]) -> None:
        """All drafts are written first, so a full disk stops this before anything has changed."""
        keys = [key for files in steps for key in files]
        with self._drafting(len(keys)) as names:
            drafts = dict(zip(keys, names, strict=True))
            self._store.put({drafts[key]: files[key] for files in steps for key in files})
            self._check()
            for files in steps:
                self._store.publish({drafts[key]: self._prefix + key for key in files})

    def delete(self, keys: Iterable[str]) -> None:
        if doomed := [self._prefix + key for key in keys]:
            with self._drafting(1) as (draft,):
                self._store.delete_through(draft, doomed, self._check)

    @contextmanager
    def _drafting(self, count: int) -> Iterator[list[str]]:
        """Yield names for drafts, in a new folder, and remove the drafts afterwards."""
        folder = f"{self._drafts}/{secrets.token_hex(8)}"
        names = [f"{folder}/{number}" for number in range(count)]
        try:
            yield names
        finally:
            with suppress(OSError):  # The next writer removes them.
                self._store.delete(names)
