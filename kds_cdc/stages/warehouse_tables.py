"""What the three warehouse stages share: the tables, keeping them wide enough, and the fence."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.backends.warehouse import Session, Table, quote
from kds_cdc.errors import ConflictError, InputError, MissingObjectError
from kds_cdc.model.batches import Layer
from kds_cdc.model.column_types import BIGINT, DATE, IDENTIFIER, TEXT, UNKNOWN, Columns, ColumnType, Kind
from kds_cdc.model.curated_tables import TABLES
from kds_cdc.model.entities import ENTITIES, KEY_COLUMN, Entity
from kds_cdc.model.staging_columns import METADATA, TENANT, types_of
from kds_cdc.stages import views
from kds_cdc.stages.batching import Job

_ROW = {"tenant_id": IDENTIFIER, "entity": IDENTIFIER, "row_key": IDENTIFIER}

CHANGED_ROWS = Table("kds_meta.changed_rows", _ROW, ("tenant_id",), "row_key")
"""Staged, and not yet curated. It is written in the same transaction as staging, so no crash can lose a change."""
CHANGED_DAYS = Table("kds_meta.changed_days", {"tenant_id": IDENTIFIER, "entity": IDENTIFIER, "dt": DATE})
"""Curated, and not yet exported."""
RETRACTIONS = Table("kds_meta.retractions", _ROW | {"revision": BIGINT}, ("tenant_id",), "row_key")
"""Rows that have left a tenant, so that replaying an old load file cannot bring one back."""
FENCES = Table("kds_meta.fences", {"tenant_id": IDENTIFIER, "token": BIGINT})
FORMAT = Table("kds_meta.format", {"version": BIGINT})
FORMAT_VERSION = 1

BOOKKEEPING = (CHANGED_ROWS, CHANGED_DAYS, RETRACTIONS)
CURATED = {
    name: Table(
        table.entity.curated_table, types_of(table.columns), ("tenant_id", "business_date"), table.entity.curated_key
    )
    for name, table in TABLES.items()
}
_FIXED = (*CURATED.values(), *BOOKKEEPING, FENCES, FORMAT)

Catalog = dict[str, Columns]


@contextmanager
def fenced(
    session: Session,
    lease: Lease,
    tenant_ids: Collection[str],
    on_newcomers: Callable[[set[str]], None] = lambda tenant_ids: None,
) -> Iterator[None]:
    """A transaction that fails if a later holder of any of these tenants' leases has written to the database."""
    ours = f"tenant_id IN ({session.literals(tenant_ids)})"
    with session.transaction():
        tokens = dict(map(tuple, session.rows(f"SELECT tenant_id, token FROM {FENCES.name} WHERE {ours}")))
        if any(token > lease.token for token in tokens.values()):
            raise ConflictError("This worker was silent for too long, and another has taken its tenants over.")
        if any(tokens.get(tenant_id) != lease.token for tenant_id in tenant_ids):
            lease.check()  # a tenant that has moved to another database has left no token here
            on_newcomers(set(tenant_ids) - tokens.keys())
            values = ", ".join(f"({session.literal(tenant_id)}, {lease.token})" for tenant_id in tenant_ids)
            session.execute(f"DELETE FROM {FENCES.name} WHERE {ours}")
            session.execute(f"INSERT INTO {FENCES.name} VALUES {values}")
        yield


def fenced_job(backends: Backends, session: Session, job: Job) -> AbstractContextManager[None]:
    """The fence also shows that the database has lost a tenant. Going on would export its newest rows as whole days."""

    def refuse_lost(newcomers: set[str]) -> None:
        if newcomers and backends.state.batches.positions(Layer.STAGING, newcomers):
            raise MissingObjectError(
                f"Database {job.database} no longer has this tenant's rows. Use `kds-cdc replay --from tenant_raw`."
            )

    return fenced(session, job.lease, job.tenants, refuse_lost)


