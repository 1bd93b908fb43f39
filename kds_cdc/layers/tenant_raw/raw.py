"""The tenant RAW records that one pass writes, in a file for each tenant and entity."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import arrow
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer, now
from kds_cdc.catalog.messages import Outcome
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import order
from kds_cdc.debezium.events import DELETE, IDENTITY
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import IS_CLEARED, MESSAGE, TRANSPORT_IDS
from kds_cdc.layers.tenant_raw import raw_files, rereading
from kds_cdc.layers.tenant_raw.bodies import with_bodies
from kds_cdc.layers.tenant_raw.contests import ROW, message_name, message_named
from kds_cdc.layers.tenant_raw.raw_format import EVENT, RESTATEMENT, RETRACTION
from kds_cdc.support import batching

_FILE = ("tenant_id", "table")
_HAS_ARRIVED = pl.col("id").is_not_null() & (~pl.col("old_assigned") | (pl.col("store") != pl.col("old_store")))
"""A known row is new to its tenant, which gets all of its versions."""
_OF_MESSAGE = ("landed_at", *TRANSPORT_IDS, "size")
_OF_VERSION = (*MESSAGE, *ROW, *order.ORDER_COLUMNS)
_COLUMNS = ("tenant_id", "kind", "current", "deleted", "claimant", "unseen", "sequence", *_OF_VERSION, *_OF_MESSAGE)


def records(
    backends: Backends,
    messages: pl.DataFrame,
    bodies: pl.LazyFrame,
    latest: pl.DataFrame,
    replayed: Collection[str] | None,
) -> tuple[pl.DataFrame, pl.LazyFrame]:
    """This pass's records, by entity and tenant, and their bodies. The later layers apply the `current` ones."""
    latest = latest.with_columns(deleted=(pl.col("op") == DELETE) | pl.col("truncated"))
    newest = (
        latest.lazy()
        .filter("assigned", pl.col("values_from").is_null())
        .select(*IDENTITY, "claimant", "unseen", "deleted", current=True)
    )
    is_event = pl.col("counted") | (replayed is not None)
    is_wanted = pl.lit(True) if replayed is None else pl.col("store").is_in(list(replayed))
    chosen = (
        messages.lazy()
        .with_row_index("at")
        .filter(pl.col("key").is_not_null(), is_wanted, outcome=Outcome.PROMOTED.value)
        .join(newest, on=IDENTITY, how="left", nulls_equal=True)
        .filter(is_event | pl.col("current"))
        .sort("table", pl.col("at").min().over("table", "store"), "at")
        .select(
            "at",
            "claimant",
            "unseen",
            tenant_id="store",
            kind=pl.when(is_event).then(pl.lit(EVENT)).otherwise(pl.lit(RESTATEMENT)),
            current=pl.col("current").fill_null(False),
            deleted=pl.coalesce("deleted", pl.col("op") == DELETE),
        )
        .collect()
    )
    events = messages.select(*_OF_VERSION, *_OF_MESSAGE)[chosen["at"]].hstack(chosen)
    is_due = pl.col("write") | (pl.col("assigned") & pl.col("contested") & pl.col("touched") & is_wanted)
    due = latest.filter(is_due)
    versions = _versions(due.filter(pl.col("contested") | _HAS_ARRIVED))
    events = events.join(versions.select(*MESSAGE, "sequence"), on=MESSAGE, how="left", maintain_order="left")
    parts = [events]

    # A row needs no restatement if this pass has a copy of its newest message. A contested row needs that very
    # message, which carries its `sequence`.
    current = events.select(*ROW, *MESSAGE, "current").filter("current")
    plain = due.filter(~pl.col("contested")).join(current, on=ROW, how="anti")
    unwritten = pl.concat([plain, due.filter("contested").join(current, on=MESSAGE, how="anti")])
    older = versions.filter(~pl.col("is_latest")).join(events, on=MESSAGE, how="anti")
    if unwritten.height or older.height:
        restated = _restatements(
            backends, unwritten.join(versions.select(*MESSAGE, "sequence"), on=MESSAGE, how="left"), older
        )
        bodies = pl.concat([bodies, restated.select(landing.SCHEMA.names()).lazy()])
        parts.append(restated)

    if not (left := latest.filter("retract")).is_empty():
        parts.append(retractions(left))
    found = pl.concat(part.select(_COLUMNS) for part in parts)
    return found if len(parts) == 1 else found.sort("table", "tenant_id", maintain_order=True), bodies


