"""An object store: immutable objects, and small pointers that change only conditionally.

Every write is durable when it returns, and no reader sees part of an object. Methods take many keys at once,
so that each store can overlap its transfers. Outages raise `UnavailableError`, and a folder or prefix that
refuses access raises its subclass `ObjectsDeniedError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from kds_cdc.errors import ObjectsDeniedError


class Listed(NamedTuple):
    key: str
    size: int
    modified_at: datetime
    """UTC, without a zone."""


class Swap(NamedTuple):
    key: str
    data: bytes
    version: str | None
    """What `versions` gave for the key."""


def raise_denied(reasons: Mapping[str, str]) -> None:
    """End a `put` or `delete` that has tried every key. `reasons` says why each refused key was refused."""
    if reasons:
        raise ObjectsDeniedError(reasons[min(reasons)], list(reasons))


class ObjectStore(ABC):
    is_remote: bool
    """Whether readers elsewhere may still be fetching an object that we have replaced."""

    @abstractmethod
    def url(self, key: str = "") -> str:
        """The full path or `s3://` URL of a key."""

    @abstractmethod
    def get(self, keys: Sequence[str]) -> list[bytes]:
        """The objects, in order. Raises `MissingObjectError` for the first that does not exist."""

    @abstractmethod
    def put(self, objects: Mapping[str, bytes]) -> None:
        """Create objects. Repeating a write is harmless; other bytes for a taken key raise `ConflictError`."""

    @abstractmethod
    def versions(self, keys: Sequence[str]) -> list[str | None]:
        """An opaque version of each pointer, or None where there is none."""

    @abstractmethod
    def swap(self, swaps: Sequence[Swap]) -> None:
        """Write each pointer if it still has the given version, else raise `ConflictError`."""

    @abstractmethod
    def walk(self, prefixes: Sequence[str]) -> Iterator[Listed]:
        """Every object under the prefixes, each of which is empty or ends in a slash."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects, whether or not they exist."""
