"""Everything that the settings and the built-in declarations say about tables and columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

from kds_cdc.catalog.column_rules import ColumnRules, column_named
from kds_cdc.catalog.curated_tables import DAYS_NAME, TENANTS_NAME, CuratedTable, of_declared
from kds_cdc.catalog.entities import Entity


@dataclass(frozen=True)
class Catalog:
    entities: Mapping[str, Entity]
    """Parents come before their children."""
    curated: Mapping[str, CuratedTable]
    """In the order of building."""
    rules: ColumnRules

    @classmethod
    def of(
        cls,
        entities: Mapping[str, Entity],
        built_in: Sequence[CuratedTable],
        reserved: Collection[str],
        carried: Collection[str],
        rules: ColumnRules,
    ) -> Catalog:
        """`reserved` has the other names in the schema `curated`. Raises `ValueError` for settings that cannot work."""
        entities = {name: replace(one, reference_types=rules.reference_types(one)) for name, one in entities.items()}
        columns = {column_named(name, entities) for name in carried}
        if dropped := columns & rules.dropped:
            raise ValueError(f"{'.'.join(min(dropped))} is in both carried_columns and dropped_columns")
        curated = {}
        for table in built_in:
            own = frozenset(column for name, column in columns if name == table.entity.name)
            curated[table.name] = replace(table, entity=entities[table.entity.name], carried=own)
        for entity in (entity for entity in entities.values() if not entity.is_fixed):
            if entity.name in (*curated, *reserved, TENANTS_NAME, DAYS_NAME):
                raise ValueError(f"[tables.{entity.name}]: curated.{entity.name} is one of the pipeline's own")
            curated[entity.name] = of_declared(entity)
        return cls(entities, curated, rules)

    def curated_of(self, entity: Entity | str) -> CuratedTable:
        name = entity if isinstance(entity, str) else entity.name
        return next(table for table in self.curated.values() if table.entity.name == name)

    def lineage(self, entity: Entity) -> list[Entity]:
        """The entity, its parent, and so on up to the one that names a store."""
        return [entity, *(self.lineage(self.entities[entity.parent]) if entity.parent else ())]

    def identity(self, entity: Entity) -> str:
        """What tells its rows apart and routes them. If that changes, the entity is loaded again from landing."""
        declared = (one for one in self.lineage(entity) if not one.is_fixed)
        links = [(one.name, one.key, one.store_column, one.parent, one.parent_key) for one in declared]
        return repr([*links, *((one.name, one.reference_types) for one in self.lineage(entity) if one.reference_types)])

    def recipe(self, table: CuratedTable) -> int:
        """Changes with anything that the values of the table's own columns depend on, which are then computed again."""
        roles = [(one.soft_delete_column, one.created_column) for one in self.lineage(table.entity)]
        return crc32(repr((list(table.columns), roles, table.inputs)).encode())

    @cached_property
    def digest(self) -> int:
        """Changes with anything that the warehouse's tables depend on."""
        tables = [
            (name, self.identity(one.entity), one.entity.history, self.recipe(one), sorted(one.carried or ()))
            for name, one in sorted(self.curated.items())
        ]
        return crc32(repr(tables).encode()) + 1
