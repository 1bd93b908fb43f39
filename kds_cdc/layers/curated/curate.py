"""Staging to curated: the affected rows are rebuilt from staging, whatever order their changes came in."""

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog import lake
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.kitchen.curated_tables import AFFECTED_TEMPLATE
from kds_cdc.layers.curated import sources
from kds_cdc.layers.staging.staging import BYTES_PER_KEY
from kds_cdc.support import migration, sql, warehouse_tables
from kds_cdc.support.batching import Job
from kds_cdc.support.warehouse_tables import CHANGED_ROWS


def curate(backends: Backends, job: Job) -> None:
    catalog = backends.catalog
    with (
        migration.prepared(backends, job.database) as (session, existing),
        warehouse_tables.fenced_job(backends, session, job),
    ):
        tenants, batch_id = session.literals(job.tenants), session.literal(job.id)
        rebuilt = job.rebuilt and session.literals(job.rebuilt)
        sql.run(session, "layers/curated/changed", tables=catalog.curated.values(), tenants=tenants, rebuilt=rebuilt)
        due = _due(session, catalog)
        staged = {
            table.entity.name: sources.select(session, table.entity, existing[table.entity.staging_table], tenants)
            for table in due
        }
        values = {"staged": staged, "tenants": tenants, "batch_id": batch_id, "catalog": catalog}
        if any(table.entity.is_fixed for table in due):
            sql.run(session, AFFECTED_TEMPLATE, **values)
        for table in due:
            carried = table.carried_from(existing[table.entity.staging_table])
            sql.run(
                session,
                "layers/curated/replace",
                table=table,
                carried={quote(name): quote(source) for name, source in carried.items()},
                source_system=session.literal(lake.SOURCE_TYPE),
                **values,
            )
        session.execute(f"DELETE FROM {CHANGED_ROWS.name} WHERE tenant_id IN ({tenants})")
        counting = " UNION ALL ".join(
            f"SELECT tenant_id, '{table.name}', COUNT(*) FROM {table.table}"
            f" WHERE tenant_id IN ({tenants}) AND curated_batch_id = {batch_id} GROUP BY tenant_id"
            for table in due
        )
        counts = session.rows(counting) if due else []
    for tenant_id, name, count in counts:
        job.outputs[tenant_id].add({name: count}, count, count * BYTES_PER_KEY)


def _due(session: Session, catalog: Catalog) -> list[CuratedTable]:
    """The tables whose entity, or one above it, has changed. The kitchen's own all read each other's entities."""
    changed = {name for (name,) in session.rows("SELECT DISTINCT entity FROM changed")}
    fixed = {name for name, entity in catalog.entities.items() if entity.is_fixed}
    changed |= fixed if changed & fixed else set()
    return [one for one in catalog.curated.values() if any(up.name in changed for up in catalog.lineage(one.entity))]
