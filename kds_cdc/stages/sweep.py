"""A sweep moves whatever is queued through the layers, for many tenants at once."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from zlib import crc32

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import Queued
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.errors import ConflictError, UnavailableError, describe
from kds_cdc.model.batches import TENANT_LAYERS, Batch, Failures, Layer, Observer, new_batch_id, now
from kds_cdc.stages import batching, promotion, second_process, staging
from kds_cdc.stages.batching import Job
from kds_cdc.stages.curate import curate
from kds_cdc.stages.export import export
from kds_cdc.stages.normalize import normalize

Stage = Callable[[Backends, Job], None]
STAGES: dict[Layer, Stage] = {
    Layer.NORMALIZED_LOAD: normalize,
    Layer.STAGING: staging.stage,
    Layer.CURATED: curate,
    Layer.EXPORT: export,
}
_SHARES = {Layer.NORMALIZED_LOAD: 0.6, Layer.STAGING: 1.5, Layer.CURATED: 1, Layer.EXPORT: 2}
"""How much input a job takes, in `batch_bytes`, so that each stage needs about the same memory."""


def sweep(
    backends: Backends,
    observer: Observer,
    *,
    tenants: Collection[str] | None = None,
    layers: Collection[Layer] = TENANT_LAYERS,
    due_only: bool = False,
    shard: int | None = None,
) -> Failures:
    """Do the pending work. Promotion covers every tenant, because it cannot know whose a message is beforehand.

    With `due_only`, as under the sensors, leave what is too young, failing or in another worker's hands.
    """
    state = backends.state
    if Layer.TENANT_RAW in layers:
        promotion.promote(backends, observer, wait=not due_only)
    queued = _due(backends) if due_only else state.batches.backlog()
    wanted = {one.tenant_id for one in queued if Layer(one.layer).below[0] in layers} - state.tenants.paused()
    wanted = {one for one in wanted if shard is None or _shard_of(backends, one) == shard}
    if tenants is not None:
        wanted.intersection_update(tenants)
    failures: Failures = {}
    for lease in state.leases.in_turn(wanted, backends.settings.lease_seconds, wait=not due_only):
        failures |= advance(backends, lease, observer, layers, due_only=due_only)
    state.garbage.collect(backends.lake)
    return failures


def due_shards(backends: Backends) -> list[int]:
    """The shards that a sweep would find work in. The first also promotes, and deletes what has been replaced."""
    state, settings = backends.state, backends.settings
    taken = state.leases.taken()
    shards = {_shard_of(backends, one.tenant_id) for one in _due(backends) if one.tenant_id not in taken}
    landed = state.landing.backlog()
    is_full = landed.rows >= settings.batch_events or landed.bytes >= settings.batch_bytes
    landed_by = now() - timedelta(seconds=0 if is_full else settings.batch_seconds)
    if (PROMOTION not in taken and promotion.has_work(backends, landed_by)) or state.garbage.due(1):
        shards.add(0)
    return sorted(shards)


def advance(
    backends: Backends, lease: Lease, observer: Observer, layers: Collection[Layer], *, due_only: bool = False
) -> Failures:
    """Take the leased tenants' queued batches through `layers`. One tenant's failure stops only that tenant."""
    state = backends.state
    batching.abandon(backends, lease, STAGES, lease.names)
    run = _Run(backends, lease, observer, due_only=due_only)
    active = lease.names - state.tenants.paused()  # one may have been paused while we waited for its lease
    run.through([layer for layer in STAGES if layer in layers], active)
    skipped = {layer.upstream for layer in STAGES if layer not in layers}
    unproven = {one.tenant_id for one in state.batches.backlog() if one.layer in skipped} if skipped else set()
    state.tenants.record_attempts(active - unproven - run.failures.keys(), run.failures)
    return run.failures


class _Run:
    def __init__(self, backends: Backends, lease: Lease, observer: Observer, *, due_only: bool) -> None:
        self._backends, self._lease, self._observer, self._due_only = backends, lease, observer, due_only
        self._tenants = backends.state.tenants.all()
        self._observing = threading.Lock()
        self.failures: Failures = {}

    def through(self, layers: Sequence[Layer], tenant_ids: Set[str]) -> None:
        for layer in layers:
            jobs = self._jobs(layer, tenant_ids)
            is_backlog = sum(batch.bytes for inputs in jobs[2:] for batch in inputs) > second_process.WORTHWHILE_BYTES
            if is_backlog and layers[:2] == [layer, Layer.STAGING]:
                self._normalize_ahead(jobs, layers[1:])
            else:
                for inputs in jobs:
                    self._attempt(layer, inputs)

    def _normalize_ahead(self, jobs: Sequence[list[Batch]], below: Sequence[Layer]) -> None:
        """In a backlog, a second process decodes, and the warehouse takes whichever tenants are ready."""
        with second_process.started(self._backends) as second, ExitStack() as stack:
            stack.callback((pool := ThreadPoolExecutor(1)).shutdown, cancel_futures=True)
            # The first job is done here, while the second process starts.
            futures = [
                pool.submit(
                    self._attempt, Layer.NORMALIZED_LOAD, inputs, partial(normalize, second=second if n else None)
                )
                for n, inputs in enumerate(jobs)
            ]
            begun: set[str] = set()
            for n, future in enumerate(futures):
                future.result()
                begun.update(_by_tenant(jobs[n]))
                if n + 1 < len(jobs) and not futures[n + 1].done():
                    self.through(below[:1], begun)
                    self.through(below[1:], begun - _by_tenant(jobs[n + 1]).keys())
                    begun.intersection_update(_by_tenant(jobs[n + 1]))

    def _jobs(self, layer: Layer, tenant_ids: Set[str]) -> list[list[Batch]]:
        tenant_ids = tenant_ids - set(self.failures)
        if self._due_only and layer is Layer.EXPORT:
            tenant_ids &= {one.tenant_id for one in _due(self._backends) if one.layer == Layer.CURATED}
        return list(self._split(layer, self._backends.state.batches.queued(layer.upstream, tenant_ids)))

    def _split(self, layer: Layer, queued: Sequence[Batch]) -> Iterator[list[Batch]]:
        """Jobs that fit in memory and, from staging on, in one database. Each tenant's batches stay in their order."""
        by_database = defaultdict(list)
        for batch in sorted(queued, key=lambda batch: str(batch.tenant_id)):
            by_database[layer is Layer.NORMALIZED_LOAD or self._tenants[str(batch.tenant_id)].database].append(batch)
        cap = self._backends.settings.batch_bytes * _SHARES[layer]
        for batches in by_database.values():
            if layer in (Layer.NORMALIZED_LOAD, Layer.STAGING):
                yield from batching.within(batches, cap, lambda batch: batch.bytes)
            else:  # these take all of a tenant's changes from the warehouse's own tables
                whole = list(_by_tenant(batches).values())
                for group in batching.within(whole, cap, lambda own: sum(batch.bytes for batch in own)):
                    yield [batch for own in group for batch in own]

    def _attempt(self, layer: Layer, inputs: Sequence[Batch], stage: Stage | None = None) -> None:
        """When a job fails, halve it until the tenants at fault stand alone."""
        by_tenant = {one: own for one, own in _by_tenant(inputs).items() if one not in self.failures}
        if not by_tenant:
            return
        try:
            finished = self._run(layer, by_tenant, stage or STAGES[layer])
        except (UnavailableError, ConflictError):
            raise
        except Exception as error:
            groups = list(by_tenant.values())
            if len(groups) == 1:
                self.failures[next(iter(by_tenant))] = f"{layer}: {describe(error)}"
                return
        else:
            with self._observing:
                self._observer(finished)
            return
        for half in (groups[: len(groups) // 2], groups[len(groups) // 2 :]):
            self._attempt(layer, [batch for own in half for batch in own], stage)

    def _run(self, layer: Layer, by_tenant: dict[str, list[Batch]], stage: Stage) -> list[Batch]:
        batch_id, state = new_batch_id(), self._backends.state
        outputs = {one: Batch.following(own, batch_id, layer) for one, own in by_tenant.items()}
        inputs = [batch for own in by_tenant.values() for batch in own]
        job = Job(batch_id, self._lease, {one: self._tenants[one] for one in by_tenant}, inputs, outputs)
        batches = list(outputs.values())
        with batching.running(self._backends, self._lease, layer, batches):
            stage(self._backends, job)
            with state.transaction():
                self._lease.check()
                state.batches.finish(batches)
        return batches


def _by_tenant(batches: Sequence[Batch]) -> dict[str, list[Batch]]:
    grouped = defaultdict(list)
    for batch in batches:
        grouped[str(batch.tenant_id)].append(batch)
    return grouped


def _shard_of(backends: Backends, tenant_id: str) -> int:
    return crc32(tenant_id.encode()) % backends.settings.sweep_shards


def _due(backends: Backends) -> list[Queued]:
    settings, moment = backends.settings, now()
    resting = backends.state.tenants.paused() | backends.state.tenants.failing().keys()

    def is_due(queued: Queued) -> bool:
        if queued.layer == Layer.TENANT_RAW:
            age = (moment - queued.landed_at).total_seconds()
            return queued.rows >= settings.batch_events or age >= settings.batch_seconds
        if queued.layer == Layer.CURATED and settings.export_seconds:
            return (moment - queued.finished_at).total_seconds() >= settings.export_seconds
        return True

    return [queued for queued in backends.state.batches.backlog() if queued.tenant_id not in resting and is_due(queued)]
