"""Replay: queue a layer's batches again, so that the ordinary stages rebuild everything below it.

Tenants are replayed a few at a time, under their leases, so the others' live data keeps flowing. Nothing is removed
before the work that restores it is queued, so any sweep can carry on from an interrupted replay.
"""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from datetime import datetime
from typing import Any

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import ALL_TENANTS, Lease
from kds_cdc.catalog.batches import TENANT_LAYERS, Batch, Failures, Layer, Observer, Window, new_batch_id
from kds_cdc.catalog.lake import INDEX_PREFIX
from kds_cdc.catalog.messages import Cause
from kds_cdc.errors import DeniedError, InputError, KdsError, StatementError
from kds_cdc.layers.landing_raw import listing
from kds_cdc.layers.tenant_raw import adoption, promotion
from kds_cdc.layers.tenant_raw.inputs import size_of
from kds_cdc.scheduling import decoder, outdated_columns
from kds_cdc.scheduling import replay_sources as sources
from kds_cdc.scheduling.replay_sources import FILE_LAYERS
from kds_cdc.scheduling.sweep import advance, follow_up
from kds_cdc.support import batching, migration, warehouse_tables

_DECODING_CAUSES = (Cause.UNDECODABLE_VALUE, Cause.UNSAFE_SCHEMA)

log = logging.getLogger(__name__)


def plan(backends: Backends, source: Layer, tenants: Collection[str] | None, window: Window | None) -> dict[str, Any]:
    """What `replay` would read and rebuild, and which tenants it would leave out."""
    state = backends.state
    tenant_ids = _checked(backends, source, tenants, window)
    sizes = Counter[str]()
    refused: Failures = {}

    def count(batches: Iterable[Batch]) -> None:
        for batch in batches:
            sizes.update(batches=1, rows=batch.rows)

    extra = {"tenants_from_raw": 0} if source is Layer.NORMALIZED_LOAD else {}
    if source is Layer.LANDING_RAW:
        count(sources.landed_in(backends, window))
        extra = {
            "unregistered_objects": sum(
                len(hour.unregistered) for hour in listing.hours(backends, *sources.span(window))
            )
        }
    for group in sources.in_groups(backends, source, tenant_ids if source is not Layer.LANDING_RAW else ()):
        starts, refusals = _starts(backends, source, group, window)
        refused |= refusals
        for layer, own in starts.items():
            count(sources.in_window(state.batches.kept(layer, own), window))
        if source is Layer.NORMALIZED_LOAD:
            extra["tenants_from_raw"] += len(starts[Layer.TENANT_RAW])
    if source is Layer.LANDING_RAW:
        refused = sources.obstacles(backends, source, tenant_ids, window)
    return {
        "from": source.value,
        "rebuilds": [layer.value for layer in source.below],
        "tenants": len(tenant_ids) - len(refused),
        "batches": sizes["batches"],
        "rows": sizes["rows"],
        **extra,
        "paused": sorted(state.tenants.paused()) if tenants is None else [],
        "refused": refused,
    }


def replay(
    backends: Backends,
    source: Layer,
    observer: Observer,
    *,
    tenants: Collection[str] | None = None,
    layers: Collection[Layer] = TENANT_LAYERS,
    window: Window | None = None,
) -> Failures:
    """Rebuild what is below `source`. Layers that are not in `layers` are left queued for the next sweep."""
    state = backends.state
    tenant_ids = _checked(backends, source, tenants, window)
    adoption.ensure(backends, observer)
    if tenants is None and (paused := state.tenants.paused()):
        log.warning("%d paused tenant(s) are left out. Replay them once they are resumed.", len(paused))
    if source in (Layer.LANDING_RAW, Layer.TENANT_RAW):
        state.held.release_causes(_DECODING_CAUSES)
    if source is Layer.LANDING_RAW:
        _repromote(backends, tenant_ids, window, observer)
        tenant_ids = sorted(set(tenant_ids) - state.tenants.removed())  # a rebuild has only now learnt of those
    elif source is Layer.TENANT_RAW and state.held.released(1):
        promotion.promote(backends, observer)
    if not state.outcomes()["landed"]:
        log.warning("Nothing has landed, so nothing is replayed. Is KDS_CDC_LANDING_URL right?")
        return {}
    if source in (Layer.LANDING_RAW, Layer.TENANT_RAW) and outdated_columns.exist(backends):
        _remove_outdated_columns(backends, tenant_ids, window)

    failures: Failures = {}
    first = _first_tenant_layer(source)
    is_decoded = first is Layer.TENANT_RAW and not window
    with decoder.for_bytes(backends, sum(state.batches.sizes(first, tenant_ids).values()) if is_decoded else 0):
        for group in sources.in_groups(backends, first, tenant_ids):
            with state.leases.in_turn(group, backends.settings.lease_seconds) as leases:
                for lease in leases:
                    failures |= _replay_leased(backends, lease, source, observer, layers, window)
    return failures | follow_up(backends, set(tenant_ids) - failures.keys(), observer, layers)


