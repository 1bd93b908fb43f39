"""Brings a warehouse database in step with this release, the declarations and the source's columns.

Each change is one transaction, under the writers' lock, and queues the rebuilding that it calls for before it commits.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import SCHEMAS, Session, Table, quote
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.column_types import TEXT, UNKNOWN, Columns, ColumnType, Kind
from kds_cdc.catalog.curated_tables import BATCH, CuratedTable
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import METADATA, TENANT, VERSION_METADATA, staging_name, types_of
from kds_cdc.errors import InputError, StatementError
from kds_cdc.support import company_views, indexes, sql, views
from kds_cdc.support.warehouse_tables import (
    BOOKKEEPING,
    CHANGED_ROWS,
    CREATED,
    DAY_REVISIONS,
    FENCES,
    FORMAT,
    LAST_REVISION,
    TRUNCATIONS,
    Existing,
    data_tables,
    source_columns,
)

FORMAT_VERSION = 2
"""Version 1 has only the four first tables, and no history, `_unseen`, truncations or record of created tables."""
_FIRST_TABLES = (
    *(f"staging.kds_{name}" for name in ("customers", "orders", "items", "item_bumps")),
    *(
        f"curated.{name}"
        for name in ("customers", "kitchen_orders", "kitchen_order_items", "kitchen_item_status_events")
    ),
)
_ORDERS = "curated.kitchen_orders"
_OWN = (*BOOKKEEPING, TRUNCATIONS, LAST_REVISION, FENCES, CREATED, FORMAT)
_VIEW = -1
"""In place of a table's recipe."""

_Changes = dict[str, tuple[ColumnType, str | None] | None]
"""By column: a type to add it with, a type to change it to with the SQL for its values, or None to drop it."""


@contextmanager
def prepared(backends: Backends, database: str) -> Iterator[tuple[Session, Existing]]:
    """A session on a database that has all our tables and views, with every column that the source has shown."""
    with backends.warehouse.write(database) as session:
        migration = _Migration(backends, session, database)
        if migration.is_due():
            with session.transaction():
                backends.state.declarations.require(backends.catalog.digest)
                migration = _Migration(backends, session, database)  # another writer may have been first
                migration.run()
        yield session, migration.existing


def remove_columns(backends: Backends, session: Session, database: str, columns: Mapping[str, Collection[str]]) -> None:
    """From these staging and versions tables, and from all that carries them. Call in a transaction."""
    migration = _Migration(backends, session, database)
    migration.remove(columns)
    migration.run()


def created_tables(session: Session, existing: Existing) -> dict[str, int]:
    """The tables and views that the database should have, each with its recipe."""
    if CREATED.name in existing:
        return dict(map(tuple, session.rows(f"SELECT name, recipe FROM {CREATED.name}")))
    return dict.fromkeys(_FIRST_TABLES if FORMAT.name in existing else (), 0)


