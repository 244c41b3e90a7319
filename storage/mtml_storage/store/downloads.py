"""Local copies of the tables that are on S3, for readers that need a file.

The copies are in a temporary folder that only this account can enter, and end with the process.
"""

import hashlib
import json
import tempfile
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.access import remember_input
from mtml_storage.store.addresses import PathLike, s3_address

# A folder for each state of an address that was read. Python removes them when it exits.
_copies: dict[str, tempfile.TemporaryDirectory[str]] = {}


def local_path(place: PathLike) -> Path:
    """Return the path of an input file or folder, after downloading it if it is on S3."""
    address = s3_address(place)
    remember_input(None if address else Path(place))
    if address is None:
        return Path(place)
    from mtml_storage.store import s3

    versions = s3.versions(address)
    if not versions:
        raise InputError(f"{address} does not exist")
    if any(".." in Path(name).parts for name in [address, *versions]):
        raise InputError(f"{address} has a file with '..' in its name; rename that file")
    state = hashlib.sha256(json.dumps([address, versions], sort_keys=True).encode()).hexdigest()
    if state not in _copies:
        folder = tempfile.TemporaryDirectory(prefix="mtml-")
        for name in versions:
            s3.download(name, Path(folder.name, name))
        _copies[state] = folder
    return Path(_copies[state].name, address.removeprefix("s3://"))


def downloaded_from(path: PathLike) -> str | None:
    """The address that this file is a copy of, or None if it is no such copy."""
    for folder in _copies.values():
        if Path(path).is_relative_to(folder.name):
            return f"s3://{Path(path).relative_to(folder.name).as_posix()}"
    return None
