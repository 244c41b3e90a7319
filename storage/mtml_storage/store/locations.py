"""Where a store's bytes live: a folder, a packed file or an S3 prefix."""

import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.base import Location

PARTIAL = ".partial"


Target = str | os.PathLike[str] | Location


def locate(target: Target) -> Location:
    """The location that a path or an `s3://` address names."""
    if isinstance(target, Location):
        return target
    text = os.fspath(target)
    if text.startswith("s3://"):
        from mtml_storage.store.s3 import S3Prefix

        return S3Prefix(text)
    if "://" in text:
        raise InputError(f"{text}: a store is a local path or an s3:// address")
    path = Path(text).expanduser()
    if not path.is_file():
        return Folder(path)
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is a file, but neither an mtml store nor a whole packed one")
    return PackedFile(path)


class Folder(Location):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def get(self, key: str) -> bytes | None:
        try:
            return (self.path / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    def put(self, files: Mapping[str, bytes]) -> None:
        changed_folders = set[Path]()
        with self._naming_the_store():
            for key, data in files.items():
                path = self.path / key
                new_folders = takewhile(lambda folder: not folder.exists(), path.parents)
                changed_folders |= {path.parent, *(folder.parent for folder in new_folders)}
                partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
                _create(partial, data)
                partial.replace(path)
            for folder in changed_folders:
                _sync_folder(folder)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._naming_the_store():
            try:
                _create(self.path / key, data)
            except FileExistsError:
                return False
        return True

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.path / key).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in Path(key).parents:
                    (self.path / folder).rmdir()

    def find(self, folder: str = "") -> list[str]:
        return sorted(
            Path(parent, name).relative_to(self.path).as_posix()
            for parent, _, names in os.walk(self.path / folder)
            for name in names
        )

    def child(self, folder: str) -> "Folder":
        return Folder(self.path / folder)

    @contextmanager
    def _naming_the_store(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(f"cannot write to {self}: {error.strerror or error}") from error


def _create(path: Path, data: bytes) -> None:
    """Make a new file and sync it: without the sync, a power cut can leave it empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("xb")
    try:
        with file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _sync_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class PackedFile(Location):
    """A store in one zip file, as `mtml pack` writes it. Read only."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path = path
        self._prefix = prefix
        try:
            self._archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is damaged: {error}") from error

    def __str__(self) -> str:
        return str(self.path)

    def get(self, key: str) -> bytes | None:
        try:
            return self._archive.read(self._prefix + key)
        except KeyError:
            return None
        except zipfile.BadZipFile:
            return b""  # Fails the manifest's check, which names the file.

    def find(self, folder: str = "") -> list[str]:
        start = self._prefix + (f"{folder}/" if folder else "")
        names = (name for name in self._archive.namelist() if not name.endswith("/"))
        return sorted(name.removeprefix(self._prefix) for name in names if name.startswith(start))

    def child(self, folder: str) -> "PackedFile":
        return PackedFile(self.path, f"{self._prefix}{folder}/")

    def put(self, files: Mapping[str, bytes]) -> None:
        raise self._read_only()

    def put_if_absent(self, key: str, data: bytes) -> bool:
        raise self._read_only()

    def delete(self, keys: Iterable[str]) -> None:
        raise self._read_only()

    def _read_only(self) -> InputError:
        return InputError(f"{self} is packed and cannot change; unzip it into a folder first")
