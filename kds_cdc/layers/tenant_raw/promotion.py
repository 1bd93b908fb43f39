"""Landing RAW to tenant RAW. One writer at a time decides each row's newest version and its tenant.

The later layers never compare source coordinates. Each pass has a rising `revision`, and marks the records that are
current as of it; a tenant's newest revision of a row is the truth.
"""

import math
from collections.abc import Collection
from datetime import datetime, timedelta
from zlib import crc32

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.catalog.batches import Batch, Layer, Observer, new_batch_id, now
from kds_cdc.catalog.messages import Cause, Outcome
from kds_cdc.debezium import order
from kds_cdc.kitchen import bump_claims
from kds_cdc.layers.landing_raw.landing import IS_CLEARED, TRANSPORT_IDS
from kds_cdc.layers.tenant_raw import (
    activity,
    adoption,
    assignment,
    election,
    erasure,
    going_back,
    inputs,
    ledger,
    outcomes,
    raw,
    routing,
    source_epochs,
)
from kds_cdc.layers.tenant_raw.contests import ROW
from kds_cdc.layers.tenant_raw.truncations import Truncations
from kds_cdc.support import batching

_SOURCES_COUNTER = "source_databases_digest"
_NOT_FOR_DECIDING = (*TRANSPORT_IDS, "db", "parser", "detail", "base", "landed_at", "held_since")


def promote(backends: Backends, observer: Observer, *, wait: bool = True) -> None:
    """Give every pending message its outcome. Without `wait`, leave it to a writer that is already at work."""
    state, settings = backends.state, backends.settings
    # What lands from now on is left to the next call, or a busy queue would keep the later layers waiting for ever.
    due, was_backfill = state.landing.backlog().rows, True
    adoption.ensure(backends, observer)
    while (due > 0 and state.landing.backlog().rows) or has_other_work(backends):
        with state.leases.hold([PROMOTION], settings.lease_seconds, wait=wait) as lease:
            if not lease.names:
                return
            _prepare(backends, lease)
            taken = inputs.take(backends, backfill_first=due <= 0 or not was_backfill)  # it takes turns with live data
            _promote(backends, lease, taken, observer)
            due -= taken.messages.height if taken.landing_ids and not taken.is_backfill else 0
            was_backfill = taken.is_backfill
            del taken  # before the next pass needs as much memory


def has_other_work(backends: Backends) -> bool:
    """Whether a pass has anything to do beside new messages."""
    state = backends.state
    return bool(
        state.held.released(1)
        or state.tenants.unannounced()
        or state.held.has_overdue(_overdue_before(backends))
        or (state.batches.has_running(Layer.TENANT_RAW) and PROMOTION not in state.leases.taken())
        or state.index.truncation_progress()
        or state.declarations.backfill(1)
        or state.declarations.digest() != backends.catalog.digest
        or state.counters.get(_SOURCES_COUNTER) != _sources_digest(backends)
    )


def repromote(
    backends: Backends,
    landing_ids: Collection[str],
    places: tuple[int, int] | None,
    tenant_ids: Collection[str],
    observer: Observer,
    *,
    skip_missing: bool,
) -> None:
    """Write messages that already have an outcome to their tenants' RAW again."""
    with backends.state.leases.hold([PROMOTION], backends.settings.lease_seconds, wait=True) as lease:
        _prepare(backends, lease)
        _promote(backends, lease, inputs.again(backends, landing_ids, places, tenant_ids, skip_missing), observer)


def _promote(backends: Backends, lease: Lease, taken: inputs.Taken, observer: Observer) -> None:
    """Try one pass. If it would give a tenant more than `batch_bytes`, which later layers hold whole, run several."""
    if (batches := _run_pass(backends, lease, taken, tenant_cap=backends.settings.batch_bytes)) is not None:
        observer(batches)
        return
    for part in taken.parts(backends.settings.batch_bytes):
        observer(_run_pass(backends, lease, part, tenant_cap=math.inf) or [])