class _Migration:
    def __init__(self, backends: Backends, session: Session, database: str) -> None:
        self._backends, self._session, self._database, self._catalog = backends, session, database, backends.catalog
        self._registry = backends.state.columns.all()
        self.existing = session.tables()
        if FORMAT.name in self.existing and session.rows(
            f"SELECT 1 FROM {FORMAT.name} WHERE version > {FORMAT_VERSION}"
        ):
            raise InputError(f"Database {database} was written by a newer release. Upgrade kds-cdc.")

    @cached_property
    def _created(self) -> dict[str, int]:
        return created_tables(self._session, self.existing)

    @cached_property
    def _old_views(self) -> set[str]:
        """Ours, of those that the database has. Format 1 has no record of them."""
        recorded = {name for name, recipe in self._created.items() if recipe == _VIEW}
        recorded |= {view.name for view in views.wanted(self._backends, self.existing)}
        shared = {name for name in self.existing if name in recorded or name.startswith(views.MARK_PREFIX)}
        return shared | company_views.bound(self._session)

    def is_due(self) -> bool:
        names = [*(table.name for table in _OWN), *data_tables(self._catalog)]
        names += (view.name for view in views.wanted(self._backends, self.existing))
        entities = self._catalog.entities.values()
        return (
            any(name not in self.existing for name in names)
            or any(self._staged_changes(entity, table) for entity in entities for table in entity.staged_tables)
            or any(map(self._curated_changes, self._catalog.curated.values()))
        )

    def remove(self, columns: Mapping[str, Collection[str]]) -> None:
        """The registry is ignored, or it would bring them back. It forgets them once every database has."""
        self._registry = {}
        for table, names in columns.items():
            self._alter(table, dict.fromkeys(names))

    def run(self) -> None:
        session, catalog = self._session, self._catalog
        created, needed = self._created, data_tables(catalog)
        for name in (name for name in needed if name in self.existing and name not in created):
            if not self.existing[name].keys() & {"_batch_id", *BATCH}:
                raise StatementError(
                    f"{name} in database {self._database} is not the pipeline's, which now needs that name. Rename it."
                )
        for schema in SCHEMAS:
            session.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        for own in (table for table in _OWN if table.name not in self.existing):
            self._create(own)
        for name in sorted((created.keys() & self.existing.keys()) - self._old_views - set(needed)):
            session.detach_views(name, self._old_views)
            session.drop_table(name)
        kept = session.literals(name for name, table in catalog.curated.items() if table.table in self.existing)
        session.execute(f"DELETE FROM {DAY_REVISIONS.name} WHERE NOT COALESCE(table_name IN ({kept}), FALSE)")
        for entity in catalog.entities.values():
            if any(table in created and table not in self.existing for table in entity.staged_tables):
                session.execute(f"DELETE FROM {FENCES.name}")  # someone has dropped it, so the tenants need a replay
            for name in entity.staged_tables:
                self._migrate_staged(entity, name)
        recipes = dict.fromkeys(needed, 0) | {table.table: catalog.recipe(table) for table in catalog.curated.values()}
        changed = [table for table in catalog.curated.values() if self._migrate_curated(table)]
        changed += (table for table in catalog.curated.values() if created.get(table.table) != recipes[table.table])
        if created.get(_ORDERS) == 0:  # format 1. Until a tenant is rebuilt, the views count its orders as they used to
            session.execute(f"UPDATE {_ORDERS} SET is_voided = is_deleted, is_purged = FALSE")
        self._queue_rebuild({table.entity for table in changed})
        recipes |= dict.fromkeys(self._migrate_views(), _VIEW)

        records = ", ".join(f"('{name}', {recipe})" for name, recipe in recipes.items())
        for table, values in ((CREATED, records), (FORMAT, f"({FORMAT_VERSION})")):
            session.execute(f"DELETE FROM {table.name}")
            session.execute(f"INSERT INTO {table.name} VALUES {values}")
        self.existing = session.tables()
        if session.has_users and not session.has_barrier_views:
            tenants = self._backends.state.tenants.all().values()
            companies = sorted({tenant.company_id for tenant in tenants if tenant.database == self._database})
            company_views.follow(session, companies, self.existing, created.keys() - recipes.keys())

    def _migrate_staged(self, entity: Entity, name: str) -> None:
        if name in self.existing:
            self._alter(name, self._staged_changes(entity, name))
            return
        keys = dict.fromkeys(map(staging_name, entity.key), TEXT if entity.is_fixed else UNKNOWN)
        columns = types_of(TENANT) | entity.widened(keys, self._registry.get(entity.name, {})) | _metadata(entity, name)
        lookups = indexes.of_staging(entity) if name == entity.staging_table else indexes.of_versions(entity)
        self._create(Table(name, columns, ("tenant_id", "_key"), "_key", lookups))

    def _staged_changes(self, entity: Entity, table: str) -> _Changes:
        """Source columns only widen."""
        present, seen = source_columns(self.existing[table]), self._registry.get(entity.name, {})
        missing = {name: type_ for name, type_ in _metadata(entity, table).items() if name not in self.existing[table]}
        changes: _Changes = {name: (type_, None) for name, type_ in missing.items()}
        narrowest = {name.lower(): type_ for name, type_ in seen.items() if type_.kind is not Kind.UNKNOWN}
        for name, new in entity.widened(present, seen).items():
            old, enough = present.get(name), narrowest.get(name.lower(), new)
            if old is None:
                changes[name] = (new, None)
            elif new != enough and not sql.has_rows(self._session, f"{table} WHERE {quote(name)} IS NOT NULL"):
                # It was text only for want of a value.
                changes[name] = (enough, self._session.cast("NULL", UNKNOWN, enough))
            elif new != old:
                changes[name] = (new, self._session.cast(quote(name), old, new))
        return changes

    def _migrate_curated(self, table: CuratedTable) -> bool:
        """Returns whether anything changed."""
        if table.table not in self.existing:
            columns = types_of(table.described(self.existing[table.entity.staging_table]))
            self._create(
                Table(table.table, columns, ("tenant_id", table.day_column), table.key, indexes.of_curated(table))
            )
            return True
        self._alter(table.table, changes := self._curated_changes(table))
        if changes:  # the table's own name has its rows written again, even those whose values stay the same
            tenants = f"SELECT DISTINCT tenant_id, '{table.table}', '' FROM {table.table}"
            self._session.execute(f"INSERT INTO {CHANGED_ROWS.name} {tenants}")
        return bool(changes)

    def _curated_changes(self, table: CuratedTable) -> _Changes:
        """A carried column has staging's type."""
        present, wanted = (
            self.existing[table.table],
            types_of(table.described(self.existing[table.entity.staging_table])),
        )
        changes: _Changes = dict.fromkeys(present.keys() - wanted.keys())
        for name, new in wanted.items():
            if (old := present.get(name)) is None:
                changes[name] = (new, None)
            elif name not in table.columns and old != new:
                changes[name] = (new, self._session.cast(quote(name), old if old.widen(new) == new else UNKNOWN, new))
        return changes

    def _queue_rebuild(self, entities: set[Entity]) -> None:
        filled = [entity for entity in entities if sql.has_rows(self._session, entity.staging_table)]
        for entity in filled:
            rows = f"SELECT tenant_id, '{entity.name}', _key FROM {entity.staging_table}"
            self._session.execute(f"INSERT INTO {CHANGED_ROWS.name} {rows}")
        if filled:
            state = self._backends.state
            state.batches.queue_empty(Layer.STAGING, set(state.tenants.by_database().get(self._database, ())))

    def _migrate_views(self) -> list[str]:
        existing = self._session.tables()
        wanted = views.wanted(self._backends, existing)
        columns: dict[str, Collection[str]] = {name: existing[name] for name in existing.keys() - self._old_views}
        columns |= {view.name: view.columns for view in wanted}
        selects = {view.name: view.select for view in wanted} | company_views.wanted(self._session, columns)
        self._session.set_views(selects, sorted(self._old_views - selects.keys()))
        return [view.name for view in wanted]

    def _create(self, table: Table) -> None:
        self._session.create_table(table)
        self.existing[table.name] = {name: _as_listed(type_) for name, type_ in table.columns.items()}

    def _alter(self, table: str, changes: _Changes) -> None:
        if changes.keys() & self.existing[table].keys():
            self._session.detach_views(table, self._old_views)
        for name, change in changes.items():
            if change is None:
                self._session.drop_column(table, name)
                del self.existing[table][name]
                continue
            new, value = change
            if value is None:
                self._session.add_column(table, name, new)
            else:
                self._session.change_type(table, name, new, value)
            self.existing[table][name] = _as_listed(new)


def _metadata(entity: Entity, table: str) -> Columns:
    return types_of(METADATA if table == entity.staging_table else VERSION_METADATA)


def _as_listed(type_: ColumnType) -> ColumnType:
    return TEXT if type_.kind in (Kind.TEXT, Kind.UNKNOWN) else type_
