"""Checks of the warehouse's rows. They are set-based, and hold while sweeps run."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.column_types import TEXT, Columns
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import staging_name
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.staging import erased_values
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.proof.checks.result import Fault, Findings
from kds_cdc.support.erased_rows import ErasedRows
from kds_cdc.support.warehouse_tables import CHANGED_ROWS, Existing

MAX_FAULTS = 10_000
"""The most faults that one query reports."""


def keys_are_unique(backends: Backends, since: datetime | None) -> Findings:
    found, moving = Findings(), _with_unstaged_work(backends)
    shared = []
    for _, session in warehouse_rows.sessions(backends):
        for entity in _present(backends, existing := session.tables()):
            grains = {one.table: [one.key, *one.finer_keys] for one in _curated(backends, entity, existing)}
            for table, keys in ({entity.staging_table: ["_key"]} | grains).items():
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
    moving |= _with_unstaged_work(backends)
    found.add(Fault(one, row, f"is also in {other}") for row, one, other in shared if not moving & {one, other})
    return found


def rows_are_in_their_tenants(backends: Backends, since: datetime | None) -> Findings:
    found, moving = Findings(), _with_unstaged_work(backends)
    tenants = backends.state.tenants.all()
    for database, session in warehouse_rows.sessions(backends):
        existing = session.tables()
        for entity in _present(backends, existing):
            curated = _curated(backends, entity, existing)
            for table in sorted(existing.keys() & {*entity.staged_tables, *(one.table for one in curated)}):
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
            if not entity.parent:
                found.add(_naming_another_store(session, entity, existing[entity.staging_table]))
            found.add(fault for one in curated for fault in _not_staged(session, one))
    misplaced = [
        fault for entity in backends.catalog.entities.values() for fault in _against_the_index(backends, entity)
    ]
    moving |= _with_unstaged_work(backends)
    found.add(fault for fault in misplaced if fault.tenant_id not in moving)
    return found


def erasures_are_applied(backends: Backends, since: datetime | None) -> Findings:
    erased = ErasedRows(backends)
    found = Findings(sum(len(erased.keys(entity)) for entity in erased.entities))
    for _, session in warehouse_rows.sessions(backends) if erased.entities else ():
        existing = session.tables()
        for entity in (one for one in _present(backends, existing) if one in erased.entities):
            keys = erased_values.with_descendants(
                backends.catalog, entity, partial(_is_erased, session, existing, erased)
            )
            for table, key, columns in _personal(entity, _curated(backends, entity, existing), existing):
                rows = session.rows(
                    f"SELECT DISTINCT tenant_id, {key} FROM {table}"
                    f" WHERE {erased_values.has_value(columns)} AND {key} IN ({keys}) LIMIT {MAX_FAULTS}"
                )
                found.add(Fault(tenant, f"{table} {row}", "still has personal values") for tenant, row in rows)
    return found


def _is_erased(session: Session, existing: Existing, erased: ErasedRows, entity: Entity) -> str:
    """SQL for the rows on record as erased, and for any other that names an erased customer."""
    conditions = [erased_values.is_among(session, erased.keys(entity))]
    for table in entity.staged_tables:
        if customer := _as_key(session, entity.customer_column, existing.get(table, {})):
            customers = session.literals(sorted(erased.keys(CUSTOMERS)))
            conditions.append(f"_key IN (SELECT _key FROM {table} WHERE {customer} IN ({customers}))")
    return " OR ".join(conditions)


def _personal(entity: Entity, tables: list[CuratedTable], existing: Existing) -> Iterator[tuple[str, str, list[str]]]:
    """Each table that holds the entity's rows, with its key and its personal columns."""
    staged = existing[entity.staging_table]
    for table in (table for table in entity.staged_tables if table in existing):
        yield table, "_key", erased_values.personal_columns(entity, existing[table])
    personal = erased_values.personal_columns(entity, staged)
    for curated in tables:
        names = [name for name, source in curated.carried_from(staged).items() if source in personal]
        names += (name for name in curated.columns if name in entity.reads and entity.is_personal(name))
        yield curated.table, curated.key, [name for name in names if name in existing[curated.table]]


def _curated(backends: Backends, entity: Entity, existing: Existing) -> list[CuratedTable]:
    return [one for one in backends.catalog.curated.values() if one.entity == entity and one.table in existing]


def _present(backends: Backends, existing: Existing) -> list[Entity]:
    """The entities that have their tables. A database gets a new one's only when a sweep next writes to it."""
    catalog = backends.catalog
    return [
        entity
        for entity in catalog.entities.values()
        if all(
            one.staging_table in existing and catalog.curated_of(one).table in existing
            for one in catalog.lineage(entity)
        )
    ]


def _as_key(session: Session, source_name: str | None, staged: Columns) -> str | None:
    """SQL for a source column as text in lower case, if the table has that column."""
    for name, type_ in staged.items():
        if source_name and name.lower() == staging_name(source_name):
            return f"LOWER({session.cast(quote(name), type_, TEXT)})"
    return None


def _with_unstaged_work(backends: Backends) -> set[str]:
    """The tenants whose batches have yet to reach staging. A moving row may still be in its old tenant as well."""
    above = (Layer.TENANT_RAW, Layer.NORMALIZED_LOAD)
    return {one.tenant_id for one in backends.state.batches.backlog() if one.layer in above}


def _naming_another_store(session: Session, entity: Entity, staged: Columns) -> Iterator[Fault]:
    if not (store := _as_key(session, entity.store_column, staged)):
        return
    table, wrong = entity.staging_table, f"NULLIF({store}, '') <> tenant_id"
    for tenant_id, key in session.rows(f"SELECT tenant_id, _key FROM {table} WHERE {wrong} LIMIT {MAX_FAULTS}"):
        yield Fault(tenant_id, f"{table} {key}", "names another store")


def _not_staged(session: Session, curated: CuratedTable) -> Iterator[Fault]:
    """A row that has just left staging is noted as changed until it has left curated too."""
    key, entity = f"c.{curated.key}", curated.entity
    rows = session.rows(
        f"SELECT DISTINCT c.tenant_id, {key} FROM {curated.table} AS c"
        f" LEFT JOIN {entity.staging_table} AS s ON s.tenant_id = c.tenant_id AND s._key = {key}"
        f" LEFT JOIN {CHANGED_ROWS.name} AS n ON n.tenant_id = c.tenant_id AND n.row_key = {key}"
        f" AND n.entity = '{entity.name}'"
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
    for page in warehouse_rows.pages(
        backends, table, "_key", ("tenant_id", "_key"), where=is_orphan, also_reads=[parents]
    ):
        stores = backends.state.index.latest(entity.name, "key", page["_key"]).select("store", _key="key")
        wrong = page.join(stores, on="_key", how="left").filter(pl.col("store").ne_missing(pl.col("tenant_id")))
        faults += [
            Fault(row["tenant_id"], f"{table} {row['_key']}", f"belongs to {row['store'] or 'no store'}")
            for row in wrong.head(MAX_FAULTS - len(faults)).iter_rows(named=True)
        ]
    return faults
