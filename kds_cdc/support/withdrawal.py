"""Taking tenants' tables out of the export."""

from collections.abc import Collection
from itertools import batched

from kds_cdc.backends import Backends
from kds_cdc.backends.iceberg import Scope
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.support import iceberg

_TENANTS_AT_ONCE = 20


def withdraw(
    backends: Backends, lease: Lease, tenants: Collection[Tenant], tables: Collection[str], *, at_once: bool = False
) -> None:
    """Delete these tenants' tables from the export. It is safe to repeat.

    Pointers and Iceberg entries go first, so that no reader follows one to a missing file. With Iceberg, the files stay
    for the readers' grace period. `at_once` deletes them now, and also any that a move has left under a former company.
    A table that the settings no longer have is dropped from the Iceberg catalog.
    """
    if not tables:
        return
    store, has_iceberg = backends.lake, iceberg.is_on(backends)
    grace = backends.settings.export_grace_seconds if has_iceberg and not at_once else 0
    groups = list(batched(tenants, _TENANTS_AT_ONCE, strict=False))

    def remove(prefixes: list[str], after_seconds: float) -> None:
        keys = [found.key for found in store.walk(prefixes)]
        lease.check()
        if after_seconds:
            backends.state.garbage.add(keys, after_seconds)
        else:
            store.delete(keys)

    def remove_pointers() -> None:
        for group in groups:
            remove([lake.pointer_prefix(one, table) for one in group for table in tables], 0)

    if has_iceberg:
        scopes = [Scope(tenant.tenant_id, company_id=tenant.company_id) for tenant in tenants]
        with iceberg.opened(backends) as registered:
            remove_pointers()
            for table in tables:
                if table in backends.catalog.curated:
                    registered.replace(table, scopes, (), lease)
                else:
                    registered.drop(table)
                    remove([lake.iceberg_prefix(table)], grace)
    else:
        iceberg.fall_behind(backends)
        remove_pointers()
    for group in groups:
        remove([prefix for one in group for table in tables for prefix in lake.file_prefixes(one, table)], grace)
    for tenant in tenants if at_once else ():
        store.delete(backends.state.garbage.containing(f"/tenant_id={tenant.tenant_id}/"))
