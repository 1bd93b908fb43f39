"""After a gap in the feed: which rows to correct, and where the correction goes among each row's versions.

A correction takes the coordinates of the version that it replaces, and a later emission time. So it beats that
version, and loses to every later one, whenever that arrives.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import ceil

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.debezium.events import DELETE, SNAPSHOT, UPDATE
from kds_cdc.errors import InputError
from kds_cdc.layers.landing_raw.landing import MESSAGE
from kds_cdc.operations.proof import drift, extracts
from kds_cdc.operations.proof.envelopes import ORDER_FIELDS
from kds_cdc.operations.proof.extracts import KEY, Extract
from kds_cdc.operations.proof.spool import Spool

FEW_ROWS = 5
"""This many deletions in a store are allowed, whatever their share of its rows."""


@dataclass
class Repairs:
    added: int = 0
    corrected: int = 0
    changed_since: int = 0
    kept: Counter[str] = field(default_factory=Counter)
    """By tenant, the staged rows that the extract has too."""
    gone: Counter[str] = field(default_factory=Counter)
    """By tenant, the staged rows that the extract lacks."""

    @property
    def deleted(self) -> int:
        return sum(count for tenant_id, count in self.gone.items() if self.kept[tenant_id])

    @property
    def uncovered(self) -> list[str]:
        return sorted(tenant_id for tenant_id in self.gone if not self.kept[tenant_id])


def as_history(rows: int, taken_at: datetime) -> pl.DataFrame:
    """`ORDER_FIELDS` for baseline rows. Without coordinates they rank below the feed's events, and by `taken_at`."""
    taken_ms = int(taken_at.replace(tzinfo=UTC).timestamp() * 1000)
    known = {"op": pl.lit(SNAPSHOT), "source_ms": pl.lit(taken_ms), "emitted_ns": pl.lit(taken_ms * 10**6)}
    return ORDER_FIELDS.to_frame().clear(rows).with_columns(**known).cast(ORDER_FIELDS)


def plan(backends: Backends, extract: Extract, taken_at: datetime, writes: Spool, deletions: Spool) -> Repairs:
    """Fill `writes` with the rows to land and `deletions` with the rows to delete, each with its `ORDER_FIELDS`."""
    _require_every_column(backends, extract)
    repairs = Repairs()
    for found in drift.compare(backends, extract, taken_at):
        extract.typed(found.text, strict=True)
        wrong = pl.concat([found.missing["guid"], found.cells["guid"].unique()])
        # A row that is moving is staged in two tenants, and counts as extra in one of them, though the source has it.
        extra = found.extra.filter(~pl.col("guid").is_in(found.text[KEY].implode()))
        ordered = _ordered(backends, extract, pl.concat([wrong, extra["guid"].unique()]), taken_at)
        repairs.changed_since += found.changed_since + int(ordered["is_newer"].sum())
        ordered = ordered.filter(~pl.col("is_newer"))

        written = ordered.filter(pl.col("key").is_in(wrong.implode()))
        added = int(written["key"].is_in(found.missing["guid"].implode()).sum())
        repairs.added += added
        repairs.corrected += written.height - added
        order = written.select(pl.col("key").alias(KEY), pl.struct(ORDER_FIELDS.names()).alias(" order"))
        writes.add(found.text.join(order, on=KEY), KEY)

        gone = ordered.drop_nulls("landing_id").join(extra, left_on="key", right_on="guid")
        deletions.add(gone.with_columns(op=pl.lit(DELETE)), "landing_id")
        repairs.kept.update(dict(found.matched["tenant_id"].value_counts().rows()))
        repairs.gone.update(dict(gone["tenant_id"].value_counts().rows()))
    return repairs


def refuse_partial(extract: Extract, repairs: Repairs, max_percent: float) -> None:
    for tenant_id, gone in sorted(repairs.gone.items()):
        staged = gone + repairs.kept[tenant_id]
        if repairs.kept[tenant_id] and gone > FEW_ROWS and gone * 100 > staged * max_percent:
            raise InputError(
                f"{extract.path} lacks {gone:,} of the {staged:,} rows of store {tenant_id}, so it may be cut short or"
                f" filtered. Nothing was changed. If the source has really lost them, give --max-deleted-percent"
                f" {ceil(gone * 100 / staged)}."
            )


def _require_every_column(backends: Backends, extract: Extract) -> None:
    entity, dropped = extract.entity, backends.catalog.rules.dropped
    absent = extracts.source_columns(backends, entity).keys() - extract.columns.keys()
    if extract.rows and (needed := sorted(name for name in absent if (entity.name, name) not in dropped)):
        raise InputError(
            f"{extract.path} lacks {', '.join(needed)}, which a repair would empty. Extract the table with SELECT *,"
            " and add a column of NULLs for any that the source has dropped."
        )


def _ordered(backends: Backends, extract: Extract, keys: pl.Series, taken_at: datetime) -> pl.DataFrame:
    """For each `key`: its correction's `ORDER_FIELDS`, its latest version's message, and whether that `is_newer`."""
    index, table = backends.state.index, extract.entity.name
    latest = index.latest(table, "key", keys)
    # A truncated row comes back only after the TRUNCATE, so that is the version to beat.
    truncation = index.truncations().filter(table=table).tail(1).select(ORDER_FIELDS.names())
    truncated = latest.filter("truncated").select("key", *MESSAGE).join(truncation, how="cross")
    newest = pl.concat([latest.filter(~pl.col("truncated")).select(truncated.columns), truncated])
    rows = keys.to_frame("key").join(newest, on="key", how="left", maintain_order="left")

    history = as_history(1, taken_at).row(0, named=True)
    is_streamed = pl.col("file").is_not_null()
    return rows.with_columns(
        is_newer=drift.is_after(taken_at, pl.from_epoch("source_ms", "ms").cast(pl.Datetime("us")), is_streamed),
        op=pl.when(pl.col("landing_id").is_null()).then(pl.lit(SNAPSHOT)).otherwise(pl.lit(UPDATE)),
        source_ms=pl.when(is_streamed).then("source_ms").otherwise(history["source_ms"]),
        emitted_ns=pl.max_horizontal(pl.col("emitted_ns") + 1, history["emitted_ns"]),
    )
