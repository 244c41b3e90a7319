"""Run a contender under caps on time and memory, and print tables."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class OverCapError(Exception):
    """The fit ran out of time or memory; the message says which."""


@dataclass(frozen=True)
class Caps:
    threads: int = 1
    #: Of CPU time, for each thread.
    seconds: int = 3600
    gigabytes: int = 8
    #: A command, such as a profiler, that starts the process.
    launcher: tuple[str, ...] = ()

    def fit(
        self, name: str, X: np.ndarray, y: np.ndarray, python: str = sys.executable, **options: Any
    ) -> dict[str, Any]:
        """What the contender returned, with its `seconds`, `cpu` time and `peak` bytes."""
        environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(self.threads))
        with tempfile.TemporaryDirectory() as folder:
            rows, out = Path(folder, "rows.npz"), Path(folder, "result.npz")
            np.savez(rows, X=X, y=y)
            script = Path(__file__).with_name("contenders.py")
            caps = str(self.seconds * self.threads), str(self.gigabytes * 10**9)
            command = [*self.launcher, python, script, name, json.dumps(options), rows, out, *caps]
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
            if process.returncode == -signal.SIGPROF:
                raise OverCapError(f"over {self.seconds} s")
            if "MemoryError" in process.stderr or "bad_alloc" in process.stderr:
                raise OverCapError(f"over {self.gigabytes} GB")
            if process.returncode:
                raise RuntimeError(f"{name} failed:\n{process.stderr}")
            with np.load(out) as result:
                return {key: result[key][()] for key in result}


def print_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":")[1] for line in lines if line.startswith("model name")), "")
    print(f"{model.strip() or platform.machine()}, {cpu_count()} cores, Python {sys.version[:6]}")


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|---" * len(columns) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
