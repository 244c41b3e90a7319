"""The few things that we need of Dask and that its reference does not promise."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from distributed import Client, Status, Worker


def is_connected(client: Client) -> bool:
    return client.scheduler is not None and client.status == "running"


def scheduler_address(client: Client) -> str:
    return str(client.scheduler.address)


def in_background(client: Client, work: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Run on the client's event loop, where its methods and futures can be awaited."""
    loop: Any = client.loop
    return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)


def threads_and_memory(worker: Worker) -> tuple[int, int | None]:
    return worker.state.nthreads, worker.memory_manager.memory_limit


def is_cancelled(worker: Worker, key: str) -> bool:
    """Dask cannot stop a running task. It marks it, as when the driver has died."""
    task = worker.state.tasks.get(key)
    return task is None or task.state == "cancelled"


def is_running(worker: Worker) -> bool:
    """Whether it starts new tasks."""
    return worker.status == Status.running


def is_open(worker: Worker) -> bool:
    return worker.status not in (Status.closing, Status.closed, Status.failed)


def add_handler(worker: Worker, name: str, handler: Callable[..., Any]) -> None:
    """Let the worker answer messages of this name, on the connections that it has anyway."""
    worker.handlers[name] = handler


async def ask_worker(client: Client, address: str, handler: str, **arguments: Any) -> Any:
    """Call a worker's handler by way of the scheduler, unless the client may reach the workers."""
    if not is_connected(client):
        raise ConnectionError("the scheduler is gone")
    if client.direct_to_workers:
        return await ask_directly(client, address, handler, **arguments)
    return await client.scheduler.proxy(worker=address, msg={"op": handler, **arguments})


async def ask_directly(asker: Client | Worker, address: str, handler: str, **arguments: Any) -> Any:
    """Call a worker's handler, on a connection of the asker's own."""
    return await getattr(asker.rpc(address), handler)(**arguments)


def find_plugin(worker: Worker, name: str) -> Any:
    return worker.plugins.get(name)
