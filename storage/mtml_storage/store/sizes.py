"""Refuses a size that a file declares, before that much is allocated."""

import psutil

from mtml.exceptions import InputError
from mtml.numerics.limits import available_memory

_HARMLESS_BYTES = 64 * 2**20


def check_memory(size: int, what: str) -> None:
    if size <= _HARMLESS_BYTES:
        return
    left = available_memory() - psutil.Process().memory_info().rss
    if size > left:
        raise InputError(
            f"{what} needs at least {size / 2**30:,.1f} GiB of memory, and "
            f"{max(left, 0) / 2**30:,.1f} GiB are left; open it on a larger machine"
        )
