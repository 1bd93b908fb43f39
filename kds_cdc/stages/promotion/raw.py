"""Tenant RAW records, a file for each tenant, entity and pass.

`kind` is `event` for a promoted message. The other two are outside the outcome counts. A `restatement` repeats a
version because the row has moved here, was truncated, or has had its versions put in order. A `retraction` says that
the row has left.

A row's versions are in the order of `order.in_raw`. Where the evidence conflicts, each has a `sequence` that says so.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import arrow
from kds_cdc.model import lake, order
from kds_cdc.model.batches import Batch, Layer, now
from kds_cdc.model.events import DELETE, IDENTITY
from kds_cdc.model.messages import Outcome
from kds_cdc.model.tenants import Tenant
from kds_cdc.stages import landing
from kds_cdc.stages.landing import MESSAGE, TRANSPORT_IDS
from kds_cdc.stages.promotion import rereading
from kds_cdc.stages.promotion.bodies import UnreadBodies
from kds_cdc.stages.promotion.contests import ROW, message_name, message_named

EVENT, RESTATEMENT, RETRACTION = "event", "restatement", "retraction"

_FILE = ("tenant_id", "table")
_HAS_ARRIVED = pl.col("id").is_not_null() & (~pl.col("old_placed") | (pl.col("store") != pl.col("old_store")))
"""A known row is new to its tenant, which gets all of its versions."""
_OF_MESSAGE = ("landed_at", *TRANSPORT_IDS, "size")
_OF_VERSION = (*MESSAGE, *ROW, *order.ORDER_COLUMNS)
_COLUMNS = ("tenant_id", "kind", "current", "deleted", "claimant", "sequence", *_OF_VERSION, *_OF_MESSAGE)


def records(
    backends: Backends,
    messages: pl.DataFrame,
    bodies: UnreadBodies,
    heads: pl.DataFrame,
    replayed: Collection[str] | None,
) -> tuple[pl.DataFrame, UnreadBodies]:
    """This pass's records, by entity and tenant, and their bodies. The later layers apply the `current` ones."""
    heads = heads.with_columns(deleted=(pl.col("op") == DELETE) | pl.col("truncated"))
    newest = (
        heads.lazy()
        .filter("placed", pl.col("values_from").is_null())
        .select(*IDENTITY, "claimant", "deleted", current=True)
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
            tenant_id="store",
            kind=pl.when(is_event).then(pl.lit(EVENT)).otherwise(pl.lit(RESTATEMENT)),
            current=pl.col("current").fill_null(False),
            deleted=pl.coalesce("deleted", pl.col("op") == DELETE),
        )
        .collect()
    )
    events = messages.select(*_OF_VERSION, *_OF_MESSAGE)[chosen["at"]].hstack(chosen)
    is_due = pl.col("write") | (pl.col("placed") & pl.col("contested") & pl.col("touched") & is_wanted)
    due = heads.filter(is_due)
    versions = _versions(due.filter(pl.col("contested") | _HAS_ARRIVED))
    events = events.join(versions.select(*MESSAGE, "sequence"), on=MESSAGE, how="left", maintain_order="left")
    parts = [events]

    # A copy of the newest message will do, unless it has to carry a sequence.
    current = events.select(*ROW, *MESSAGE, "current").filter("current")
    plain = due.filter(~pl.col("contested")).join(current, on=ROW, how="anti")
    unwritten = pl.concat([plain, due.filter("contested").join(current, on=MESSAGE, how="anti")])
    older = versions.filter(~pl.col("is_head")).join(events, on=MESSAGE, how="anti")
    if unwritten.height or older.height:
        restated = _restatements(
            backends, unwritten.join(versions.select(*MESSAGE, "sequence"), on=MESSAGE, how="left"), older
        )
        bodies = replace(bodies, scan=pl.concat([bodies.scan, restated.select(landing.SCHEMA.names()).lazy()]))
        parts.append(restated)

    if not (left := heads.filter("retract")).is_empty():
        left = left.with_columns(pl.lit(None, messages.schema[name]).alias(name) for name in _OF_MESSAGE)
        parts.append(
            left.with_columns(
                tenant_id="old_store",
                kind=pl.lit(RETRACTION),
                current=True,
                deleted=True,
                claimant=pl.lit(None, pl.String),
                sequence=pl.lit(None, pl.Int64),
                landed_at=now(),
            )
        )
    found = pl.concat(part.select(_COLUMNS) for part in parts)
    return found if len(parts) == 1 else found.sort("table", "tenant_id", maintain_order=True), bodies


