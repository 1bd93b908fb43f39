"""What the UI's catalog says of each layer."""

from collections.abc import Mapping
from datetime import timedelta

import dagster as dg

from kds_cdc.catalog.batches import LAYERS, Layer
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import UNKNOWN
from kds_cdc.catalog.staging_columns import HISTORY, LOAD_METADATA, METADATA, Described, staging_name
from kds_cdc.errors import KdsError
from kds_cdc.orchestration.partitions import HOURS, TENANTS
from kds_cdc.settings import Settings

FRESHNESS = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=48), warn_window=timedelta(hours=24))
"""This lax because kitchens close for the night. The `status` check reports messages that are minutes late."""

_DESCRIPTIONS = {
    Layer.LANDING_RAW: (
        "Every queue message, byte for byte, in immutable compressed objects. A message is acknowledged only once it"
        " is here. With the tenant mapping, this layer is enough to rebuild all the others."
    ),
    Layer.TENANT_RAW: (
        "Each restaurant's change events, without duplicates, under `raw/` in the lake. A child row is routed"
        " through its parent. A row whose parent or store is unknown waits."
    ),
    Layer.NORMALIZED_LOAD: (
        "Parquet files for the warehouse to load, under `load/` in the lake, typed from each message's schema. The"
        " columns listed here are those that the pipeline adds to the source's own."
    ),
    Layer.STAGING: (
        "The newest version of each source row, under the source's own column names. `_deleted` marks a hard delete."
        " The columns listed here are those that the pipeline adds to each table. The schema `history` has every"
        " version of the tables that keep one."
    ),
    Layer.CURATED: (
        "Orders, items, status events and customers for analysts, with real timestamps and ticket times, and each"
        " declared table. Rows are flagged `is_deleted`, not removed. `kds-cdc schema` lists the source's own columns."
    ),
    Layer.EXPORT: (
        "The curated tables as Parquet, under `curated/` in the lake, by company, tenant, entity and store-local day."
    ),
}


def _catalog() -> Catalog:
    """With wrong settings the definitions must still load, so that each run can say what is wrong."""
    try:
        return Settings.load().catalog
    except KdsError, OSError:
        return Settings.model_construct().catalog


def _tables(layer: Layer, catalog: Catalog) -> list[str]:
    if layer is Layer.STAGING:
        return [
            f"`{one.staging_table}`, keyed by `{', '.join(one.key)}`" + (f", and `{one.history_view}`" * one.history)
            for one in catalog.entities.values()
        ]
    if layer is Layer.CURATED:
        return [f"`{table.table}`: {table.grain}" for table in catalog.curated.values()]
    return [f"`entity={name}`" for name in catalog.curated] if layer is Layer.EXPORT else []


def _columns(layer: Layer, catalog: Catalog) -> Mapping[str, Described]:
    """One list for all of the layer's tables. Loading definitions reads no state, so source types are not known."""
    if layer is Layer.STAGING:
        return METADATA | {f"history.{name}": one for name, one in HISTORY.items() if name not in METADATA}
    if layer not in (Layer.CURATED, Layer.EXPORT):
        return LOAD_METADATA if layer is Layer.NORMALIZED_LOAD else {}
    columns: dict[str, Described] = {}
    for name, table in catalog.curated.items():
        named = table.entity.references if table.carried is None else table.carried
        described = table.described(dict.fromkeys(map(staging_name, sorted(named)), UNKNOWN))
        columns |= {f"{name}.{column}": one for column, one in described.items()}
    return columns


def _spec(layer: Layer, catalog: Catalog) -> dg.AssetSpec:
    is_landing = layer is Layer.LANDING_RAW
    # Unless told, a backfill looks for tenant keys among the landing hours.
    mapping = dg.AllPartitionMapping() if layer is Layer.TENANT_RAW else None
    columns = [
        dg.TableColumn(name, "as in the source" if type_ == UNKNOWN else str(type_), text)
        for name, (type_, text) in _columns(layer, catalog).items()
    ]
    tables = "".join(f"\n- {line}" for line in _tables(layer, catalog))
    return dg.AssetSpec(
        layer.value,
        description=f"{_DESCRIPTIONS[layer]}\n{tables}".strip(),
        deps=[] if is_landing else [dg.AssetDep(layer.upstream.value, partition_mapping=mapping)],
        partitions_def=HOURS if is_landing else TENANTS,
        group_name="kds_cdc",
        metadata={"dagster/column_schema": dg.TableSchema(columns)} if columns else None,
        freshness_policy=FRESHNESS,
        skippable=True,
    )


def specs() -> dict[Layer, dg.AssetSpec]:
    catalog = _catalog()
    return {layer: _spec(layer, catalog) for layer in LAYERS}


SPECS = specs()
