"""What staging, curated and the export hold of one row right now. They are read, not inferred from batches."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.catalog import lake
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import MissingObjectError
from kds_cdc.support import pointers


@dataclass(frozen=True)
class Staged:
    table: str
    batch_id: str | None
    load_batch_id: str
    op: str
    position: str | None
    deleted: bool
    row: dict[str, Any] | None


@dataclass(frozen=True)
class Curated:
    table: str
    batch_id: str
    is_deleted: bool
    day: str


@dataclass(frozen=True)
class Exported:
    url: str
    batch_id: str
    curated_batch_id: str


@dataclass(frozen=True)
class Copies:
    staging: Staged | None = None
    curated: Curated | None = None
    export: Exported | None = None


def copies(backends: Backends, tenant: Tenant, entity: Entity, row_key: str, *, contents: bool) -> Copies:
    if not backends.warehouse.exists(tenant.database):
        return Copies()
    staged = curated = None
    own = backends.catalog.curated_of(entity)
    with backends.warehouse.read(tenant.database) as session:
        existing = session.tables()

        def first_row(table: str, columns: str, key: str) -> dict[str, Any]:
            if table not in existing:
                return {}
            where = f"tenant_id = {session.literal(tenant.tenant_id)} AND {key} = {session.literal(row_key)}"
            result = session.query(f"SELECT {columns} FROM {table} WHERE {where} LIMIT 1")
            return {name: value for row in result.rows for name, value in zip(result.columns, row, strict=True)}

        if row := first_row(entity.staging_table, "*", "_key"):
            staged = Staged(
                entity.staging_table,
                row["_batch_id"],
                row["_load_batch_id"],
                row["_op"],
                row["_position"],
                row["_deleted"],
                row if contents else None,
            )
        if row := first_row(own.table, f"curated_batch_id, is_deleted, {own.day} AS dt", own.key):
            curated = Curated(own.table, row["curated_batch_id"], row["is_deleted"], row["dt"].isoformat())
    return Copies(staged, curated, _exported(backends, tenant, entity, row_key, curated.day) if curated else None)


def _exported(backends: Backends, tenant: Tenant, entity: Entity, row_key: str, day: str) -> Exported | None:
    store, own = backends.lake, backends.catalog.curated_of(entity)
    files = pointers.of_day(store, tenant, own.name, day)
    with suppress(MissingObjectError):
        for key in (key for key in files if not key.startswith(lake.EMPTY_DAYS_PREFIX)):
            rows = parquet.scan(store.get([key])).filter(pl.col(own.key) == row_key)
            for curated_batch_id in rows.select("curated_batch_id").collect().to_series():
                return Exported(store.url(key), lake.partition(key, "batch_id"), curated_batch_id)
    return None