def requeue_all(backends: Backends, lease: Lease, layer: Layer) -> None:
    """Queue the leased tenants' whole layer. The last batch tells each stage to drop what was not restored."""
    starts, refused = _starts(backends, layer, lease.names, None)
    for start, own in starts.items():
        refused |= _requeue_all(backends, lease, start, own)
    if refused:
        raise KdsError(f"Tenant {min(refused)} cannot be rebuilt. {refused[min(refused)]}")


def _replay_leased(
    backends: Backends,
    lease: Lease,
    source: Layer,
    observer: Observer,
    layers: Collection[Layer],
    window: Window | None,
) -> Failures:
    active = lease.names - backends.state.tenants.paused()  # one may have been paused since the replay began
    starts, refused = _starts(backends, source, active, window)
    for layer, own in starts.items():
        if not window:
            refused |= _requeue_all(backends, lease, layer, own)
        elif source is not Layer.LANDING_RAW:  # promotion has queued that window
            _requeue_window(backends, lease, layer, own, window)
    if source is Layer.NORMALIZED_LOAD and starts[Layer.TENANT_RAW]:
        layers = {*layers, Layer.NORMALIZED_LOAD}
    failures = advance(backends, lease, observer, layers)
    return failures | {tenant_id: f"{source.below[0]}: {reason}" for tenant_id, reason in refused.items()}


def _starts(
    backends: Backends, source: Layer, tenant_ids: Collection[str], window: Window | None
) -> tuple[dict[Layer, set[str]], Failures]:
    """The tenants by the layer whose batches are to be queued, and those that cannot be replayed."""
    starts = {source: set(tenant_ids)}
    if source is Layer.NORMALIZED_LOAD:
        starts[Layer.TENANT_RAW] = sources.without_load_files(backends, tenant_ids, window)
        starts[source] -= starts[Layer.TENANT_RAW]
    refused: Failures = {}
    for layer, own in starts.items():
        refused |= sources.obstacles(backends, layer, own, window)
    return {_first_tenant_layer(layer): own - refused.keys() for layer, own in starts.items()}, refused


def _first_tenant_layer(source: Layer) -> Layer:
    return Layer.TENANT_RAW if source is Layer.LANDING_RAW else source


def _requeue_all(backends: Backends, lease: Lease, layer: Layer, tenant_ids: Collection[str]) -> Failures:
    """Each step is safe to stop after. In another order, a sweep could drop rows that nothing is queued to restore."""
    failures: Failures = {}
    _queue_again(backends, lease, layer, tenant_ids)
    for database, own in backends.state.tenants.by_database(tenant_ids if layer in FILE_LAYERS else ()).items():
        try:
            _mark_for_restaging(backends, lease, database, own)
        except (StatementError, DeniedError) as error:
            failures |= dict.fromkeys(own, str(error))
    if layer is Layer.TENANT_RAW:
        _give_up_replaced(backends, lease, set(tenant_ids) - failures.keys())
    return failures


def _queue_again(backends: Backends, lease: Lease, layer: Layer, tenant_ids: Collection[str]) -> None:
    batches = backends.state.batches
    with backends.state.transaction():
        lease.check()
        if layer in FILE_LAYERS:  # an unfinished replay's last batch is no longer the last
            batches.call_off_rebuilds(FILE_LAYERS if layer is Layer.TENANT_RAW else [layer], tenant_ids)
            batches.queue_kept(layer, tenant_ids)
        last, batch_id = batches.last_kept(layer, tenant_ids), new_batch_id()
        batches.change(list(last.values()), queued=True, rebuild=True)
        # A checkpoint in the warehouse says that the tenant has been there, so none is made up.
        due = tenant_ids if layer in FILE_LAYERS else backends.state.checkpoints.positions(layer, tenant_ids)
        empty = [Batch(batch_id, layer, tenant_id, rebuild=True) for tenant_id in due if tenant_id not in last]
        batches.start(empty)
        batches.finish(empty)


def _give_up_replaced(backends: Backends, lease: Lease, tenant_ids: Collection[str]) -> None:
    """Retire the tenants' load files, and the RAW batches that a replay from landing has written again.

    Call after `_mark_for_restaging`. A retired batch may hold a retraction that staging has not applied yet. The
    retracted row is then removed only because it is marked, and no batch stages it again.
    """
    state = backends.state
    with state.transaction():
        lease.check()
        loads = state.batches.kept(Layer.NORMALIZED_LOAD, tenant_ids)
        state.garbage.add(key for batch in loads for key in batch.objects)
        loads += state.batches.kept(Layer.NORMALIZED_LOAD, tenant_ids, EXPIRED)
        state.batches.change(loads, retired=REPLACED)
        state.batches.dequeue_replaced(tenant_ids)
    state.garbage.collect(backends.lake)


