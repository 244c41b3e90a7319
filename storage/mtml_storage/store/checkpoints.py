"""Solver snapshots in two alternating slots, so that a crash in one write leaves the one before."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from mtml.exceptions import InputError
from mtml_storage.store import lease
from mtml_storage.store.arrays import METADATA, group_metadata
from mtml_storage.store.locations import Location, Target, locate
from mtml_storage.store.manifest import MARKER, Manifest
from mtml_storage.store.whole import encode_store, header, is_vacant, read_header, read_store

Snapshot = dict[str, np.ndarray]
KIND = "checkpoint"
INTERVAL_SECONDS = 30.0
_KEY = re.compile(r"[0-9A-Za-z]+")
_SLOT_FILE = re.compile(rf"({_KEY.pattern})/[01]/")


class Checkpoints:
    """The last snapshot of each problem, in the form that `mtml.solver.solving` takes."""

    def __init__(self, location: Location, interval: float = 0.0) -> None:
        self._location = location
        self._interval = interval
        self._saved_at = time.monotonic()
        self._sequences: dict[str, int] = {}

    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    def load(self, key: str) -> Snapshot | None:
        """The newer of the sound slots."""
        slots = [found for slot in (0, 1) if (found := self._read_slot(key, slot))]
        self._sequences[key], snapshot = max(slots, key=lambda found: found[0], default=(0, None))
        return snapshot

    def load_all(self) -> dict[str, Snapshot]:
        found = {key: self.load(key) for key in self._keys()}
        return {key: snapshot for key, snapshot in found.items() if snapshot is not None}

    def save(self, key: str, snapshot: Mapping[str, np.ndarray]) -> None:
        if key not in self._sequences:
            self.load(key)
        sequence = self._sequences[key] + 1
        variables = {
            f"array_{index}": ([f"axis_{index}_{axis}" for axis in range(np.ndim(values))], values)
            for index, values in enumerate(snapshot.values())
        }
        files = encode_store(KIND, variables, {"sequence": sequence, "names": list(snapshot)})
        slot = self._slot(key, sequence % 2)
        slot.delete(set(slot.find()) - {*files, MARKER})
        slot.put_in_order([files, {MARKER: Manifest.of(files).encode()}])
        self._location.put({f"{key}/{METADATA}": group_metadata()})
        self._sequences[key] = sequence
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        """Delete them all. The root goes last, so that what a crash leaves is still a store."""
        for key in self._keys():
            self._location.delete(self._location.find(key))
        self._location.delete([METADATA])
        self._sequences.clear()

    def _keys(self) -> set[str]:
        files = (name for name in self._location.find() if not lease.is_lease_file(name))
        return {match[1] for name in files if (match := _SLOT_FILE.match(name))}

    def _read_slot(self, key: str, slot: int) -> tuple[int, Snapshot] | None:
        try:
            stored = read_store(self._slot(key, slot), KIND)
        except InputError:
            return None
        names = enumerate(stored.attributes["names"])
        snapshot = {name: stored.arrays[f"array_{index}"] for index, name in names}
        return stored.attributes["sequence"], snapshot

    def _slot(self, key: str, slot: int) -> Location:
        if not _KEY.fullmatch(key):
            raise ValueError(f"a checkpoint's key is a digest, not {key!r}")
        return self._location.child(f"{key}/{slot}")


@contextmanager
def open_checkpoints(target: Target, interval: float = INTERVAL_SECONDS) -> Iterator[Checkpoints]:
    """A store of checkpoints, made if need be, under its lease."""
    location = locate(target)
    if not is_vacant(location):
        read_header(location, KIND)
    with lease.hold(location) as held:
        held.fenced.put({METADATA: group_metadata(header(KIND))})
        yield Checkpoints(held.fenced, interval)
