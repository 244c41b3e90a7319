"""Runs a function as a Prefect flow with a Dask client, starting both side by side.

Prefect reads its settings when it is imported, so nothing imports it before this module has.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from mtml.exceptions import InputError
from mtml_flows.runtime.cluster import check_choice, connect
from mtml_flows.runtime.prefect_server import EmbeddedServer
from mtml_flows.runtime.signals import Interruption, handling

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")
_QUIET = {
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
}


def run_flow(
    name: str,
    body: Callable[["Client"], Result],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Result:
    """Run `body` as a flow, on the server of PREFECT_API_URL or else on an embedded one."""
    check_choice(workers, scheduler)
    server = None if _has_server() else _embedded_server()
    with connect(workers, scheduler) as client, _prefect(server):
        from httpx import HTTPError
        from prefect import flow

        # The result stays out of Prefect's hands, which would search it for futures and states.
        results = []
        ours = signal.getsignal(signal.SIGTERM)

        @flow(name=name, persist_result=False, validate_parameters=False)
        def tracked(settings: dict[str, Any]) -> None:
            # Prefect has put in a handler of its own, with which a fit would save no checkpoint.
            with (
                handling(signal.SIGTERM, ours) if isinstance(ours, Interruption) else nullcontext()
            ):
                results.append(body(client))

        try:
            tracked(dict(parameters or {}))
        except HTTPError as error:
            if not results:
                reason = " ".join(str(error).split())
                raise ConnectionError(
                    f"lost the Prefect server ({reason}). What is stored is kept: "
                    "run the same command again"
                ) from error
        return results[0]


def step(name: str, work: Callable[[], Result]) -> Result:
    """Do one coarse step: as a Prefect task within a flow, and plainly outside one."""
    if not in_flow():
        return work()
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    results = []

    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def tracked() -> None:
        results.append(work())

    tracked()
    return results[0]


def in_flow() -> bool:
    context = sys.modules.get("prefect.context")
    return context is not None and context.FlowRunContext.get() is not None


def _has_server() -> bool:
    settings = sys.modules.get("prefect.settings")
    configured = settings and settings.get_current_settings().api.url
    return bool(configured or os.environ.get("PREFECT_API_URL"))


@cache
def _embedded_server() -> EmbeddedServer:
    """One for the life of the process: Prefect sends its last events while Python exits."""
    # Prefect's client would send even loopback requests to a proxy.
    for name in ("no_proxy", "NO_PROXY"):
        exempt = os.environ.get(name) or os.environ.get(name.swapcase())
        os.environ[name] = f"{exempt},127.0.0.1" if exempt else "127.0.0.1"
    return EmbeddedServer()


@contextmanager
def _prefect(server: EmbeddedServer | None) -> Iterator[None]:
    os.environ["DO_NOT_TRACK"] = "1"
    settings = {name: value for name, value in _QUIET.items() if name not in os.environ}
    with _environment(settings | ({"PREFECT_HOME": str(server.home)} if server else {})):
        from prefect import flow  # noqa: F401  (reads the settings and sets up logging)
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        api: dict[Any, str]
        if server:
            api = {PREFECT_API_URL: server.api_url(), PREFECT_API_AUTH_STRING: server.password}
        else:
            api = {PREFECT_API_URL: PREFECT_API_URL.value() or os.environ["PREFECT_API_URL"]}
        with temporary_settings(api):
            if server is None:
                _check_server()
            yield


def _check_server() -> None:
    from httpx import HTTPError, HTTPStatusError
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        try:
            client.hello()  # Unlike the health check, this needs the password.
        except HTTPError as error:
            status = error.response.status_code if isinstance(error, HTTPStatusError) else None
            if status in (401, 403):
                raise InputError(
                    f"the Prefect server at {client.api_url} turns us away ({status}); set "
                    "PREFECT_API_AUTH_STRING to its user:password, or PREFECT_API_KEY for Cloud"
                ) from error
            raise InputError(
                f"cannot reach the Prefect server at {client.api_url} ({status or error}); start "
                "it, or unset PREFECT_API_URL to use an embedded one"
            ) from error


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
