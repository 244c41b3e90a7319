"""SIGTERM, as a batch queue or a container's runtime sends it, ends a command like Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_ECHO_SECONDS = 1.0


class Interruption:
    """A handler that raises KeyboardInterrupt, and remembers for which signal."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._at = -math.inf

    def __call__(self, number: int, _: object) -> None:
        # `timeout` signals the process and then its group: an echo must not stop the clearing up.
        if time.monotonic() - self._at > _ECHO_SECONDS:
            self.signal, self._at = number, time.monotonic()
            raise KeyboardInterrupt


@contextmanager
def handling(number: int, handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Handle a signal, unless it is ignored, as in a shell's background job."""
    before = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or before == signal.SIG_IGN:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def ctrl_c_deferred() -> Iterator[None]:
    """Ctrl-C waits until the block ends, and never reaches a thread or process started in it."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def deferred(number: int) -> Iterator[None]:
    """This process handles the signal when the block ends. Its children get it at once."""
    received: list[int] = []
    try:
        with handling(number, lambda caught, _: received.append(caught)):
            yield
    finally:
        if received:
            signal.raise_signal(number)
