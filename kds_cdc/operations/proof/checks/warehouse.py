"""Checks of the warehouse's rows. They are set-based, and hold while sweeps run."""

from collections.abc import Iterator
from datetime import datetime

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import METADATA
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.proof.checks.result import Fault, Findings
from kds_cdc.support.warehouse_tables import CHANGED_ROWS

MAX_FAULTS = 10_000
"""A query stops counting here."""


def keys_are_unique(backends: Backends, since: datetime | None) -> Findings:
    found, moving = Findings(), _unstaged(backends)
    shared = []
    for _, session in warehouse_rows.sessions(backends):
        for entity in backends.catalog.entities.values():
            curated = backends.catalog.curated_of(entity)
            grain = [curated.key, *curated.finer_keys]
            for table, keys in ((entity.staging_table, ["_key"]), (curated.table, grain)):
                found.checked += session.rows(f"SELECT COUNT(*) FROM {table}")[0][0]
                repeated = session.rows(
                    f"SELECT tenant_id, {keys[0]}, COUNT(*) FROM {table} GROUP BY tenant_id, {', '.join(keys)}"
                    f" HAVING COUNT(*) > 1 LIMIT {MAX_FAULTS}"
                )
                found.add(Fault(tenant, f"{table} {key}", f"is there {count} times") for tenant, key, count in repeated)
            twice = session.rows(
                f"SELECT _key, MIN(tenant_id), MAX(tenant_id) FROM {entity.staging_table} GROUP BY 1"
                f" HAVING MIN(tenant_id) <> MAX(tenant_id) LIMIT {MAX_FAULTS}"
            )
            shared += [(f"{entity.staging_table} {key}", one, other) for key, one, other in twice]
    moving |= _unstaged(backends)
    found.add(Fault(one, row, f"is also in {other}") for row, one, other in shared if not moving & {one, other})
    return found


def rows_are_in_their_tenants(backends: Backends, since: datetime | None) -> Findings:
    found, moving = Findings(), _unstaged(backends)
    tenants = backends.state.tenants.all()
    for database, session in warehouse_rows.sessions(backends):
        existing = session.tables()
        for entity in backends.catalog.entities.values():
            for table in (entity.staging_table, backends.catalog.curated_of(entity).table):
                groups = session.rows(f"SELECT tenant_id, company_id, COUNT(*) FROM {table} GROUP BY 1, 2")
                found.checked += sum(count for _, _, count in groups)
                found.add(
                    Fault(
                        tenant_id,
                        table,
                        f"has {count:,} row(s) of company {company} in {database}, against the mapping",
                    )
                    for tenant_id, company, count in groups
                    if not (tenant := tenants.get(tenant_id))
                    or (tenant.company_id, tenant.database) != (company, database)
                )
            if not entity.parent and entity.store_column in {*map(str.lower, existing[entity.staging_table])}:
                found.add(_naming_another_store(session, entity))
            found.add(_not_staged(session, backends.catalog.curated_of(entity)))
    misplaced = [
        fault for entity in backends.catalog.entities.values() for fault in _against_the_index(backends, entity)
    ]
    moving |= _unstaged(backends)
    found.add(fault for fault in misplaced if fault.tenant_id not in moving)
    return found


def erasures_are_applied(backends: Backends, since: datetime | None) -> Findings:
    erased = backends.state.decisions.erased()
    found = Findings(len(erased))
    for _, session in warehouse_rows.sessions(backends) if erased else ():
        existing = session.tables()
        for entity in (entity for entity in backends.catalog.entities.values() if entity.customer_column):
            names = [
                name for name in existing[entity.staging_table] if name not in METADATA and entity.is_personal(name)
            ]
            has_value = " OR ".join(f"{quote(name)} IS NOT NULL" for name in names) or "FALSE"
            rows = session.rows(
                f"SELECT tenant_id, _key FROM {entity.staging_table}"
                f" WHERE _key IN ({session.literals(erased)}) AND ({has_value}) LIMIT {MAX_FAULTS}"
            )
            found.add(
                Fault(tenant, f"{entity.staging_table} {key}", "still has personal values") for tenant, key in rows
            )
    return found


def _unstaged(backends: Backends) -> set[str]:
    """Tenants that a row may be in the middle of leaving."""
    above = (Layer.TENANT_RAW, Layer.NORMALIZED_LOAD)
    return {one.tenant_id for one in backends.state.batches.backlog() if one.layer in above}


def _naming_another_store(session: Session, entity: Entity) -> Iterator[Fault]:
    table = entity.staging_table
    wrong = f"LOWER(NULLIF({entity.store_column}, '')) <> tenant_id"
    for tenant_id, key in session.rows(f"SELECT tenant_id, _key FROM {table} WHERE {wrong} LIMIT {MAX_FAULTS}"):
        yield Fault(tenant_id, f"{table} {key}", "names another store")


def _not_staged(session: Session, curated: CuratedTable) -> Iterator[Fault]:
    """A row that has just left staging is noted as changed until it has left curated too."""
    key, entity = f"c.{curated.key}", curated.entity
    rows = session.rows(
        f"SELECT DISTINCT c.tenant_id, {key} FROM {curated.table} AS c"
        f" LEFT JOIN {entity.staging_table} AS s ON s.tenant_id = c.tenant_id AND s._key = {key}"
        f" LEFT JOIN {CHANGED_ROWS.name} AS n ON n.tenant_id = c.tenant_id AND n.row_key = {key}"
        f" WHERE s._key IS NULL AND n.row_key IS NULL LIMIT {MAX_FAULTS}"
    )
    return (Fault(tenant, f"{curated.table} {guid}", "is not staged for this tenant") for tenant, guid in rows)


def _against_the_index(backends: Backends, entity: Entity) -> list[Fault]:
    """Children whose parent is not in their tenant, unless promotion has put them there all the same."""
    if not entity.parent:
        return []
    table, faults = entity.staging_table, list[Fault]()
    parents = backends.catalog.entities[entity.parent].staging_table
    is_orphan = (
        f"NOT EXISTS (SELECT 1 FROM {parents} AS p WHERE p.tenant_id = {table}.tenant_id"
        f" AND p._key = COALESCE({table}._parent_key, {table}._claimant_key))"
    )
    for page in warehouse_rows.pages(backends, table, "_key", ("tenant_id", "_key"), where=is_orphan):
        stores = backends.state.index.latest(entity.name, "key", page["_key"]).select("store", _key="key")
        wrong = page.join(stores, on="_key", how="left").filter(pl.col("store").ne_missing(pl.col("tenant_id")))
        faults += [
            Fault(row["tenant_id"], f"{table} {row['_key']}", f"belongs to {row['store'] or 'no store'}")
            for row in wrong.head(MAX_FAULTS - len(faults)).iter_rows(named=True)
        ]
    return faults
