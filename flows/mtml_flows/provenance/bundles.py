"""Sets of files as zip archives in memory. One of them is a wheel of the running mtml."""

import hashlib
import io
import zipfile
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from pathlib import PurePosixPath, PureWindowsPath
from typing import NamedTuple

from mtml.exceptions import InputError
from mtml_flows.provenance.environment import own_requirements, source_files
from mtml_storage.store.sizes import check_memory


class Bundle(NamedTuple):
    """`name` is a checksum of the files, so a run keeps equal bundles once."""

    name: str
    content: bytes


def bundle(files: Mapping[str, bytes]) -> Bundle:
    buffer, digest = io.BytesIO(), hashlib.sha256()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)  # It has a fixed date.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest.update(f"{path} {len(content)} ".encode() + content)
    return Bundle(digest.hexdigest()[:24], buffer.getvalue())


def unbundle(content: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_memory(sum(entry.file_size for entry in archive.infolist()), "a run's sources")
            return {path: archive.read(path) for path in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise InputError(f"the run's sources cannot be read ({error}); make it again") from error


def stays_inside(path: str) -> bool:
    """Whether a path names something within the folder that it is relative to, on any system."""
    parts = PurePosixPath(path).parts
    is_plain = "\\" not in path and ":" not in path and not path.startswith("~")
    return bool(parts) and is_plain and ".." not in parts and not PureWindowsPath(path).anchor


def wheel_name(version: str) -> str:
    return f"mtml-{version}-py3-none-any.whl"


@cache
def wheel() -> Bundle:
    """mtml is pure Python, so its wheel is its source and a description, and needs no builder."""
    installed = distribution("mtml")
    folder = f"mtml-{installed.version}.dist-info"
    metadata = [
        "Metadata-Version: 2.1",
        "Name: mtml",
        f"Version: {installed.version}",
        f"Requires-Python: {installed.metadata['Requires-Python']}",
        *(f"Requires-Dist: {line}" for line in own_requirements()),
    ]
    scripts = (f"{script.name} = {script.value}" for script in installed.entry_points)
    files = source_files() | {
        f"{folder}/METADATA": _lines(*metadata),
        f"{folder}/WHEEL": _lines(
            "Wheel-Version: 1.0", "Generator: mtml", "Root-Is-Purelib: true", "Tag: py3-none-any"
        ),
        f"{folder}/entry_points.txt": _lines("[console_scripts]", *scripts),
    }
    record = [_record_line(path, content) for path, content in files.items()]
    return bundle(files | {f"{folder}/RECORD": _lines(*record, f"{folder}/RECORD,,")})


def _record_line(path: str, content: bytes) -> str:
    checksum = urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={checksum},{len(content)}"


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
