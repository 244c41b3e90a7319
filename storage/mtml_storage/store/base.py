"""The seam between a store and the place that holds its bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mtml.exceptions import InputError

#: How the content of a file on S3 begins between the two steps of its deletion.
TOMBSTONE = b"deleted by mtml "


class Location(ABC):
    """Bytes under keys such as `error/c/0/0`. A put is atomic and durable."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """The bytes under the key, or None."""

    @abstractmethod
    def put(self, files: Mapping[str, bytes]) -> None:
        """Write each file, in no promised order."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove the files that exist, and any empty folder that has such a name."""

    def empty_folders(self, folder: str) -> list[str]:
        """Those at or below the folder, which `find` does not show. Only a disk has any."""
        return []

    @abstractmethod
    def find(self, folder: str = "") -> list[str]:
        """Every key at any depth below the folder. A listing that fails raises OSError."""

    @abstractmethod
    def child(self, folder: str) -> "Location":
        """The location of a store nested in this one."""

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """The bytes under each key, fetched together where that is faster."""
        return [self.get(key) for key in keys]

    def put_in_order(self, steps: Sequence[Mapping[str, bytes]]) -> None:
        """Write the files of each step before any of the next."""
        for files in steps:
            self.put(files)

    def remember_as_input(self) -> None:  # noqa: B027 (a writer's view is no input)
        """Tell `access` who can read this store."""


class WritableLocation(Location):
    """A place with the operations that a lease and its fence are made of."""

    @abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool:
        """Write the file unless it exists. Of several callers at once, one gets True."""

    @abstractmethod
    def publish(self, drafts: Mapping[str, str]) -> None:
        """Make each draft the file under its key, in no promised order. The draft may remain.

        This is one operation of the disk or the server, so once another process has deleted a
        draft, it can no longer be published. A draft that is missing raises OSError.
        """

    @abstractmethod
    def delete_through(self, draft: str, keys: Collection[str], check: Callable[[], None]) -> None:
        """Create `draft`, call `check`, and delete the keys by means of that draft.

        Once another process has emptied the draft's folder, nothing that it writes is deleted.
        """

    def prepare(self) -> None:
        """Get ready for a writer."""


def no_conditional_writes(location: Location) -> InputError:
    return InputError(
        f"the server of {location} does not honour conditional writes (If-None-Match), so two "
        "writers could mix their results; update it, or write to a folder"
    )
