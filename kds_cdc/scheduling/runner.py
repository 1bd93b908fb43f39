"""Cutting queued batches into jobs, and running them so that a tenant's failure stops no other."""

import threading
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import partial

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog.batches import Batch, Failures, Layer, Observer, new_batch_id
from kds_cdc.errors import MissingObjectError, ObjectsDeniedError, UnavailableError, WarehouseMemoryError, describe
from kds_cdc.layers.curated.curate import curate
from kds_cdc.layers.export.export import export
from kds_cdc.layers.normalized_load.normalize import normalize
from kds_cdc.layers.staging import staging
from kds_cdc.layers.tenant_raw import outcomes, raw_files
from kds_cdc.scheduling import decoder
from kds_cdc.scheduling.probe import Probe, stops_everyone
from kds_cdc.support import batching
from kds_cdc.support.batching import Job, Stage

STAGES: dict[Layer, Stage] = {
    Layer.NORMALIZED_LOAD: normalize,
    Layer.STAGING: staging.stage,
    Layer.CURATED: curate,
    Layer.EXPORT: export,
}
_GROUP_SHARE = 2
"""How much input, in `batch_bytes`, the tenants have that go through the layers together."""
_SHARES = {Layer.NORMALIZED_LOAD: 0.5, Layer.STAGING: 3, Layer.CURATED: 1, Layer.EXPORT: 2}
"""The most that one job takes. Decoding needs the most memory for its input. A group's load files fit in one job."""
_GROUPS_BEYOND_WORKERS = 2
"""While the workers decode, one group can be in the warehouse's one transaction and another can write its export."""
_BACKLOG_ROWS = 100_000
MAX_FAILURES_IN_A_ROW = 20
"""Bounds the cost of a shared fault that shows only with rows. Tenants that failed in earlier runs don't count."""


