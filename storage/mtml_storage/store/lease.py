"""One writer at a time, with nothing but "create if absent", which folders and S3 both have.

A lease is the numbered record `lease/N`, and the highest number holds. A writer takes over by
creating N + 1, so of two that find a dead holder only one wins. The holder renews its record, and
writes through a `fence`: one that was only paused can change nothing afterwards.
"""

import os
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mtml.exceptions import InputError
from mtml_storage.store.arrays import METADATA, group_attributes, group_metadata
from mtml_storage.store.base import Location, WritableLocation, no_conditional_writes
from mtml_storage.store.drafts import is_draft
from mtml_storage.store.fence import FencedLocation
from mtml_storage.store.locations import writable
from mtml_storage.store.manifest import INTENT, MARKER, POINTER, checksum

FOLDER = "lease"
RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 30.0
_GROUP = f"{FOLDER}/{METADATA}"
_RECORD = re.compile(rf"{FOLDER}/(\d+)/zarr\.json")
_DRAFT = re.compile(rf"{FOLDER}/\d+/[0-9a-f]{{16}}/.+")
_FIELDS: dict[str, Any] = {"host": str, "pid": int, "started": int | float, "renewed": int | float}


class Lease:
    """The right to write to a store.

    Attributes
    ----------
    fenced : Location
        The store, for every key that another writer may use too.
    store : WritableLocation
        The store without the fence, for names that are never used again.
    is_lost : bool
        Whether `check` has found that another writer took over.
    """

    def __init__(self, store: WritableLocation, number: int) -> None:
        self.store = store
        self.is_lost = False
        self._number = number
        # Numbers start again when a store is deleted, so a number alone does not name a writer.
        self._token = secrets.token_hex(8)
        self._drafts = f"{FOLDER}/{number}/{self._token}"
        self.fenced = FencedLocation(store, self._drafts, self.check)

    def check(self) -> None:
        """Raise unless this is still the store's one writer."""
        latest = _latest(self.store)
        if latest > self._number or not self._has_record():
            self.is_lost = True
            raise taken_over(self.store)
        if latest < self._number:
            raise OSError(
                f"cannot list {self.store}: its server left files out. What is stored is "
                "kept: run the same command again"
            )

    def _has_record(self) -> bool:
        record = group_attributes(self.store.get(_key(self._number))) or {}
        return record.get("token") == self._token

    def _create_record(self) -> bool:
        record = group_metadata({**_own_record(), "token": self._token})
        return self.store.put_if_absent(_key(self._number), record)

    def _confirm(self) -> None:
        """Make sure of the lease, and put an end to the writes of all earlier holders."""
        self.check()  # Our number may have been used and removed while we looked.
        if self._create_record():
            self.check()
            raise no_conditional_writes(self.store)
        # Until none is left: a writer that wakes just now may add one more to its folder.
        while earlier := self._files_of_others():
            self.check()  # So none of those listed is a successor's.
            self.store.delete(earlier)
        self.store.put({_GROUP: group_metadata()})

    def _files_of_others(self) -> list[str]:
        own = (_GROUP, _key(self._number), f"{self._drafts}/")
        keys = (key for key in self.store.find(FOLDER) if not key.startswith(own))
        return [key for key in keys if is_lease_file(key) or is_draft(key)]

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):  # The next commit reports it.
                self._write(_own_record())

    def _release(self) -> None:
        with suppress(OSError, InputError):
            if not any(self.store.get_many([METADATA, MARKER, INTENT, POINTER])):
                self.check()
                self.store.delete([_GROUP])  # There is no store, so nothing should be left.
            else:
                with suppress(OSError):  # A full disk takes no new record, but lets ours go.
                    self._write({"released": True})
                    return
            self.check()
            self.store.delete([_key(self._number)])

    def _write(self, record: dict[str, Any]) -> None:
        self.fenced.put({_key(self._number): group_metadata({**record, "token": self._token})})


