"""A `[tables.NAME]` section of the settings, and the entities that such sections and the built-in ones make."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StringConstraints

from kds_cdc.catalog.entities import Entity

TABLE_NAME = re.compile(r"[a-z_][a-z0-9_]{0,53}")
"""With `versions_` before it, it fits the 63 bytes of a PostgreSQL name."""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("it names a column twice")
    return names


_Name = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=64)]
_Names = Annotated[tuple[_Name, ...], BeforeValidator(_listed), AfterValidator(_distinct)]


class Declaration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    key: _Names = Field(("guid",), min_length=1, max_length=16)
    store_column: _Name | None = None
    parent: _Name | None = None
    parent_column: _Names = ()
    personal: _Names = ()
    customer_column: _Name | None = None
    history: StrictBool = False
    soft_delete_column: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] = "is_deleted"
    created_column: _Name | None = None


def entities(built_in: Sequence[Entity], declared: Mapping[str, Declaration]) -> dict[str, Entity]:
    """Parents come before their children. Raises `ValueError` for a declaration that cannot work."""
    found = {entity.name: entity for entity in built_in}
    names = [name.lower() for name in declared]
    for name, declaration in zip(names, declared.values(), strict=True):
        if names.count(name) > 1:
            raise _fault(name, "it is declared twice, in different letter case")
        found[name] = _amended(found[name], declaration) if name in found else _entity(name, declaration)
    for entity in found.values():
        _check_links(entity, found)
    try:
        order = list(
            TopologicalSorter({name: filter(None, [one.parent]) for name, one in found.items()}).static_order()
        )
    except CycleError as error:
        circle = error.args[1][::-1]
        raise _fault(circle[0], f"its parents go round in a circle: {', '.join(circle)}") from None
    fixed = [name for name, entity in found.items() if entity.is_fixed]
    return {name: found[name] for name in (*fixed, *order)}


def _entity(name: str, declaration: Declaration) -> Entity:
    if not TABLE_NAME.fullmatch(name):
        raise _fault(name, "a name has up to 54 letters, digits and underscores, and no database or digit in front")
    return _amended(Entity(name), declaration)


def _amended(entity: Entity, declaration: Declaration) -> Entity:
    """What a section leaves out stays as it is built in. Personal columns add up."""
    given = declaration.model_dump(exclude_unset=True)
    personal = frozenset(given.pop("personal", ()))
    if "parent_column" in given:
        given["parent_key"] = given.pop("parent_column")
    if "soft_delete_column" in given:
        given["soft_delete_column"] = given["soft_delete_column"] or None
    if entity.is_fixed and any(getattr(entity, name) != value for name, value in given.items() if name != "history"):
        raise _fault(entity.name, "it is built in, so only `history` and `personal` can be set")
    if "parent" in given and not entity.is_fixed:
        given.setdefault("store_column", None)
    impersonal = None if entity.impersonal is None else entity.impersonal - personal
    amended = replace(entity, **given, personal=entity.personal | personal, impersonal=impersonal)
    if clashes := personal & amended.essential_columns:
        raise _fault(entity.name, f"{min(clashes)} cannot be personal, because the pipeline computes with it")
    if amended.soft_delete_column in amended.guid_columns:
        raise _fault(entity.name, f"{amended.soft_delete_column} cannot both mark a delete and identify a row")
    return amended


def _check_links(entity: Entity, found: Mapping[str, Entity]) -> None:
    if entity.is_fixed:
        return
    if bool(entity.store_column) == bool(entity.parent or entity.parent_key):
        raise _fault(entity.name, "give either `store_column`, or `parent` with `parent_column`")
    if entity.store_column:
        return
    if not (entity.parent and entity.parent_key):
        raise _fault(entity.name, "`parent` and `parent_column` go together")
    if entity.parent not in found:
        raise _fault(entity.name, f"its parent {entity.parent} is not one of the tables {', '.join(found)}")
    if len(entity.parent_key) != len(key := found[entity.parent].key):
        raise _fault(entity.name, f"`parent_column` must list a column for each of its parent's: {', '.join(key)}")


def _fault(name: str, problem: str) -> ValueError:
    return ValueError(f"[tables.{name}]: {problem}")
