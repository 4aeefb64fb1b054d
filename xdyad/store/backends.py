"""Where an archive lies: whole-file writes and a writers' lock, on a disk or behind a URL."""

import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from filelock import FileLock
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from xdyad._files import PathLike
from xdyad.errors import MissingDependencyError, StoreError
from xdyad.store.archive_format import FLAG

# Zarr warns about strangers among a group's members, but not inside an array's folder.
LOCK = f"{FLAG}/.lock"
SCRATCH = f"{FLAG}/.scratch"

LEASE_SECONDS = 120.0
FILES_PER_RENEWAL = 16

Changes = Mapping[str, bytes | None]
"""New contents by key; None deletes."""


class Place(ABC):
    """The files of one archive."""

    def __init__(self, name: str, files: fsspec.AbstractFileSystem, root: str) -> None:
        self.name = name
        self._files = files
        self._root = root.rstrip("/")

    def read(self, key: str) -> bytes | None:
        try:
            return self._files.cat_file(f"{self._root}/{key}")
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_vacant(self) -> bool:
        """Whether nothing lies here but what a writer of this archive left."""
        self._files.invalidate_cache(self._root)
        if not self._files.exists(self._root):
            return True
        names = {Path(path).name for path in self._files.ls(self._root, detail=False)}
        return FLAG in names or all(name[0] == "." or name == "lost+found" for name in names)

    @abstractmethod
    def found(self, contents: Mapping[str, bytes]) -> None:
        """Make the archive appear in one step, where that can be done."""

    @abstractmethod
    def store(self, read_only: bool) -> Store:
        """The same files, for Zarr."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[object]:
        """Wait until no other writer is at work. A killed holder does not block for ever."""

    @abstractmethod
    def write(self, changes: Changes) -> None:
        """Replace each file whole. The lock must be held."""


class Folder(Place):
    """An archive on a mounted file system."""

    def found(self, contents: Mapping[str, bytes]) -> None:
        root = Path(self._root)
        if root.exists():
            return
        draft = root.with_name(f".{root.name}.{uuid.uuid4().hex}")
        try:
            for key, content in contents.items():
                _write_through(draft / key, content)
            draft.rename(root)
        except OSError:
            if not root.exists():  # otherwise another writer was first
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def store(self, read_only: bool) -> Store:
        return LocalStore(self._root, read_only=read_only)

    def locked(self) -> AbstractContextManager[object]:
        return FileLock(Path(self._root, LOCK))

    def write(self, changes: Changes) -> None:
        scratch = Path(self._root, SCRATCH)
        try:
            for key, content in changes.items():
                target = Path(self._root, key)
                if content is None:
                    target.unlink(missing_ok=True)
                else:
                    _write_through(scratch, content)
                    target.parent.mkdir(exist_ok=True)
                    scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)


class Bucket(Place):
    """An archive behind an fsspec URL. Its lock is a file that the holder keeps changing."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__(url, *fsspec.url_to_fs(url, **options))
        self._options = options
        self._lock = f"{self._root}/{LOCK}"
        self._token = b""

    def found(self, contents: Mapping[str, bytes]) -> None:
        """Object stores cannot rename a folder, so the archive is built in place."""

    def store(self, read_only: bool) -> Store:
        return FsspecStore.from_url(self.name, self._options, read_only=read_only)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            if self.read(LOCK) == self._token:
                self._files.rm_file(self._lock)

    def write(self, changes: Changes) -> None:
        paths = [(f"{self._root}/{key}", content) for key, content in changes.items()]
        for first in range(0, len(paths), FILES_PER_RENEWAL):
            self._renew()
            batch = dict(paths[first : first + FILES_PER_RENEWAL])
            for path, content in batch.items():
                if content is None:
                    with suppress(FileNotFoundError):
                        self._files.rm_file(path)
            self._files.pipe({path: data for path, data in batch.items() if data is not None})

    def _acquire(self) -> None:
        # Only this process's clock is read, so the writers' clocks need not agree.
        seen, since = None, time.monotonic()
        while True:
            with suppress(FileExistsError):
                return self._stamp("create")
            holder = self.read(LOCK)
            if holder != seen:
                seen, since = holder, time.monotonic()
            elif time.monotonic() - since > LEASE_SECONDS:
                with suppress(FileNotFoundError):
                    self._files.rm_file(self._lock)
            time.sleep(0.2)

    def _renew(self) -> None:
        if self.read(LOCK) != self._token:
            raise StoreError(
                f"Another writer took over {self.name} while this one was stalled. "
                "The runs stored so far are whole; repeat the call to add the rest."
            )
        self._stamp("overwrite")

    def _stamp(self, mode: str) -> None:
        self._token = uuid.uuid4().hex.encode()
        self._files.pipe_file(self._lock, self._token, mode=mode)


def locate(store: PathLike, storage_options: dict[str, Any] | None) -> Place:
    """The place that a path or an fsspec URL names."""
    name, options = os.fspath(store), storage_options or {}
    try:
        files, root = fsspec.url_to_fs(name, **options)
    except ImportError as error:
        raise MissingDependencyError(f"{name}: {error}") from error
    except ValueError as error:
        raise StoreError(f"{name} is neither a path nor an fsspec URL: {error}") from error
    if isinstance(files, LocalFileSystem):
        return Folder(name, files, str(Path(root).resolve()))
    return Bucket(name, options)


def _write_through(path: Path, content: bytes) -> None:
    """Write to the disk itself, so that a later rename never exposes an empty file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