def _mark_for_restaging(backends: Backends, lease: Lease, database: str, tenant_ids: Collection[str]) -> None:
    """Mark every staged row, so that the replay's last batch removes those that were not staged again.

    A revision that promotion has not reached was edited, or comes from a lost state store, and must not win.
    """
    newest = backends.state.counters.get("revision")
    with (
        migration.prepared(backends, database) as (session, _),
        warehouse_tables.fenced(session, lease, tenant_ids),
    ):
        ours = f"tenant_id IN ({session.literals(tenant_ids)})"
        session.execute(f"DELETE FROM {warehouse_tables.RETRACTIONS.name} WHERE {ours} AND revision > {newest}")
        for table in (table for entity in backends.catalog.entities.values() for table in entity.staged_tables):
            session.execute(
                f"UPDATE {table} SET _batch_id = NULL,"
                f" _revision = CASE WHEN _revision <= {newest} THEN _revision ELSE 0 END WHERE {ours}"
            )


def _requeue_window(
    backends: Backends, lease: Lease, layer: Layer, tenant_ids: Collection[str], window: Window
) -> None:
    """Staging and curated keep no history, so from those the tenants that were active in the window are rebuilt."""
    state = backends.state
    with state.transaction():
        lease.check()
        queued = {(batch.id, batch.tenant_id) for batch in state.batches.queued(layer, tenant_ids)}
        chosen = sources.in_window(state.batches.kept(layer, tenant_ids), window)
        idle = [batch for batch in chosen if (batch.id, batch.tenant_id) not in queued or layer not in FILE_LAYERS]
        state.batches.change(idle, queued=True, rebuild=layer not in FILE_LAYERS)


def _repromote(backends: Backends, tenant_ids: Collection[str], window: Window | None, observer: Observer) -> None:
    state = backends.state
    # A message that is promoted between these two reads is written twice. In the other order it would be lost.
    last_superseded, last_pass = state.batches.last_sequence(), state.landing.last_pass()
    if not window:
        _forget_lost_index_files(backends)
    newest_missing = listing.adopt(backends, *sources.span(window))
    promotion.promote(backends, observer)
    places = sources.places(window) if window and (window.first or window.last) else None
    promoted = (one for one in sources.landed_in(backends, window) if one.promoted_by and one.promoted_by <= last_pass)
    for group in batching.within(promoted, backends.settings.batch_bytes, size_of):
        promotion.repromote(
            backends, [batch.id for batch in group], places, tenant_ids, observer, skip_missing=bool(newest_missing)
        )
        promotion.promote(backends, observer)  # live messages take turns with the replay
    if newest_missing:
        log.warning("Landing objects are missing, so older tenant RAW stays in use. `kds-cdc verify` names them.")
    if not window:  # their files stay, since RAW is append-only, but no replay reads them again
        state.batches.retire_raw(tenant_ids, last_superseded, newest_missing or datetime.min)


def _forget_lost_index_files(backends: Backends) -> None:
    """The replay finds their rows' latest versions again."""
    if expected := backends.state.index_files():
        for key in expected.difference(found.key for found in backends.lake.walk([INDEX_PREFIX])):
            backends.state.index.archive.forget(key)


def _remove_outdated_columns(backends: Backends, tenant_ids: Collection[str], window: Window | None) -> None:
    state, seconds = backends.state, backends.settings.lease_seconds
    everyone = state.tenants.all().keys()
    if window or everyone - set(tenant_ids) or sources.obstacles(backends, Layer.TENANT_RAW, tenant_ids, None):
        log.warning("A dropped or retyped column stays in staging until all tenants are replayed whole, at once.")
        return
    with ExitStack() as holding:
        holding.enter_context(state.leases.hold([ALL_TENANTS], seconds, wait=True))
        leases: dict[str, Lease] = {}
        while waiting := set(tenant_ids) - leases.keys():
            lease = holding.enter_context(state.leases.hold(waiting, seconds, wait=True))
            _queue_again(backends, lease, Layer.TENANT_RAW, lease.names)
            leases |= dict.fromkeys(lease.names, lease)
        outdated_columns.remove(backends, leases)


def _checked(backends: Backends, source: Layer, tenants: Collection[str] | None, window: Window | None) -> list[str]:
    """The tenants to replay. Raises `InputError` for a request that cannot be right, before anything changes."""
    if not source.below:
        raise InputError("Nothing is below the export. Replay from curated to write it again.")
    if window:
        sources.places(window)
    tenant_ids, paused = backends.state.tenants.known(tenants), backends.state.tenants.paused()
    if tenants is not None and (stopped := paused.intersection(tenant_ids)):
        raise InputError(f"Tenant {min(stopped)} is paused. Use `kds-cdc tenants resume` first.")
    if source is not Layer.LANDING_RAW:
        sources.require_state(backends)
    return [tenant_id for tenant_id in tenant_ids if tenant_id not in paused]
