"""Times cells, and beside them a fixed piece of work that tells how fast the machine is now."""

import ast
import builtins
import copy
import gc
import inspect
import json
import pprint
import statistics
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from mtml.numerics.cpu_time import CLOCK

# A machine's speed can change within a tenth of a second, so the fixed work is timed right after
# each cell, unless that was too short to matter. A pass takes about 2 ms.
_LEAST_SECONDS_BETWEEN = 0.01
_SECONDS_FOR_EACH_PASS = 0.1
_FEWEST_PASSES, _MOST_PASSES = 2, 25
_SOURCE = "def f(a, b=2, *c):\n    return [x**2 for x in range(a) if x % b] + {'k': (1, 2.5)}[c]"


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
        self._measured_at: float | None = None

    def seconds(self) -> float:
        if self._measured_at is None:
            _time_fixed_work()  # The first pass warms up.
            self._measure(_FEWEST_PASSES)
        elif (worked := time.process_time() - self._measured_at) >= _LEAST_SECONDS_BETWEEN:
            passes = round(worked / _SECONDS_FOR_EACH_PASS)
            self._measure(min(max(passes, _FEWEST_PASSES), _MOST_PASSES))
        return self._seconds

    def _measure(self, passes: int) -> None:
        # An interruption can only lengthen a pass, so of two the shorter is taken.
        self._seconds = statistics.median_low(_time_fixed_work() for _ in range(passes))
        self._measured_at = time.process_time()


_REFERENCE = _Reference()


def _time_fixed_work() -> float:
    """Like a fit, it runs much different code, which a busy machine slows more than a loop.

    Stored runs are judged against its time, so it must never change.
    """
    rows = _fixed_rows()
    started = CLOCK.read()
    text = ast.unparse(copy.deepcopy(ast.parse(_SOURCE)))
    pprint.pformat(json.loads(json.dumps({"words": text.split()})), width=30)
    textwrap.fill(text, 20)
    inspect.signature(textwrap.fill)
    few = rows[:20, :8]
    np.unique(few.round(1), return_counts=True)
    np.median(few, axis=0)
    np.linalg.eigh(np.cov(few.T))
    np.vstack([few, few]).std(axis=0)
    np.isclose(few, 0).any()
    np.isin(few, few[0])
    np.argsort(rows @ rows.T, axis=1, kind="stable")
    return CLOCK.read() - started


@cache
def _fixed_rows() -> np.ndarray:
    return np.sin(np.arange(80.0 * 100) ** 2).reshape(80, 100)
