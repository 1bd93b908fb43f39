"""The staging columns, and how they and the source's have changed."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from kds_cdc.backends.state import State
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import UNKNOWN
from kds_cdc.catalog.entities import Entity


def columns(state: State, entities: Mapping[str, Entity]) -> dict[str, dict[str, str]]:
    """Each source table's columns in staging, with their types."""
    return {
        table: {name: str(type_) for name, type_ in state.columns.of(entity).items()}
        for table, entity in entities.items()
    }


def carried(state: State, catalog: Catalog) -> dict[str, dict[str, str]]:
    """For each source table, the staging columns that reach curated as they are, and where."""
    staged = state.columns.all()
    return {
        table.entity.name: {
            source: f"{table.table}.{name}"
            for name, source in table.carried_from(staged.get(table.entity.name, {})).items()
        }
        for table in catalog.curated.values()
    }


def changes(state: State) -> dict[str, list[dict[str, Any]]]:
    """Oldest first. It leaves out a table's first columns, and the first type of a column that had held only NULLs."""
    created: dict[str, datetime] = {}
    staging = [
        change
        for change in state.columns.staging_changes()
        if created.setdefault(change["table"], change["at"]) != change["at"] and change["old"] != str(UNKNOWN)
    ]
    return {"source": state.columns.source_changes(), "staging": staging}
