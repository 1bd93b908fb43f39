"""Replay: queue a layer's batches again, so that the ordinary stages rebuild everything below it.

Tenants are replayed a few at a time, under their leases, so the others' live data keeps flowing. Nothing is removed
before the work that restores it is queued, so any sweep can carry on from an interrupted replay.
"""

import logging
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import ALL_TENANTS, Lease
from kds_cdc.catalog.batches import TENANT_LAYERS, Batch, Failures, Layer, Observer, Window, new_batch_id
from kds_cdc.catalog.messages import Cause
from kds_cdc.errors import DeniedError, InputError, KdsError, StatementError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import adoption, promotion
from kds_cdc.layers.tenant_raw.inputs import size_of
from kds_cdc.scheduling import outdated_columns
from kds_cdc.scheduling import replay_sources as sources
from kds_cdc.scheduling.replay_sources import FILE_LAYERS
from kds_cdc.scheduling.sweep import advance, follow_up
from kds_cdc.support import batching, migration, warehouse_tables

_BATCHES_PER_GROUP = 4
"""How many full batches of input the tenants that are leased together may have."""
_DECODING_CAUSES = (Cause.UNDECODABLE_VALUE, Cause.UNSAFE_SCHEMA)

log = logging.getLogger(__name__)


def plan(backends: Backends, source: Layer, tenants: Collection[str] | None, window: Window | None) -> dict[str, Any]:
    """What `replay` would read and rebuild, and which tenants it would leave out."""
    state = backends.state
    tenant_ids = _checked(backends, source, tenants, window)
    starts, refused = _starts(backends, source, tenant_ids, window)
    if source is Layer.LANDING_RAW:
        batches = state.landing.between(None, None)
        extra = {"unregistered_objects": len(landing.unregistered(backends))}
    else:
        batches = [batch for layer, own in starts.items() for batch in state.batches.kept(layer, own)]
        extra = {"tenants_from_raw": len(starts[Layer.TENANT_RAW])} if source is Layer.NORMALIZED_LOAD else {}
    batches = sources.in_window(batches, window)
    return {
        "from": source.value,
        "rebuilds": [layer.value for layer in source.below],
        "tenants": len(tenant_ids) - len(refused),
        "batches": len(batches),
        "rows": sum(batch.rows for batch in batches),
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
    elif source is Layer.TENANT_RAW and state.held.released(1):
        promotion.promote(backends, observer)
    if not state.outcomes()["landed"]:
        log.warning("Nothing has landed, so nothing is replayed. Is KDS_CDC_LANDING_URL right?")
        return {}
    if source in (Layer.LANDING_RAW, Layer.TENANT_RAW) and outdated_columns.exist(backends):
        _remove_outdated_columns(backends, tenant_ids, window)

    sizes = state.batches.sizes(_first_tenant_layer(source), tenant_ids)
    cap = _BATCHES_PER_GROUP * backends.settings.batch_bytes
    failures: Failures = {}
    for group in batching.within(tenant_ids, cap, lambda tenant_id: sizes.get(tenant_id, 0)):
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
        if layer is Layer.TENANT_RAW:  # an unfinished replay's last batch is no longer the last
            batches.change([batch for one in FILE_LAYERS for batch in batches.queued(one, tenant_ids)], rebuild=False)
        if layer in FILE_LAYERS:
            batches.change(batches.kept(layer, tenant_ids), queued=True, rebuild=False)
        last, batch_id = batches.last_kept(layer, tenant_ids), new_batch_id()
        batches.change(list(last.values()), queued=True, rebuild=True)
        # A checkpoint in the warehouse says that the tenant has been there, so none is made up.
        due = tenant_ids if layer in FILE_LAYERS else batches.positions(layer, tenant_ids)
        empty = [Batch(batch_id, layer, tenant_id, rebuild=True) for tenant_id in due if tenant_id not in last]
        batches.start(empty)
        batches.finish(empty)


def _give_up_replaced(backends: Backends, lease: Lease, tenant_ids: Collection[str]) -> None:
    """Only now: one of these may hold a retraction that is not yet applied, for which the marks stand in."""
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
    """A revision that promotion has not reached was edited, or comes from a lost state store, and must not win."""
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
    # In this order: whatever is promoted between the two reads is written twice, where the other would lose it.
    superseded = state.batches.kept(Layer.TENANT_RAW, tenant_ids)
    promoted = sources.in_window(state.landing.promoted(), window)
    landing.adopt(backends)
    promotion.promote(backends, observer)
    places = sources.places(window) if window and (window.first or window.last) else None
    for group in batching.within(promoted, backends.settings.batch_bytes, size_of):
        promotion.repromote(backends, [batch.id for batch in group], places, tenant_ids, observer)
        promotion.promote(backends, observer)  # live messages take turns with the replay
    if not window:  # their files stay, since RAW is append-only, but no replay reads them again
        state.batches.change(superseded, retired=REPLACED)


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