@contextmanager
def prepared(backends: Backends, database: str) -> Iterator[tuple[Session, Catalog]]:
    """A session on a database that has all our tables and views, with every column that the source has shown."""
    registry = {entity: backends.state.columns.of(entity) for entity in ENTITIES.values()}
    target = backends.settings.ticket_target_seconds
    with backends.warehouse.write(database) as session:
        catalog = session.catalog()
        if FORMAT.name in catalog and session.rows(f"SELECT 1 FROM {FORMAT.name} WHERE version > {FORMAT_VERSION}"):
            raise InputError(f"Database {database} was written by a newer release. Upgrade kds-cdc.")
        if not _is_ready(session, catalog, registry) or views.names(target) - catalog.keys():
            with session.transaction():
                catalog = session.catalog()  # another writer may have been first
                _alter(session, catalog, registry)
                if views.names(target) - catalog.keys():
                    views.create(session, catalog, target)
            catalog = session.catalog()
        yield session, catalog


def source_columns(catalog: Catalog, entity: Entity) -> Columns:
    return {name: type_ for name, type_ in catalog[entity.staging_table].items() if name not in METADATA}


def _is_ready(session: Session, catalog: Catalog, registry: Mapping[Entity, Columns]) -> bool:
    names = [*(table.name for table in _FIXED), *(entity.staging_table for entity in registry)]
    return all(name in catalog for name in names) and not any(
        _changes(session, entity, source_columns(catalog, entity), wanted) for entity, wanted in registry.items()
    )


def _alter(session: Session, catalog: Catalog, registry: Mapping[Entity, Columns]) -> None:
    for entity, wanted in registry.items():
        if entity.staging_table not in catalog:
            columns = types_of(TENANT) | entity.widened({KEY_COLUMN: TEXT}, wanted) | types_of(METADATA)
            session.create_table(Table(entity.staging_table, columns, ("tenant_id", "_key"), "_key"))
            continue
        present = source_columns(catalog, entity)
        for name, (new, value) in _changes(session, entity, present, wanted).items():
            if value is None:
                session.execute(f"ALTER TABLE {entity.staging_table} ADD COLUMN {quote(name)} {session.type_name(new)}")
            else:
                session.change_type(entity.staging_table, name, new, value)
    for table in _FIXED:
        if table.name not in catalog:
            session.create_table(table)
    if FORMAT.name not in catalog:
        session.execute(f"INSERT INTO {FORMAT.name} VALUES ({FORMAT_VERSION})")
    elif any(entity.staging_table not in catalog for entity in registry):  # someone has dropped it
        session.execute(f"DELETE FROM {FENCES.name}")
    elif any(table.name not in catalog for table in CURATED.values()):  # each tenant's next batch fills it again
        for entity in registry:
            rows = f"SELECT tenant_id, '{entity.name}', _key FROM {entity.staging_table}"
            session.execute(f"INSERT INTO {CHANGED_ROWS.name} {rows}")


def _changes(
    session: Session, entity: Entity, present: Columns, wanted: Columns
) -> dict[str, tuple[ColumnType, str | None]]:
    """Columns to add, with their type, and columns to retype, with the SQL for their values too."""
    changes: dict[str, tuple[ColumnType, str | None]] = {}
    narrowest = {name.lower(): type_ for name, type_ in wanted.items() if type_.kind is not Kind.UNKNOWN}
    for name, new in entity.widened(present, wanted).items():
        old, enough = present.get(name), narrowest.get(name.lower(), new)
        if old is None:
            changes[name] = (new, None)
        elif new != enough and _is_empty(session, entity, name):  # it was text only for want of a value
            changes[name] = (enough, session.cast("NULL", UNKNOWN, enough))
        elif new != old:
            changes[name] = (new, session.cast(quote(name), old, new))
    return changes


def _is_empty(session: Session, entity: Entity, column: str) -> bool:
    return not session.rows(f"SELECT 1 FROM {entity.staging_table} WHERE {quote(column)} IS NOT NULL LIMIT 1")
