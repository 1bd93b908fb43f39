"""Following the source's schema. When MySQL adds a column, it fills older rows with the default and sends no event."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.counters import SCHEMALESS_COUNTER
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.model import frames, order
from kds_cdc.model.batches import Layer
from kds_cdc.model.column_types import TEXT, Columns, ColumnType
from kds_cdc.model.entities import Entity
from kds_cdc.model.shapes import Shape
from kds_cdc.model.source_schemas import AddedColumn, SourceSchema, added_columns
from kds_cdc.model.staging_columns import staging_name
from kds_cdc.stages import load_values
from kds_cdc.stages.warehouse_tables import CHANGED_ROWS


def note(backends: Backends, entity: Entity, decoded: Iterable[tuple[Shape, pl.DataFrame]]) -> None:
    """Record the schema blocks of RAW records. A new default makes staging visit every tenant, busy or not."""
    state, seen = backends.state, []
    for shape, records in decoded:
        if shape.described:
            seen.append(_sighting(shape, records))
        elif not shape.has_block:
            state.counters.raise_to(SCHEMALESS_COUNTER, records.select(pl.max("landed_at").dt.epoch("ms")).item())
    state.columns.note_source_schemas(entity, seen, lambda: state.batches.queue_empty(Layer.NORMALIZED_LOAD))


def fill_added_columns(backends: Backends, session: Session, entity: Entity, staged: Columns, tenants: str) -> None:
    """The columns are NOT NULL at the source, so a staged NULL is a row that was last written before they came."""
    rules, types = backends.settings.column_rules, {name.lower(): type_ for name, type_ in staged.items()}
    for column in added_columns(backends.state.columns.source_schemas(entity)):
        name = staging_name(column.name)
        values = load_values.protect(entity, [pl.Series(column.name, [column.default])], rules, [])
        if values and name.lower() in types:
            older = f"tenant_id IN ({tenants}) AND {_lacks_value(backends, session, entity, column)}"
            value = _literal(session, values[0].item(), types[name.lower()])
            session.execute(
                f"INSERT INTO {CHANGED_ROWS.name}"
                f" SELECT tenant_id, '{entity.name}', _key FROM {entity.staging_table} WHERE {older}"
            )
            session.execute(f"UPDATE {entity.staging_table} SET {quote(name)} = {value} WHERE {older}")


def _lacks_value(backends: Backends, session: Session, entity: Entity, column: AddedColumn) -> str:
    """A zero date and an erased value are NULL on purpose."""
    name = staging_name(column.name)
    listed = session.literal(f",{name.lower()},")
    conditions = [f"{quote(name)} IS NULL", f"STRPOS(',' || LOWER(COALESCE(_cut_columns, '')) || ',', {listed}) = 0"]
    if column.only_before_ms is not None:
        conditions.append(f"EXTRACT(EPOCH FROM _source_at) <= {column.only_before_ms // 1000}")
    if entity.is_personal(column.name) and (erased := backends.state.decisions.erased()):
        conditions.append(f"_key NOT IN ({session.literals(erased)})")
    return " AND ".join(conditions)


def _literal(session: Session, text: str, type_: ColumnType) -> str:
    """Redshift casts no text to a boolean."""
    return f"CAST({text if text in ('0', '1') else session.literal(text)} AS {session.type_name(type_)})"


def _sighting(shape: Shape, records: pl.DataFrame) -> SourceSchema:
    versions = records.select("file", "pos", "row", source_ms=order.made_ms())
    earliest = order.with_place(versions.filter(pl.col("source_ms") == pl.col("source_ms").min()))
    first = earliest.bottom_k(1, by="place").select("source_ms", "place", order.position())
    return SourceSchema(shape.described, _defaults(shape), *first.row(0))


def _defaults(shape: Shape) -> dict[str, str]:
    """Debezium gives CURRENT_TIMESTAMP as the first moment of 1970, which is no constant."""
    found = {}
    for name in shape.defaults.keys() - shape.entity.references:
        with suppress(msgspec.DecodeError):
            row = shape.decode(msgspec.Raw(msgspec.json.encode({name: shape.defaults[name]})))
            (value,), _ = load_values.fit([one for one in frames.to_columns(shape, [row]) if one.name == name], None, 1)
            if not value.has_nulls() and not (value.dtype == pl.Datetime and value.to_physical().item() == 0):
                found[name] = frames.widen(value, TEXT).item()
    return dict(sorted(found.items()))
