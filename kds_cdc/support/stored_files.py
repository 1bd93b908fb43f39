"""The files that batches of tenant RAW or load files name, and whether they are still there.

An old day of tenant RAW is one batch, whose only object lists the day's files.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import zstandard

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.catalog.batches import Batch
from kds_cdc.catalog.lake import FILE_LIST_SUFFIX
from kds_cdc.errors import MissingObjectError, ObjectsDeniedError

_TENANTS_FOLDER = re.compile(r"(?:[^/]+/){3}")
_LISTED_FOLDER = re.compile(r"(?:[^/]+/){3}(?:source_type=[^/]+/\d{4}/\d\d/\d\d/)?")
_FILES_AT_ONCE = 20_000
_FILES_PER_LIST = 500


def encode_list(batches: Iterable[Batch]) -> bytes:
    """The keys lack the tenant's folder, which a move changes."""
    files = (item for batch in batches for item in batch.objects.items())
    return msgspec.json.encode({key.removeprefix(_start(_TENANTS_FOLDER, key)): size for key, size in files})


def of(store: ObjectStore, batches: Iterable[Batch]) -> dict[str, int]:
    """The size of each file when it was written, by key."""
    files = {key: size for batch in batches for key, size in batch.objects.items()}
    lists = [key for key in files if key.endswith(FILE_LIST_SUFFIX)]
    for key, data in zip(lists, store.get(lists) if lists else (), strict=True):
        try:
            listed = msgspec.json.decode(data, type=dict[str, int])
        except msgspec.DecodeError:
            raise MissingObjectError(f"{store.url(key)} is damaged") from None
        del files[key]
        files |= {_start(_TENANTS_FOLDER, key) + name: size for name, size in listed.items()}
    return files


def lacking(store: ObjectStore, batches: Sequence[Batch]) -> Iterator[tuple[str, str]]:
    """The tenant and key of each file that is missing, cut short or out of reach. Only their folders are listed."""
    some: list[Batch] = []
    count = 0
    for batch in sorted(batches, key=lambda batch: (str(batch.tenant_id), batch.id)):
        some.append(batch)
        count += sum(_FILES_PER_LIST if key.endswith(FILE_LIST_SUFFIX) else 1 for key in batch.objects)
        if count >= _FILES_AT_ONCE:
            yield from _lacking(store, some)
            some, count = [], 0
    yield from _lacking(store, some)


def _lacking(store: ObjectStore, batches: Sequence[Batch]) -> list[tuple[str, str]]:
    try:
        files = {key: (str(one.tenant_id), size) for one in batches for key, size in of(store, [one]).items()}
        listed = {found.key: found.size for found in store.walk(sorted({_start(_LISTED_FOLDER, key) for key in files}))}
        return [
            (tenant_id, key)
            for key, (tenant_id, size) in files.items()
            if listed.get(key) != size and not (key in listed and _is_reduced_raw(store, key))
        ]
    except MissingObjectError, ObjectsDeniedError:
        if len(batches) == 1:
            return [(str(batches[0].tenant_id), key) for key in batches[0].objects]
        return _lacking(store, batches[: len(batches) // 2]) + _lacking(store, batches[len(batches) // 2 :])


def _is_reduced_raw(store: ObjectStore, key: str) -> bool:
    """Erasure and retention change a RAW file's size. Its checksum tells that from damage."""
    try:
        return bool(zstandard.decompress(store.get([key])[0]))
    except zstandard.ZstdError:
        return False


def _start(pattern: re.Pattern[str], key: str) -> str:
    match = pattern.match(key)
    return match[0] if match else ""
