"""Reading the export's pointers. Each lists the files of one tenant's table and day, one URL a line."""

import re
from collections.abc import Sequence

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.catalog import lake
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import MissingObjectError

_ROOT = re.compile(rf"^.*/(?={lake.EXPORT_PREFIX}company_id=|{lake.EMPTY_DAYS_PREFIX})")


def encode(store: ObjectStore, files: Sequence[str]) -> bytes:
    return "".join(f"{store.url(file)}\n" for file in files).encode()


def read(store: ObjectStore, pointers: Sequence[str]) -> list[list[str]]:
    """The keys that each pointer names. They are this store's, also if the lake was elsewhere when it was written."""
    return [keys_in(data) for data in store.get(pointers)]


def keys_in(pointer: bytes) -> list[str]:
    """A line that is no export file's URL is given as it stands."""
    return [_ROOT.sub("", url) for url in pointer.decode(errors="replace").splitlines()]


def of_day(store: ObjectStore, tenant: Tenant, table: str, day: str) -> list[str]:
    """The keys that a day's pointer names, or none if it has no pointer."""
    try:
        return read(store, [lake.pointer_key(tenant, table, day)])[0]
    except MissingObjectError:
        return []
