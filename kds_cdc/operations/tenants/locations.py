"""Deletes one tenant's data from a location, which is a company's folders and a database. It is safe to repeat."""

from itertools import batched

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.support import iceberg, migration, warehouse_tables
from kds_cdc.support.warehouse_tables import BOOKKEEPING, FENCES
from kds_cdc.support.withdrawal import withdraw

_DELETED_AT_ONCE = 10_000


def empty_database(backends: Backends, lease: Lease, location: Tenant, *, with_fence: bool) -> None:
    if not backends.warehouse.exists(location.database):
        return
    tables = [*warehouse_tables.data_tables(backends.catalog), *(table.name for table in BOOKKEEPING)]
    with (
        migration.prepared(backends, location.database) as (session, _),
        warehouse_tables.fenced(session, lease, lease.names),
    ):
        for table in (*tables, FENCES.name) if with_fence else tables:
            session.execute(f"DELETE FROM {table} WHERE tenant_id = {session.literal(location.tenant_id)}")


def empty_folders(backends: Backends, lease: Lease, location: Tenant, *, at_once: bool = False) -> None:
    """A versioned bucket loses its old versions too, since a later erasure would not look for them here."""
    withdraw(backends, lease, [location], backends.catalog.curated, at_once=at_once)
    has_readers = iceberg.is_on(backends) and not at_once
    for prefix in (one for one in prefixes(location) if not (has_readers and one.startswith(lake.EXPORT_PREFIX))):
        for some in batched(backends.lake.walk([prefix]), _DELETED_AT_ONCE, strict=False):
            lease.check()
            backends.lake.delete([found.key for found in some])
    backends.lake.delete_old_versions(prefixes(location))


def delete_undelivered(backends: Backends, tenant: Tenant) -> None:
    """Delete the tenant's RAW files that were put aside because its folder refused them."""
    listed = [found.key for found in backends.lake.walk([lake.UNDELIVERED_PREFIX])]
    backends.lake.delete([key for key in listed if lake.undelivered_key(lake.delivered_key(tenant, key)) == key])
    backends.lake.delete_old_versions([lake.UNDELIVERED_PREFIX])


def prefixes(tenant: Tenant) -> list[str]:
    """The prefixes of all the tenant's objects that hold rows."""
    return [lake.raw_prefix(tenant), lake.load_prefix(tenant), f"{lake.EXPORT_PREFIX}{tenant.path}/"]