def _run_pass(backends: Backends, lease: Lease, taken: inputs.Taken, tenant_cap: float) -> list[Batch] | None:
    """Everything is written first, then committed at once. Neither is done if a tenant is over the cap.

    Two frames gain columns as they go. `messages` has a row for each message, as `Taken` describes. `latest` has one
    for each source row that the pass may change, with the fields of `index.LATEST`.
    """
    state, batch_id = backends.state, new_batch_id()
    messages = taken.messages
    sound = messages.drop(_NOT_FOR_DECIDING).filter(pl.col("cause").is_null()).drop("cause")
    changes = sound.drop_nulls("key") if sound["key"].has_nulls() else sound
    is_rejected = pl.col("cause").is_not_null() & pl.col("key").is_not_null() & pl.col("deduplicated")
    rejected = messages.filter(is_rejected).select(ROW)

    truncations = Truncations(state.index, messages)
    erasure.follow(backends, changes, taken.bodies)
    stored = election.stored_latest(state.index, pl.concat([changes.select(ROW), rejected]), truncations.to_compare)
    copies = ledger.find_copies(backends, sound, stored)
    latest = election.elect(backends, stored, changes, rejected)  # + touched, changed, dirty, old_*
    latest = truncations.apply(latest)  # + truncated
    former_claims = bump_claims.former(stored, changes, latest)
    latest = routing.route(state.index, backends.catalog.entities, latest, former_claims)  # + store, claimant
    latest = assignment.assign(state, latest, messages.filter(IS_CLEARED))  # + assigned, unrouted, retract, write
    messages = outcomes.decide(messages, copies, latest, backends.settings.ignored_tables)  # + outcome, sound, store
    if (messages.drop_nulls("store").group_by("store").agg(pl.sum("size"))["size"] > tenant_cap).any():
        return None
    if is_replay := taken.replayed_tenants is not None:
        taken_back = ledger.promoted_among(backends, messages.filter(outcomes.IS_REJECTED))
        messages = outcomes.with_taken_back(messages, taken_back)
    coordinates = changes.select(*order.ORDER_COLUMNS, "place")
    stored = stored.select(*ROW, "landing_id", "op", "older")
    del sound, changes  # a pass's size is limited by its memory
    records, bodies = raw.records(backends, messages, taken.bodies, latest, taken.replayed_tenants)

    with raw.written(backends, lease, records, bodies, batch_id) as batches:
        backends.lake.put(ledger.encode(messages, batch_id))
        with state.transaction():
            lease.check()
            state.index.put_latest(latest.filter("dirty"))
            state.index.add_former_claims(former_claims)
            truncations.save(on_change=lambda: state.batches.queue_empty(Layer.NORMALIZED_LOAD))
            ledger.register(state.index, messages, batch_id)
            assignment.release_held(state.held, latest)
            outcomes.save(state, messages, latest, batch_id, is_replay=is_replay)
            going_back.request(state, stored, latest)
            activity.save(state, messages)
            if taken.is_backfill:
                state.counters.add(Outcome.IGNORED.value, -messages.height)
                state.declarations.finish_backfill(taken.landing_ids)
            else:
                source_epochs.save(state.index, coordinates)
                state.landing.mark_promoted(taken.landing_ids, batch_id)
            state.batches.finish(batches)
    return batches


def _prepare(backends: Backends, lease: Lease) -> None:
    state = backends.state
    batching.abandon(backends, lease, [Layer.TENANT_RAW], None)
    with state.transaction():
        lease.check()
        state.declarations.require(backends.catalog.digest)
        # Done here and not at registration, where it could miss messages that a pass is about to hold.
        if stores := state.tenants.unannounced():
            state.held.release_stores(stores)
            state.tenants.announce(stores)
        if change := _sources_digest(backends) - state.counters.get(_SOURCES_COUNTER):
            state.held.release_causes([Cause.OTHER_DATABASE])
            state.counters.add(_SOURCES_COUNTER, change)
        state.held.quarantine_overdue(_overdue_before(backends))


def _sources_digest(backends: Backends) -> int:
    """When it changes, the messages of other databases are tried again."""
    return crc32(" ".join(sorted(backends.settings.source_databases)).encode())


def _overdue_before(backends: Backends) -> datetime:
    return now() - timedelta(seconds=backends.settings.wait_seconds)
