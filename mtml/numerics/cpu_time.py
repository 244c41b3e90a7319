"""A CPU clock that charges work the same, whatever the process has done before it.

It stops during work that a process does only once, such as compiling, and it charges a cached
result as if it were computed again.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

Value = TypeVar("Value")


class CpuClock:
    """The CPU seconds of all the threads of this process. Pauses may be nested."""

    def __init__(self) -> None:
        self._offset = 0.0
        self._pauses = 0
        self._paused_at = self._wall_paused_at = 0.0
        #: For how long the clock has stood still, by the wall.
        self.seconds_paused = 0.0
        self._lock = threading.RLock()  # The garbage collector may pause in the midst of a pause.

    def read(self) -> float:
        return self._offset + (self._paused_at if self._pauses else time.process_time())

    def pause(self) -> None:
        with self._lock:
            self._pauses += 1
            if self._pauses == 1:
                self._paused_at, self._wall_paused_at = time.process_time(), time.perf_counter()

    def resume(self) -> None:
        with self._lock:
            if self._pauses == 1:
                self._offset -= time.process_time() - self._paused_at
                self.seconds_paused += time.perf_counter() - self._wall_paused_at
            self._pauses = max(self._pauses - 1, 0)

    def charge(self, seconds: float) -> None:
        with self._lock:
            self._offset += seconds


CLOCK = CpuClock()


class _Entry(NamedTuple, Generic[Value]):
    value: Value
    cpu_seconds: float


class ChargedCache(Generic[Value]):
    """Keeps the results that were used last. Each use adds the result's cost to `CLOCK`."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[str, _Entry[Value]] = OrderedDict()

    def get(self, key: str, compute: Callable[[], Value]) -> Value:
        if key in self._entries:
            self._entries.move_to_end(key)
            CLOCK.charge(self._entries[key].cpu_seconds)
        else:
            started = CLOCK.read()
            self._entries[key] = _Entry(compute(), CLOCK.read() - started)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        return self._entries[key].value

    def clear(self) -> None:
        self._entries.clear()
