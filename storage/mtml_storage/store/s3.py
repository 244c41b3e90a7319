"""Stores and files on S3-compatible storage, by the usual AWS settings."""

import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mtml.exceptions import InputError
from mtml_storage.store.access import remember_input
from mtml_storage.store.base import TOMBSTONE, WritableLocation, no_conditional_writes

try:
    from s3fs import S3FileSystem
except ImportError as error:
    raise InputError("s3:// addresses need the s3fs package: pip install s3fs") from error

# The answers to a conditional request when another writer has come first.
_LOST_THE_RACE = {"PreconditionFailed", "412", "ConditionalRequestConflict"}
_NOT_IMPLEMENTED = 501
_REQUESTS_AT_ONCE = 10  # As many as botocore keeps connections for.


class S3Prefix(WritableLocation):
    """A store whose keys follow one prefix in a bucket."""

    def __init__(self, address: str) -> None:
        self._root = _path(address)
        self._bucket, _, self._prefix = self._root.partition("/")

    def __str__(self) -> str:
        return f"s3://{self._root}"

    def get(self, key: str) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        paths = [f"{self._root}/{key}" for key in keys]
        with _connected("read", self) as s3:
            answers = s3.cat_ranges(paths, None, None, on_error="return")
            for answer in answers:
                if isinstance(answer, Exception) and not isinstance(answer, FileNotFoundError):
                    raise answer
        return [None if isinstance(answer, Exception) else answer for answer in answers]

    def put(self, files: Mapping[str, bytes]) -> None:
        with _connected("write to", self) as s3:
            _together(lambda key: s3.pipe_file(f"{self._root}/{key}", files[key]), files)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with _connected("write to", self) as s3:
            try:
                s3.pipe_file(f"{self._root}/{key}", data, mode="create")
            except OSError as error:
                if _lost_the_race(error):
                    return False
                if _is_not_implemented(error):
                    raise no_conditional_writes(self) from error
                raise
        return True

    def publish(self, drafts: Mapping[str, str]) -> None:
        with _connected("write to", self) as s3:
            _together(lambda draft: self._copy(s3, draft, drafts[draft]), drafts)

    def delete(self, keys: Iterable[str]) -> None:
        with _connected("write to", self) as s3:
            _together(lambda key: s3.call_s3("delete_object", **self._object(key)), keys)

    def delete_through(self, draft: str, keys: Collection[str], check: Callable[[], None]) -> None:
        """Publish a tombstone over each file, and delete the file only if it still is that.

        The file's own ETag would not do: a later writer may write the same bytes again.
        """
        self.put({draft: TOMBSTONE + secrets.token_hex(16).encode()})
        check()

        def delete(key: str) -> None:
            etag = self._copy(s3, draft, key)
            try:
                s3.call_s3("delete_object", **self._object(key), IfMatch=etag)
            except OSError as error:
                if _is_not_implemented(error):
                    check()
                    s3.call_s3("delete_object", **self._object(key))
                elif not (_lost_the_race(error) or isinstance(error, FileNotFoundError)):
                    raise

        with _connected("write to", self) as s3:
            _together(delete, keys)

    def find(self, folder: str = "") -> list[str]:
        start = f"{self._root}/"
        with _connected("list", self) as s3:
            paths = s3.find(start + folder)
        # Some servers list a folder's marker, a key that ends in a slash.
        files = (path for path in paths if path.startswith(start) and not path.endswith("/"))
        return sorted(path.removeprefix(start) for path in files)

    def child(self, folder: str) -> "S3Prefix":
        return S3Prefix(f"{self}/{folder}")

    def remember_as_input(self) -> None:
        remember_input(None)

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": f"{self._prefix}/{key}"}

    def _copy(self, s3: S3FileSystem, source: str, key: str) -> str:
        """Copy on the server, and return the copy's ETag."""
        reply = s3.call_s3("copy_object", **self._object(key), CopySource=self._object(source))
        return str(reply["CopyObjectResult"]["ETag"])


