"""Tenant RAW records, a file for each tenant, entity and pass.

`kind` is `event` for a promoted message. The other two are outside the outcome counts: a `restatement` repeats a row's
newest message because the row has moved here or was truncated, and a `retraction` says that the row has left.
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
from kds_cdc.stages.promotion.bodies import UnreadBodies
from kds_cdc.stages.promotion.election import ROW

EVENT, RESTATEMENT, RETRACTION = "event", "restatement", "retraction"

_FILE = ("tenant_id", "table")
_OF_MESSAGE = ("landed_at", *TRANSPORT_IDS, "size")
_OF_VERSION = (*MESSAGE, *ROW, *order.ORDER_COLUMNS)
_COLUMNS = ("tenant_id", "kind", "current", "deleted", "claimant", *_OF_VERSION, *_OF_MESSAGE)


def records(
    backends: Backends,
    messages: pl.DataFrame,
    bodies: UnreadBodies,
    heads: pl.DataFrame,
    replayed: Collection[str] | None,
) -> tuple[pl.DataFrame, UnreadBodies]:
    """This pass's records, by entity and tenant, and their bodies. The later layers apply the `current` ones."""
    heads = heads.with_columns(deleted=(pl.col("op") == DELETE) | pl.col("truncated"))
    newest = heads.lazy().filter("placed").select(*IDENTITY, "claimant", "deleted", current=True)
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
    parts = [events]

    unwritten = heads.filter("write").join(events.select(*ROW, "current").filter("current"), on=ROW, how="anti")
    if not unwritten.is_empty():
        older = landing.read_messages(backends, unwritten.select(MESSAGE).rows())
        bodies = replace(bodies, scan=pl.concat([bodies.scan, older.lazy()]))
        restated = unwritten.join(older.select(*MESSAGE, *_OF_MESSAGE), on=MESSAGE, validate="1:1")
        parts.append(restated.with_columns(tenant_id="store", kind=pl.lit(RESTATEMENT), current=True))

    if not (left := heads.filter("retract")).is_empty():
        left = left.with_columns(pl.lit(None, messages.schema[name]).alias(name) for name in _OF_MESSAGE)
        parts.append(
            left.with_columns(
                tenant_id="old_store",
                kind=pl.lit(RETRACTION),
                current=True,
                deleted=True,
                claimant=pl.lit(None, pl.String),
                landed_at=now(),
            )
        )
    found = pl.concat(part.select(_COLUMNS) for part in parts)
    return found if len(parts) == 1 else found.sort("table", "tenant_id", maintain_order=True), bodies


def batches(records: pl.DataFrame, batch_id: str) -> list[Batch]:
    figures = order.with_place(records).group_by("tenant_id", maintain_order=True)
    upstream_ids = pl.col("landing_id").unique().sort()
    return [
        Batch(batch_id, Layer.TENANT_RAW, **row)
        for row in figures.agg(upstream_ids=upstream_ids, **landing.extent()).iter_rows(named=True)
    ]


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