def _versions(heads: pl.DataFrame) -> pl.DataFrame:
    """The message of each version of these rows, with its `sequence` if the row is contested."""
    names = pl.concat_str("older", message_name(), separator=" ", ignore_nulls=True).str.split(" ")
    listed = heads.select(
        "store", "contested", name=names, count=names.list.len(), sequence=pl.int_ranges(1, names.list.len() + 1)
    )
    return listed.explode("name", "sequence").select(
        "store",
        **message_named(pl.col("name")),
        is_head=pl.col("sequence") == pl.col("count"),
        sequence=pl.when("contested").then("sequence"),
    )


def _restatements(backends: Backends, heads: pl.DataFrame, older: pl.DataFrame) -> pl.DataFrame:
    """With all of landing's columns. An older version whose landing object is gone is left out."""
    heads = heads.with_columns(**message_named(pl.coalesce("values_from", message_name())), current=True)
    of_heads = heads.select("store", "sequence", "current", "deleted", "claimant", *_OF_VERSION)
    newest = landing.read_messages(backends, heads.select(MESSAGE).rows()).drop(*ROW, *order.ORDER_COLUMNS)
    earlier = pl.concat([landing.SCHEMA.to_frame(), *landing.pieces(backends, older, skip_missing=True)])
    earlier = rereading.up_to_date(backends, earlier.with_columns(discarded=False)).drop("discarded")
    of_older = older.select(*MESSAGE, "store", "sequence", current=False).join(earlier, on=MESSAGE)
    parts = [
        of_older.filter(pl.col("cause").is_null()).with_columns(deleted=pl.col("op") == DELETE),
        of_heads.join(newest, on=MESSAGE, validate="1:1"),
    ]
    return pl.concat(parts, how="diagonal").with_columns(tenant_id="store", kind=pl.lit(RESTATEMENT))


def batches(records: pl.DataFrame, batch_id: str) -> list[Batch]:
    figures = order.with_place(records).group_by("tenant_id", maintain_order=True)
    upstream_ids = pl.col("landing_id").unique().sort()
    return [
        Batch(batch_id, Layer.TENANT_RAW, **row)
        for row in figures.agg(upstream_ids=upstream_ids, **landing.extent()).iter_rows(named=True)
    ]


def decode(files: Sequence[bytes]) -> pl.DataFrame:
    return arrow.decode(files, added=pl.Schema({"sequence": pl.Int64()}))


def distinct_versions(records: pl.DataFrame) -> pl.DataFrame:
    """One record for each version of a row, with its `place` and its newest `sequence`. Each row's are oldest first."""
    numbered_at = pl.col("revision").filter(pl.col("sequence").is_not_null()).max().over(IDENTITY)
    is_kept = numbered_at.is_null() | (pl.col("sequence").is_not_null() & (pl.col("revision") == numbered_at))
    kept = records.filter(pl.col("kind") != RETRACTION).filter(is_kept).sort("revision", "current")
    return order.with_place(kept.unique((*IDENTITY, "sequence"), keep="last")).sort(*ROW, *order.in_raw())


def encode(
    records: pl.DataFrame, bodies: UnreadBodies, batches: Sequence[Batch], tenants: Mapping[str, Tenant], revision: int
) -> Iterator[dict[str, bytes]]:
    """The files by key, a share at a time. Each batch is told of its own."""
    stored = records.select(pl.lit(revision, pl.Int64).alias("revision"), pl.all())
    by_tenant = {batch.tenant_id: batch for batch in batches}
    for files in map(partial(arrow.encode_groups, by=_FILE), bodies.of(stored, _FILE)):
        objects = {}
        for (tenant_id, table), rows, data in files:
            batch = by_tenant[tenant_id]
            key = lake.raw_key(tenants[tenant_id], table, batch.id)
            objects[key], batch.objects[key], batch.counts[table] = data, len(data), rows
        yield objects
