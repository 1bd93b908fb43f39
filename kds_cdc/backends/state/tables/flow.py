"""The tables that follow messages and batches through the layers."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Index,
    Integer,
    Table,
    Text,
    false,
)

from kds_cdc.backends.state.tables.shared import Serial, message_id_columns, metadata, partial_index

HAS_CUT_TEXT = "CAST(counts AS TEXT) LIKE '%rows_with_cut_text%'"
IS_BELOW_RAW = "layer <> 'tenant_raw'"
IS_SINGLE_RAW = "layer = 'tenant_raw' AND NOT is_day"
HAS_LOAD_FILES = "layer = 'normalized_load' AND status = 'succeeded' AND retired IS NULL"
HAS_FAILED = "status = 'failed'"
"""Conditions on `batches`. SQLite uses a partial index only for a query that spells its condition alike."""


def _unreported() -> Column[Any]:
    comment = "It has succeeded, and Dagster's history has yet to show it."
    return Column("unreported", Boolean, nullable=False, server_default=false(), comment=comment)


def _extent() -> list[Column[Any]]:
    return [
        Column("rows", BigInteger, nullable=False),
        Column("bytes", BigInteger, nullable=False),
        Column("counts", JSON, nullable=False),
        Column("first_position", Text),
        Column("last_position", Text),
        Column("first_place", BigInteger),
        Column("last_place", BigInteger),
        Column("landed_at", DateTime, nullable=False),
    ]


landing_objects = Table(
    "landing_objects",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_id", Text, comment="If set, the row stands for every id of its object up to this one."),
    Column("key", Text, nullable=False, comment="Compaction puts many ids under one key."),
    Column("size", BigInteger, nullable=False),
    Column("origin", Text, nullable=False),
    *_extent(),
    Column("promoted_by", Text),
    _unreported(),
    partial_index("landing_objects_unreported", "id", where="unreported"),
    partial_index("landing_objects_pending", "id", where="promoted_by IS NULL"),
    Index("landing_objects_by_time", "landed_at"),
)

held = Table(
    "held",
    metadata,
    *message_id_columns(),
    Column("outcome", Text, nullable=False, comment="waiting, quarantined, or pending once it is released."),
    Column("cause", Text, nullable=False),
    Column("detail", Text),
    Column("table", Text),
    Column("op", Text),
    Column("key", Text),
    Column("position", Text),
    Column("store", Text),
    Column("parent", Text),
    Column("message_id", Text),
    Column("group_id", Text),
    Column("sequence_number", Text),
    Column("bytes", BigInteger, nullable=False),
    Column("landed_at", DateTime, nullable=False),
    Column("layer", Text, nullable=False, comment="The layer that could not take it."),
    Column("batch_id", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("attempted_at", DateTime, nullable=False),
    Column("held_since", DateTime, nullable=False),
    Column("counted", Boolean, nullable=False, comment="False for a promoted row that has since lost its tenant."),
    Column("deduplicated", Boolean, nullable=False, comment="It is known not to be a duplicate."),
    Index("held_by_outcome", "outcome", "counted", "held_since"),
    Index("held_by_cause", "counted", "outcome", "cause", "held_since"),
    partial_index("held_released", "landing_id", "landing_offset", where="outcome = 'pending'"),
    partial_index("held_by_key", "key", where="key IS NOT NULL"),
    partial_index("held_by_store", "store", where="store IS NOT NULL"),
)

ledgers = Table(
    "ledgers",
    metadata,
    Column("batch_id", Text, primary_key=True),
    Column("first_place", BigInteger, nullable=False),
    Column("last_place", BigInteger, nullable=False),
    Index("ledgers_by_place", "last_place"),
)

batches = Table(
    "batches",
    metadata,
    Column("sequence", Serial, primary_key=True, comment="Their order, whatever the workers' clocks say."),
    Column("id", Text, nullable=False),
    Column("tenant_id", Text, nullable=False),
    Column("layer", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("upstream_ids", JSON, nullable=False),
    Column("objects", JSON, nullable=False),
    *_extent(),
    Column("rebuild", Boolean, nullable=False),
    Column("started_at", DateTime, nullable=False),
    Column("finished_at", DateTime),
    Column("error", Text),
    Column("queued", Boolean, nullable=False, comment="It has succeeded, and the next layer has yet to take it."),
    Column("consumed_by", Text),
    Column("retired", Text, comment="replaced by a replay, or expired by housekeeping."),
    Column("is_day", Boolean, nullable=False, server_default=false(), comment="It stands for a day of tenant RAW."),
    partial_index("batches_single_raw", "id", where=IS_SINGLE_RAW),
    _unreported(),
    partial_index("batches_unreported", "sequence", where="unreported"),
    Index("batches_by_id", "id", "tenant_id", unique=True),
    Index("batches_by_tenant", "tenant_id", "layer"),
    partial_index("batches_queued", "layer", where="queued"),
    partial_index("batches_running", "layer", where="status = 'running'"),
    partial_index("batches_failed", "id", where=HAS_FAILED),
    partial_index("batches_with_load_files", "id", where=HAS_LOAD_FILES),
    partial_index("batches_below_raw", "id", where=IS_BELOW_RAW),
    partial_index("batches_with_cut_text", "layer", where=HAS_CUT_TEXT),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("tenant_id", Text, primary_key=True),
    Column("layer", Text, primary_key=True),
    Column("batch_id", Text, nullable=False),
    Column("position", Text),
    Column("place", BigInteger, nullable=False, comment="The position as an integer, or -1."),
    Column("landed_at", DateTime, nullable=False, comment="Of the newest batch that moved the position."),
    Column("finished_at", DateTime, nullable=False),
)

archives = Table(
    "archives",
    metadata,
    Column("key", Text, primary_key=True, comment="A lake object with rows that housekeeping took out of `batches`."),
    Column("first_id", Text, nullable=False),
    Column("last_id", Text, nullable=False),
)
