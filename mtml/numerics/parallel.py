"""The threads of one fit.

A fit has a pool of its own, whose threads work on different tasks or blocks of rows, each with a
single BLAS thread. Its matrices are mostly too small for BLAS to share out well, and two levels of
threads would compete for the cores. Work that is too small to repay a thread runs in the caller.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from mtml.numerics.linalg import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many multiplications, handing work to a thread costs more than it saves.
WORTH_A_THREAD = 1e7

# A pool's own threads see the default, so work never fans out twice.
_pool: ContextVar[tuple[ThreadPoolExecutor | None, int]] = ContextVar("pool", default=(None, 1))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None is every core that the CPU quota and the BLAS limit allow."""
    if n_jobs is None:
        limits = [library["num_threads"] for library in _blas().info()]
        return int(min([cpu_count(), *limits]))
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Let `each` use this many threads."""
    count = thread_count(n_jobs)
    pool = ThreadPoolExecutor(count, thread_name_prefix="mtml") if count > 1 else None
    token = _pool.set((pool, count))
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _pool.reset(token)
        if pool:
            pool.shutdown(cancel_futures=True)


def shares(work: float) -> int:
    """Into how many parts to cut a job of `work` multiplications."""
    return int(min(_pool.get()[1], max(work / WORTH_A_THREAD, 1)))


def each(
    function: Callable[[Item], Result], items: Iterable[Item], work: float = float("inf")
) -> list[Result]:
    """Map in order, on threads if there are any and the whole `work` repays them."""
    return list(streamed(function, items, work))


def streamed(
    function: Callable[[Item], Result], items: Iterable[Item], work: float
) -> Iterator[Result]:
    """`each`, one result at a time."""
    pool, _ = _pool.get()
    items = list(items)
    if pool is None or len(items) < 2 or work < 2 * WORTH_A_THREAD:
        return map(function, items)
    return pool.map(function, items)


def each_stack(
    function: Callable[[Array], Result], matrices: Sequence[Array] | Array
) -> list[Result]:
    """Map a decomposition over stacks of the matrices, each about worth a thread."""
    work = 10 * matrices[0].shape[-1] ** 3
    size = int(WORTH_A_THREAD // work) + 1
    return each(
        lambda first: function(np.asarray(matrices[first : first + size])),
        range(0, len(matrices), size),
        work * len(matrices),
    )
