"""Following the source's schema: each schema block's columns and defaults, and where in the stream it first came."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import msgspec
import polars as pl

from kds_cdc.backends.state import State
from kds_cdc.backends.state.counters import SCHEMALESS_COUNTER
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.column_types import TEXT
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import frames, order
from kds_cdc.debezium.shapes import Shape
from kds_cdc.debezium.source_schemas import SourceSchema
from kds_cdc.layers.normalized_load import load_values


def note(state: State, entity: Entity, decoded: Iterable[tuple[Shape, pl.DataFrame]]) -> None:
    """Record the schema blocks of RAW records. A new default makes staging visit every tenant, busy or not."""
    seen = []
    for shape, records in decoded:
        if shape.described:
            seen.append(_sighting(shape, records))
        elif not shape.has_block:
            state.counters.raise_to(SCHEMALESS_COUNTER, records.select(pl.max("landed_at").dt.epoch("ms")).item())
    state.columns.note_source_schemas(entity, seen, lambda: state.batches.queue_empty(Layer.NORMALIZED_LOAD))


def _sighting(shape: Shape, records: pl.DataFrame) -> SourceSchema:
    versions = records.select("file", "pos", "row", source_ms=order.made_ms())
    earliest = order.with_place(versions.filter(pl.col("source_ms") == pl.col("source_ms").min()))
    first = earliest.bottom_k(1, by="place").select("source_ms", "place", order.position())
    return SourceSchema(shape.described, _defaults(shape), *first.row(0))


@lru_cache(256)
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
