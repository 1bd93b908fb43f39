"""Objects as files in a folder."""

import ctypes
import errno
import os
import secrets
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path

from filelock import FileLock
from xxhash import xxh3_128_hexdigest

from kds_cdc.backends.objects import Listed, ObjectStore, Swap, raise_denied
from kds_cdc.errors import ConflictError, MissingObjectError, ObjectsDeniedError, UnavailableError

SYNC_ONE_BY_ONE = 16
"""Past this many files, one sync of the file system is cheaper than a sync of each."""
_DELETED_AT_ONCE, _DELETING_THREADS = 100, 4
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP)
"""Errors of one path and not of the disk: no permission, or something else where a folder or file should be."""


class LocalStore(ObjectStore):
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = str(root)

    def url(self, key: str = "") -> str:
        return f"{self.root}/{key}"

    def get(self, keys: Sequence[str]) -> list[bytes]:
        with self._reporting():
            try:
                return [_read(self.url(key)) for key in keys]
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
                raise MissingObjectError(f"{error.filename} is missing") from None

    def put(self, objects: Mapping[str, bytes]) -> None:
        denied: dict[str, str] = {}
        with self._reporting(), self._drafts(objects, denied) as drafts:
            for key, draft in drafts.items():
                try:
                    os.link(draft, self.url(key))
                except FileExistsError:
                    if _read(self.url(key)) != objects[key]:
                        raise ConflictError(f"{self.url(key)} already exists with other contents") from None
                except OSError as error:
                    denied[key] = self._denial(error)
        raise_denied(denied)

    def versions(self, keys: Sequence[str]) -> list[str | None]:
        with self._reporting():
            return [self._version(key) for key in keys]

    def swap(self, swaps: Sequence[Swap]) -> None:
        contents = {swap.key: swap.data for swap in swaps}
        denied: dict[str, str] = {}
        with self._reporting(), self._drafts(contents, denied) as drafts, FileLock(self.url(".pointers.lock")):
            raise_denied(denied)
            for key, _, version in swaps:
                if self._version(key) != version:
                    raise ConflictError(f"{self.url(key)} was changed by another worker")
                os.replace(drafts[key], self.url(key))

    def walk(self, prefixes: Sequence[str]) -> Iterator[Listed]:
        for prefix in prefixes:
            yield from self.walk_from(prefix, "")

    def walk_from(self, prefix: str, start: str) -> Iterator[Listed]:
        first, _, within_first = start.partition("/")
        with self._reporting(), suppress(FileNotFoundError):
            for entry in sorted(os.scandir(self.url(prefix)), key=lambda entry: entry.name):
                if entry.name < first:
                    continue
                if entry.is_dir():
                    yield from self.walk_from(f"{prefix}{entry.name}/", within_first if entry.name == first else "")
                elif not entry.name.endswith(".lock") and entry.name > start:
                    with suppress(FileNotFoundError):
                        stat = entry.stat()
                        modified_at = datetime.fromtimestamp(stat.st_mtime, UTC).replace(tzinfo=None)
                        yield Listed(prefix + entry.name, stat.st_size, modified_at)

    def delete(self, keys: Iterable[str]) -> None:
        """Freeing a file's blocks waits for the disk, so several threads share a long list."""
        shares = list(batched(keys, _DELETED_AT_ONCE, strict=False))
        with self._reporting(), ThreadPoolExecutor(_DELETING_THREADS) as pool:
            refused = list((pool.map if shares[1:] else map)(self._delete, shares))
        raise_denied({key: reason for some in refused for key, reason in some.items()})

    def _delete(self, keys: Iterable[str]) -> dict[str, str]:
        denied = {}
        for key in keys:
            try:
                with suppress(FileNotFoundError, NotADirectoryError):
                    os.unlink(self.url(key))
            except OSError as error:
                denied[key] = self._denial(error)
            with suppress(OSError):  # ends at the first folder that is not empty
                while key := os.path.dirname(key):
                    os.rmdir(self.url(key))
        return denied

    def _version(self, key: str) -> str | None:
        try:
            return xxh3_128_hexdigest(_read(self.url(key)))
        except FileNotFoundError:
            return None

    @contextmanager
    def _drafts(self, objects: Mapping[str, bytes], denied: dict[str, str]) -> Iterator[dict[str, str]]:
        """Put the bytes on disk under hidden names, for the caller to publish; then make the new names durable.

        A key whose folder refuses the draft goes into `denied` instead.
        """
        suffix = secrets.token_hex(4)
        drafts: dict[str, str] = {}
        try:
            for key, data in objects.items():
                folder, name = os.path.split(self.url(key))
                drafts[key] = f"{folder}/.{name}.{suffix}.draft"
                try:
                    _create(folder, drafts[key], data)
                except OSError as error:
                    denied[key] = self._denial(error)
                    del drafts[key]
            self._sync(list(drafts.values()))
            yield drafts
        finally:
            for draft in drafts.values():
                with suppress(OSError):
                    os.unlink(draft)
        self._sync([self.root] * len(drafts) if _syncs_at_once(len(drafts)) else self._folders(drafts))

    def _folders(self, keys: Iterable[str]) -> list[str]:
        """Every folder on the way to the keys, since any of them may be new."""
        return list({self.url(key[:end]) for key in keys for end, letter in enumerate(f"/{key}") if letter == "/"})

    def _sync(self, paths: Sequence[str]) -> None:
        at_once = _syncs_at_once(len(paths))
        for path in paths[:1] if at_once else paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                if not at_once:
                    os.fsync(descriptor)
                elif ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            finally:
                os.close(descriptor)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ObjectsDeniedError(self._denial(error)) from error

    def _denial(self, error: OSError) -> str:
        """Why one path was refused. Any other error is raised as an outage."""
        text = f"Cannot use {error.filename or self.root}: {error.strerror}"
        if error.errno not in _DENIED:
            raise UnavailableError(text) from error
        return text


def _syncs_at_once(count: int) -> bool:
    return sys.platform == "linux" and count > SYNC_ONE_BY_ONE


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _create(folder: str, path: str, data: bytes) -> None:
    os.makedirs(folder, exist_ok=True)
    with open(path, "xb") as file:
        file.write(data)
