"""Refuses at once a fit that would run for days or out of memory.

A full metric of d features takes d^2 numbers, and the solver holds dozens of copies for each task,
most of them the L-BFGS history. Its working sets hold a bounded number of pairs for each row. The
sum of these is compared with the memory that the process may use, before anything is allocated.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from mtml.exceptions import InputError

MOST_FEATURES = 4096
#: The features, or the rows where they are fewer: a fit works in the span of the rows.
MOST_DIMENSIONS = 2048
#: Copies of its point that the solver holds at once, most of them the L-BFGS memory.
COPIES = 45
#: Beyond this budget of pairs, a working set samples the rows with many impostors.
PAIRS_PER_ROW = 64
# An index and three multipliers, of which a scan holds three copies.
BYTES_PER_PAIR = 84
# The address space that compiled kernels, BLAS buffers and threads take beside a fit's arrays.
RESERVED_BYTES = 2**28
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
PCA_ADVICE = "Reduce the features first with PCA, to about 100 (mtml fit --pca 100)."


def installed_memory() -> float:
    """Bytes of the machine, or of the container, SLURM job or systemd unit that we run in."""
    return float(min([psutil.virtual_memory().total, *_cgroup_limits()]))


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's control group and of all above it, in either version."""
    try:
        memberships = OWN_CGROUPS.read_text().splitlines()
    except OSError:  # Not Linux.
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may see its own group as the root, and then has none of the deeper folders.
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such file, or "max".
                yield int((mount / folder / name).read_text())


def available_memory() -> float:
    """Bytes that a fit may take: those installed, or what `ulimit -v` or `-d` has left."""
    limits, process = [installed_memory()], psutil.Process()
    for name, used in ("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data"):
        if hasattr(psutil, name):  # Only where the system enforces it.
            limit, _ = process.rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                limits.append(limit - getattr(process.memory_info(), used) - RESERVED_BYTES)
    return max(min(limits), 0.0)


def dense_bytes(n_rows: int, n_features: int, n_tasks: int) -> float:
    """What a fit holds that keeps a whole matrix for each task."""
    matrices = n_tasks * (COPIES * min(n_rows, n_features) ** 2 + 3 * n_features**2)
    return 8.0 * (matrices + 8 * n_rows * n_features)


def pair_bytes(sizes: Iterable[int]) -> float:
    """What the working sets of tasks with so many rows hold when they are full."""
    return float(BYTES_PER_PAIR * sum(size * min(size, PAIRS_PER_ROW) for size in sizes))


def check_size(n_rows: int, n_features: int, n_tasks: int = 1) -> None:
    """Raise InputError past the limits on features, or on memory for this many whole matrices."""
    check_dimensions(n_rows, n_features)
    check_memory(dense_bytes(n_rows, n_features, n_tasks), n_features)


def check_dimensions(n_rows: int, n_features: int) -> None:
    """Raise InputError past the limits on features."""
    if n_features > MOST_FEATURES or min(n_rows, n_features) > MOST_DIMENSIONS:
        raise InputError(
            f"{n_features:,} features are too many: the limit is {MOST_DIMENSIONS:,}, or "
            f"{MOST_FEATURES:,} with at most {MOST_DIMENSIONS:,} rows. {PCA_ADVICE}"
        )


def check_memory(
    needed: float,
    n_features: int,
    measure: Callable[[], float] | None = None,
    holder: str = "there are",
) -> None:
    """Raise InputError if a fit cannot have this many bytes: here, or where `measure` looks."""
    # Asking the system takes as long as a small fit's round.
    if needed > 2**22 and needed > (available := (measure or available_memory)()):
        raise InputError(
            f"A fit of these rows and their {n_features:,} features needs about "
            f"{needed / 2**30:,.2f} GiB of memory, and {holder} {available / 2**30:,.2f} GiB. "
            f"{PCA_ADVICE}"
        )
