"""Child processes that run this process's code, and end with it however it ends."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_START = "import json, sys; sys.path[:] = json.loads(sys.argv[2]); from {} import main; main()"
_WATCH_SECONDS = 0.2


def child_command(module: str) -> list[str]:
    """The command that calls a module's `main`, which should begin with `end_with_parent`."""
    paths = json.dumps([str(Path(path).absolute()) for path in sys.path])
    return [sys.executable, "-P", "-c", _START.format(module), str(os.getpid()), paths]


def end_with_parent(clean_up: Callable[[], None] = lambda: None) -> None:
    """Watches by polling: on Windows, a thread that waits on stdin blocks NumPy's import."""

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        clean_up()
        os._exit(0)

    threading.Thread(target=watch, args=(int(sys.argv[1]),), daemon=True).start()
