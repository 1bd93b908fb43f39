"""Reading tenant RAW as a whole, a memory-sized piece at a time."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import polars as pl
from sqlalchemy import select

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import arrow
from kds_cdc.backends.state.tables import batches
from kds_cdc.model import lake
from kds_cdc.model.batches import Batch, Layer, Status
from kds_cdc.model.entities import Entity
from kds_cdc.stages.batching import within

_PIECE_BYTES = 24 << 20
_FILE_OVERHEAD = 20_000
_TENANTS_AT_ONCE = 200
_SUCCEEDED = (batches.c.layer == Layer.TENANT_RAW, batches.c.status == Status.SUCCEEDED)


def mark(backends: Backends) -> int:
    """How far promotion has come. It has one writer, so whatever it commits from now on is `after` this."""
    batch = batches.c
    promoted = select(batch.sequence).where(*_SUCCEEDED, batch.rows > 0)  # any replay can record an empty batch
    return sum(backends.state.database.scalars(promoted.order_by(batch.sequence.desc()).limit(1)))


def kept(backends: Backends, since: datetime | None = None, after: int = 0) -> Iterator[list[Batch]]:
    """The batches that a replay would read, for some tenants at a time."""
    state, batch = backends.state, batches.c
    wanted = [*_SUCCEEDED, batch.retired.is_(None), batch.sequence > after]
    wanted += [batch.started_at >= since] if since else []
    for tenant_ids in within(list(state.tenants.all()), _TENANTS_AT_ONCE, lambda _: 1):
        yield state.batches.select(*wanted, state.database.among(batch.tenant_id, tenant_ids))


def records(
    backends: Backends, entity: Entity, since: datetime | None = None, after: int = 0
) -> Iterator[pl.DataFrame]:
    for some in kept(backends, since, after):
        for piece in within(_files(some, entity), _PIECE_BYTES, lambda file: file[1]):
            yield arrow.decode(backends.lake.get([key for key, _ in piece]))


def _files(some: Sequence[Batch], entity: Entity) -> list[tuple[str, int]]:
    """Each key, with roughly what the file takes in memory."""
    return [
        (key, batch.bytes * batch.counts.get(entity.name, 0) // max(batch.rows, 1) + _FILE_OVERHEAD)
        for batch in some
        for key in batch.objects
        if lake.partition(key, "entity") == entity.name
    ]
