"""Put small tasks into stacks, so that one call of NumPy or of a kernel serves them all."""

from collections.abc import Sequence

import numpy as np

from mtml.metrics.learners.supervision import PADDING, Task
from mtml.numerics.linalg import Array
from mtml.solver.context import current

# Larger tasks gain nothing from company, and larger stacks leave the cache or idle a thread.
MOST_TASK_ROWS, MOST_ROWS, MOST_CUBED = 128, 512, 2e6
LEAST_STACKS_ON_A_CLUSTER = 32


def stacks_of(sizes: Sequence[int], width: int | None) -> list[Array]:
    """Groups of tasks with about equally many rows, for matrices of this width or their own."""
    order = np.argsort(np.negative(sizes), kind="stable")
    ordered, stacks = np.take(sizes, order), []
    share = len(sizes) // (LEAST_STACKS_ON_A_CLUSTER if current().executor else 1)
    while len(order):
        height = int(ordered[0])
        alike = np.count_nonzero(ordered >= height / 2) if height > 16 else len(order)
        most = min(MOST_ROWS // height, MOST_CUBED // (width or height) ** 3, share)
        count = 1 if height > MOST_TASK_ROWS else -(-alike // -(-alike // max(int(most), 1)))
        stacks.append(order[:count])
        order, ordered = order[count:], ordered[count:]
    return stacks


def stacked(tasks: Sequence[Task]) -> Task:
    """One task with a leading axis. The rows must be centred, since zeros pad them."""
    if len(tasks) == 1:
        return tasks[0]
    rows, labels, targets, weights = zip(*tasks, strict=True)
    padded = None if weights[0] is None else _padded(weights, 0)
    return Task(_padded(rows, 0), _padded(labels, PADDING), _padded(targets, -1), padded)


def _padded(arrays: Sequence[Array], fill: int) -> Array:
    shape = np.max([array.shape for array in arrays], axis=0)
    stack = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for slot, array in zip(stack, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return stack
