"""Staging to curated: the affected rows are rebuilt from staging, whatever order their changes came in."""

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog import lake
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.kitchen.entities import DEVICES
from kds_cdc.layers.curated import kitchen_inputs, sources, tenant_details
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
        whole = {*job.rebuilt, *tenant_details.write(session, job.tenants, backends.state.tenants.details())}
        rebuilt = whole and session.literals(sorted(whole))
        sql.run(session, "layers/curated/changed", tables=catalog.curated.values(), tenants=tenants, rebuilt=rebuilt)
        stations = kitchen_inputs.stations(session, catalog, existing, tenants)
        changed = _changed_entities(session)
        if DEVICES.name in changed:
            sql.run(session, "kitchen/sql/renamed_stations", stations=stations, tenants=tenants)
            changed = _changed_entities(session)
        due = _due(changed if job.tenants else set(catalog.entities), catalog)  # a probe has no tenant, and tries all
        staged = {
            table.entity.name: sources.select(session, table.entity, existing[table.entity.staging_table], tenants)
            for table in due
        }
        values = {"staged": staged, "tenants": tenants, "batch_id": batch_id, "catalog": catalog, "stations": stations}
        if any(table.entity.is_fixed for table in due):
            kitchen_inputs.prepare(backends, session, existing, staged, tenants)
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


def _changed_entities(session: Session) -> set[str]:
    return {name for (name,) in session.rows("SELECT DISTINCT entity FROM changed")}


def _due(changed: set[str], catalog: Catalog) -> list[CuratedTable]:
    """The tables whose entity, or one above it, has changed. The kitchen's own all read each other's entities."""
    fixed = {name for name, entity in catalog.entities.items() if entity.is_fixed}
    changed = changed | fixed if changed & fixed else changed
    return [one for one in catalog.curated.values() if any(up.name in changed for up in catalog.lineage(one.entity))]
