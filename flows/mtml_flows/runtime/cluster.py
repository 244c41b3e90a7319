"""A quiet Dask client: on a local cluster that only it can use, or on an existing scheduler."""

import logging
import multiprocessing
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

from mtml.exceptions import InputError
from mtml_flows.runtime.signals import ctrl_c_deferred, deferred

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

CONNECT_SECONDS = 15
# Dask sets this so that glibc hands every large array back to the kernel, which slows fits down.
TRIM_VARIABLE = "MALLOC_TRIM_THRESHOLD_"
_ONE_THREAD = {"NUMBA_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
_LOCAL_SETTINGS: dict[str, object] = {
    f"distributed.nanny.pre-spawn-environ.{TRIM_VARIABLE}": None,
    # Dask's status pages ask for no key, and show logs and tasks to any account on the machine.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # These feed the dashboard, which is off, and wake every process many times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
_LOGGERS = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio")


def check_choice(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise InputError("give --workers for a local cluster or --scheduler for yours, not both")
    if workers is not None and workers < 1:
        raise InputError(f"a cluster needs at least one worker, not {workers}")


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator["Client"]:
    """A client whose workers run this version of mtml. Closes only what it started."""
    check_choice(workers, scheduler)
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        client = _join(scheduler) if scheduler else stack.enter_context(_start_local(workers))
        stack.callback(client.close)
        check_workers(client)
        yield client


def check_workers(client: "Client") -> None:
    """Refuse workers with another version of mtml, or with none."""
    expected = version("mtml")
    for address, found in client.run(version, "mtml", on_error="return").items():
        if isinstance(found, PackageNotFoundError):
            raise other_version(f"worker {address}", "no mtml", expected)
        if isinstance(found, str) and found != expected:
            raise other_version(f"worker {address}", f"mtml {found}", expected)


def other_version(worker: str, found: str, expected: str) -> InputError:
    return InputError(
        f"{worker} has {found}, but this is mtml {expected}; "
        "install the same version everywhere, since results of different versions are not mixed"
    )


def _join(scheduler: str) -> "Client":
    from distributed import Client

    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise InputError(
            f"cannot reach a Dask scheduler at {scheduler} ({reason}); check the address, "
            "or leave out --scheduler to start a local cluster"
        ) from error


@contextmanager
def _start_local(workers: int | None) -> Iterator["Client"]:
    import dask.config
    from dask.system import CPU_COUNT  # Follows CPU affinity and the container's quota.
    from distributed import Client, LocalCluster

    # The first lock starts multiprocessing's tracker, which undoes a deferral of Ctrl-C.
    multiprocessing.get_context("spawn").Lock()
    with (
        tempfile.TemporaryDirectory(prefix="mtml-dask-", ignore_cleanup_errors=True) as scratch,
        _main_module_hidden(),
        dask.config.set(_LOCAL_SETTINGS),
        ExitStack() as stack,
    ):
        # A half-started cluster cannot be closed. A terminal sends Ctrl-C to the workers too.
        with deferred(signal.SIGTERM), ctrl_c_deferred():
            cluster = LocalCluster(
                n_workers=workers or CPU_COUNT,
                threads_per_worker=1,  # Dask itself sets one BLAS thread in each.
                host="127.0.0.1",
                security=True,  # Throwaway TLS keys, since every account can reach loopback.
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # It always listens.
                memory_limit=0,  # An even share would stop one large fit that the machine can hold.
                silence_logs=logging.CRITICAL + 1,
                local_directory=scratch,
                env=_ONE_THREAD,
            )
            stack.callback(_close, cluster)
        yield Client(cluster, set_as_default=False, direct_to_workers=True)


def _close(cluster: "LocalCluster") -> None:
    """On a busy machine, Dask tires of waiting for workers that it has killed already.

    That must not cost the result of the work, which is done by now.
    """
    with suppress(TimeoutError):
        cluster.close()


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep new workers from running the user's script again, so that it needs no main guard."""
    names = vars(sys.modules["__main__"])
    shown: dict[str, object] = {
        name: names[name] for name in ("__file__", "__spec__") if name in names
    }
    names.update(dict.fromkeys(shown))
    try:
        yield
    finally:
        names.update(shown)


@contextmanager
def _quiet() -> Iterator[None]:
    # Importing it configures its loggers, so that has to come first.
    from distributed.versions import VersionMismatchWarning

    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=VersionMismatchWarning)
            warnings.filterwarnings("ignore", message="Sending large graph")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
