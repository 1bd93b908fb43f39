"""The tables that describe the source: its rows' latest versions, their order, and its tables and columns."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from kds_cdc.backends.state.tables.shared import Serial, metadata, partial_index


def _order() -> list[Column[Any]]:
    numbers = ("server_id", "pos", "row", "source_ms", "emitted_ns", "images")
    return [Column("op", Text), Column("file", Text), *(Column(name, BigInteger) for name in numbers)]


# The relation index: the newest version of every source row. It is searched by 32-bit hashes of the guids, which keeps
# the randomly ordered B-trees, and so the pages that each batch rewrites, at a quarter of the size. The other fields
# share the column `record`, because a driver takes twice as long over a row with a column for each.
latest_versions = Table(
    "latest_versions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("key_hash", Integer, nullable=False),
    Column("parent_hash", Integer),
    Column("bump_hash", Integer),
    Column("table", Text, nullable=False),
    Column("record", Text, nullable=False, comment="A line of CSV, with the fields of `index.RECORD`."),
    Index("latest_by_key", "key_hash"),
    partial_index("latest_by_parent", "parent_hash", where="parent_hash IS NOT NULL"),
    partial_index("latest_by_bump", "bump_hash", where="bump_hash IS NOT NULL"),
)

index_segments = Table(
    "index_segments",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False, comment="A higher one has newer versions."),
    Column("table", Text, primary_key=True),
    Column("key", Text, nullable=False, comment="A lake object with rows that have left `latest_versions`."),
)

fingerprint_runs = Table(
    "fingerprint_runs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("entries", BigInteger, nullable=False),
)

fingerprint_pages = Table(
    "fingerprint_pages",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False, comment="Its run, then its place in the run."),
    Column("entries", LargeBinary, nullable=False),
)

former_claims = Table(
    "former_claims",
    metadata,
    Column("bump", Text, primary_key=True),
    Column("item", Text, primary_key=True, comment="An older version of this item named the bump."),
    Index("former_claims_by_item", "item"),
)

truncations = Table(
    "truncations",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False, comment="A table's last one is its watermark."),
    Column("table", Text, nullable=False),
    *_order(),
    Column("gtid", Text),
)

truncation_progress = Table(
    "truncation_progress",
    metadata,
    Column("table", Text, primary_key=True),
    Column(
        "compared_to",
        BigInteger,
        nullable=False,
        comment="The id of the last row that was compared with the new watermark.",
    ),
)

epochs = Table(
    "epochs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("epoch", Integer, nullable=False, comment="Each has its first and its last event here."),
    *_order(),
)

declared_tables = Table(
    "declared_tables",
    metadata,
    Column("name", Text, primary_key=True),
    Column("identity", Text, nullable=False, comment="Empty while its rows are being taken back."),
    Column("history", Boolean, nullable=False),
    Column("since", Text, nullable=False, comment="A batch id. Earlier ledgers are from another declaration."),
)

backfills = Table(
    "backfills",
    metadata,
    Column("landing_id", Text, primary_key=True),
    Column("table", Text, primary_key=True, comment="It was declared after this landing batch was promoted."),
)

columns = Table(
    "columns",
    metadata,
    Column("table", Text, primary_key=True),
    Column("lower_name", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("ordinal", Integer, nullable=False),
)

column_changes = Table(
    "column_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("table", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("old_type", Text),
    Column("new_type", Text),
    Column("changed_at", DateTime, nullable=False),
)

source_schemas = Table(
    "source_schemas",
    metadata,
    Column("table", Text, primary_key=True),
    Column("signature", Text, primary_key=True),
    Column("columns", JSON, nullable=False),
    Column("source_ms", BigInteger, nullable=False, comment="With `place`, the earliest event that had this schema."),
    Column("place", BigInteger, nullable=False),
    Column("position", Text),
    Column("defaults", JSON, comment="Of its NOT NULL columns, as text. NULL if it was seen before these were kept."),
)
