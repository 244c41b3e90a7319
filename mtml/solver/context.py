"""Lend the fits in a block of code a cluster, checkpoints or a progress callback.

They are not constructor arguments, so that estimators stay easy to clone, pickle and nest.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Protocol

from mtml.solver.executor import Executor
from mtml.solver.losses.base import Snapshot
from mtml.solver.progress import Progress


class Checkpoint(Protocol):
    """Keeps the latest snapshot of each fit, under a digest of its data and settings."""

    def load(self, key: str) -> Snapshot | None: ...

    def save(self, key: str, snapshot: Snapshot) -> None: ...

    def due(self) -> bool:
        """Whether a snapshot is wanted now."""


@dataclass(frozen=True)
class Context:
    """See `solving`."""

    executor: Executor | None = None
    checkpoint: Checkpoint | None = None
    on_round: Callable[[int, float, float], None] | None = None
    on_progress: Callable[[Progress], None] | None = None
    #: Like the built-in `map`, for whole fits that do not depend on each other.
    map_fits: Callable[..., Any] | None = None
    #: Whether the fits are only scored, so that they may stop without a proof.
    rough: bool = False


_DEFAULT = Context()
_context: ContextVar[Context] = ContextVar("solving", default=_DEFAULT)
current = _context.get


@contextmanager
def solving(**changes: Any) -> Iterator[None]:
    """Within the block, fits use this `executor`, `checkpoint`, `map_fits` or callback.

    `on_round(round, objective, gap)` is called after every round, and `on_progress(progress)`
    after every step of the outermost work: tuning, or else the fit.
    """
    token = _context.set(replace(current(), **changes))
    try:
        yield
    finally:
        _context.reset(token)


@contextmanager
def counting(stage: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the steps just done. Work within the block reports nothing."""
    report, done = current().on_progress, 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        if report:
            report(Progress(stage, done, total))

    advance(0)
    with solving(on_progress=None):
        yield advance
