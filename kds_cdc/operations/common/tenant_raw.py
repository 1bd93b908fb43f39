"""Reading tenant RAW as a whole, a memory-sized piece at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import chain

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects.runs import WORKERS
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer, Window
from kds_cdc.catalog.entities import Entity
from kds_cdc.layers.tenant_raw import raw_format
from kds_cdc.scheduling.replay_sources import in_groups, in_window
from kds_cdc.support import stored_files
from kds_cdc.support.batching import within

_PIECE_BYTES = 24 << 20
_PART_BYTES = 1 << 20
"""Of compressed files. Larger parts are slower, since they leave the processor's cache and need fresh memory."""
_FILE_OVERHEAD = 20_000


def kept(
    backends: Backends, since: datetime | None, tenant_ids: Collection[str] | None = None
) -> Iterator[list[Batch]]:
    """The batches that a replay would read, for some tenants at a time."""
    chosen = backends.state.tenants.all() if tenant_ids is None else sorted(tenant_ids)
    for some in in_groups(backends, Layer.TENANT_RAW, chosen):
        yield in_window(backends.state.batches.kept(Layer.TENANT_RAW, some), Window(since) if since else None)


def counts(backends: Backends, since: datetime | None) -> Counter[str]:
    """How many records each entity has."""
    total = Counter[str]()
    for batch in chain.from_iterable(kept(backends, since)):
        total.update(batch.counts)
    return total


def records(
    backends: Backends,
    entity: Entity,
    since: datetime | None,
    reduce: Callable[[pl.DataFrame], pl.DataFrame],
    tenant_ids: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """What `reduce` keeps of the records. It runs in other threads, on a few files at a time.

    Records from an earlier declaration of the entity have other keys, and are left out.
    """
    declared = backends.state.declarations.all().get(entity.name)
    batches = chain.from_iterable(kept(backends, since, tenant_ids))
    files = (file for batch in batches for file in _files(backends, batch, entity))
    current = (file for file in files if not declared or lake.partition(file[0], "batch_id") > declared.since)
    for piece in within(current, _PIECE_BYTES, lambda file: file[1]):
        parts = within(backends.lake.get([key for key, _ in piece]), _PART_BYTES, len)
        with ThreadPoolExecutor(WORKERS) as pool:
            reduced = pl.concat(pool.map(lambda part: reduce(raw_format.decode(part)), parts), how="diagonal")
        yield reduced


def _files(backends: Backends, batch: Batch, entity: Entity) -> list[tuple[str, int]]:
    """Each key, with roughly what the file takes in memory."""
    if not (rows := batch.counts.get(entity.name)):
        return []
    keys = [key for key in stored_files.of(backends.lake, [batch]) if lake.partition(key, "entity") == entity.name]
    return [(key, batch.bytes * rows // max(batch.rows, 1) // len(keys) + _FILE_OVERHEAD) for key in keys]
