"""What the kitchen's SQL reads beside staging: the stations' names, and temporary tables about the affected rows."""

from collections.abc import Container
from dataclasses import replace

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import BIGINT
from kds_cdc.kitchen.entities import DEVICE_READS, DEVICES
from kds_cdc.layers.curated import sources
from kds_cdc.support import sql
from kds_cdc.support.warehouse_tables import Existing

_BUMP_COLUMNS = dict.fromkeys(
    ("status", "prepared_local_time", "done_local_time", "create_time", "update_time"), BIGINT
)
"""What is read of a bump's history."""


def stations(session: Session, catalog: Catalog, existing: Existing, tenants: str) -> str | None:
    """A subquery for each station's name, unless `devices` is ignored."""
    if not (entity := catalog.entities.get(DEVICES.name)):
        return None
    devices = sources.select(session, replace(entity, reads=DEVICE_READS), existing[entity.staging_table], tenants)
    return sql.render("kitchen/sql/stations", devices=devices)


def note_renamed_stations(session: Session, changed: Container[str], stations: str | None, tenants: str) -> bool:
    """Add the items whose station has another name to the temporary table `changed`. False if no device changed."""
    if DEVICES.name in changed:
        sql.run(session, "kitchen/sql/renamed_stations", stations=stations, tenants=tenants)
    return DEVICES.name in changed


def prepare(backends: Backends, session: Session, existing: Existing, staged: dict[str, str], tenants: str) -> None:
    """From the temporary table `changed`, make `affected_<entity>` and the others that the kitchen's tables read."""
    versions = {
        name: sources.select_versions(session, entity, existing[entity.versions_table], tenants)
        for name, entity in backends.catalog.entities.items()
        if entity.is_fixed and entity.history
    }
    sql.run(session, "kitchen/sql/affected", staged=staged)
    while sql.has_rows(session, "further_items"):
        sql.run(session, "kitchen/sql/affect_further")
        sql.run(session, "kitchen/sql/affected", staged=staged)
    values = {"purge_after": backends.settings.purge_after_seconds, "bump_columns": _BUMP_COLUMNS}
    sql.run(session, "kitchen/sql/facts", staged=staged, versions=versions, **values)
