"""Staging to curated: the affected rows are rebuilt from staging, whatever order their changes came in."""

from collections import defaultdict
from collections.abc import Set
from typing import NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog import lake
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import TEXT, Columns
from kds_cdc.catalog.curated_tables import BATCH, CuratedTable
from kds_cdc.layers.curated import kitchen_inputs, revisions, sources, tenant_details
from kds_cdc.layers.staging.erased_values import personal_columns
from kds_cdc.layers.staging.staging import BYTES_PER_KEY
from kds_cdc.support import migration, sql, warehouse_tables
from kds_cdc.support.batching import Job
from kds_cdc.support.warehouse_tables import CHANGED_ROWS, Existing


class _Column(NamedTuple):
    value: str
    """SQL over the table's own query, `own`, and its staging table, `s`."""
    is_free_text: bool


def curate(backends: Backends, job: Job) -> None:
    catalog = backends.catalog
    with (
        migration.prepared(backends, job.database) as (session, _),
        warehouse_tables.fenced_job(backends, session, job),
    ):
        existing = session.tables()  # another writer may have changed a column while this one waited
        tenants = session.literals(job.tenants)
        whole = {*job.rebuilt, *tenant_details.write(session, job.tenants, backends.state.tenants.details())}
        rebuilt = whole and session.literals(sorted(whole))
        sql.run(session, "layers/curated/changed", tables=catalog.curated.values(), tenants=tenants, rebuilt=rebuilt)
        counts = _replace(backends, session, existing, job)
        session.execute(f"DELETE FROM {CHANGED_ROWS.name} WHERE tenant_id IN ({tenants})")
    for tenant_id, name, count in counts:
        job.outputs[tenant_id].add({name: count}, count, count * BYTES_PER_KEY)


def _replace(backends: Backends, session: Session, existing: Existing, job: Job) -> list[tuple[str, str, int]]:
    """Returns how many rows were written, by tenant and table."""
    catalog, tenants = backends.catalog, session.literals(job.tenants)
    stations = kitchen_inputs.stations(session, catalog, existing, tenants)
    changed = _changed(session)
    if kitchen_inputs.note_renamed_stations(session, changed, stations, tenants):
        changed = _changed(session)
    due = _due(changed.keys() if job.tenants else catalog.entities.keys(), catalog)  # a probe has none, and tries all
    if not due:
        return []
    staged = {
        table.entity.name: sources.select(session, table.entity, existing[table.entity.staging_table], tenants)
        for table in due
    }
    if any(table.combines for table in due):
        kitchen_inputs.prepare(backends, session, existing, staged, tenants)
    revision = revisions.take(backends, session)
    for table in due:
        source = existing[table.entity.staging_table]
        # All rows are written in a rebuild, which trusts nothing stored, and after a change of the table's columns.
        compared = job.tenants.keys() - job.rebuilt - changed.get(table.table, set())
        sql.run(
            session,
            "layers/curated/replace",
            table=table,
            columns=_columns(table, source),
            carries=bool(table.carried_from(source)),
            compared=session.literals(sorted(compared)) if compared or not job.tenants else None,
            staged=staged,
            stations=stations,
            catalog=catalog,
            tenants=tenants,
            source_system=session.literal(lake.SOURCE_TYPE),
            batch_id=session.literal(job.id),
            revision=revision,
        )
    sql.run(session, "layers/curated/days", tables=due, revision=revision)
    counts = session.rows("SELECT tenant_id, table_name, SUM(new_rows) FROM touched_days GROUP BY 1, 2")
    return [(tenant_id, name, int(count)) for tenant_id, name, count in counts if count]


def _changed(session: Session) -> dict[str, set[str]]:
    """The tenants that have a change, by entity. A curated table is listed too, if its columns have changed."""
    changed = defaultdict(set)
    for name, tenant_id in session.rows("SELECT DISTINCT entity, tenant_id FROM changed"):
        changed[name].add(tenant_id)
    return dict(changed)


def _due(changed: Set[str], catalog: Catalog) -> list[CuratedTable]:
    """The tables whose entity, or one above it, has changed. Entities that a table combines change together."""
    changed = set(changed).union(*(one.combines for one in catalog.curated.values() if one.combines & changed))
    return [one for one in catalog.curated.values() if any(up.name in changed for up in catalog.lineage(one.entity))]


def _columns(table: CuratedTable, staged: Columns) -> dict[str, _Column]:
    """Those that say what a row is, and not when it was written, by their names in SQL."""
    columns = {
        name: _Column(f"own.{name}", one.type == TEXT) for name, one in table.columns.items() if name not in BATCH
    }
    forgotten = personal_columns(table.entity, staged) if table.forgets else ()
    for name, source in table.carried_from(staged).items():
        value = f"CASE WHEN NOT s._deleted THEN s.{quote(source)} END" if source in forgotten else f"s.{quote(source)}"
        columns[quote(name)] = _Column(value, staged[source] == TEXT)
    return columns
