"""The schemas that a source table has had, and what their changes did to rows that no event mentions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class SourceSchema(NamedTuple):
    columns: dict[str, str]
    """Each column's wire type, in the table's order."""
    defaults: dict[str, str] | None
    """The constant default of each NOT NULL column that has one, as text."""
    source_ms: int
    place: int
    position: str | None
    """With `source_ms` and `place`, of the earliest event that was seen with this schema."""


class AddedColumn(NamedTuple):
    name: str
    default: str
    only_before_ms: int | None
    """For a column that has been dropped again: when it was added. Later rows that lack it have no value."""


def added_columns(schemas: Sequence[SourceSchema]) -> list[AddedColumn]:
    """The columns whose default MySQL gave to every row that it had when they were added. `schemas` is oldest first."""
    added: list[AddedColumn] = []
    seen: set[str] = set()
    for old, new in pairwise(schemas):
        seen.update(map(str.lower, old.columns))
        for name, default in (new.defaults or {}).items():
            if name.lower() not in seen and not _may_be_renamed(name, old, new):
                is_kept = name.lower() in map(str.lower, schemas[-1].columns)
                added.append(AddedColumn(name, default, None if is_kept else new.source_ms))
    return added


def _may_be_renamed(name: str, old: SourceSchema, new: SourceSchema) -> bool:
    """A rename looks like a drop and an add, but older rows keep their own values."""
    kept = set(map(str.lower, new.columns))
    return any(wire == new.columns[name] for other, wire in old.columns.items() if other.lower() not in kept)
