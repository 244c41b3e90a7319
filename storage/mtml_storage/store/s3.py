"""A store on S3-compatible storage. Endpoint and credentials come from the usual AWS settings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from mtml.exceptions import InputError
from mtml_storage.store.base import Location, no_conditional_writes

try:
    from botocore.exceptions import BotoCoreError
    from botocore.parsers import ResponseParserError
    from s3fs import S3FileSystem
except ImportError as error:
    raise InputError("s3:// addresses need the s3fs package: pip install s3fs") from error

# The answers to a conditional PUT that another writer won, before ours or during it.
_LOST_THE_RACE = {"PreconditionFailed", "412", "ConditionalRequestConflict"}
_NOT_IMPLEMENTED = 501


class S3Prefix(Location):
    def __init__(self, address: str, files: S3FileSystem | None = None) -> None:
        self._root = address.removeprefix("s3://").strip("/")
        if "/" not in self._root:
            raise InputError(f"{address}: name a store inside the bucket, as s3://BUCKET/run.zarr")
        self._files = files or S3FileSystem(use_listings_cache=False, skip_instance_cache=True)

    def __str__(self) -> str:
        return f"s3://{self._root}"

    def get(self, key: str) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        paths = [f"{self._root}/{key}" for key in keys]
        with self._naming_the_store("read"):
            answers = self._files.cat_ranges(paths, None, None, on_error="return")
            for answer in answers:
                if isinstance(answer, Exception) and not isinstance(answer, FileNotFoundError):
                    raise answer
        return [None if isinstance(answer, Exception) else answer for answer in answers]

    def put(self, files: Mapping[str, bytes]) -> None:
        with self._naming_the_store("write to"):
            self._files.pipe({f"{self._root}/{key}": data for key, data in files.items()})

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._naming_the_store("write to"):
            try:
                self._files.pipe_file(f"{self._root}/{key}", data, mode="create")
            except OSError as error:
                response = getattr(error.__cause__, "response", None) or {}
                if response.get("Error", {}).get("Code") in _LOST_THE_RACE:
                    return False
                if response.get("ResponseMetadata", {}).get("HTTPStatusCode") == _NOT_IMPLEMENTED:
                    raise no_conditional_writes(self) from error
                raise
        return True

    def delete(self, keys: Iterable[str]) -> None:
        with self._naming_the_store("write to"):
            for key in keys:
                self._files.rm_file(f"{self._root}/{key}")

    def find(self, folder: str = "") -> list[str]:
        start = f"{self._root}/"
        with self._naming_the_store("list"):
            paths = self._files.find(start + folder)
        # Some servers list a folder's marker, a key that ends in a slash.
        files = (path for path in paths if path.startswith(start) and not path.endswith("/"))
        return sorted(path.removeprefix(start) for path in files)

    def child(self, folder: str) -> "S3Prefix":
        return S3Prefix(f"{self}/{folder}", self._files)

    @contextmanager
    def _naming_the_store(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, BotoCoreError, ResponseParserError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise OSError(
                f"cannot {action} {self}: {reason}. Check the bucket, "
                "AWS_ENDPOINT_URL and the credentials"
            ) from error
