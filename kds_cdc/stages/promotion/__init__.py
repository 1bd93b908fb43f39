"""Landing RAW to tenant RAW. One writer at a time decides each row's newest version and its tenant.

The later layers never compare source coordinates. Each pass has a rising `revision`, and marks the records that are
current as of it; a tenant's newest revision of a row is the truth.
"""

import math
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from zlib import crc32

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.model import order
from kds_cdc.model.batches import Batch, Layer, Observer, new_batch_id, now
from kds_cdc.model.messages import Cause
from kds_cdc.stages import batching
from kds_cdc.stages.landing import TRANSPORT_IDS
from kds_cdc.stages.promotion import (
    election,
    erasure,
    inputs,
    ledger,
    outcomes,
    placement,
    raw,
    raw_files,
    routing,
    source_epochs,
)
from kds_cdc.stages.promotion.contests import ROW
from kds_cdc.stages.promotion.truncations import Truncations

OVERLAP_RECORDS = 20_000
"""A smaller pass gains too little from writing its files inside the transaction, which keeps other writers waiting."""
_SOURCES_COUNTER = "source_databases_digest"
_NOT_FOR_DECIDING = (*TRANSPORT_IDS, "db", "parser", "detail", "base", "landed_at", "held_since")


def promote(backends: Backends, observer: Observer, *, wait: bool = True) -> None:
    """Give every pending message its outcome. Without `wait`, leave it to a writer that is already at work."""
    state, settings = backends.state, backends.settings
    # What lands from now on is left to the next call, or a busy queue would keep the later layers waiting for ever.
    due = state.landing.backlog().rows
    while (due > 0 and state.landing.backlog().rows) or has_other_work(backends):
        with state.leases.hold([PROMOTION], settings.lease_seconds, wait=wait) as lease:
            if not lease.names:
                return
            _prepare(backends, lease)
            taken = inputs.take(backends)
            _promote(backends, lease, taken, observer)
            due -= taken.messages.height if taken.landing_ids else 0


def has_other_work(backends: Backends) -> bool:
    """Whether a pass has anything to do beside new messages."""
    state = backends.state
    return bool(
        state.held.released(1)
        or state.tenants.unannounced()
        or state.held.has_overdue(_overdue_before(backends))
        or (state.batches.has_running(Layer.TENANT_RAW) and PROMOTION not in state.leases.taken())
        or state.index.truncation_progress()
        or state.counters.get(_SOURCES_COUNTER) != _sources_digest(backends)
    )


def repromote(
    backends: Backends,
    landing_ids: Collection[str],
    places: tuple[int, int] | None,
    tenant_ids: Collection[str],
    observer: Observer,
) -> None:
    """Write messages that already have an outcome to their tenants' RAW again."""
    with backends.state.leases.hold([PROMOTION], backends.settings.lease_seconds, wait=True) as lease:
        _prepare(backends, lease)
        _promote(backends, lease, inputs.again(backends, landing_ids, places, tenant_ids), observer)


def _promote(backends: Backends, lease: Lease, taken: inputs.Taken, observer: Observer) -> None:
    """A tenant's batch must fit in memory whole, and only a pass can tell whether one tenant has most of it."""
    if (batches := _run_pass(backends, lease, taken, tenant_cap=backends.settings.batch_bytes)) is not None:
        observer(batches)
        return
    for part in taken.parts():
        observer(_run_pass(backends, lease, part, tenant_cap=math.inf) or [])


def _run_pass(backends: Backends, lease: Lease, taken: inputs.Taken, tenant_cap: float) -> list[Batch] | None:
    """Everything is written first, then committed at once. Neither is done if a tenant is over the cap."""
    state, batch_id = backends.state, new_batch_id()
    tenants = state.tenants.all()
    messages = taken.messages
    sound = messages.drop(_NOT_FOR_DECIDING).filter(pl.col("cause").is_null()).drop("cause")

    truncations = Truncations(state.index, messages)
    changes = sound.drop_nulls("key") if sound["key"].has_nulls() else sound
    erasure.follow(state, changes, taken.bodies)
    is_rejected = pl.col("cause").is_not_null() & pl.col("key").is_not_null() & pl.col("deduplicated")
    rejected = messages.filter(is_rejected).select(ROW)
    stored = election.stored_heads(state.index, pl.concat([changes.select(ROW), rejected]), truncations.heads_to_sweep)
    copies = ledger.find_copies(backends, sound, stored)
    heads = truncations.apply(election.elect(backends, stored, changes, rejected))
    former_claims = election.former_claims(stored, changes, heads)
    heads = placement.place(state, routing.route(state.index, heads, former_claims), tenants.keys())
    messages = outcomes.decide(messages, copies, heads, backends.settings.ignored_tables)
    if (messages.drop_nulls("store").group_by("store").agg(pl.sum("size"))["size"] > tenant_cap).any():
        return None
    if taken.replayed_tenants is not None:
        messages = outcomes.with_taken_back(
            messages, ledger.promoted_among(backends, messages.filter(outcomes.IS_REJECTED))
        )
    placed = changes.select(*order.ORDER_COLUMNS, "place")
    del sound, changes, stored  # a pass's size is limited by its memory
    records, bodies = raw.records(backends, messages, taken.bodies, heads, taken.replayed_tenants)

    batches = raw.batches(records, batch_id)
    with batching.running(backends, lease, Layer.TENANT_RAW, batches), ThreadPoolExecutor(1) as pool:
        revision = state.counters.next("revision")

        def write() -> None:
            raw_files.put(backends.lake, raw.encode(records, bodies, batches, tenants, revision), batches)
            backends.lake.put(ledger.encode(messages, batch_id))

        written = pool.submit(write)
        # A backlog's index is written meanwhile, unless the transaction would wait for the network, or time out.
        if backends.lake.is_remote or not state.database.is_sqlite or records.height < OVERLAP_RECORDS:
            written.result()
        with state.transaction():
            lease.check()
            state.index.put_heads(heads.filter("dirty"))
            state.index.add_former_claims(former_claims)
            truncations.save()
            source_epochs.save(state.index, placed)
            ledger.register(state.index, messages, batch_id)
            placement.release_held(state, heads)
            outcomes.save(state, messages, heads, batch_id, is_replay=taken.replayed_tenants is not None)
            state.landing.mark_promoted(taken.landing_ids, batch_id)
            written.result()
            state.batches.finish(batches)
    return batches


def _prepare(backends: Backends, lease: Lease) -> None:
    state = backends.state
    batching.abandon(backends, lease, [Layer.TENANT_RAW], None)
    with state.transaction():
        lease.check()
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
