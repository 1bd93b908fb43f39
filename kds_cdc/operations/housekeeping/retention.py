"""`raw_days`: drops old messages that newer versions have superseded, from history, tenant RAW and landing.

They go in that order. Landing's messages say which tenants to visit, so after a crash they must still be there.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import batched, groupby

import polars as pl

from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.landing import hour_of
from kds_cdc.backends.state.leases import Lease
from kds_cdc.backends.state.rewrites import Rewrite
from kds_cdc.backends.warehouse import Table
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import AFTER_ANY_ID, Layer, Window, id_at, new_batch_id, now
from kds_cdc.catalog.column_types import BIGINT, IDENTIFIER
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import order
from kds_cdc.errors import DeniedError, MissingObjectError, StatementError
from kds_cdc.layers.landing_raw import listing
from kds_cdc.layers.landing_raw.listing import Hour
from kds_cdc.layers.tenant_raw import raw_format
from kds_cdc.layers.tenant_raw.going_back import RETAINED_FROM
from kds_cdc.operations.common import raw_zones
from kds_cdc.operations.common.leases import in_turn
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.housekeeping import superseded
from kds_cdc.operations.housekeeping.context import TaskContext, days_ago
from kds_cdc.scheduling.probe import NOBODY
from kds_cdc.scheduling.replay_sources import in_window
from kds_cdc.support import migration, stored_files, warehouse_tables

_TENANTS_AT_ONCE = 25
_DROPPED = Table(
    "dropped_versions",
    {"tenant_id": IDENTIFIER, "entity": IDENTIFIER, "row_key": IDENTIFIER, "version_id": BIGINT},
    distribution_key="row_key",
)


def drop_superseded(context: TaskContext) -> None:
    """Each hour of landing is visited once it is `raw_days` old.

    It is visited again if more of its messages are superseded, but at most once in each further `raw_days`. Otherwise
    every returning customer would cause an object to be rewritten.
    """
    backends, state, days = context.backends, context.backends.state, context.backends.settings.raw_days
    if days is None or state.declarations.backfill(1) or state.declarations.digest() != backends.catalog.digest:
        return
    horizon = min(id_at(days_ago(days)), state.landing.first_pending_id() or AFTER_ANY_ID)
    start, asked_by = state.notes.get(RETAINED_FROM, ""), now() - timedelta(days=days)
    again = {hour: at for hour, at in state.rewrites.requested(Rewrite.SUPERSEDED).items() if at <= asked_by}
    for day, own in groupby(again, lambda hour: hour[:8]):
        names = list(own)
        if _drop(context, day, names, horizon):
            state.rewrites.finish(Rewrite.SUPERSEDED, {name: again[name] for name in names})
    ids = (rows[0].id for rows in state.landing.hours(start, horizon) if rows and rows[0].id < horizon)
    for day, own in groupby(map(hour_of, ids), lambda hour: hour[:8]):
        names = list(own)
        is_done = _drop(context, day, names, horizon)
        if not context.dry_run:
            state.rewrites.request(Rewrite.SUPERSEDED, [] if is_done else names)
            state.notes.put(RETAINED_FROM, min(f"{day}T24", hour_of(horizon)))


def _drop(context: TaskContext, day: str, hours: Sequence[str], horizon: str) -> bool:
    """Drop the superseded messages of some hours of one day. False in a dry run, or if a tenant has failed."""
    zone, visited, failed = Zone.landing(context.backends), set[tuple[str, str]](), set[str]()
    for hour, piece, dropped in _landing_pieces(context, zone, hours, horizon):
        context.counts["messages_dropped"] += dropped.height
        if context.dry_run:
            continue
        # One visit covers the whole day of a store's table.
        named = dropped.select("store", "table").drop_nulls().unique().iter_rows()
        new = {(store, table) for store, table in named if store not in failed} - visited
        failed |= _visit_tenants(context, new, day, horizon)
        visited |= new
        finished = dropped.filter(~pl.col("store").is_in(list(failed)).fill_null(False))
        raw_zones.note_sizes(context.backends, hour, zone.replace(context.lease, piece, piece.clear(), finished))
    context.counts["tenants_left_for_later"] += len(failed)
    return not (context.dry_run or failed)


def _visit_tenants(
    context: TaskContext, stores_and_tables: Collection[tuple[str, str]], day: str, horizon: str
) -> set[str]:
    """Drop the day's superseded messages from these stores' history and RAW. Returns the tenants that failed."""
    if not stores_and_tables:
        return set()
    backends, tables = context.backends, defaultdict(set)
    for store, table in stores_and_tables:
        tables[store].add(table)
    tenants, failed = backends.state.tenants.all(), set[str]()
    for database, own in backends.state.tenants.by_database(tables.keys() & tenants.keys()).items():
        for some in batched(own, _TENANTS_AT_ONCE, strict=False):
            with in_turn(backends, some) as leases:
                for lease in leases:
                    leased = {tenants[one]: tables[one] for one in lease.names}
                    failed |= _try_tenants(context, lease, database, leased, day, horizon)
    return failed


def _try_tenants(
    context: TaskContext, lease: Lease, database: str, tables: dict[Tenant, set[str]], day: str, horizon: str
) -> set[str]:
    """Returns the tenants that failed. If the group fails, each is tried alone, so that none holds the others up."""
    try:
        _drop_in_tenants(context, lease, database, tables, day, horizon)
    except DeniedError, MissingObjectError, StatementError:
        if len(tables) == 1:
            return {tenant.tenant_id for tenant in tables}
        return set().union(
            *(_try_tenants(context, lease, database, {one: tables[one]}, day, horizon) for one in tables)
        )
    return set()


def _landing_pieces(
    context: TaskContext, zone: Zone, hours: Sequence[str], horizon: str
) -> Iterator[tuple[Hour, pl.DataFrame, pl.DataFrame]]:
    """Each piece of these hours' promoted objects, with its hour and those of its messages that may be dropped."""
    backends = context.backends
    for hour in (one for one in listing.hours(backends, hours[0], hours[-1]) if one.name in hours):
        unpromoted = {one.key for one in hour.registered if not one.promoted_by}
        keys = {one.key for one in hour.registered} - unpromoted
        for piece in zone.pieces(raw_zones.sizes_of(one for one in hour.listed.values() if one.key in keys)):
            old = raw_zones.as_read_now(backends, piece.filter(pl.col("landing_id") < horizon))
            yield hour, piece, superseded.in_landing(backends, old)


