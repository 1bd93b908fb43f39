"""Reading tenant RAW as a whole, a memory-sized piece at a time."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import chain, pairwise

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects.runs import WORKERS
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer, Window
from kds_cdc.layers.tenant_raw import raw_format
from kds_cdc.scheduling.replay_sources import in_groups, in_window
from kds_cdc.support import stored_files
from kds_cdc.support.batching import within

_PIECE_BYTES = 16 << 20
_PART_BYTES = 1 << 20
"""Of compressed files. Larger parts are slower to decode, since they leave the processor's cache."""
_FILE_OVERHEAD = 2_000


def kept(
    backends: Backends, since: datetime | None, tenant_ids: Collection[str] | None = None
) -> Iterator[list[Batch]]:
    """The batches that a replay would read, for some tenants at a time."""
    chosen = backends.state.tenants.all() if tenant_ids is None else sorted(tenant_ids)
    for some in in_groups(backends, Layer.TENANT_RAW, chosen):
        yield in_window(backends.state.batches.kept(Layer.TENANT_RAW, some), Window(since) if since else None)


def records(
    backends: Backends,
    reduce: Callable[[pl.DataFrame], pl.DataFrame],
    since: datetime | None,
    tables: Collection[str],
    tenant_ids: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """What `reduce` keeps of the records. It runs in other threads, on a few files at a time."""

    def reduced(files: list[bytes]) -> pl.DataFrame:
        return reduce(raw_format.decode(files))

    pieces = within(_files(backends, since, tables, tenant_ids), _PIECE_BYTES, lambda file: file[1] + _FILE_OVERHEAD)
    fetched = (backends.lake.get([key for key, _ in piece]) for piece in pieces)
    with ThreadPoolExecutor(WORKERS) as pool:
        started = (pool.map(reduced, within(files, _PART_BYTES, len)) for files in fetched)
        for parts, _next in pairwise(chain(started, [iter(())])):  # the next piece is decoded while this one is used
            yield pl.concat(parts, how="diagonal")


def _files(
    backends: Backends, since: datetime | None, tables: Collection[str], tenant_ids: Collection[str] | None
) -> Iterator[tuple[str, int]]:
    """Each key with its size. Files from an earlier declaration of a table key its rows otherwise, and are left out."""
    declared = backends.state.declarations.all()
    for batch in chain.from_iterable(kept(backends, since, tenant_ids)):
        wanted = {table for table in tables if batch.counts.get(table)}
        for key, size in stored_files.of(backends.lake, [batch] if wanted else []).items():
            table = lake.partition(key, "entity")
            if table in wanted and (table not in declared or lake.partition(key, "batch_id") > declared[table].since):
                yield key, size
