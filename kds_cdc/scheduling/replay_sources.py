"""Whether a replay can trust what it is to read. One from a layer that is gone would empty every layer below it."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import EXPIRED
from kds_cdc.backends.state.landing import Landed
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import AFTER_ANY_ID, Batch, Layer, Window, id_at
from kds_cdc.debezium import order
from kds_cdc.errors import DeniedError, InputError, StatementError
from kds_cdc.layers.landing_raw import listing
from kds_cdc.support import migration, stored_files
from kds_cdc.support.batching import within
from kds_cdc.support.warehouse_tables import FENCES, FORMAT, RETRACTIONS

_HOUR, _EARLIEST = timedelta(hours=1), datetime(1970, 1, 1)
FILE_LAYERS = (Layer.TENANT_RAW, Layer.NORMALIZED_LOAD)
_BATCHES_PER_GROUP = 12
"""How many full batches of input the tenants that are leased together may have."""


def places(window: Window) -> tuple[int, int]:
    first, last = (order.place_of(position) if position else None for position in (window.first, window.last))
    if any(place is not None and place < 0 for place in (first, last)):
        raise InputError("Write a position as a binlog file and offset, like mysql-bin.000003:1547.")
    first, last = -1 if first is None else first, 1 << 62 if last is None else last
    if first > last or (window.since and window.until and window.since > window.until):
        raise InputError("The window ends before it starts.")
    return first, last


def in_window[AnyBatch: Batch](batches: Sequence[AnyBatch], window: Window | None) -> list[AnyBatch]:
    """Batches that may hold a message of the window. Their messages landed between `landed_at` and `started_at`."""
    if window is None:
        return list(batches)
    first, last = places(window)
    return [
        batch
        for batch in batches
        if (window.since is None or batch.started_at >= window.since)
        and (window.until is None or batch.landed_at <= window.until)
        and (batch.last_place or -1) >= first
        and (batch.first_place or -1) <= last
    ]


def span(window: Window | None) -> tuple[str, str]:
    """Bounds on the window's landing ids. An id is from a moment before its messages' landing time."""
    first = id_at(max(window.since, _EARLIEST) - _HOUR) if window and window.since else ""
    return first, id_at(max(window.until, _EARLIEST)) if window and window.until else AFTER_ANY_ID


def landed_in(backends: Backends, window: Window | None) -> Iterator[Landed]:
    return (one for hour in backends.state.landing.hours(*span(window)) for one in in_window(hour, window))


def require_state(backends: Backends) -> None:
    """The state store lists the files to replay, so one that was lost would pass the tenants off as having none."""
    landed = (found.key for found in backends.landing.walk([""]) if found.key.endswith(lake.LANDING_SUFFIXES))
    raw, state = next(backends.lake.walk([lake.RAW_PREFIX]), None), backends.state
    # A crash can leave an object of either kind that the state store never knew of, but hardly the first of both.
    if not raw or state.history.get([lake.partition(raw.key, "batch_id")]):
        return
    oldest = next(filter(None, (listing.ids_in(backends, [key]) for key in landed)), None)  # retention empties some
    if oldest and not state.landing.get([min(oldest)]):
        raise InputError("The state store does not know the lake's older files. Use `kds-cdc replay --from landing`.")


def without_load_files(backends: Backends, tenant_ids: Collection[str], window: Window | None) -> set[str]:
    """Load files are only a cache of RAW, so these tenants are replayed from there."""
    batches = backends.state.batches
    expired = in_window(batches.kept(Layer.NORMALIZED_LOAD, tenant_ids, EXPIRED), window)
    unfinished = [batch for batch in batches.queued(Layer.TENANT_RAW, tenant_ids) if batch.rebuild]
    incomplete = {str(batch.tenant_id) for batch in expired + unfinished}
    return incomplete | _lacking_files(backends, Layer.NORMALIZED_LOAD, set(tenant_ids) - incomplete, window)


def obstacles(backends: Backends, source: Layer, tenant_ids: Collection[str], window: Window | None) -> dict[str, str]:
    """The tenants that cannot be replayed this way, each with what to do instead."""
    found: dict[str, str] = {}
    staged = {table for entity in backends.catalog.entities.values() for table in entity.staged_tables}
    curated = {table.table for table in backends.catalog.curated.values()}
    if window:  # A part of the stream would stand in for the whole, and bring back rows that have since moved.
        needed = staged | curated | {RETRACTIONS.name}
        found = _lacking_tables(backends, tenant_ids, needed, "Replay from tenant_raw, without a window.")
    elif source is Layer.STAGING:
        found = _lacking_tables(backends, tenant_ids, staged, "Use `kds-cdc replay --from tenant_raw`.")
    elif source is Layer.CURATED:
        found = _lacking_tables(backends, tenant_ids, curated, "Use `kds-cdc replay --from staging`.")
    if source is Layer.TENANT_RAW:
        advice = "Its RAW files cannot be read. Mend its folder, or use `kds-cdc replay --from landing`."
        found |= dict.fromkeys(_lacking_files(backends, source, tenant_ids, window), advice)
    return found


def _lacking_files(backends: Backends, layer: Layer, tenant_ids: Collection[str], window: Window | None) -> set[str]:
    needed = (
        in_window(backends.state.batches.kept(layer, own), window) for own in in_groups(backends, layer, tenant_ids)
    )
    return {tenant_id for batches in needed for tenant_id, _ in stored_files.lacking(backends.lake, batches)}


def in_groups(backends: Backends, layer: Layer, tenant_ids: Collection[str]) -> Iterator[list[str]]:
    """The tenants, so many at a time that their batches fit in memory."""
    sizes = backends.state.batches.sizes(layer, tenant_ids) if tenant_ids else {}
    cap = _BATCHES_PER_GROUP * backends.settings.batch_bytes
    return within(list(tenant_ids), cap, lambda tenant_id: sizes.get(tenant_id, 0))


def _lacking_tables(backends: Backends, tenant_ids: Collection[str], names: set[str], advice: str) -> dict[str, str]:
    found: dict[str, str] = {}
    staged = backends.state.checkpoints.positions(Layer.STAGING, tenant_ids)
    for database, own in backends.state.tenants.by_database(staged).items():
        try:
            lost = _lost(backends, database, own, names)
        except (StatementError, DeniedError) as error:
            found |= dict.fromkeys(own, str(error))
        else:
            found |= dict.fromkeys(lost, f"Database {database} has lost tables that this replay needs. {advice}")
    return found


def _lost(backends: Backends, database: str, tenant_ids: Collection[str], names: set[str]) -> set[str]:
    """A sweep may have created the tables again, empty. It writes no fence for a tenant that they have lost."""
    if not backends.warehouse.exists(database):
        return set(tenant_ids)
    with backends.warehouse.write(database) as session:
        existing = session.tables()
        expected = {*migration.created_tables(session, existing), RETRACTIONS.name}  # a new table is not yet there
        if {*(names & expected), FENCES.name, FORMAT.name} - existing.keys():
            return set(tenant_ids)
        return set(tenant_ids) - {tenant_id for (tenant_id,) in session.rows(f"SELECT tenant_id FROM {FENCES.name}")}
