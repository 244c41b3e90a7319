"""Prefect's embedded server, in a process that listens on loopback and ends with its parent.

Prefect can start this server itself, but only after the seconds that importing Prefect takes, and
it leaves the server behind when the driver is killed. `main` is that process.
This is the only module that reaches into Prefect's server package.
"""

import gc
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from mtml.exceptions import InputError
from mtml_flows.runtime.children import child_command, end_with_parent
from mtml_storage.store.output import atomic_file

_SETTINGS = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
}
_DATABASE = "prefect.db"
_LOG = "server.log"


class EmbeddedServer:
    """Starts at once and in the background, with a home and database that are its alone.

    Every account on the machine can reach loopback, so it asks for a random `password`.
    """

    def __init__(self) -> None:
        self.home = Path(tempfile.mkdtemp(prefix="mtml-prefect-"))
        self.password = f"mtml:{secrets.token_hex(32)}"
        own = {"PREFECT_HOME": str(self.home), "PREFECT_SERVER_API_AUTH_STRING": self.password}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        with (self.home / _LOG).open("wb") as log:
            self._process = subprocess.Popen(
                child_command(__name__),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.home,  # Prefect reads settings from files in the current folder.
                env={**inherited, **_SETTINGS, **own},
                start_new_session=True,  # It must outlast a Ctrl-C, to record it.
            )
        self._url = ""

    def api_url(self) -> str:
        """Wait until the server listens."""
        assert self._process.stdout is not None
        self._url = self._url or self._process.stdout.readline().decode().strip()
        if not self._url:
            last_words = (self.home / _LOG).read_text(errors="replace").strip().splitlines()[-1:]
            shutil.rmtree(self.home, ignore_errors=True)
            raise OSError(f"Prefect's embedded server did not start: {''.join(last_words)}")
        return self._url


def main() -> None:
    home = Path(os.environ["PREFECT_HOME"])
    announcement, sys.stdout = sys.stdout, sys.stderr
    end_with_parent(lambda: shutil.rmtree(home, ignore_errors=True))
    gc.disable()  # Start-up makes many objects and little garbage: this saves a quarter of it.
    import asyncio

    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            gc.freeze()
            gc.enable()
            if self.started:
                port = listener.getsockname()[1]
                print(f"http://127.0.0.1:{port}/api", file=announcement, flush=True)

    async def serve() -> None:
        await _create_database(home / _DATABASE)
        app = create_app(ephemeral=True, final=True)
        await Server(uvicorn.Config(app, log_level="error", lifespan="on")).serve([listener])

    listener = socket.create_server(("127.0.0.1", 0))
    asyncio.run(serve())


async def _create_database(path: Path) -> None:
    """Prefect's migrations take seconds, so their result, an empty database, is cached."""
    import sqlite3
    from contextlib import closing

    from prefect.server.database import provide_database_interface

    cached = user_cache_path("mtml") / f"empty-prefect-{version('prefect')}.db"
    with suppress(OSError, sqlite3.Error):
        shutil.copyfile(cached, path)
        with closing(sqlite3.connect(path)) as database:
            database.execute("SELECT version_num FROM alembic_version")
        return
    path.unlink(missing_ok=True)
    await provide_database_interface().create_db()
    with (
        suppress(OSError, InputError, sqlite3.Error),
        atomic_file(cached, force=True) as draft,
        closing(sqlite3.connect(path)) as database,
        closing(sqlite3.connect(draft)) as copy,
    ):
        database.backup(copy)
