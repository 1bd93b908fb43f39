"""Columns only widen by themselves. A replay removes one that is now dropped or declared otherwise, to fill it anew."""

from collections.abc import Mapping
from contextlib import suppress

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog.column_types import Columns, ColumnType
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import staging_name
from kds_cdc.errors import StatementError
from kds_cdc.support import migration, warehouse_tables


def exist(backends: Backends) -> bool:
    """The databases are asked too, since a state store that was rebuilt never knew the old type."""
    rules, state = backends.catalog.rules, backends.state
    if not (rules.declared or rules.dropped):
        return False
    found = [(entity, state.columns.of(entity)) for entity in backends.catalog.entities.values()]
    for database in filter(backends.warehouse.exists, state.tenants.by_database()):
        with suppress(StatementError), backends.warehouse.write(database) as session:  # its tenants fail later
            existing = session.tables()
            found += [(entity, existing.get(entity.staging_table, {})) for entity in backends.catalog.entities.values()]
    return any(_outdated(backends, entity, columns) for entity, columns in found)


def remove(backends: Backends, leases: Mapping[str, Lease]) -> None:
    """Columns are shared, so this takes every tenant's lease."""
    for database, own in backends.state.tenants.by_database(leases).items():
        lease = leases[own[0]]
        with (
            migration.prepared(backends, database) as (session, existing),
            warehouse_tables.fenced(session, lease, lease.names.intersection(own)),
        ):
            columns = {
                table: _outdated(backends, entity, existing[table])
                for entity in backends.catalog.entities.values()
                for table in entity.staged_tables
            }
            migration.remove_columns(backends, session, database, columns)
    for entity in backends.catalog.entities.values():
        for name in _outdated(backends, entity, backends.state.columns.of(entity)):
            backends.state.columns.forget(entity, name)


def _outdated(backends: Backends, entity: Entity, columns: Columns) -> list[str]:
    rules = backends.catalog.rules
    ruled: dict[tuple[str, str], ColumnType | None] = {
        column: wire.column for column, wire in rules.declared.items() if column not in rules.hashed
    }
    ruled |= dict.fromkeys(rules.dropped)
    wanted = {staging_name(name): type_ for (table, name), type_ in ruled.items() if table == entity.name}
    return [name for name, type_ in columns.items() if wanted.get(name.lower(), type_) != type_]
