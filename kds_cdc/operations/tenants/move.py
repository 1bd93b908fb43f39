"""Corrects a tenant's company or database, taking its data along and leaving none behind.

Every location (a company and a database) that a move may write to is recorded before it starts, and stays recorded
until all but the tenant's own are empty. So after a crash, the same move or any other finishes the job.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, Observer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.tenants import TemplateDatabases, Tenant
from kds_cdc.errors import InputError
from kds_cdc.layers.tenant_raw import adoption, promotion
from kds_cdc.operations.common import decisions
from kds_cdc.operations.common.leases import MAINTENANCE, holding
from kds_cdc.operations.tenants import locations
from kds_cdc.scheduling import replay
from kds_cdc.scheduling.runner import STAGES
from kds_cdc.scheduling.sweep import advance
from kds_cdc.support import batching, migration, stored_files, warehouse_tables

_COPY_BYTES = 64 << 20


@dataclass(frozen=True)
class Plan:
    old: Tenant
    new: Tenant
    leaves: list[Tenant]
    """The locations to empty. There are none if the tenant is where it should be."""
    raw_objects: int
    raw_bytes: int


def target(backends: Backends, tenant_id: str, company_id: str | None, database: str | None) -> Tenant:
    """The tenant after the move. A database that the template named follows the company, and any other stays."""
    state, template = backends.state, backends.settings.database_template
    old = state.tenants.all()[state.tenants.known([tenant_id])[0]]
    if database is None and not ("{company_id}" in template and old.is_named_by(template)):
        database = old.database
    new = Tenant.checked(old.tenant_id, old.company_id if company_id is None else company_id, database, template)
    if not database:
        TemplateDatabases(template, state.tenants.with_destinations()).claim(new)
    return new


def plan(backends: Backends, new: Tenant) -> Plan:
    old = backends.state.tenants.all()[new.tenant_id]
    recorded = (one for one in backends.state.tenants.unfinished_moves() if one.tenant_id == new.tenant_id)
    leaves = [location for location in dict.fromkeys([old, *recorded]) if location != new]
    kept = backends.state.batches.kept(Layer.TENANT_RAW, [new.tenant_id]) if leaves else []
    if leaves:
        _require_delivered(backends, old)
    if any(stored_files.lacking(backends.lake, kept)):
        raise InputError(f"Tenant RAW files of {old.tenant_id} are missing. Use `kds-cdc replay --from landing` first.")
    for location in leaves:
        _require_distinct_folders(backends, location, new)
    sizes = [found.size for found in backends.lake.walk([lake.raw_prefix(old)] if leaves else [])]
    return Plan(old, new, leaves, len(sizes), sum(sizes))


def move(backends: Backends, new: Tenant, observer: Observer) -> Failures:
    adoption.ensure(backends, observer)
    state = backends.state
    with holding(backends, MAINTENANCE):
        planned = plan(backends, new)
        if not planned.leaves:
            return {}
        old = planned.old
        with migration.prepared(backends, new.database):
            pass  # a database that cannot be made must stop the move before anything changes
        state.tenants.start_move(planned.leaves, new)
        if old != new:
            change = f"{old.tenant_id} from {old.company_id} in {old.database} to {new.company_id} in {new.database}"
            decisions.record(backends, Decision(action="move", subjects=1, reason=change))
        _copy_raw(backends, old, new)  # most of it, while the pipeline still runs
        promotion.promote(backends, observer)

        with holding(backends, new.tenant_id) as lease:
            batching.abandon(backends, lease, STAGES, lease.names)
            if old != new:
                with (
                    migration.prepared(backends, new.database) as (session, _),
                    warehouse_tables.fenced(session, lease, lease.names),
                ):
                    pass  # without a fence there, a sweep would take the new database for one that was lost
                with holding(backends, PROMOTION) as promoting:
                    batching.abandon(backends, promoting, [Layer.TENANT_RAW], None)
                    _require_delivered(backends, old)
                    _copy_raw(backends, old, new)
                    _switch(backends, old, new, [lease, promoting])
            replay.requeue_all(backends, lease, Layer.TENANT_RAW)
            for location in planned.leaves:
                _empty(backends, lease, location, new)
            with state.transaction():
                lease.check()
                state.tenants.finish_move(new.tenant_id)
            return advance(backends, lease, observer, TENANT_LAYERS)


def _moved(key: str, old: Tenant, new: Tenant) -> str:
    return lake.raw_prefix(new) + key.removeprefix(lake.raw_prefix(old))


def _require_delivered(backends: Backends, tenant: Tenant) -> None:
    raw = (backends.state.batches.kept(Layer.TENANT_RAW, [tenant.tenant_id], how) for how in (None, REPLACED))
    if any(key.startswith(lake.UNDELIVERED_PREFIX) for batch in chain(*raw) for key in batch.objects):
        raise InputError(
            f"The RAW folder of {tenant.tenant_id} has refused files. Fix its permissions, and use `kds-cdc run` first."
        )


def _require_distinct_folders(backends: Backends, old: Tenant, new: Tenant) -> None:
    """Where the file system ignores letter case, emptying `acme` would empty `Acme`."""
    folders = [Path(backends.lake.url(lake.raw_prefix(location))) for location in (old, new)]
    if old.path != new.path and all(folder.is_dir() for folder in folders) and folders[0].samefile(folders[1]):
        raise InputError(f"{old.company_id} and {new.company_id} are one folder here. Move by way of a third name.")


def _copy_raw(backends: Backends, old: Tenant, new: Tenant) -> None:
    """Copy the RAW files that the new folder lacks: also those that a replay has replaced, but no unfinished one."""
    if old.path == new.path:
        return
    store = backends.lake
    present = {found.key for found in store.walk([lake.raw_prefix(new)])}
    listed = [found for found in store.walk([lake.raw_prefix(old)]) if _moved(found.key, old, new) not in present]
    unfinished = backends.state.history.unfinished_promotions(old.tenant_id)
    wanted = [
        one for one in listed if not lake.is_draft(one.key) and lake.partition(one.key, "batch_id") not in unfinished
    ]
    for group in batching.within(wanted, _COPY_BYTES, lambda found: found.size):
        keys = [found.key for found in group]
        store.put({_moved(key, old, new): data for key, data in zip(keys, store.get(keys), strict=True)})


def _switch(backends: Backends, old: Tenant, new: Tenant, leases: Iterable[Lease]) -> None:
    """Change the mapping. From this commit on, ordinary sweeps rebuild the tenant in its new location from its RAW."""
    state, own = backends.state, [new.tenant_id]
    with state.transaction():
        for lease in leases:
            lease.check()
        state.tenants.remap(new)
        raw = state.batches.kept(Layer.TENANT_RAW, own)
        replaced = state.batches.kept(Layer.TENANT_RAW, own, REPLACED)
        state.batches.rename_objects(raw + replaced, lambda key: _moved(key, old, new))
        loads = [one for how in (None, EXPIRED) for one in state.batches.kept(Layer.NORMALIZED_LOAD, own, how)]
        state.garbage.add(key for batch in loads for key in batch.objects)
        state.batches.change(loads, retired=REPLACED)
        state.batches.change([one for layer in TENANT_LAYERS for one in state.batches.queued(layer, own)], queued=False)
        state.batches.change(raw, queued=True, rebuild=False)
        state.batches.change(raw[-1:], rebuild=True)


def _empty(backends: Backends, lease: Lease, location: Tenant, new: Tenant) -> None:
    """Call with all of the tenant's RAW queued, since its rows are deleted even from a database that it stays in."""
    locations.empty_database(backends, lease, location, with_fence=location.database != new.database)
    if location.path != new.path:
        locations.empty_folders(backends, lease, location)
    if location.database != new.database and backends.warehouse.exists(location.database):
        backends.warehouse.wipe_deleted(location.database, warehouse_tables.data_tables(backends.catalog))
