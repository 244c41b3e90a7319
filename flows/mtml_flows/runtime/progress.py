"""Progress on stderr: a bar on a terminal, and an occasional plain line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mtml.solver.progress import TimeLeft

_LOG_SECONDS = 15.0
_LOG_WIDTH = 20


class Bar(Protocol):
    def update(self, *, done: int | None = None, note: str | None = None) -> None: ...


@contextmanager
def progress_bar(description: str, total: int | None = None, show: bool = True) -> Iterator[Bar]:
    console = Console(stderr=True)
    if not show:
        yield _NoBar()
    elif console.is_interactive:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed}/{task.total}" if total else ""),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
            TextColumn("{task.fields[note]}", markup=False),
        )
        with Progress(
            *columns, console=console, refresh_per_second=4, redirect_stdout=False
        ) as progress:
            yield _TerminalBar(progress, description, total)
    else:
        bar = _LogBar(description, total)
        yield bar
        bar.write()


class _NoBar:
    def update(self, *, done: int | None = None, note: str | None = None) -> None:
        pass


class _TerminalBar:
    def __init__(self, progress: Progress, description: str, total: int | None) -> None:
        self._progress, self._total, self._time_left = progress, total, TimeLeft()
        self._task = progress.add_task(description, total=total or None, note="", left="")

    def update(self, *, done: int | None = None, note: str | None = None) -> None:
        if done is not None:
            left = self._time_left(done, self._total or 0)
            self._progress.update(self._task, completed=done, left=left)
        if note is not None:
            self._progress.update(self._task, note=note)


class _LogBar:
    def __init__(self, description: str, total: int | None) -> None:
        self._description, self._total = description, total
        self._done, self._note, self._last_line = 0, "", ""
        self._written_at, self._time_left = -_LOG_SECONDS, TimeLeft()

    def update(self, *, done: int | None = None, note: str | None = None) -> None:
        self._done = self._done if done is None else done
        self._note = self._note if note is None else note
        if time.monotonic() - self._written_at >= _LOG_SECONDS:
            self.write()

    def write(self) -> None:
        count = ""
        if self._total:
            filled = "#" * (_LOG_WIDTH * self._done // self._total)
            count = f"[{filled:.<{_LOG_WIDTH}}] {self._done}/{self._total}"
        line = " ".join(filter(None, (self._description, count, self._note)))
        if line != self._last_line:
            left = self._time_left(self._done, self._total or 0)
            print(f"{line}, {left}" if left else line, file=sys.stderr, flush=True)
            self._last_line, self._written_at = line, time.monotonic()
