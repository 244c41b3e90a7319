"""The machine and the software of this process, with no path, address or variable in them."""

import hashlib
import json
import platform
import re
import subprocess
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from importlib.resources import files
from pathlib import Path

import numpy as np
from packaging.requirements import InvalidRequirement, Requirement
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
    checkout = _checkout()
    with suppress(OSError, subprocess.SubprocessError):
        if (checkout / ".git").exists():
            command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    origin = json.loads(distribution("mtml").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


@cache
def own_requirements() -> list[str]:
    """What mtml requires, without its extras."""
    # An editable install's metadata dates from when it was installed, and its source may be newer.
    with suppress(OSError, KeyError, tomllib.TOMLDecodeError):
        project = tomllib.loads((_checkout() / "pyproject.toml").read_text("utf-8"))["project"]
        if project["name"] == "mtml":
            return project["dependencies"]
    return [line for line in distribution("mtml").requires or () if "extra ==" not in line]


def needed_packages(others: Iterable[str] = ()) -> dict[str, str]:
    """The installed versions of mtml, of these other distributions, and of all that they need."""
    return dict(_needed_packages(frozenset(others)))


@cache
def is_from_an_index(package: str) -> bool:
    """False for one that was installed from a folder, a file or a repository."""
    installed = distribution(package)
    # Conda's packages keep the path of the folder in which they were built.
    is_conda = (installed.read_text("INSTALLER") or "").strip() == "conda"
    return is_conda or installed.read_text("direct_url.json") is None


def _checkout() -> Path:
    return Path(str(files("mtml"))).parent


@cache
def _needed_packages(others: frozenset[str]) -> list[tuple[str, str]]:
    versions = {"mtml": version("mtml")}
    visited = {("mtml", "")}
    waiting = _applicable([*own_requirements(), *others], extra="")
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                with suppress(PackageNotFoundError):  # The run has done without it.
                    installed = distribution(name)
                    versions[name] = installed.version
                    waiting += _applicable(installed.requires or (), extra)
    return sorted(versions.items())


def _applicable(lines: Iterable[str], extra: str) -> list[Requirement]:
    """The requirements that hold on this platform."""
    requirements = []
    for line in lines:
        with suppress(InvalidRequirement):  # Some old packages have them.
            requirements.append(Requirement(line))
    return [r for r in requirements if not r.marker or r.marker.evaluate({"extra": extra})]
