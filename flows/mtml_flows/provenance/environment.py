"""The machine and the software of this process, with no path, address or variable in them."""

import hashlib
import json
import platform
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, distribution, version
from importlib.resources import files
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from threadpoolctl import threadpool_info

_OUR_PACKAGES = ("mtml", "mtml_storage", "mtml_flows")
#: The packages whose versions can change what a built-in method computes.
NUMERICAL_PACKAGES = ("numpy", "scipy", "numba", "llvmlite", "scikit-learn")


@cache
def processor() -> str:
    with suppress(OSError):
        about = Path("/proc/cpuinfo").read_text(errors="replace")
        if model := re.search(r"^model name\s*:\s*(.+)$", about, re.MULTILINE):
            return model[1].strip()
    return platform.processor() or platform.machine()


@cache
def blas() -> str:
    """NumPy's BLAS, with the family of kernels that it chose for this processor."""
    loaded = [library for library in threadpool_info() if library["user_api"] == "blas"]
    # A wheel of NumPy brings its own, and other packages may have loaded theirs beside it.
    for library in sorted(loaded, key=lambda library: "numpy" not in library["filepath"]):
        words = (library.get(key) for key in ("internal_api", "version", "architecture"))
        return " ".join(filter(None, words))
    return np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]


def machine() -> str:
    return f"{processor()}, {blas()}"


@cache
def source_files() -> dict[str, bytes]:
    """mtml's own files, by their paths in a wheel."""
    found = {}
    for package in _OUR_PACKAGES:
        folder = Path(str(files(package)))
        for path in sorted(folder.rglob("*")):
            parts = (package, *path.relative_to(folder).parts)
            is_litter = any(part == "__pycache__" or part.startswith(".") for part in parts)
            if path.is_file() and not is_litter:
                found["/".join(parts)] = path.read_bytes()
    return found


@cache
def source_checksum() -> str:
    digest = hashlib.sha256()
    for path, content in source_files().items():
        if path.endswith(".py"):
            digest.update(content)
    return digest.hexdigest()


@cache
def software_id() -> str:
    """Equal in two processes if they have the same mtml, Python and numerical packages."""
    python = platform.python_version_tuple()[:2]
    parts = [source_checksum(), *python, *map(version, NUMERICAL_PACKAGES)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]


@cache
def commit() -> str | None:
    """The commit that mtml's source came from, where that is known."""
    checkout = Path(str(files("mtml"))).parent
    with suppress(OSError, subprocess.SubprocessError):
        if (checkout / ".git").exists():
            command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    origin = json.loads(distribution("mtml").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def needed_packages(roots: Iterable[str]) -> dict[str, str]:
    """The installed versions of these distributions, and of all that they require."""
    versions: dict[str, str] = {}
    for root in roots:
        versions |= _with_requirements(root)
    return dict(sorted(versions.items()))


@cache
def is_from_an_index(package: str) -> bool:
    """False for one that was installed from a folder, a file or a repository."""
    installed = distribution(package)
    # Conda's packages keep the path of the folder in which they were built.
    is_conda = (installed.read_text("INSTALLER") or "").strip() == "conda"
    return is_conda or installed.read_text("direct_url.json") is None


def requirements_of(installed: Distribution, extra: str = "") -> list[Requirement]:
    """What a distribution requires on this platform."""
    requirements = map(Requirement, installed.requires or ())
    return [r for r in requirements if not r.marker or r.marker.evaluate({"extra": extra})]


@cache
def _with_requirements(root: str) -> dict[str, str]:
    versions: dict[str, str] = {}
    visited = set[tuple[str, str]]()
    waiting = [Requirement(root)]
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                with suppress(PackageNotFoundError):  # The run has done without it.
                    installed = distribution(name)
                    versions[name] = installed.version
                    waiting += requirements_of(installed, extra)
    return versions
