"""When MySQL adds a column, it fills older rows with the default and sends no event. Staging does the same."""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog.column_types import ColumnType
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import staging_name
from kds_cdc.debezium.source_schemas import AddedColumn, added_columns
from kds_cdc.layers.normalized_load import load_values
from kds_cdc.layers.staging import erased_values
from kds_cdc.support.erased_rows import ErasedRows
from kds_cdc.support.warehouse_tables import CHANGED_ROWS, Existing


def fill(
    backends: Backends, session: Session, entity: Entity, existing: Existing, tenants: str, erased: ErasedRows
) -> None:
    """The columns are NOT NULL at the source, so a staged NULL is a row that was last written before they came.

    History is left as the source sent it, since those versions never had the column.
    """
    rules = backends.catalog.rules
    types = {name.lower(): type_ for name, type_ in existing[entity.staging_table].items()}
    for column in added_columns(backends.state.columns.source_schemas(entity)):
        name = staging_name(column.name)
        values = load_values.protect(entity, [pl.Series(column.name, [column.default])], rules)
        if values and name.lower() in types:
            older = f"tenant_id IN ({tenants}) AND {_lacks_value(backends, session, entity, column, erased)}"
            value = _literal(session, values[0].item(), types[name.lower()])
            session.execute(
                f"INSERT INTO {CHANGED_ROWS.name}"
                f" SELECT tenant_id, '{entity.name}', _key FROM {entity.staging_table} WHERE {older}"
            )
            session.execute(f"UPDATE {entity.staging_table} SET {quote(name)} = {value} WHERE {older}")


def _lacks_value(backends: Backends, session: Session, entity: Entity, column: AddedColumn, erased: ErasedRows) -> str:
    """A zero date and an erased value are NULL on purpose."""
    name = staging_name(column.name)
    listed = session.literal(f",{name.lower()},")
    conditions = [f"{quote(name)} IS NULL", f"STRPOS(',' || LOWER(COALESCE(_cut_columns, '')) || ',', {listed}) = 0"]
    if column.only_before_ms is not None:
        conditions.append(f"EXTRACT(EPOCH FROM _source_at) <= {column.only_before_ms // 1000}")
    if entity.is_personal(column.name) and entity in erased.entities:
        keys = erased_values.with_descendants(
            backends.catalog, entity, lambda one: erased_values.is_among(session, erased.keys(one))
        )
        conditions.append(f"_key NOT IN ({keys})")
    return " AND ".join(conditions)


def _literal(session: Session, text: str, type_: ColumnType) -> str:
    """Redshift casts no text to a boolean."""
    return f"CAST({text if text in ('0', '1') else session.literal(text)} AS {session.type_name(type_)})"
