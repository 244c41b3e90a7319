"""The seam between a store and the place that holds its bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from mtml.exceptions import InputError


class Location(ABC):
    """Bytes under keys such as `error/c/0/0`. A put is atomic and durable."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """The bytes under the key, or None."""

    @abstractmethod
    def put(self, files: Mapping[str, bytes]) -> None:
        """Write each file, in no promised order."""

    @abstractmethod
    def put_if_absent(self, key: str, data: bytes) -> bool:
        """Write the file unless it exists. Of several callers at once, one gets True."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove the files that exist."""

    @abstractmethod
    def find(self, folder: str = "") -> list[str]:
        """Every key at any depth below the folder. A listing that fails raises OSError."""

    @abstractmethod
    def child(self, folder: str) -> "Location":
        """The location of a store nested in this one."""

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.get(key) for key in keys]

    def move(self, moves: Mapping[str, str]) -> None:
        """Put each source that exists in the place of its key, in no promised order."""
        found = zip(moves, self.get_many(list(moves)), strict=True)
        self.put({moves[source]: data for source, data in found if data is not None})
        self.delete(moves)


def no_conditional_writes(location: Location) -> InputError:
    return InputError(
        f"the server of {location} does not honour conditional writes (If-None-Match), so two "
        "writers could mix their results; update it, or write to a folder"
    )
