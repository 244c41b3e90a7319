"""Times cells, and beside them a fixed piece of work that tells how fast the machine is now."""

import builtins
import gc
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from mtml.numerics.cpu_time import CLOCK

# The reference takes about 10 ms, so this keeps its cost near 2% of the fits'.
_CPU_SECONDS_BETWEEN_REFERENCES = 0.5
_PASSES = 3


class CellTimer:
    """Starts when it is made."""

    def __init__(self) -> None:
        self._reference = _REFERENCE.seconds()
        self._started, self._cpu_started = _wall_clock(), CLOCK.read()

    def stop(self) -> dict[str, float]:
        """The cell's columns of time."""
        seconds = _wall_clock() - self._started
        cpu_seconds = CLOCK.read() - self._cpu_started
        reference = (self._reference + _REFERENCE.seconds()) / 2
        return {"seconds": seconds, "cpu_seconds": cpu_seconds, "reference_seconds": reference}


def _wall_clock() -> float:
    """It too stops for warming up, which would otherwise eat a search's budget of seconds."""
    return time.perf_counter() - CLOCK.seconds_paused


@contextmanager
def excluding_warm_up() -> Iterator[None]:
    """Stop the CPU clock for imports, Numba's compiler and the garbage collector.

    They fall on whichever cell happens to come first in a process, and can dwarf its own work.
    """
    from numba.core import event

    class Compiler(event.Listener):
        def on_start(self, _: event.Event) -> None:
            CLOCK.pause()

        def on_end(self, _: event.Event) -> None:
            CLOCK.resume()

    def collector(phase: str, _: dict[str, int]) -> None:
        if phase == "start":
            CLOCK.pause()
        else:
            CLOCK.resume()

    plain_import = builtins.__import__

    def untimed_import(*arguments: Any, **keywords: Any) -> Any:
        CLOCK.pause()
        try:
            return plain_import(*arguments, **keywords)
        finally:
            CLOCK.resume()

    gc.callbacks.append(collector)
    builtins.__import__ = untimed_import
    try:
        with event.install_listener("numba:compiler_lock", Compiler()):
            yield
    finally:
        builtins.__import__ = plain_import
        gc.callbacks.remove(collector)


class _Reference:
    """The CPU time of the fixed work, measured again whenever the process has worked a while."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._due = 0.0

    def seconds(self) -> float:
        if time.process_time() >= self._due:
            self._seconds = statistics.median(_time_fixed_work() for _ in range(_PASSES))
            self._due = time.process_time() + _CPU_SECONDS_BETWEEN_REFERENCES
        return self._seconds


_REFERENCE = _Reference()


def _time_fixed_work() -> float:
    """Like a fit, it mixes Python, small arrays, matrix products and sorting.

    Stored runs are judged against its time, so it must never change.
    """
    rows = _fixed_rows()
    started = time.thread_time()
    counts: dict[int, int] = {}
    for number in range(8000):
        counts[number % 97] = counts.get(number % 97, 0) + number
    for row in rows:
        (row - row.mean()).max()
    for _ in range(4):
        products = rows @ rows.T
    np.argsort(products, axis=1, kind="stable")
    return time.thread_time() - started


@cache
def _fixed_rows() -> np.ndarray:
    return np.sin(np.arange(160.0 * 100) ** 2).reshape(160, 100)
