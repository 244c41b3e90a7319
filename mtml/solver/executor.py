"""Where the tasks' losses live: the seam between the solver and a cluster."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from mtml.numerics.linalg import Array
from mtml.numerics.parallel import each, streamed
from mtml.solver.losses.base import Loss


class TasksLostError(RuntimeError):
    """An executor lost the tasks' state; the solver starts it again from its last snapshot."""


class Executor(Protocol):
    """Holds one loss per task, and calls functions on all of them."""

    #: Whether `step` can raise TasksLostError, so that the solver must keep a snapshot.
    fallible: bool

    def start(self, losses: Sequence[Loss]) -> None:
        """Take over these losses, in place of any earlier ones."""

    def step(self, function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
        """`function(losses[t], items[t], *shared)` for every task t. It may change the loss."""

    def gather(
        self, function: Callable[..., tuple[Any, Array]], items: Sequence[Any], *shared: Any
    ) -> tuple[list[Any], Array]:
        """Like `step` for a function that also returns a large array, of which the sum will do."""


def added(results: Iterable[tuple[Any, Array]]) -> tuple[list[Any], Array]:
    """The first parts of the results, and the sum of the second, without keeping those."""
    firsts, total = [], None
    for first, array in results:
        firsts.append(first)
        total = np.array(array) if total is None else np.add(total, array, out=total)
    assert total is not None
    return firsts, total


class LocalExecutor:
    """Runs the tasks in this process, on the fit's threads."""

    fallible = False

    def start(self, losses: Sequence[Loss]) -> None:
        """Take over these losses."""
        self._losses = losses
        self._work = sum(loss.work + 10 * loss.pull.size * loss.pull.shape[-1] for loss in losses)

    def step(self, function: Callable[..., Any], items: Sequence[Any], *shared: Any) -> list[Any]:
        """`function(losses[t], items[t], *shared)` for every task t."""
        pairs = zip(self._losses, items, strict=True)
        return each(lambda pair: function(*pair, *shared), pairs, self._work)

    def gather(
        self, function: Callable[..., tuple[Any, Array]], items: Sequence[Any], *shared: Any
    ) -> tuple[list[Any], Array]:
        """The first part of each result, and the sum of the second parts."""
        pairs = zip(self._losses, items, strict=True)
        return added(streamed(lambda pair: function(*pair, *shared), pairs, self._work))
