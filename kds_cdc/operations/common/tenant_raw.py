"""Reading tenant RAW as a whole, a memory-sized piece at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer
from kds_cdc.catalog.entities import Entity
from kds_cdc.layers.tenant_raw import raw_format
from kds_cdc.support.batching import within

_PIECE_BYTES = 24 << 20
_FILE_OVERHEAD = 20_000
_TENANTS_AT_ONCE = 200


def kept(backends: Backends, since: datetime | None = None, after: int = 0) -> Iterator[list[Batch]]:
    """The batches that a replay would read, for some tenants at a time. `after` is a batch's sequence number."""
    state = backends.state
    for tenant_ids in within(list(state.tenants.all()), _TENANTS_AT_ONCE, lambda _: 1):
        yield state.batches.kept_after(Layer.TENANT_RAW, tenant_ids, after, since)


def records(
    backends: Backends, entity: Entity, since: datetime | None = None, after: int = 0
) -> Iterator[pl.DataFrame]:
    """Records from an earlier declaration of the entity have other keys, and are left out."""
    declared = backends.state.declarations.all().get(entity.name)
    for some in kept(backends, since, after):
        current = [batch for batch in some if not declared or batch.id > declared.since]
        for piece in within(_files(current, entity), _PIECE_BYTES, lambda file: file[1]):
            yield raw_format.decode(backends.lake.get([key for key, _ in piece]))


def _files(some: Sequence[Batch], entity: Entity) -> list[tuple[str, int]]:
    """Each key, with roughly what the file takes in memory."""
    return [
        (key, batch.bytes * batch.counts.get(entity.name, 0) // max(batch.rows, 1) + _FILE_OVERHEAD)
        for batch in some
        for key in batch.objects
        if lake.partition(key, "entity") == entity.name
    ]