@contextmanager
def hold(location: Location) -> Iterator[Lease]:
    """Be the store's only writer, or raise an error that names the one there is."""
    lease = _acquire(writable(location))
    released = threading.Event()
    renewer = threading.Thread(target=lease._renew_until, args=(released,), daemon=True)
    renewer.start()
    try:
        lease._confirm()
        yield lease
    except OSError:
        with suppress(OSError):
            lease.check()  # If the cause is that a successor has deleted our drafts, say so.
        raise
    finally:
        released.set()
        renewer.join()
        lease._release()


def taken_over(location: Location) -> InputError:
    return InputError(
        f"another writer has taken over {location}, or it was removed; this one has stopped, and "
        "has changed nothing of the other's"
    )


def current_writer(location: Location) -> str | None:
    """Who seems to be writing now, without waiting to be sure."""
    number = _latest(location)
    record = _record(location.get(_key(number))) if number else None
    if not record or not _seems_alive(record):
        return None
    return _describe(record)


def is_lease_file(key: str) -> bool:
    return key == _GROUP or bool(_RECORD.fullmatch(key) or _DRAFT.fullmatch(key))


def _acquire(store: WritableLocation) -> Lease:
    latest = _latest(store)
    if latest and (writer := _live_holder(store, latest)):
        raise _busy(store, writer)
    store.prepare()
    lease = Lease(store, latest + 1)
    # A request whose reply is lost is sent again, and then fails on the record that it made.
    if not lease._create_record() and not lease._has_record():
        raise _busy(store, "another process")
    return lease


def _live_holder(location: Location, number: int) -> str | None:
    """The holder, if alive. One on another machine shows that by renewing, so we watch."""
    first = location.get(_key(number))
    if first is None:  # A successor has removed it, and has the next number.
        return None
    record = _record(first)
    if record.get("released") or record.get("machine") == _machine():
        return _describe(record) if _seems_alive(record) else None
    left = record.get("renewed", time.time()) + EXPIRY_SECONDS - time.time()
    # Its clock may differ from ours, so even an old record gets time for a renewal.
    deadline = time.monotonic() + min(max(left, 1.5 * RENEW_SECONDS), EXPIRY_SECONDS)
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 10)
        if (now := location.get(_key(number))) != first:
            record = _record(now)
            return None if record.get("released") else _describe(record)
    return None


def _record(data: bytes | None) -> dict[str, Any]:
    """No checksum covers a record. One that is damaged names nobody."""
    record = group_attributes(data) or {}
    if record.get("released"):
        return record
    is_whole = all(isinstance(record.get(name), kind) for name, kind in _FIELDS.items())
    return record if is_whole and 0 < record["pid"] < 2**31 else {}


def _seems_alive(record: dict[str, Any]) -> bool:
    if record.get("released"):
        return False
    if record.get("machine") != _machine():
        return bool(time.time() < record.get("renewed", 0) + EXPIRY_SECONDS)
    try:
        process = psutil.Process(record["pid"])
        same_process = abs(_started(process) - record["started"]) < 1
        return same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _own_record() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "machine": _machine(),
        "pid": os.getpid(),
        "started": _started(psutil.Process()),
        "renewed": time.time(),
    }


def _started(process: psutil.Process) -> float:
    """Seconds from boot to the process's start, which tell it from a later one with its pid."""
    return process.create_time() - psutil.boot_time()


def _machine() -> str:
    """Equal for processes that see the same pids: containers on one host do not."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(str(Path("/proc/self/ns/pid").readlink()))
    return checksum(" ".join(parts).encode())[:16]


def _describe(record: dict[str, Any]) -> str:
    return f"process {record['pid']} on {record['host']}" if "pid" in record else "another process"


def _busy(location: Location, writer: str) -> InputError:
    return InputError(
        f"{location} is being written by {writer}, which holds its lease; "
        "wait for it to end, or write elsewhere"
    )


def _key(number: int) -> str:
    return f"{FOLDER}/{number}/{METADATA}"


def _numbers(location: Location) -> list[int]:
    return [int(match[1]) for key in location.find(FOLDER) if (match := _RECORD.fullmatch(key))]


def _latest(location: Location) -> int:
    return max(_numbers(location), default=0)
