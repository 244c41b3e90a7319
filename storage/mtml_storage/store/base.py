"""The seam between a store and the place that holds its bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence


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
        """Every key at any depth below the folder."""

    @abstractmethod
    def child(self, folder: str) -> "Location":
        """The location of a store nested in this one."""

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return [self.get(key) for key in keys]