def _drop_in_tenants(
    context: TaskContext, lease: Lease, database: str, tables: dict[Tenant, set[str]], day: str, horizon: str
) -> None:
    zone = Zone.tenant_raw(context.backends)
    files = [file for tenant, own in tables.items() for file in _raw_files(context, tenant, own, day)]
    for piece in zone.pieces(files):
        dropped = superseded.in_tenant_raw(context.backends, piece.filter(pl.col("landing_id") < horizon))
        _drop_history(context, lease, database, dropped)
        zone.replace(context.lease, piece, piece.clear(), dropped)
        context.counts["raw_records_dropped"] += dropped.height


def _raw_files(context: TaskContext, tenant: Tenant, tables: Collection[str], day: str) -> list[tuple[str, int]]:
    """The key and size of each RAW file that may hold the day's messages.

    The batches name the files of later passes. Listing the day's folder adds the files that a replay has replaced.
    """
    backends, start = context.backends, datetime.strptime(day, "%Y%m%d")
    kept = backends.state.batches.kept(Layer.TENANT_RAW, [tenant.tenant_id])
    files = stored_files.of(backends.lake, in_window(kept, Window(start, start + timedelta(days=1))))
    folder = lake.raw_days_prefix(tenant) + lake.day_folder(day)
    files |= dict(raw_zones.sizes_of(backends.lake.walk([folder])))
    return [(key, size) for key, size in files.items() if lake.partition(key, "entity") in tables]


def _drop_history(context: TaskContext, lease: Lease, database: str, records: pl.DataFrame) -> None:
    """Delete these RAW records' versions from the history tables. Their ids reach the warehouse in a load file."""
    backends = context.backends
    entities = {name: one for name, one in backends.catalog.entities.items() if one.history}
    staged = backends.state.checkpoints.positions(Layer.STAGING, lease.names)
    records = records.filter(pl.col("table").is_in(list(entities)), pl.col("tenant_id").is_in(list(staged)))
    if records.is_empty():
        return
    versions = order.with_place(records).with_columns(occurrence=0)
    rows = versions.select("tenant_id", entity="table", row_key="key", version_id=raw_format.version_id())
    batch_id, nobody = new_batch_id(), Tenant(NOBODY, NOBODY, database)
    files = {
        lake.load_key(nobody, str(name), batch_id): data
        for (name,), _, data in parquet.encode_groups(rows.sort("entity").rechunk().to_arrow(), ["entity"])
    }
    backends.state.garbage.add(files, backends.settings.housekeeping_grace_seconds + 3_600)
    backends.lake.put(files)
    with migration.prepared(backends, database) as (session, _):
        session.load(_DROPPED, backends.lake, {key: len(data) for key, data in files.items()})
        with warehouse_tables.fenced(session, lease, staged):
            for name in rows["entity"].unique():
                table = entities[name].versions_table
                session.execute(
                    f"DELETE FROM {table} USING {_DROPPED.name} AS d WHERE d.entity = '{name}'"
                    f" AND {table}.tenant_id IN ({session.literals(staged)}) AND {table}.tenant_id = d.tenant_id"
                    f" AND {table}._key = d.row_key AND {table}._version_id = d.version_id"
                )
    backends.lake.delete(files)
