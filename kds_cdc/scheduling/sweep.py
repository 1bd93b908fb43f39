"""A sweep moves whatever is queued through the layers, for many tenants at once.

Under the sensors, all tenants share one tick: messages wait in landing until it comes, and then go all the way.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from datetime import datetime
from zlib import crc32

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import Queued
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.catalog.batches import TENANT_LAYERS, Batch, Failures, Layer, Observer, now
from kds_cdc.errors import ConflictError, InputError, UnavailableError, describe
from kds_cdc.layers.tenant_raw import adoption, promotion
from kds_cdc.layers.tenant_raw.inputs import size_of
from kds_cdc.scheduling import probe
from kds_cdc.scheduling.runner import STAGES, Runner
from kds_cdc.support import batching, iceberg, relocation

OUTAGE_NOTE = "outage"
_TICK_NOTE = "last_tick"
_DENIED_NOTE = "deletion_denied"


def sweep(
    backends: Backends,
    observer: Observer,
    *,
    tenants: Collection[str] | None = None,
    layers: Collection[Layer] = TENANT_LAYERS,
    due_only: bool = False,
    shard: int | None = None,
    arriving: Iterable[Batch] = (),
) -> Failures:
    """Do the pending work. Promotion covers every tenant, because it cannot know whose a message is beforehand.

    With `due_only`, as under the sensors, leave tenants that are failing or in another worker's hands, and an export
    whose turn has not come. The sweep waits for the `arriving` landing batches, and promotes them meanwhile.
    """
    state = backends.state
    with _noting_outages(backends, observer, is_watched=not due_only) as observer:
        adoption.ensure(backends, observer)
        relocation.repoint(backends)
        full = backends.settings.batch_bytes
        unpromoted = full // 2  # an early first pass gives the second core work sooner
        for batch in arriving:
            unpromoted += size_of(batch)
            if unpromoted + size_of(batch) > full:  # the next one would not fit in the same pass
                promotion.promote(backends, observer, wait=False)
                unpromoted = 0
        # If every shard promoted whatever had landed, each would keep giving the others a reason to sweep.
        if Layer.TENANT_RAW in layers and not (due_only and shard and not _tick_is_due(backends)):
            started_at = now()
            promotion.promote(backends, observer, wait=not due_only)
            if due_only:
                state.notes.put(_TICK_NOTE, started_at.isoformat())
        chosen = {one for one in state.tenants.all() if shard is None or _shard_of(backends, one) == shard}
        if tenants is not None:
            chosen.intersection_update(tenants)
        if due_only:
            chosen -= _resting(backends)
        queued = [one for one in state.batches.backlog() if one.tenant_id in chosen]
        if due_only and not _is_exports_turn(backends, queued):
            layers = [layer for layer in layers if layer is not Layer.EXPORT]
        failures = _advance_queued(backends, queued, observer, layers, wait=not due_only)
        if not due_only:
            failures |= follow_up(backends, chosen - failures.keys(), observer, layers)
            iceberg.catch_up(backends)
        _collect_garbage(backends)
    return failures


def _collect_garbage(backends: Backends) -> None:
    """A key whose deletion is denied is tried again later. Until then, each sweep probes for the outage."""
    state = backends.state
    if denied := state.garbage.collect(backends.lake) or state.notes.get(_DENIED_NOTE):
        state.notes.put(_DENIED_NOTE, sorted({key.partition("/")[0] for key in denied}))
        probe.require_deletion(backends.lake, denied)
        state.notes.remove(_DENIED_NOTE)


@contextmanager
def _noting_outages(backends: Backends, observer: Observer, *, is_watched: bool) -> Iterator[Observer]:
    """Leave a note of an outage, until a sweep gets through the warehouse or finds that nothing is held up."""
    state, finished = backends.state, set[Layer]()

    def watch(batches: Sequence[Batch]) -> None:
        finished.update(batch.layer for batch in batches)
        observer(batches)

    try:
        yield watch
    except Exception as error:
        # Another worker has taken over, or the person who gave a bad file is being told.
        if not (isinstance(error, ConflictError) or (is_watched and isinstance(error, InputError))):
            with suppress(UnavailableError):
                state.notes.put(OUTAGE_NOTE, {"error": describe(error), "at": now().isoformat()})
        raise
    if state.notes.get(OUTAGE_NOTE) and (finished & {*Layer.NORMALIZED_LOAD.below} or _is_idle(backends)):
        state.notes.remove(OUTAGE_NOTE)


def _is_idle(backends: Backends) -> bool:
    return {one.tenant_id for one in backends.state.batches.backlog()} <= backends.state.tenants.paused()


def follow_up(backends: Backends, tenant_ids: Set[str], observer: Observer, layers: Collection[Layer]) -> Failures:
    """Take the empty batches with which a change of the schema, met in one tenant's rows, calls for all the others."""
    empty = [one for one in backends.state.batches.backlog() if not one.rows and one.tenant_id in tenant_ids]
    return _advance_queued(backends, empty, observer, layers, wait=True)


