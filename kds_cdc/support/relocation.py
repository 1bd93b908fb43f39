"""After the lake has been copied or moved, its pointers hold the old place's URLs.

Our own code takes only the key from a URL. The pointers are written again for other readers, such as Athena.
"""

from collections.abc import Sequence
from posixpath import basename

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import ObjectStore, Swap
from kds_cdc.catalog import lake
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import MissingObjectError, ObjectsDeniedError
from kds_cdc.support import pointers

_NOTE = "lake_url"


def repoint(backends: Backends) -> None:
    """Rewrite the pointers if the lake's URL has changed. A leased or denied tenant is left for the next call."""
    state, store = backends.state, backends.lake
    if (last := state.notes.get(_NOTE)) == store.url():
        return
    # Release 0.1.0 left no note. Reading all of a bucket's pointers, in case it has been copied, could take hours.
    tenants = [] if last is None and store.is_remote else state.tenants.all().values()
    unfinished = [tenant for tenant in tenants if not _repointed(backends, tenant)]
    state.notes.put(_NOTE, "" if unfinished else store.url())


def _repointed(backends: Backends, tenant: Tenant) -> bool:
    store, prefixes = backends.lake, [lake.pointer_prefix(tenant, table) for table in backends.catalog.curated]
    try:
        keys = [found.key for found in store.walk(prefixes) if basename(found.key) == lake.POINTER_NAME]
        if not (stale := list(_corrections(store, keys))):
            return True
        with backends.state.leases.hold([tenant.tenant_id], backends.settings.lease_seconds, wait=False) as lease:
            if lease.names:
                versions = dict(zip(stale, store.versions(stale), strict=True))
                store.swap([Swap(key, data, versions[key]) for key, data in _corrections(store, stale).items()])
            return bool(lease.names)
    except MissingObjectError, ObjectsDeniedError:
        return False


def _corrections(store: ObjectStore, keys: Sequence[str]) -> dict[str, bytes]:
    """The new contents of each pointer that has an old URL. A damaged pointer is left for `verify` to find."""
    corrected = {}
    for key, data in zip(keys, store.get(keys), strict=True):
        files = pointers.keys_in(data)
        is_sound = all(file.startswith((lake.EXPORT_PREFIX, lake.EMPTY_DAYS_PREFIX)) for file in files)
        if is_sound and (wanted := pointers.encode(store, files)) != data:
            corrected[key] = wanted
    return corrected
