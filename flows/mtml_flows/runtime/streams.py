"""A command whose result is a file does not fail because its log has no room."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from mtml_storage.store.output import NO_ROOM


@contextmanager
def messages_may_be_lost() -> Iterator[None]:
    """Drop what is printed in the block once its disk is full, in place of raising."""
    stdout, stderr = cast(TextIO, _Log(sys.stdout)), cast(TextIO, _Log(sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
        stdout.flush()


def silence(stream: TextIO) -> None:
    """Send a broken stream to nowhere, or Python's last flush would change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Log:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_full():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_full():
            self._stream.flush()

    @contextmanager
    def _unless_full(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            silence(self._stream)
