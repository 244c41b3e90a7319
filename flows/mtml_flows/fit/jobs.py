"""Whole fits that do not depend on each other, such as folds and members, as Dask tasks."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from distributed import Client


def map_jobs(client: Client, function: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
    """Like the built-in `map`. `function` holds the table, so it goes to each worker only once.

    It is the result of a task of its own, and not scattered, so that Dask can make it again when
    the workers that held it are lost.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Inside a partial, Dask leaves an argument as it is instead of searching it for tasks.
        shared = client.submit(partial(_itself, function), pure=False)
    futures = [client.submit(partial(_run_job, job), shared, pure=False) for job in jobs]
    return (future.result() for future in futures)


def _itself(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return function


def _run_job(job: Any, function: Callable[[Any], Any]) -> Any:
    return function(job)