def retractions(latest: pl.DataFrame) -> pl.DataFrame:
    """Records that take these rows from their `old_store`."""
    return latest.with_columns(
        *(pl.lit(None, pl.String).alias(name) for name in (*TRANSPORT_IDS, "claimant")),
        *(pl.lit(None, pl.Int64).alias(name) for name in ("size", "sequence")),
        tenant_id="old_store",
        kind=pl.lit(RETRACTION),
        current=True,
        deleted=True,
        landed_at=now(),
    ).select(_COLUMNS)


def _versions(latest: pl.DataFrame) -> pl.DataFrame:
    """The message of each version of these rows, with its `sequence` if the row is contested."""
    names = pl.concat_str("older", message_name(), separator=" ", ignore_nulls=True).str.split(" ")
    listed = latest.select(
        "store", "contested", name=names, count=names.list.len(), sequence=pl.int_ranges(1, names.list.len() + 1)
    )
    return listed.explode("name", "sequence").select(
        "store",
        **message_named(pl.col("name")),
        is_latest=pl.col("sequence") == pl.col("count"),
        sequence=pl.when("contested").then("sequence"),
    )


def _restatements(backends: Backends, latest: pl.DataFrame, older: pl.DataFrame) -> pl.DataFrame:
    """With all of landing's columns. An older version whose landing object is gone is left out."""
    latest = latest.with_columns(**message_named(pl.coalesce("values_from", message_name())), current=True)
    of_latest = latest.select("store", "sequence", "current", "deleted", "claimant", "unseen", *_OF_VERSION)
    newest = landing.read_messages(backends, latest.select(MESSAGE).rows()).drop(*ROW, *order.ORDER_COLUMNS)
    earlier = pl.concat([landing.SCHEMA.to_frame(), *landing.pieces(backends, older, skip_missing=True)])
    earlier = rereading.up_to_date(backends, earlier.with_columns(discarded=False)).drop("discarded")
    of_older = older.select(*MESSAGE, "store", "sequence", current=False).join(earlier, on=MESSAGE)
    parts = [
        of_older.filter(pl.col("cause").is_null(), ~IS_CLEARED).with_columns(deleted=pl.col("op") == DELETE),
        of_latest.join(newest, on=MESSAGE, validate="1:1"),
    ]
    return pl.concat(parts, how="diagonal").with_columns(tenant_id="store", kind=pl.lit(RESTATEMENT))


@contextmanager
def written(
    backends: Backends, lease: Lease, records: pl.DataFrame, bodies: pl.LazyFrame, batch_id: str
) -> Iterator[list[Batch]]:
    """Write the records. The block must finish their batches, or the files are deleted."""
    state, batches = backends.state, _batches(records, batch_id)
    with batching.running(backends, lease, Layer.TENANT_RAW, batches):
        files = _encode(with_bodies(records, bodies), batches, state.tenants.all(), state.counters.next("revision"))
        raw_files.put(backends.lake, files, batches)
        yield batches


def _batches(records: pl.DataFrame, batch_id: str) -> list[Batch]:
    figures = order.with_place(records).group_by("tenant_id", maintain_order=True)
    upstream_ids = pl.col("landing_id").unique().sort()
    return [
        Batch(batch_id, Layer.TENANT_RAW, **row)
        for row in figures.agg(upstream_ids=upstream_ids, **landing.extent()).iter_rows(named=True)
    ]


def _encode(
    records: pl.DataFrame, batches: Sequence[Batch], tenants: Mapping[str, Tenant], revision: int
) -> dict[str, bytes]:
    """The files by key. Each batch is told of its own."""
    stored = records.select(pl.lit(revision, pl.Int64).alias("revision"), pl.all())
    by_tenant, objects = {batch.tenant_id: batch for batch in batches}, {}
    for (tenant_id, table), rows, data in arrow.encode_groups(stored, _FILE):
        batch = by_tenant[tenant_id]
        key = lake.raw_key(tenants[tenant_id], table, batch.id)
        objects[key], batch.objects[key], batch.counts[table] = data, len(data), rows
    return objects
