"""What the operator has said about single columns: declared types, and privacy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.wire_types import BINARY, TEXT, WireType, declared_type

Column = tuple[str, str]
"""Table and column, in lower case."""


@dataclass(frozen=True)
class ColumnRules:
    declared: Mapping[Column, WireType] = field(default_factory=dict)
    dropped: frozenset[Column] = frozenset()
    hashed: frozenset[Column] = frozenset()
    hash_key: bytes = field(default=b"", repr=False)

    @classmethod
    def parse(
        cls,
        entities: Mapping[str, Entity],
        types: Mapping[str, str],
        dropped: Iterable[str],
        hashed: Iterable[str],
        key: str | None,
    ) -> Self:
        rules = cls(
            {column_named(name, entities): _declared(name, text, entities) for name, text in types.items()},
            frozenset(column_named(name, entities) for name in dropped),
            frozenset(column_named(name, entities) for name in hashed),
            (key or "").encode(),
        )
        if rules.hashed and not key:
            raise ValueError("hashed_columns needs hash_key")
        for table, column in rules.dropped | rules.hashed:
            if column in entities[table].essential_columns:
                raise ValueError(f"{table}.{column} cannot be dropped or hashed: the pipeline computes with it")
        return rules

    def reference_types(self, entity: Entity) -> tuple[tuple[str, str], ...]:
        """For `Entity.reference_types`. Text is left out, because it is what an undeclared guid is read as."""
        types = {column: self.declared.get((entity.name, column), TEXT) for column in sorted(entity.references)}
        return tuple((column, wire.name) for column, wire in types.items() if wire != TEXT)


def _declared(name: str, text: str, entities: Mapping[str, Entity]) -> WireType:
    """A type that routing or the curated tables cannot use would quarantine every row of its table."""
    table, column = column_named(name, entities)
    try:
        wire = declared_type(text)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if entities[table].is_fixed and column in entities[table].references and wire not in (TEXT, BINARY):
        raise ValueError(f"{name} holds a guid, so it can only be text or binary")
    if column in entities[table].numbers and not (wire.column and wire.column.is_number):
        raise ValueError(f"{name} must be a number, such as bigint: the curated tables compute with it")
    return wire


def column_named(name: str, entities: Mapping[str, Entity]) -> Column:
    table, _, column = name.strip().lower().partition(".")
    if table not in entities or not column:
        raise ValueError(f"{name!r} must be table.column, with one of the tables {', '.join(entities)}")
    return table, column