class Runner:
    def __init__(self, backends: Backends, lease: Lease, observer: Observer) -> None:
        self._backends, self._lease, self._observer = backends, lease, observer
        self._tenants = backends.state.tenants.all()
        self._observing = threading.Lock()
        self._were_failing = set(backends.state.tenants.failing())
        self._failed_in_a_row: Counter[Layer] = Counter()
        self._decoder, self._decoding = decoder.Decoder(backends), threading.Semaphore()
        self._stop, self._errors = threading.Event(), list[BaseException]()
        self.failures: Failures = {}

    def through(self, layers: Collection[Layer], tenant_ids: Set[str]) -> None:
        """A backlog's tenants go in groups, several at once, so that decoding, SQL and writing files overlap."""
        backends, layers = self._backends, [layer for layer in STAGES if layer in layers]
        queued = backends.state.batches.queued_sizes([layer.upstream for layer in layers])
        queued = {one: size for one, size in queued.items() if one in tenant_ids}
        is_backlog = sum(one.rows for one in queued.values()) > _BACKLOG_ROWS
        cap = backends.settings.batch_bytes * _GROUP_SHARE
        groups = list(batching.within(sorted(tenant_ids), cap, lambda one: queued[one].bytes if one in queued else 0))
        take = partial(self._take_group, layers, is_backlog)
        to_decode = sum(one.raw_bytes for one in queued.values()) if len(groups) > 1 else 0
        with decoder.for_bytes(backends, to_decode) as self._decoder:
            if len(groups) > 1 and (is_backlog or self._decoder.workers):
                self._in_threads(take, groups)
            else:
                for group in groups:
                    take(group)

    def _in_threads(self, take: Callable[[list[str]], None], groups: Sequence[list[str]]) -> None:
        self._decoding = threading.Semaphore(decoder.worker_count())
        with ThreadPoolExecutor(decoder.worker_count() + _GROUPS_BEYOND_WORKERS) as pool, self._stopping_on_error():
            futures = [pool.submit(take, group) for group in groups]
            wait(futures)
        if errors := [*self._errors, *filter(None, (one.exception() for one in futures))]:
            raise errors[0]  # the later ones may only say that the run has stopped

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """After an outage or Ctrl-C, the jobs that have begun end, and no other begins."""
        try:
            yield
        except BaseException as error:
            self._errors.append(error)
            self._stop.set()
            raise

    def _take_group(self, layers: Sequence[Layer], is_backlog: bool, tenant_ids: Collection[str]) -> None:
        with self._backends.warehouse.kept_open(is_backlog=is_backlog, stop=self._stop), self._stopping_on_error():
            for layer in layers:
                # If more groups decoded than there are workers, they would all reach the warehouse late.
                with self._decoding if layer is Layer.NORMALIZED_LOAD else nullcontext():
                    for inputs in self._jobs(layer, set(tenant_ids)):
                        if self._stop.is_set():
                            return
                        self._attempt(layer, inputs)

    def _jobs(self, layer: Layer, tenant_ids: Set[str]) -> list[list[Batch]]:
        queued = self._backends.state.batches.queued(layer.upstream, tenant_ids - self.failures.keys())
        return list(self._split(layer, queued))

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

    def _attempt(self, layer: Layer, inputs: Sequence[Batch]) -> None:
        """Run a job. If it fails, find out whether the fault is everyone's, its database's or some tenants' own."""
        by_tenant = {one: own for one, own in _by_tenant(inputs).items() if one not in self.failures}
        if not by_tenant or (error := self._try(layer, by_tenant)) is None:
            return
        database = self._tenants[next(iter(by_tenant))].database
        if fault := Probe(self._backends, self._lease, layer, STAGES[layer]).fault_of(database):
            self.failures |= dict.fromkeys(by_tenant, f"{layer}: {describe(fault)}")
        else:
            self._isolate(layer, by_tenant, error)

    def _isolate(self, layer: Layer, by_tenant: dict[str, list[Batch]], error: Exception) -> None:
        """Halve a job that has failed, until the tenants at fault stand alone."""
        tenants = list(by_tenant.items())
        if len(tenants) == 1:
            self._blame(layer, tenants[0][0], error)
            return
        for half in map(dict, (tenants[: len(tenants) // 2], tenants[len(tenants) // 2 :])):
            if again := self._try(layer, half):
                self._isolate(layer, half, again)

    def _blame(self, layer: Layer, tenant_id: str, error: Exception) -> None:
        self.failures[tenant_id] = f"{layer}: {describe(error)}"
        # A file that is missing or denied is one tenant's. A tenant that was failing before is no news either.
        if not isinstance(error, MissingObjectError | ObjectsDeniedError) and tenant_id not in self._were_failing:
            self._failed_in_a_row[layer] += 1
        if self._failed_in_a_row[layer] >= MAX_FAILURES_IN_A_ROW:
            raise UnavailableError(
                f"{MAX_FAILURES_IN_A_ROW} tenants in a row failed in {layer}, so the run has stopped. The last error:"
                f" {describe(error)}"
            )

    def _try(self, layer: Layer, by_tenant: dict[str, list[Batch]]) -> Exception | None:
        """Returns an error that may be a tenant's, and raises one that cannot be."""
        try:
            finished = self._run(layer, by_tenant)
        except Exception as error:
            if stops_everyone(error):
                raise
            failure = error
        else:
            self._failed_in_a_row[layer] = 0
            with self._observing:
                self._observer(finished)
            return None
        traceback.clear_frames(failure.__traceback__)  # they hold the job's rows, which the next try needs room for
        if isinstance(failure, WarehouseMemoryError) and self._backends.warehouse.allow_more_memory():
            return self._try(layer, by_tenant)
        return failure

    def _run(self, layer: Layer, by_tenant: dict[str, list[Batch]]) -> list[Batch]:
        batch_id, state = new_batch_id(), self._backends.state
        outputs = {one: Batch.following(own, batch_id, layer) for one, own in by_tenant.items()}
        inputs = [batch for own in by_tenant.values() for batch in own]
        tenants = {one: self._tenants[one] for one in by_tenant}
        job = Job(
            batch_id, self._lease, tenants, inputs, outputs, next(iter(tenants.values())).database, self._decoder.call
        )
        batches = list(outputs.values())
        with batching.running(self._backends, self._lease, layer, batches):
            if layer is Layer.NORMALIZED_LOAD:
                raw_files.deliver(self._backends, job)
            STAGES[layer](self._backends, job)
            with state.transaction():
                self._lease.check()
                state.declarations.require(self._backends.catalog.digest)
                for records in job.rejected:
                    outcomes.quarantine_promoted(state, records, layer, batch_id)
                state.batches.finish(batches)
        return batches


def _by_tenant(batches: Sequence[Batch]) -> dict[str, list[Batch]]:
    grouped = defaultdict(list)
    for batch in batches:
        grouped[str(batch.tenant_id)].append(batch)
    return grouped
