"""The tables for running the pipeline: tenants, operators' decisions, leases and housekeeping."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Index, Integer, Table, Text

from kds_cdc.backends.state.tables.shared import message_id_columns, metadata

tenants = Table(
    "tenants",
    metadata,
    Column("tenant_id", Text, primary_key=True),
    Column("company_id", Text, nullable=False),
    Column("database", Text, nullable=False),
    Column("announced", Boolean, nullable=False, comment="Promotion has released what waited for this store."),
    Column("paused", Boolean, nullable=False),
    Column("error", Text),
    Column("attempts", Integer, nullable=False),
    Column("retry_at", DateTime),
    Column("name", Text),
    Column("region", Text),
    Column("time_zone", Text),
    Column("day_starts_at", Text, nullable=False, server_default="00:00"),
)

moves = Table(
    "moves",
    metadata,
    Column("tenant_id", Text, primary_key=True),
    Column("company_id", Text, primary_key=True, comment="With `database`, a place that an unfinished move has used."),
    Column("database", Text, primary_key=True),
    Column("wanted", Boolean, nullable=False, comment="The move leads here."),
)

removed_stores = Table(
    "removed_stores",
    metadata,
    Column("tenant_id", Text, primary_key=True),
    Column("locations", JSON, nullable=False, comment="Each company and database that is yet to be emptied of it."),
)

order_hours = Table(
    "order_hours",
    metadata,
    Column("store", Text, primary_key=True),
    Column("hour", Integer, primary_key=True, comment="Of source time, counted from 1970."),
    Column("orders", Integer, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("landing_id", Text, primary_key=True),
    Column("action", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
    Column("subjects", Integer, nullable=False),
    Column("decided_at", DateTime, nullable=False),
)

discards = Table("discards", metadata, *message_id_columns())

erased_rows = Table(
    "erased_rows",
    metadata,
    Column("label", Text, primary_key=True, comment="Names the table. Empty for a customer or an order."),
    Column("key", Text, primary_key=True),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("owner", Text),
    Column("token", BigInteger),
    Column("expires_at", DateTime),
)

notes = Table(
    "notes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", JSON, nullable=False),
)

rewrites = Table(
    "rewrites",
    metadata,
    Column("task", Text, primary_key=True, comment="The housekeeping task that must go back to this hour."),
    Column("hour", Text, primary_key=True, comment="What its landing ids start with."),
    Column("requested_at", DateTime, nullable=False),
)

garbage = Table(
    "garbage",
    metadata,
    Column("key", Text, primary_key=True, comment="A lake object that nothing refers to any more."),
    Column("due_at", DateTime, nullable=False),
    Index("garbage_by_time", "due_at"),
)
