"""Where a store's bytes live: a folder, a packed file or an S3 prefix."""

import os
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.base import Location
from mtml_storage.store.output import drafted, sync_folder
from mtml_storage.store.sizes import check_memory


@dataclass(frozen=True)
class Seen:
    """A place as it was at one moment. Writing to it fails if its store has changed since."""

    location: Location
    manifest: Mapping[str, str]

    def __str__(self) -> str:
        return str(self.location)


Target = str | os.PathLike[str] | Location | Seen


def locate(target: Target) -> Location:
    """The location that a path or an `s3://` address names."""
    if isinstance(target, Location):
        return target
    if isinstance(target, Seen):
        return target.location
    text = os.fspath(target)
    if text.startswith("s3://"):
        from mtml_storage.store.s3 import S3Prefix

        return S3Prefix(text)
    if "://" in text:
        raise InputError(f"{text}: a store is a local path or an s3:// address")
    path = Path(text).expanduser()
    if not path.is_file():
        return Folder(path)
    return PackedFile(path)


class Folder(Location):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def get(self, key: str) -> bytes | None:
        path = self.path / key
        with suppress(FileNotFoundError):
            if path.is_file():  # A link to a device or a pipe might never end.
                check_memory(path.stat().st_size, str(path))
                return path.read_bytes()
        return None

    def put(self, files: Mapping[str, bytes]) -> None:
        with self._changing(files):
            for key, data in files.items():
                with drafted(self.path / key, force=True) as draft:
                    _create(draft, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        with self._changing([key]):
            try:
                _create(self.path / key, data)
            except FileExistsError:
                return False
        return True

    def move(self, moves: Mapping[str, str]) -> None:
        with self._changing(moves.values()):
            for source, key in moves.items():
                with suppress(FileNotFoundError):
                    (self.path / source).replace(self.path / key)
                self._prune(source)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                (self.path / key).unlink()
            self._prune(key)

    def find(self, folder: str = "") -> list[str]:
        """A link to a folder is listed with a final slash, which no key of a store has."""

        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise OSError(f"cannot list {error.filename}: {error.strerror}") from error

        keys = []
        for parent, folders, files in os.walk(self.path / folder, onerror=fail):
            links = [f"{name}/" for name in folders if Path(parent, name).is_symlink()]
            start = "".join(f"{part}/" for part in Path(parent).relative_to(self.path).parts)
            keys += [start + name for name in files + links]
        return sorted(keys)

    def child(self, folder: str) -> "Folder":
        return Folder(self.path / folder)

    def _prune(self, key: str) -> None:
        """Remove the key's folders that are empty."""
        for folder in Path(key).parents:
            with suppress(OSError):
                (self.path / folder).rmdir()

    @contextmanager
    def _changing(self, keys: Collection[str]) -> Iterator[None]:
        """Make the keys' folders, and sync them afterwards."""
        changed = set[Path]()
        try:
            for path in (self.path / key for key in keys):
                new_folders = takewhile(lambda folder: not folder.exists(), path.parents)
                changed |= {path.parent, *(folder.parent for folder in new_folders)}
                path.parent.mkdir(parents=True, exist_ok=True)
            yield
        except BaseException as error:
            for key in keys:
                self._prune(key)
            if isinstance(error, OSError):
                raise OSError(f"cannot write to {self}: {error.strerror or error}") from error
            raise
        for folder in changed:
            sync_folder(folder)


def _create(path: Path, data: bytes) -> None:
    file = path.open("xb")
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


class PackedFile(Location):
    """A store in one zip file, as `mtml pack` writes it. Read only."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self.path = path
        self._prefix = prefix
        try:
            self._archive = zipfile.ZipFile(path)
        except PermissionError:
            raise
        except Exception as error:  # zipfile has no one error for bytes that make no sense.
            raise InputError(
                f"{path} is a file, but neither an mtml store nor a whole packed one"
            ) from error

    def __str__(self) -> str:
        return str(self.path)

    def get(self, key: str) -> bytes | None:
        try:
            entry = self._archive.getinfo(self._prefix + key)
        except KeyError:
            return None
        check_memory(entry.file_size, f"{key} in {self}")
        try:
            with self._archive.open(entry) as file:
                return file.read(entry.file_size)
        except Exception:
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