def exists(address: str) -> bool:
    """Whether there is a file or a folder at the address."""
    with _connected("read", address) as s3:
        return bool(s3.exists(_path(address)))


def is_file(address: str) -> bool:
    """Whether the address names one file."""
    with _connected("read", address) as s3:
        try:
            return bool(s3.info(_path(address))["type"] == "file")
        except FileNotFoundError:
            return False


def versions(address: str) -> dict[str, str]:
    """The ETag of the file at the address, or of each file below it, by `BUCKET/KEY`."""
    path = _path(address)
    with _connected("read", address) as s3:
        found = {path: s3.info(path)} if is_file(address) else s3.find(path, detail=True)
    return {
        name: about.get("ETag", "")
        for name, about in found.items()
        if (name == path or name.startswith(f"{path}/")) and not name.endswith("/")
    }


def listing(address: str) -> dict[str, str]:
    """The ETag of each file below a folder or a whole bucket, by its path from there."""
    start = address.removeprefix("s3://").strip("/") + "/"
    with _connected("list", address) as s3:
        found = s3.find(start, detail=True)
    files = (name for name in found if name.startswith(start) and not name.endswith("/"))
    return {name.removeprefix(start): found[name].get("ETag", "") for name in files}


def download(path: str, target: Path) -> None:
    """Copy the file `BUCKET/KEY` to a local one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _connected("read", f"s3://{path}") as s3:
        s3.get_file(path, str(target))


def upload(source: Path, address: str, *, force: bool) -> None:
    """Write a file, which appears whole. Without `force`, one that exists is FileExistsError."""
    with _connected("write", address) as s3:
        try:
            s3.put_file(str(source), _path(address), mode="overwrite" if force else "create")
            return
        except OSError as error:
            if not _lost_the_race(error):
                raise
        # A request whose reply is lost is sent again, and then fails on the file that it made.
        is_same_size = s3.size(_path(address)) == source.stat().st_size
        if is_same_size and s3.cat_file(_path(address)) == source.read_bytes():
            return
    raise FileExistsError(address)


def _path(address: str) -> str:
    path = address.removeprefix("s3://").strip("/")
    if "/" not in path:
        raise InputError(f"{address}: give a name inside the bucket, as in s3://BUCKET/NAME")
    return path


@contextmanager
def _connected(action: str, place: object) -> Iterator[S3FileSystem]:
    """Yield the file system, and turn whatever fails into one line that names the place."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))
    try:
        yield _file_system(os.getpid(), tuple(settings))
    except (InputError, MemoryError, _RequestError):
        raise
    except Exception as error:  # s3fs, botocore and aiohttp each raise errors of their own.
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise _RequestError(
            f"cannot {action} {place}: {reason}. Check the bucket, the credentials and "
            "AWS_ENDPOINT_URL, which begins with http:// or https://"
        ) from error


class _RequestError(OSError):
    """A request has failed, and the message already names its place."""


@cache
def _file_system(process: int, settings: tuple[tuple[str, str], ...]) -> S3FileSystem:
    """One for each process and settings: one that is collected closes its session noisily."""
    # With more concurrency for one file, s3fs would ask for each file's size before reading it.
    return S3FileSystem(use_listings_cache=False, skip_instance_cache=True, max_concurrency=1)


def _together(request: Callable[[str], object], keys: Iterable[str]) -> None:
    """Make a request for each key, several at once. None is under way when this returns."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list(pool.map(request, keys))


def _reply(error: OSError) -> dict[str, Any]:
    return getattr(error.__cause__, "response", None) or {}


def _lost_the_race(error: OSError) -> bool:
    return _reply(error).get("Error", {}).get("Code") in _LOST_THE_RACE


def _is_not_implemented(error: OSError) -> bool:
    return bool(_reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode") == _NOT_IMPLEMENTED)
