"""What a curated table is made from, and the one that each declared entity gets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kds_cdc.catalog.column_types import BIGINT, BOOLEAN, DATE, IDENTIFIER, TEXT, Columns
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.lake import EXPORT_PARTITIONS
from kds_cdc.catalog.staging_columns import METADATA, RENAMED, TENANT, Described, staging_name

BATCH = {
    "curated_batch_id": Described(IDENTIFIER, "The batch that last wrote the row."),
    "curated_revision": Described(BIGINT, "Moves whenever the row changes, and only rises for a tenant."),
}
TENANTS_NAME = "tenants"
TENANTS_COLUMNS = TENANT | {
    "name": Described(TEXT, "What people call the store, or NULL."),
    "region": Described(TEXT, "Its region, or NULL."),
    "time_zone": Described(IDENTIFIER, "Its IANA time zone, or NULL. No time in the warehouse depends on it."),
    "day_starts_at": Described(IDENTIFIER, "When its `business_date` begins, as HH:MM on its clock."),
}
DAYS_NAME = "day_revisions"
DAYS_COLUMNS = TENANT | {
    "table_name": Described(IDENTIFIER, "A curated table, without its schema."),
    "dt": Described(DATE, "Its rows' `business_date` or `_business_date`, or 1970-01-01 for NULL."),
    "curated_revision": Described(BIGINT, "The last revision in which a row of that day came, changed or left."),
}


@dataclass(frozen=True)
class CuratedTable:
    name: str
    entity: Entity
    grain: str
    columns: Mapping[str, Described] = field(hash=False)
    """The columns that its SQL computes. They come before the `carried` ones."""
    key: str
    """The column that holds the source row's key."""
    day_column: str
    template: str
    """The SQL file that selects its own columns for the affected rows."""
    finer_keys: tuple[str, ...] = ()
    """If a source row gives several rows, the columns that tell them apart."""
    carried: frozenset[str] | None = frozenset()
    """The source columns that it takes through as they are, or None for all of them."""
    inputs: str = ""
    """Stands for the settings that its SQL reads. If it changes, the table is computed again."""
    combines: frozenset[str] = frozenset()
    """If its SQL reads several entities, their names. A change to any of them can affect its rows."""
    forgets: bool = False
    """Whether a row that is gone from the source loses the values of its personal columns."""

    @property
    def table(self) -> str:
        return f"curated.{self.name}"

    @property
    def day(self) -> str:
        """SQL for a row's `dt` in the export."""
        return f"COALESCE({self.day_column}, DATE '1970-01-01')"

    def carried_from(self, staged: Columns) -> dict[str, str]:
        """For each carried column that staging has so far, its name here and its name there."""
        wanted = {name for name in staged if name not in METADATA}
        if self.carried is None:
            # The table's own `is_deleted` says all that a source column of that name does.
            wanted -= {name for name in wanted if name.lower() == self.entity.soft_delete_column == "is_deleted"}
        else:
            wanted = {name for name in wanted if name.lower() in map(staging_name, self.carried)}
        taken = {*self.columns, *EXPORT_PARTITIONS}
        return {RENAMED + name if name.lower() in taken else name: name for name in staged if name in wanted}

    def described(self, staged: Columns) -> dict[str, Described]:
        """All of its columns, given those of its entity's staging table."""
        sources = self.carried_from(staged).items()
        return {**self.columns, **{name: Described(staged[one], f"The source's `{one}`.") for name, one in sources}}


def of_declared(entity: Entity) -> CuratedTable:
    columns = {
        **TENANT,
        "is_deleted": Described(BOOLEAN, "The row, or a row above it, is soft-deleted or gone."),
        "_key": METADATA["_key"],
        "_business_date": Described(DATE, "The row's day in the export: by its `created_column`, or its parent's."),
        **BATCH,
    }
    grain = f"One row for each row of the source's `{entity.name}`, with all of its columns."
    return CuratedTable(
        entity.name, entity, grain, columns, "_key", "_business_date", "layers/curated/declared", carried=None
    )
