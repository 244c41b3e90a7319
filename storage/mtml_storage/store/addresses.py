"""Tells an `s3://` address from a local path, and refuses any other address."""

import os
import re

from mtml.exceptions import InputError

PathLike = str | os.PathLike[str]
# One slash is enough, because `pathlib.Path` makes one of two. One letter would be a drive.
_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]+):[/\\]+(.*)", re.IGNORECASE | re.DOTALL)


def s3_address(place: PathLike) -> str | None:
    """Return the `s3://` address that `place` names, or None if it is a local path.

    Raises
    ------
    InputError
        If it is an address of another kind, which must not be taken for a folder's name.
    """
    text = os.fspath(place)
    address = _ADDRESS.fullmatch(text)
    if address and address[1].lower() == "s3":
        return f"s3://{address[2].rstrip('/')}"
    if address or "://" in text:
        raise InputError(f"mtml cannot use the address {text}; give a local path or an s3:// one")
    return None
