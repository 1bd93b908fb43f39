"""The type of every staging column, shared by all databases, and the record of how the schema has changed."""

from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import sha256
from typing import Any

from sqlalchemy import delete, insert, select, update

from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import column_changes, columns, source_schemas
from kds_cdc.catalog.batches import now
from kds_cdc.catalog.column_types import Columns, ColumnType
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium.source_schemas import SourceSchema, added_columns


class ColumnRegistry:
    def __init__(self, database: Database, counters: Counters) -> None:
        self._database, self._counters = database, counters

    def of(self, entity: Entity) -> Columns:
        query = select(columns.c.name, columns.c.type).where(columns.c.table == entity.name).order_by(columns.c.ordinal)
        return {name: ColumnType.parse(type_) for name, type_ in self._database.rows(query)}

    def all(self) -> dict[str, Columns]:
        """By entity."""
        found: dict[str, Columns] = {}
        for row in self._database.rows(select(columns).order_by(columns.c.ordinal)):
            found.setdefault(row.table, {})[row.name] = ColumnType.parse(row.type)
        return found

    def widen(self, entity: Entity, seen: Columns) -> Columns:
        """Make room for these columns, and return them all. A name keeps the letter case that it first came in."""
        if entity.widened(known := self.of(entity), seen) == known:
            return known
        with self._database.transaction():
            self._counters.lock("column_changes")
            known, moment = self.of(entity), now()
            widened = entity.widened(known, seen)
            first = max(self._database.scalars(select(columns.c.ordinal)), default=0) + 1
            for ordinal, (name, type_) in enumerate(widened.items(), first):
                if known.get(name) != type_:
                    row = {"table": entity.name, "lower_name": name.lower(), "name": name, "type": str(type_)}
                    self._database.upsert(columns, [row | {"ordinal": ordinal}], replace=False)
                    self._database.execute(update(columns).where(*_is(entity, name)).values(type=str(type_)))
                    self._log(entity, name, known.get(name), type_, moment)
        return widened

    def forget(self, entity: Entity, name: str) -> None:
        with self._database.transaction():
            self._log(entity, name, self.of(entity).get(name), None, now())
            self._database.execute(delete(columns).where(*_is(entity, name)))

    def source_schemas(self, entity: Entity) -> list[SourceSchema]:
        """Oldest first."""
        schema = source_schemas.c
        query = select(*schema[SourceSchema._fields]).where(schema.table == entity.name)
        return list(map(SourceSchema._make, self._database.rows(query.order_by(schema.source_ms, schema.place))))

    def note_source_schemas(self, entity: Entity, seen: Iterable[SourceSchema], on_change: Callable[[], None]) -> None:
        """Keep the earliest sighting of each. `on_change` is called, in the transaction, if `added_columns` changes."""
        if not _earlier(self.source_schemas(entity), seen := list(seen)):
            return
        with self._database.transaction():
            self._counters.lock("column_changes")
            known = self.source_schemas(entity)
            rows = [
                {"table": entity.name, "signature": name, **one._asdict()}
                for name, one in _earlier(known, seen).items()
            ]
            self._database.upsert(source_schemas, rows)
            if added_columns(self.source_schemas(entity)) != added_columns(known):
                on_change()

    def source_changes(self) -> list[dict[str, Any]]:
        """Columns that the schema blocks added, dropped or retyped, in source order."""
        schema, changes = source_schemas.c, []
        previous: dict[str, dict[str, str]] = {}
        for row in self._database.rows(select(source_schemas).order_by(schema.source_ms, schema.place)):
            old, new = previous.get(row.table, row.columns), row.columns
            changes += [
                {"table": row.table, "column": name, "old": old.get(name), "new": new.get(name), "at": row.position}
                for name in old | new
                if old.get(name) != new.get(name)
            ]
            previous[row.table] = new
        return changes

    def staging_changes(self) -> list[dict[str, Any]]:
        """Columns that were added to staging, widened or removed."""
        return [
            {"table": row.table, "column": row.name, "old": row.old_type, "new": row.new_type, "at": row.changed_at}
            for row in self._database.rows(select(column_changes).order_by(column_changes.c.id))
        ]

    def _log(self, entity: Entity, name: str, old: ColumnType | None, new: ColumnType | None, at: datetime) -> None:
        change = {"table": entity.name, "name": name, "old_type": old and str(old), "new_type": new and str(new)}
        self._database.execute(insert(column_changes), [change | {"changed_at": at}])


def _earlier(known: Iterable[SourceSchema], seen: Iterable[SourceSchema]) -> dict[str, SourceSchema]:
    """By signature, the sightings that are new, or come before the known one."""

    def rank(schema: SourceSchema) -> tuple[int, int, bool]:
        return schema.source_ms, schema.place, schema.defaults is None

    ranks = {_signature(schema): rank(schema) for schema in known}
    earliest = {_signature(schema): schema for schema in sorted(seen, key=rank, reverse=True)}
    return {name: schema for name, schema in earliest.items() if name not in ranks or rank(schema) < ranks[name]}


def _signature(schema: SourceSchema) -> str:
    return sha256(repr(sorted(schema.columns.items())).encode()).hexdigest()[:32]


def _is(entity: Entity, name: str) -> tuple[Any, ...]:
    return columns.c.table == entity.name, columns.c.lower_name == name.lower()
