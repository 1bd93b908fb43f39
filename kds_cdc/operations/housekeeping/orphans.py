"""Deletes what crashed and stalled workers have left in the lake.

A batch is recorded before it writes. So everything here lists first and asks the state store afterwards.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename, dirname

from kds_cdc.backends.objects import Listed
from kds_cdc.backends.state.batches import EXPIRED
from kds_cdc.backends.state.leases import PROMOTION
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ObjectsDeniedError
from kds_cdc.operations.common.turns import holding
from kds_cdc.operations.housekeeping.chore import Chore
from kds_cdc.support import pointers
from kds_cdc.support.batching import within

_TENANTS_AT_ONCE = 50


def delete(chore: Chore) -> None:
    state = chore.backends.state
    # To an empty state store, or the wrong one, every object would look like an orphan.
    if not state.promotion_log.ledgers():
        return
    tenants = state.tenants.all()
    for group in within(list(tenants.values()), _TENANTS_AT_ONCE, lambda _: 1):
        _of_tenants(chore, group)
    _empty_days(chore)
    _raw(chore, tenants)
    _bookkeeping(chore)


def _of_tenants(chore: Chore, tenants: Sequence[Tenant]) -> None:
    try:
        _load_files(chore, tenants)
        _exports(chore, tenants)
    except ObjectsDeniedError:
        chore.counts["tenants_whose_folders_are_denied"] += len(tenants) == 1
        for tenant in tenants if len(tenants) > 1 else ():
            _of_tenants(chore, [tenant])


def _load_files(chore: Chore, tenants: Sequence[Tenant]) -> None:
    listed = _idle(chore, [lake.load_prefix(tenant) for tenant in tenants])
    kept = chore.backends.state.batches.kept(Layer.NORMALIZED_LOAD, [tenant.tenant_id for tenant in tenants])
    _give_up(chore, "load_files", set(listed).difference(key for batch in kept for key in batch.objects))


def _exports(chore: Chore, tenants: Sequence[Tenant]) -> None:
    """Only a day with several folders can have one that its pointer does not name."""
    store, by_id = chore.backends.lake, {tenant.tenant_id: tenant for tenant in tenants}
    listed = list(store.walk([f"{lake.EXPORT_PREFIX}{tenant.path}/" for tenant in tenants]))
    idle, days = set(_not_in_flight(chore, listed)), defaultdict(list)
    for found in listed:
        days[dirname(dirname(found.key))].append(found.key)
    orphans = set(filter(lake.is_draft, idle))
    for keys in (keys for keys in days.values() if len(set(map(dirname, keys))) > 1):
        tenant_id, table, day = (lake.partition(keys[0], name) for name in ("tenant_id", "entity", "dt"))
        files = pointers.of_day(store, by_id[tenant_id], table, day)
        # Without a sound pointer, nothing says which folder is the day's.
        if files and all(file.endswith(".parquet") for file in files):
            named = {file.rpartition("/batch_id=")[2] for file in files}  # the lake may have had another URL
            orphans.update(key for key in keys if key in idle and key.rpartition("/batch_id=")[2] not in named)
    _give_up(chore, "export_files", orphans, _readers_grace(chore))
    if not store.is_remote:
        beside_pointers = _idle(
            chore,
            [lake.pointer_prefix(tenant, table) for tenant in tenants for table in chore.backends.catalog.curated],
        )
        _give_up(chore, "drafts", filter(lake.is_draft, beside_pointers))


def _empty_days(chore: Chore) -> None:
    """Each batch that empties a day writes one file without rows, which any number of tenants' pointers can name."""
    store = chore.backends.lake
    if not (listed := _idle(chore, [pointers.EMPTY_DAYS])):
        return
    # The key of an export file is longer than that of its pointer, so longer pointers need not be read.
    short = [
        found.key
        for found in store.walk([lake.POINTER_PREFIX])
        if basename(found.key) == lake.POINTER_NAME and found.size <= len(store.url(found.key).encode())
    ]
    named = {basename(file) for files in pointers.read(store, short) for file in files}
    _give_up(chore, "empty_day_files", (key for key in listed if basename(key) not in named), _readers_grace(chore))


def _readers_grace(chore: Chore) -> float:
    return chore.backends.settings.export_grace_seconds if chore.backends.lake.is_remote else 0


def _raw(chore: Chore, tenants: dict[str, Tenant]) -> None:
    """RAW is append-only and vast. Only the folders of failed batches are looked at, and each of them once."""
    state = chore.backends.state
    failed = state.history.failed_promotions(chore.settled_by)
    folders = [dirname(dirname(lake.raw_key(tenants[one.link[1]], "", one.id))) + "/" for one in failed]
    folders += {f"{lake.UNDELIVERED_PREFIX}batch_id={one.id}/" for one in failed}
    _give_up(chore, "raw_files_of_failed_batches", (found.key for found in chore.backends.lake.walk(folders)))
    if not chore.dry_run:
        state.batches.change(failed, retired=EXPIRED)


def _bookkeeping(chore: Chore) -> None:
    state = chore.backends.state
    listed = _idle(chore, [lake.LEDGER_PREFIX, lake.ARCHIVE_PREFIX, "manifests/"])
    with holding(chore.backends, PROMOTION):  # a pass that promotes nothing writes a ledger, and has no batch
        known = {lake.ledger_key(ledger.batch_id) for ledger in state.promotion_log.ledgers()}
    _give_up(chore, "bookkeeping_files", set(listed).difference(known, state.history.archive_keys()))


def _idle(chore: Chore, prefixes: Sequence[str]) -> list[str]:
    return list(_not_in_flight(chore, list(chore.backends.lake.walk(prefixes))))


def _not_in_flight(chore: Chore, listed: Sequence[Listed]) -> Iterator[str]:
    """A key that names no batch could be any running one's, if it is new enough."""
    running = chore.backends.state.batches.running()
    since = min(running.values(), default=None)
    for found in filter(chore.is_settled, listed):
        batch_id = lake.partition(found.key, "batch_id")
        if batch_id not in running and (batch_id or not since or found.modified_at < since.replace(microsecond=0)):
            yield found.key


def _give_up(chore: Chore, name: str, keys: Iterable[str], after_seconds: float = 0) -> None:
    state, orphans = chore.backends.state, set(keys)
    if orphans:
        orphans -= state.garbage.listed(orphans)
        chore.counts[name] += len(orphans)
        if not chore.dry_run:
            with state.transaction():
                chore.lease.check()
                state.garbage.add(orphans, after_seconds)
