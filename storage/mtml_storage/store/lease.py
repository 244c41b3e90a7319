"""One writer at a time, with nothing but "create if absent", which folders and S3 both have.

A lease is the numbered record `lease/N`, and the highest number holds. A writer takes over by
creating N + 1, so of two that find a dead holder only one wins. The holder renews its record, and
looks for a higher one before each commit: one that was only paused stops instead of writing.
"""

import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mtml.exceptions import InputError
from mtml_storage.store.arrays import METADATA, group_attributes, group_metadata
from mtml_storage.store.base import Location, no_conditional_writes
from mtml_storage.store.manifest import checksum
from mtml_storage.store.output import is_draft

FOLDER = "lease"
RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 30.0
_RECORD = re.compile(rf"{FOLDER}/(\d+)/zarr\.json")
_FIELDS: dict[str, Any] = {"host": str, "pid": int, "started": int | float, "renewed": int | float}


class Lease:
    def __init__(self, location: Location, number: int) -> None:
        self._location = location
        self._number = number

    def check(self) -> None:
        """Raise unless this is still the store's one writer."""
        latest = _latest(self._location)
        if latest < self._number and self._location.get(_key(self._number)) is not None:
            raise OSError(
                f"cannot list {self._location}: its server left files out. What is stored is "
                "kept: run the same command again"
            )
        if latest != self._number:
            raise InputError(
                f"another writer has taken over {self._location}, or it was removed; "
                "this one stops without writing"
            )

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):  # The next commit reports it.
                self._write(_own_record())

    def _confirm(self) -> None:
        location = self._location
        self.check()  # Our number may have been used and removed while we looked.
        if location.put_if_absent(_key(self._number), group_metadata(_own_record())):
            raise no_conditional_writes(location)
        location.put({f"{FOLDER}/{METADATA}": group_metadata()})
        own = f"{FOLDER}/{self._number}/"
        for key in location.find(FOLDER):
            record = _RECORD.fullmatch(key)
            is_old = record is not None and int(record[1]) < self._number
            if is_old or (is_draft(key) and not key.startswith(own)):
                location.delete([key])

    def _release(self) -> None:
        with suppress(OSError, InputError):
            try:
                self._write({"released": True})
            except OSError:  # A full disk takes no new record, but lets ours go.
                self._location.delete([_key(self._number)])

    def _write(self, record: dict[str, Any]) -> None:
        self.check()
        self._location.put({_key(self._number): group_metadata(record)})


@contextmanager
def hold(location: Location) -> Iterator[Lease]:
    """Be the store's only writer, or raise an error that names the one there is."""
    lease = _acquire(location)
    released = threading.Event()
    renewer = threading.Thread(target=lease._renew_until, args=(released,), daemon=True)
    renewer.start()
    try:
        lease._confirm()
        yield lease
    finally:
        released.set()
        renewer.join()
        lease._release()


def current_writer(location: Location) -> str | None:
    """Who seems to be writing now, without waiting to be sure."""
    number = _latest(location)
    record = _record(location.get(_key(number))) if number else None
    if not record or not _seems_alive(record):
        return None
    return _describe(record)


def is_lease_file(key: str) -> bool:
    return key == f"{FOLDER}/{METADATA}" or _RECORD.fullmatch(key) is not None


def _acquire(location: Location) -> Lease:
    latest = _latest(location)
    if latest and (writer := _live_holder(location, latest)):
        raise _busy(location, writer)
    key, record = _key(latest + 1), group_metadata({**_own_record(), "attempt": uuid.uuid4().hex})
    # A request whose reply is lost is sent again, and then fails on the record that it made.
    if not location.put_if_absent(key, record) and location.get(key) != record:
        raise _busy(location, "another process")
    return Lease(location, latest + 1)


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
