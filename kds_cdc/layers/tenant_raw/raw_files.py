"""Writing a pass's tenant RAW files to the lake.

A pass commits for all tenants or none, so it cannot wait for a tenant whose folder refuses its files. Those files go
under `undelivered/`, where their batch names them, and the tenant's next layer fails until it can move them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.state.batches import REPLACED
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer
from kds_cdc.errors import MissingObjectError, ObjectsDeniedError
from kds_cdc.support.batching import Job


def put(store: ObjectStore, objects: Mapping[str, bytes], batches: Sequence[Batch]) -> None:
    """Their batches' `objects` already name the files. A refused key is replaced there."""
    try:
        store.put(objects)
    except ObjectsDeniedError as denied:
        waiting = {key: lake.undelivered_key(key) for key in denied.keys or objects}
        store.put({new: objects[key] for key, new in waiting.items()})
        for batch in batches:
            for key in [key for key in batch.objects if key in waiting]:
                batch.objects[waiting[key]] = batch.objects.pop(key)


def deliver(backends: Backends, job: Job) -> None:
    """Move the undelivered files of a job's RAW batches into their tenants' folders."""
    for batch in job.inputs:
        _deliver(backends, job, batch)
    # No job takes a batch that a replay from landing has superseded, but RAW keeps its files too.
    for batch in backends.state.batches.kept(Layer.TENANT_RAW, job.rebuilt, REPLACED) if job.rebuilt else ():
        with suppress(MissingObjectError):  # that may be why it was replayed
            _deliver(backends, job, batch)


def _deliver(backends: Backends, job: Job, batch: Batch) -> None:
    """The batch names the old files until the new ones are durable, so this can stop anywhere and be repeated."""
    state, store, tenant = backends.state, backends.lake, job.tenants[str(batch.tenant_id)]
    moves = {key: lake.delivered_key(tenant, key) for key in batch.objects if key.startswith(lake.UNDELIVERED_PREFIX)}
    if not moves:
        return
    store.put(dict(zip(moves.values(), store.get(list(moves)), strict=True)))
    objects = {moves.get(key, key): size for key, size in batch.objects.items()}
    with state.transaction():
        job.lease.check()
        state.batches.change([batch], objects=objects)
        state.garbage.add(moves)
    batch.objects = objects
