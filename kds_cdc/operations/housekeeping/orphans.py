"""Deletes what crashed and stalled workers have left in the lake.

It lists the folders of each tenant for which a batch has failed. It also lists a few other tenants, in rotation, for
objects that no record leads to. A batch is recorded before it writes, so every function here lists first and asks the
state store afterwards.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import batched
from posixpath import dirname

from kds_cdc.backends.objects import Listed
from kds_cdc.backends.state.batches import EXPIRED
from kds_cdc.backends.state.leases import PROMOTION
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Layer, now
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ObjectsDeniedError
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.support import iceberg, interruptions, pointers

OBJECTS_IN_TURN = 5_000
"""About how many objects one run lists for the tenants that have had no failure."""
_MIN_OBJECTS_PER_TENANT = 250
"""A tenant with fewer objects counts as this many, since listing it takes as many requests."""
_BOOKKEEPING_GRACES = 24
"""The shared folders are listed once in this many grace periods, which by default is daily."""
_FOLDERS_AT_ONCE = 500
_LAST_TENANT = "orphans/last-tenant"
_LAST_BOOKKEEPING = "orphans/last-bookkeeping"


def delete(context: TaskContext) -> None:
    state = context.backends.state
    # To an empty state store, or the wrong one, every object would look like an orphan.
    if not state.promotion_log.ledgers():
        return
    tenants = state.tenants.all()
    suspects = {one: moment for one, moment in interruptions.suspects(state).items() if moment <= context.settled_by}
    for tenant_id, failed_at in suspects.items():
        is_done = tenant_id not in tenants or _of_tenant(context, tenants[tenant_id]) is not None
        if is_done and not context.dry_run:
            interruptions.clear_suspect(state, tenant_id, failed_at)
    if not context.dry_run:  # a removed tenant has no next export
        interruptions.finish_exports(state, interruptions.unfinished_exports(state) - state.tenants.all().keys())
    _in_rotation(context, {one: tenant for one, tenant in tenants.items() if one not in suspects})
    _raw(context, tenants)
    _bookkeeping(context)


def _in_rotation(context: TaskContext, tenants: Mapping[str, Tenant]) -> None:
    notes, room = context.backends.state.notes, OBJECTS_IN_TURN
    last = notes.get(_LAST_TENANT, "")
    for tenant_id in sorted(tenants, key=lambda one: (one <= last, one)):
        if room <= 0:
            break
        room -= max(_of_tenant(context, tenants[tenant_id]) or 0, _MIN_OBJECTS_PER_TENANT)
        if not context.dry_run:
            notes.put(_LAST_TENANT, tenant_id)


def _of_tenant(context: TaskContext, tenant: Tenant) -> int | None:
    """Returns how many objects it listed, or None if the folders are denied."""
    try:
        return _load_files(context, tenant) + _exports(context, tenant)
    except ObjectsDeniedError:
        context.counts["tenants_whose_folders_are_denied"] += 1
        return None


def _load_files(context: TaskContext, tenant: Tenant) -> int:
    listed = list(context.backends.lake.walk([lake.load_prefix(tenant)]))
    idle = set(_not_in_flight(context, listed))
    kept = context.backends.state.batches.kept(Layer.NORMALIZED_LOAD, [tenant.tenant_id])
    context.schedule_deletion("load_files", idle.difference(key for batch in kept for key in batch.objects))
    return len(listed)


def _exports(context: TaskContext, tenant: Tenant) -> int:
    """Returns how many objects it listed. Only a day with several folders can have an orphaned one."""
    backends, store = context.backends, context.backends.lake
    listed = list(store.walk(lake.file_prefixes(tenant)))
    idle, days = set(_not_in_flight(context, listed)), defaultdict(list)
    scheduled = backends.state.garbage.listed(found.key for found in listed)
    for key in (found.key for found in listed if found.key not in scheduled):
        days[lake.partition(key, "entity"), lake.partition(key, "dt")].append(key)
    orphans: dict[str, str] = {}
    for (table, day), keys in days.items():
        files = pointers.of_day(store, tenant, table, day) if len(set(map(dirname, keys))) > 1 else []
        # Without a sound pointer, nothing says which folder is the day's.
        if files and all(file.endswith(".parquet") for file in files):
            # Compared by batch id and file name, since the lake may have had another URL.
            named = {file.rpartition("/batch_id=")[2] for file in files}
            strays = (key for key in keys if key in idle and key.rpartition("/batch_id=")[2] not in named)
            orphans |= dict.fromkeys(strays, lake.partition(files[0], "batch_id"))
    if orphans and iceberg.is_on(backends):  # until an export has finished, the snapshot may name the day's old files
        running = backends.state.batches.running()
        is_unfinished = tenant.tenant_id in interruptions.unfinished_exports(backends.state)
        orphans = {key: successor for key, successor in orphans.items() if not (is_unfinished or successor in running)}
    grace = backends.settings.export_grace_seconds if iceberg.readers_need_grace(backends) else 0
    context.schedule_deletion("export_files", [*orphans, *filter(lake.is_draft, idle)], grace)
    if not store.is_remote:
        beside_pointers = store.walk([lake.pointer_prefix(tenant, table) for table in backends.catalog.curated])
        context.schedule_deletion(
            "drafts", _not_in_flight(context, [one for one in beside_pointers if lake.is_draft(one.key)])
        )
    return len(listed)


def _raw(context: TaskContext, tenants: Mapping[str, Tenant]) -> None:
    """Tenant RAW is too large to list. Only the folders of failed batches are listed, each of them once."""
    state = context.backends.state
    for failed in batched(state.history.failed_promotions(context.settled_by), _FOLDERS_AT_ONCE, strict=False):
        mapped = (one for one in failed if one.link[1] in tenants)
        folders = [dirname(dirname(lake.raw_key(tenants[one.link[1]], "", one.id))) + "/" for one in mapped]
        folders += {f"{lake.UNDELIVERED_PREFIX}batch_id={one.id}/" for one in failed}
        context.schedule_deletion(
            "raw_files_of_failed_batches", (found.key for found in context.backends.lake.walk(folders))
        )
        if not context.dry_run:
            state.batches.change(failed, retired=EXPIRED)


def _bookkeeping(context: TaskContext) -> None:
    """Unrecorded ledgers, archives, index files and COPY manifests. No failed batch leads to these."""
    state, store = context.backends.state, context.backends.lake
    rest = timedelta(seconds=_BOOKKEEPING_GRACES * context.backends.settings.housekeeping_grace_seconds)
    if (last := state.notes.get(_LAST_BOOKKEEPING)) and abs(now() - datetime.fromisoformat(last)) < rest:
        return
    prefixes = [lake.LEDGER_PREFIX, lake.ARCHIVE_PREFIX, lake.INDEX_PREFIX, lake.MANIFEST_PREFIX]
    listed = set(_not_in_flight(context, list(store.walk(prefixes))))
    with holding(context.backends, PROMOTION):  # a pass that promotes nothing writes a ledger, and has no batch
        known = {lake.ledger_key(ledger.batch_id) for ledger in state.promotion_log.ledgers()} | state.index_files()
    context.schedule_deletion("bookkeeping_files", listed.difference(known, state.history.archive_keys()))
    if not context.dry_run:
        state.notes.put(_LAST_BOOKKEEPING, now().isoformat())


def _not_in_flight(context: TaskContext, listed: Sequence[Listed]) -> Iterator[str]:
    """The keys that no running batch may have written. A key without a batch id is judged by its time."""
    running = context.backends.state.batches.running()
    since = min(running.values(), default=None)
    for found in filter(context.is_settled, listed):
        batch_id = lake.partition(found.key, "batch_id")
        if batch_id not in running and (batch_id or not since or found.modified_at < since.replace(microsecond=0)):
            yield found.key
