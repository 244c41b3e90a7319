"""Tells an `s3://` address from a local path, and refuses any other address."""

import difflib
import os
import re
from pathlib import Path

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


def require_local(place: PathLike, *, is_store: bool = False) -> None:
    """Refuse a local path that does not exist, and suggest a neighbour with a similar name."""
    path = Path(os.path.expanduser(place))  # noqa: PTH111 (keeps an unknown ~name)
    if s3_address(place) or path.exists():
        return
    beside = {file.name.casefold(): file.name for file in path.parent.glob("*")}
    close = difflib.get_close_matches(path.name.casefold(), beside, n=1)
    hint = f"; did you mean {beside[close[0]]!r}?" if close else ""
    name = os.fsencode(place).decode(errors="backslashreplace")
    raise InputError(
        (f"there is no store at {name}" if is_store else f"{name} does not exist") + hint
    )
