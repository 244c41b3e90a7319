"""Where a store's bytes live: a folder, a packed file or an S3 prefix."""

import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from mtml.exceptions import InputError
from mtml_storage.store.access import protect, remember_input
from mtml_storage.store.addresses import s3_address
from mtml_storage.store.arrays import METADATA
from mtml_storage.store.base import Location, WritableLocation
from mtml_storage.store.downloads import downloaded_from, local_path
from mtml_storage.store.drafts import drafted, sync_folder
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
    if address := s3_address(target):
        from mtml_storage.store import s3

        return PackedFile(local_path(address)) if s3.is_file(address) else s3.S3Prefix(address)
    path = Path(target).expanduser()
    return PackedFile(path) if path.is_file() else Folder(path)


def writable(location: Location) -> WritableLocation:
    """The same location, unless it cannot change."""
    if not isinstance(location, WritableLocation):
        raise _read_only(location)
    return location


class Folder(WritableLocation):
    """A store on disk. New files and folders in it take the modes of those at its root."""

    def __init__(self, path: Path, root: Path | None = None) -> None:
        self.path = path
        self._root = root or path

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
                with drafted(self.path / key, force=True, like=self._template()) as draft:
                    _write(draft, data)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        path = self.path / key
        with self._changing([key]):
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            try:
                _write(path, data)
                protect(path, like=self._template())
            except BaseException:
                path.unlink(missing_ok=True)
                raise
        return True

    def publish(self, drafts: Mapping[str, str]) -> None:
        with self._changing(drafts.values()):
            for draft, key in drafts.items():
                # A writer that was killed or paused may have left empty folders in the way.
                for folder, _, _ in os.walk(self.path / key, topdown=False):
                    Path(folder).rmdir()
                (self.path / draft).replace(self.path / key)
                self._prune(draft)

    def delete_through(self, draft: str, keys: Collection[str], check: Callable[[], None]) -> None:
        """Rename each file to the draft, which fails once the draft's folder is gone."""
        with self._changing([draft]):
            (self.path / draft).touch()
            check()
            for key in keys:
                if (self.path / key).is_file():
                    (self.path / key).replace(self.path / draft)
                self._prune(key)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                (self.path / key).unlink()
            with suppress(OSError):
                (self.path / key).rmdir()
            self._prune(key)

    def empty_folders(self, folder: str) -> list[str]:
        return [
            Path(parent).relative_to(self.path).as_posix()
            for parent, folders, files in os.walk(self.path / folder)
            if not (folders or files)
        ]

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
        return Folder(self.path / folder, self._root)

    def prepare(self) -> None:
        """Create the folder, and close it to those who cannot read what the store is made from."""
        with self._changing([METADATA]):
            for path in filter(Path.exists, (self.path, self.path / METADATA)):
                protect(path, like=path)

    def remember_as_input(self) -> None:
        remember_input(self.path)
        remember_input(self.path / METADATA)

    def _template(self) -> Path:
        """What a new file takes its mode from."""
        header = self._root / METADATA
        return header if header.exists() else self._root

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
                new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
                changed |= {path.parent, *(folder.parent for folder in new_folders)}
                path.parent.mkdir(parents=True, exist_ok=True)
                for folder in new_folders:
                    if self._root in folder.parents:
                        protect(folder, like=self._root)
            yield
        except BaseException as error:
            for key in keys:
                self._prune(key)
            if isinstance(error, OSError):
                raise OSError(f"cannot write to {self}: {error.strerror or error}") from error
            raise
        for folder in changed:
            sync_folder(folder)


def _write(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:  # Never create it: that would not give it its mode.
        file.write(data)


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
                f"{self} is a file, but neither an mtml store nor a whole packed one"
            ) from error

    def __str__(self) -> str:
        return downloaded_from(self.path) or str(self.path)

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

    def remember_as_input(self) -> None:
        remember_input(self.path)

    def put(self, files: Mapping[str, bytes]) -> None:
        raise _read_only(self)

    def delete(self, keys: Iterable[str]) -> None:
        raise _read_only(self)


def _read_only(location: Location) -> InputError:
    return InputError(f"{location} is packed and cannot change; unzip it into a folder first")
