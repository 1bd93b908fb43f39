"""What the UI's catalog says of each layer."""

import dagster as dg

from kds_cdc.catalog.batches import LAYERS, Layer
from kds_cdc.catalog.staging_columns import LOAD_METADATA, METADATA
from kds_cdc.kitchen.curated_tables import KITCHEN_TABLES
from kds_cdc.orchestration.partitions import HOURS, TENANTS

_DESCRIPTIONS = {
    Layer.LANDING_RAW: (
        "Every queue message, byte for byte, in immutable compressed objects. A message is acknowledged only once it"
        " is here. With the tenant mapping, this layer is enough to rebuild all the others."
    ),
    Layer.TENANT_RAW: (
        "Each restaurant's change events, without duplicates, under `raw/` in the lake. Items and bumps are routed"
        " through their order. A row whose parent or store is unknown waits."
    ),
    Layer.NORMALIZED_LOAD: (
        "Parquet files for the warehouse to load, under `load/` in the lake, typed from each message's schema. The"
        " columns listed here are those that the pipeline adds to the source's own."
    ),
    Layer.STAGING: (
        "The newest version of each source row, under the source's own column names. `_deleted` marks a hard delete."
        " The columns listed here are those that the pipeline adds to each table."
    ),
    Layer.CURATED: (
        "Orders, items, status events and customers for analysts, with real timestamps and ticket times. Rows are"
        " flagged `is_deleted`, not removed.\n\n"
        + "\n".join(f"- `{table.table}`: {table.grain}" for table in KITCHEN_TABLES)
    ),
    Layer.EXPORT: (
        "The curated tables as Parquet, under `curated/` in the lake, by company, tenant, entity and store-local day."
    ),
}

# An asset has one column list, and these layers have four tables.
_CURATED_COLUMNS = {
    f"{table.name}.{column}": described for table in KITCHEN_TABLES for column, described in table.columns.items()
}
_COLUMNS = {
    Layer.NORMALIZED_LOAD: LOAD_METADATA,
    Layer.STAGING: METADATA,
    Layer.CURATED: _CURATED_COLUMNS,
    Layer.EXPORT: _CURATED_COLUMNS,
}


def _spec(layer: Layer) -> dg.AssetSpec:
    is_landing = layer is Layer.LANDING_RAW
    # Unless told, a backfill looks for tenant keys among the landing hours.
    mapping = dg.AllPartitionMapping() if layer is Layer.TENANT_RAW else None
    columns = [dg.TableColumn(name, str(type_), text) for name, (type_, text) in _COLUMNS.get(layer, {}).items()]
    return dg.AssetSpec(
        layer.value,
        description=_DESCRIPTIONS[layer],
        deps=[] if is_landing else [dg.AssetDep(layer.upstream.value, partition_mapping=mapping)],
        partitions_def=HOURS if is_landing else TENANTS,
        group_name="kds_cdc",
        metadata={"dagster/column_schema": dg.TableSchema(columns)} if columns else None,
        skippable=True,
    )


SPECS = {layer: _spec(layer) for layer in LAYERS}
