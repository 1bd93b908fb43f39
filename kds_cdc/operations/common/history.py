"""Past batches, from the state store or from the archive files that housekeeping moves them to."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.batch_history import Link, Recorded
from kds_cdc.catalog.batches import AFTER_ANY_ID, end_of_day
from kds_cdc.errors import MissingObjectError


def named(backends: Backends, batch_id: str) -> list[Recorded]:
    """Every tenant's share of one batch."""
    return backends.state.history.get([batch_id]) + _archived(backends, [batch_id], None)


def linked(backends: Backends, links: Iterable[Link]) -> list[Recorded]:
    if not (wanted := set(links)):
        return []
    ids, tenant_ids = map(set, zip(*wanted, strict=True))
    found = backends.state.history.get(ids, tenant_ids)
    if missing := wanted - {batch.link for batch in found}:
        found += _archived(backends, {batch_id for batch_id, _ in missing}, tenant_ids)
    return sorted((batch for batch in found if batch.link in wanted), key=lambda batch: batch.link)


def downstream(backends: Backends, start: Sequence[Recorded]) -> list[Recorded]:
    """The batches that took these, and so on down to the export."""
    found: list[Recorded] = []
    while start := linked(backends, ((one.consumed_by, one.link[1]) for one in start if one.consumed_by)):
        found += start
    return found


def encode_archive(recorded: Sequence[Recorded]) -> bytes:
    rows = [(*batch.link, msgspec.json.encode(batch).decode()) for batch in recorded]
    return parquet.encode(pl.DataFrame(rows, ["id", "tenant_id", "record"], orient="row"))


def archived_promotions(
    backends: Backends, landing_id: str, first: str, tenant_id: str | None, *, exhaustive: bool
) -> list[Recorded]:
    """The archived RAW batches that took messages of a landing batch: on the day of its `first` pass, or on any."""
    keys = backends.state.history.archive_keys_between(first, AFTER_ANY_ID if exhaustive else end_of_day(first))
    found = _read(backends, keys, pl.col("record").str.contains(f'"{landing_id}"', literal=True))
    return [batch for batch in found if tenant_id in (None, batch.tenant_id)]


def _archived(backends: Backends, ids: Collection[str], tenant_ids: Collection[str] | None) -> list[Recorded]:
    wanted = pl.col("id").is_in(list(ids)) & (tenant_ids is None or pl.col("tenant_id").is_in(list(tenant_ids)))
    return _read(backends, backends.state.history.archive_keys(ids), wanted)


def _read(backends: Backends, keys: Sequence[str], wanted: pl.Expr) -> list[Recorded]:
    found: list[Recorded] = []
    for key in keys:
        with suppress(MissingObjectError):  # the lake was lost, and the rest of the chain is still worth showing
            records = parquet.scan(backends.lake.get([key])).filter(wanted).collect()["record"]
            found += (msgspec.json.decode(record, type=Recorded) for record in records)
    return found
