"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "archives",
        sa.Column(
            "key", sa.Text(), nullable=False, comment="A lake object with rows that housekeeping took out of `batches`."
        ),
        sa.Column("first_id", sa.Text(), nullable=False),
        sa.Column("last_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "batches",
        sa.Column(
            "sequence",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            nullable=False,
            comment="Their order, whatever the workers' clocks say.",
        ),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("tenant_id", sa.Text(), nullable=False),
        sa.Column("layer", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("upstream_ids", sa.JSON(), nullable=False),
        sa.Column("objects", sa.JSON(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("first_position", sa.Text(), nullable=True),
        sa.Column("last_position", sa.Text(), nullable=True),
        sa.Column("first_place", sa.BigInteger(), nullable=True),
        sa.Column("last_place", sa.BigInteger(), nullable=True),
        sa.Column("landed_at", sa.DateTime(), nullable=False),
        sa.Column("rebuild", sa.Boolean(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column(
            "queued", sa.Boolean(), nullable=False, comment="It has succeeded, and the next layer has yet to take it."
        ),
        sa.Column("consumed_by", sa.Text(), nullable=True),
        sa.Column("retired", sa.Text(), nullable=True, comment="replaced by a replay, or expired by housekeeping."),
        sa.PrimaryKeyConstraint("sequence"),
    )
    op.create_index(
        "batches_below_raw",
        "batches",
        ["id"],
        unique=False,
        sqlite_where=sa.text("layer <> 'tenant_raw'"),
        postgresql_where=sa.text("layer <> 'tenant_raw'"),
    )
    op.create_index("batches_by_id", "batches", ["id", "tenant_id"], unique=True)
    op.create_index("batches_by_tenant", "batches", ["tenant_id", "layer"], unique=False)
    op.create_index(
        "batches_failed",
        "batches",
        ["id"],
        unique=False,
        sqlite_where=sa.text("status = 'failed'"),
        postgresql_where=sa.text("status = 'failed'"),
    )
    op.create_index(
        "batches_queued",
        "batches",
        ["layer"],
        unique=False,
        sqlite_where=sa.text("queued"),
        postgresql_where=sa.text("queued"),
    )
    op.create_index(
        "batches_running",
        "batches",
        ["layer"],
        unique=False,
        sqlite_where=sa.text("status = 'running'"),
        postgresql_where=sa.text("status = 'running'"),
    )
    op.create_index(
        "batches_with_cut_text",
        "batches",
        ["layer"],
        unique=False,
        sqlite_where=sa.text("CAST(counts AS TEXT) LIKE '%rows_with_cut_text%'"),
        postgresql_where=sa.text("CAST(counts AS TEXT) LIKE '%rows_with_cut_text%'"),
    )
    op.create_index(
        "batches_with_load_files",
        "batches",
        ["id"],
        unique=False,
        sqlite_where=sa.text("layer = 'normalized_load' AND status = 'succeeded' AND retired IS NULL"),
        postgresql_where=sa.text("layer = 'normalized_load' AND status = 'succeeded' AND retired IS NULL"),
    )
    op.create_table(
        "checkpoints",
        sa.Column("tenant_id", sa.Text(), nullable=False),
        sa.Column("layer", sa.Text(), nullable=False),
        sa.Column("batch_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Text(), nullable=True),
        sa.Column("place", sa.BigInteger(), nullable=False, comment="The position as an integer, or -1."),
        sa.Column("landed_at", sa.DateTime(), nullable=False, comment="Of the newest batch that moved the position."),
        sa.Column("finished_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("tenant_id", "layer"),
    )
    op.create_table(
        "column_changes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("old_type", sa.Text(), nullable=True),
        sa.Column("new_type", sa.Text(), nullable=True),
        sa.Column("changed_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "columns",
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("lower_name", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("table", "lower_name"),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "decisions",
        sa.Column("landing_id", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("subjects", sa.Integer(), nullable=False),
        sa.Column("decided_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("landing_id"),
    )
    op.create_table(
        "discards",
        sa.Column("landing_id", sa.Text(), nullable=False),
        sa.Column("landing_offset", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("landing_id", "landing_offset"),
    )
    op.create_table(
        "epochs",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False, comment="Each has its first and its last event here."),
        sa.Column("op", sa.Text(), nullable=True),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("server_id", sa.BigInteger(), nullable=True),
        sa.Column("pos", sa.BigInteger(), nullable=True),
        sa.Column("row", sa.BigInteger(), nullable=True),
        sa.Column("source_ms", sa.BigInteger(), nullable=True),
        sa.Column("emitted_ns", sa.BigInteger(), nullable=True),
        sa.Column("images", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table("erasures", sa.Column("customer", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("customer"))
    op.create_table(
        "former_claims",
        sa.Column("bump", sa.Text(), nullable=False),
        sa.Column("item", sa.Text(), nullable=False, comment="An older version of this item named the bump."),
        sa.PrimaryKeyConstraint("bump", "item"),
    )
    op.create_index("former_claims_by_item", "former_claims", ["item"], unique=False)
    op.create_table(
        "garbage",
        sa.Column("key", sa.Text(), nullable=False, comment="A lake object that nothing refers to any more."),
        sa.Column("due_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("garbage_by_time", "garbage", ["due_at"], unique=False)
    op.create_table(
        "heads",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key_hash", sa.Integer(), nullable=False),
        sa.Column("parent_hash", sa.Integer(), nullable=True),
        sa.Column("bump_hash", sa.Integer(), nullable=True),
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False, comment="A line of CSV, with the fields of `index.RECORD`."),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "heads_by_bump",
        "heads",
        ["bump_hash"],
        unique=False,
        sqlite_where=sa.text("bump_hash IS NOT NULL"),
        postgresql_where=sa.text("bump_hash IS NOT NULL"),
    )
    op.create_index("heads_by_key", "heads", ["key_hash"], unique=False)
    op.create_index(
        "heads_by_parent",
        "heads",
        ["parent_hash"],
        unique=False,
        sqlite_where=sa.text("parent_hash IS NOT NULL"),
        postgresql_where=sa.text("parent_hash IS NOT NULL"),
    )
    op.create_table(
        "held",
        sa.Column("landing_id", sa.Text(), nullable=False),
        sa.Column("landing_offset", sa.Integer(), nullable=False),
        sa.Column(
            "outcome", sa.Text(), nullable=False, comment="waiting, quarantined, or pending once it is released."
        ),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("table", sa.Text(), nullable=True),
        sa.Column("op", sa.Text(), nullable=True),
        sa.Column("key", sa.Text(), nullable=True),
        sa.Column("position", sa.Text(), nullable=True),
        sa.Column("store", sa.Text(), nullable=True),
        sa.Column("parent", sa.Text(), nullable=True),
        sa.Column("message_id", sa.Text(), nullable=True),
        sa.Column("group_id", sa.Text(), nullable=True),
        sa.Column("sequence_number", sa.Text(), nullable=True),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("landed_at", sa.DateTime(), nullable=False),
        sa.Column("layer", sa.Text(), nullable=False, comment="The layer that could not take it."),
        sa.Column("batch_id", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("attempted_at", sa.DateTime(), nullable=False),
        sa.Column("held_since", sa.DateTime(), nullable=False),
        sa.Column(
            "counted", sa.Boolean(), nullable=False, comment="False for a promoted row that has since lost its tenant."
        ),
        sa.Column("deduplicated", sa.Boolean(), nullable=False, comment="It is known not to be a duplicate."),
        sa.PrimaryKeyConstraint("landing_id", "landing_offset"),
    )
    op.create_index("held_by_cause", "held", ["counted", "outcome", "cause", "held_since"], unique=False)
    op.create_index(
        "held_by_key",
        "held",
        ["key"],
        unique=False,
        sqlite_where=sa.text("key IS NOT NULL"),
        postgresql_where=sa.text("key IS NOT NULL"),
    )
    op.create_index("held_by_outcome", "held", ["outcome", "counted", "held_since"], unique=False)
    op.create_index(
        "held_by_store",
        "held",
        ["store"],
        unique=False,
        sqlite_where=sa.text("store IS NOT NULL"),
        postgresql_where=sa.text("store IS NOT NULL"),
    )
    op.create_index(
        "held_released",
        "held",
        ["landing_id", "landing_offset"],
        unique=False,
        sqlite_where=sa.text("outcome = 'pending'"),
        postgresql_where=sa.text("outcome = 'pending'"),
    )
    op.create_table(
        "landing_objects",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False, comment="Compaction puts many ids under one key."),
        sa.Column("first_row", sa.Integer(), nullable=False, comment="Where this id's messages start in that object."),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
        sa.Column("first_position", sa.Text(), nullable=True),
        sa.Column("last_position", sa.Text(), nullable=True),
        sa.Column("first_place", sa.BigInteger(), nullable=True),
        sa.Column("last_place", sa.BigInteger(), nullable=True),
        sa.Column("landed_at", sa.DateTime(), nullable=False),
        sa.Column("promoted_by", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("landing_objects_by_time", "landing_objects", ["landed_at"], unique=False)
    op.create_index(
        "landing_objects_pending",
        "landing_objects",
        ["id"],
        unique=False,
        sqlite_where=sa.text("promoted_by IS NULL"),
        postgresql_where=sa.text("promoted_by IS NULL"),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=True),
        sa.Column("token", sa.BigInteger(), nullable=True),
        sa.Column("expires_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "ledgers",
        sa.Column("batch_id", sa.Text(), nullable=False),
        sa.Column("first_place", sa.BigInteger(), nullable=False),
        sa.Column("last_place", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("batch_id"),
    )
    op.create_index("ledgers_by_place", "ledgers", ["last_place"], unique=False)
    op.create_table(
        "moves",
        sa.Column("tenant_id", sa.Text(), nullable=False),
        sa.Column(
            "company_id",
            sa.Text(),
            nullable=False,
            comment="With `database`, a place that an unfinished move has used.",
        ),
        sa.Column("database", sa.Text(), nullable=False),
        sa.Column("wanted", sa.Boolean(), nullable=False, comment="The move leads here."),
        sa.PrimaryKeyConstraint("tenant_id", "company_id", "database"),
    )
    op.create_table(
        "source_schemas",
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("columns", sa.JSON(), nullable=False),
        sa.Column(
            "source_ms",
            sa.BigInteger(),
            nullable=False,
            comment="With `place`, the earliest event that had this schema.",
        ),
        sa.Column("place", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("table", "signature"),
    )
    op.create_table(
        "tenants",
        sa.Column("tenant_id", sa.Text(), nullable=False),
        sa.Column("company_id", sa.Text(), nullable=False),
        sa.Column("database", sa.Text(), nullable=False),
        sa.Column(
            "announced", sa.Boolean(), nullable=False, comment="Promotion has released what waited for this store."
        ),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("tenant_id"),
    )
    op.create_table(
        "truncations",
        sa.Column("table", sa.Text(), nullable=False),
        sa.Column("op", sa.Text(), nullable=True),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("server_id", sa.BigInteger(), nullable=True),
        sa.Column("pos", sa.BigInteger(), nullable=True),
        sa.Column("row", sa.BigInteger(), nullable=True),
        sa.Column("source_ms", sa.BigInteger(), nullable=True),
        sa.Column("emitted_ns", sa.BigInteger(), nullable=True),
        sa.Column("images", sa.BigInteger(), nullable=True),
        sa.Column(
            "swept_to", sa.BigInteger(), nullable=True, comment="The last head compared with it, or NULL once all are."
        ),
        sa.PrimaryKeyConstraint("table"),
    )
