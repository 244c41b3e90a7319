"""Put small tasks into stacks, so that one call of NumPy or of a kernel serves them all.

A stack is one loss to the solver, and the unit that an executor deals out to its workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil

import numpy as np

from mtml.metrics.closed_forms import centre
from mtml.metrics.learners.coordinates import Span
from mtml.metrics.learners.supervision import PADDING, Supervision, Task
from mtml.numerics.limits import PAIRS_PER_ROW
from mtml.numerics.linalg import Array
from mtml.solver.context import current
from mtml.solver.couplings.frames import FramedLoss
from mtml.solver.losses._rows import PAIR_WORK
from mtml.solver.losses.base import Loss

# Larger tasks gain nothing from company, and larger stacks leave the cache or idle a thread.
MOST_TASK_ROWS, MOST_ROWS, MOST_CUBED = 128, 512, 2e6
# Tasks with at most this many rows may share a stack, however their sizes differ.
FEW_ROWS = 16
# Stacks are made smaller to have about this many. It does not follow the number of workers, so
# that a checkpoint serves any number.
STACKS_ON_A_CLUSTER = 32


def stacks_of(sizes: Sequence[int], width: int | None) -> list[Array]:
    """Groups of tasks with about equally many rows, for matrices of this width or their own."""
    order = np.argsort(np.negative(sizes), kind="stable")
    ordered, stacks = np.take(sizes, order), []
    share = ceil(len(sizes) / STACKS_ON_A_CLUSTER) if current().executor else len(sizes)
    while len(order):
        height, count = int(ordered[0]), 1
        if height <= MOST_TASK_ROWS:
            alike = np.count_nonzero(ordered >= height / 2) if height > FEW_ROWS else len(order)
            most = min(MOST_ROWS // height, MOST_CUBED // (width or height) ** 3, share)
            n_stacks = ceil(alike / max(int(most), 1))
            count = ceil(alike / n_stacks)
        stacks.append(order[:count])
        order, ordered = order[count:], ordered[count:]
    return stacks


@dataclass(eq=False)
class StackPlan:
    """The tasks of one stack as they were given. The process that will hold its loss builds it."""

    tasks: list[Task]
    supervision: Supervision
    span: Span
    is_low_rank: bool
    #: Kept for the next fit of a warm-started path.
    _loss: Loss | None = field(default=None, init=False, repr=False)

    @property
    def work(self) -> float:
        """Multiplications in one step of descent, roughly."""
        height = max(len(task.rows) for task in self.tasks)
        d = self.span.width(self.tasks[0].rows.shape[1])
        rank = min(height, d) if self.is_low_rank else d
        on_rows = height * (2 * rank**2 + PAIR_WORK * min(height, PAIRS_PER_ROW))
        # A frame has two or three times the task's rank, and is multiplied by B's factor twice.
        on_matrices = 6 * rank * d**2 + 200 * rank**2 * d if self.is_low_rank else 30 * d**3
        return float(len(self.tasks) * (on_rows + on_matrices))

    def build(self) -> Loss:
        if self._loss is None:
            own = [task._replace(rows=self.span.rows(centre(task.rows))) for task in self.tasks]
            stack = stacked(own)
            loss = self.supervision.loss
            self._loss = self._framed(stack) if self.is_low_rank else loss(stack.rows, stack)
        return self._loss

    def _framed(self, stack: Task) -> FramedLoss:
        """The loss in the axes that the rows span."""
        # Centred rows span one dimension less than their number.
        axes = np.linalg.svd(stack.rows, full_matrices=False).Vh
        axes = axes[..., : max(stack.rows.shape[-2] - 1, 1), :]
        # On the pull's own axes, rounding cannot leak from where it is huge to where there is none.
        pull = self.supervision.loss(stack.rows @ axes.mT, stack).pull
        basis = np.linalg.eigh(pull).eigenvectors[..., ::-1].mT @ axes
        return FramedLoss(self.supervision.loss(stack.rows @ basis.mT, stack), basis)


def stacked(tasks: Sequence[Task]) -> Task:
    """One task with a leading axis. The rows must be centred, since zeros pad them."""
    if len(tasks) == 1:
        return tasks[0]
    rows, labels, targets, weights = zip(*tasks, strict=True)
    return Task(
        rows=_padded(rows, 0),
        labels=_padded(labels, PADDING),
        targets=_padded(targets, -1),
        weights=None if weights[0] is None else _padded(weights, 0),
    )


def _padded(arrays: Sequence[Array], fill: int) -> Array:
    shape = np.max([array.shape for array in arrays], axis=0)
    stack = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for slot, array in zip(stack, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return stack