def _advance_queued(
    backends: Backends, queued: Iterable[Queued], observer: Observer, layers: Collection[Layer], *, wait: bool
) -> Failures:
    state, failures = backends.state, Failures()
    wanted = {one.tenant_id for one in queued if Layer(one.layer).below[0] in layers}
    wanted -= state.tenants.paused() if wanted else set()
    with state.leases.in_turn(wanted, backends.settings.lease_seconds, wait=wait) as leases:
        for lease in leases:
            failures |= advance(backends, lease, observer, layers)
    return failures


def due_shards(backends: Backends) -> list[int]:
    """The shards that need a sweep now. The first also promotes, which gives the others their work."""
    state = backends.state
    taken = state.leases.taken()
    left_alone = taken | _resting(backends)
    shards = {
        _shard_of(backends, one.tenant_id)
        for one in state.batches.backlog()
        if one.tenant_id not in left_alone
        and (one.layer != Layer.CURATED or _age(one.finished_at) >= backends.settings.export_seconds)
    }
    if PROMOTION not in taken and _tick_is_due(backends):
        shards.add(0)
    return sorted(shards)


def advance(backends: Backends, lease: Lease, observer: Observer, layers: Collection[Layer]) -> Failures:
    """Take the leased tenants' queued batches through `layers`. One tenant's failure stops only that tenant."""
    state = backends.state
    batching.abandon(backends, lease, STAGES, lease.names)
    run = Runner(backends, lease, observer)
    active = lease.names - state.tenants.paused()  # one may have been paused while we waited for its lease
    try:
        run.through(layers, active)
    except UnavailableError:
        with suppress(UnavailableError):
            state.tenants.record_attempts((), run.failures)
        raise
    skipped = {layer.upstream for layer in STAGES if layer not in layers}
    unproven = {one.tenant_id for one in state.batches.backlog() if one.layer in skipped} if skipped else set()
    state.tenants.record_attempts(active - unproven - run.failures.keys(), run.failures)
    return run.failures


def _shard_of(backends: Backends, tenant_id: str) -> int:
    return crc32(tenant_id.encode()) % backends.settings.sweep_shards


def _age(moment: datetime) -> float:
    """In seconds. A time that a clock stamped while it was ahead counts as old, or its work would wait for it."""
    return abs((now() - moment).total_seconds())


def _resting(backends: Backends) -> set[str]:
    return backends.state.tenants.paused() | backends.state.tenants.failing().keys()


def _tick_is_due(backends: Backends) -> bool:
    state, settings = backends.state, backends.settings
    landed = state.landing.backlog()
    if landed.oldest and (landed.rows >= settings.batch_events or _age(landed.oldest) >= settings.batch_seconds):
        return True
    # Other work can turn up all the time, as when an unknown store's messages reach `wait_seconds` one by one.
    last = state.notes.get(_TICK_NOTE)
    has_rested = not last or _age(datetime.fromisoformat(last)) >= settings.batch_seconds
    # Only a sweep can find that an outage is over, so one is due even if no work waits.
    return has_rested and (
        promotion.has_other_work(backends) or bool(state.notes.get(OUTAGE_NOTE) and _is_idle(backends))
    )


def _is_exports_turn(backends: Backends, queued: Iterable[Queued]) -> bool:
    """The export goes with the tick nearest to `export_seconds` after the last one, and so needs no run of its own.

    Its oldest change was curated one tick after the last export. Half a tick more allows for sweeps of uneven length.
    """
    waited = max((_age(one.finished_at) for one in queued if one.layer == Layer.CURATED), default=0)
    return waited + 1.5 * backends.settings.batch_seconds >= backends.settings.export_seconds
