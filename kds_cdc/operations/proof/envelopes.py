"""Rows from an extract as Debezium messages, so that they take the same path as any other, also in a rebuild."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from kds_cdc.catalog.column_types import ColumnType, Kind
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.messages import BASELINE_SCHEMA
from kds_cdc.debezium import frames
from kds_cdc.debezium.events import DELETE

ORDER_FIELDS = pl.Schema(
    {"op": pl.String(), "file": pl.String()}
    | dict.fromkeys(("server_id", "pos", "row", "source_ms", "emitted_ns"), pl.Int64())
)
"""The fields that order a message among its row's versions."""

_FIELDS: dict[Kind, dict[str, str]] = {
    Kind.BOOLEAN: {"type": "boolean"},
    Kind.INTEGER: {"type": "int32"},
    Kind.BIGINT: {"type": "int64"},
    Kind.DOUBLE: {"type": "double"},
    Kind.DATE: {"type": "int32", "name": "io.debezium.time.Date"},
    Kind.TIMESTAMP: {"type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    Kind.TEXT: {"type": "string"},
}


def of_rows(entity: Entity, columns: Sequence[pl.Series], order: pl.DataFrame) -> list[bytes]:
    fields = [_field(frames.column_type(one.dtype)) | {"field": one.name, "optional": True} for one in columns]
    schema = {
        "type": "struct",
        "name": BASELINE_SCHEMA,
        "fields": [{"type": "struct", "field": "after", "fields": fields}],
    }
    head = b'{"schema":' + msgspec.json.encode(schema) + b',"payload":'
    images = pl.DataFrame(map(_on_the_wire, columns)).to_struct("after")
    payloads = order.with_columns(images).select(pl.struct("after", *_envelope(entity)).struct.json_encode())
    return [head + payload + b"}" for payload in payloads.to_series().cast(pl.Binary)]


def of_deletions(entity: Entity, newest: Sequence[bytes], order: pl.DataFrame) -> list[bytes]:
    """Each row's newest message, turned into a delete, so that the row keeps its last values."""
    bodies = []
    for body, envelope in zip(newest, order.select(_envelope(entity)).to_dicts(), strict=True):
        outer = _members(body)
        inner = _members(outer["payload"]) if "payload" in outer else outer
        image = inner["before" if msgspec.json.decode(inner["op"]) == DELETE else "after"]
        payload = {"before": image, "after": None, **envelope}
        bodies.append(
            msgspec.json.encode({"schema": outer["schema"], "payload": payload} if "schema" in outer else payload)
        )
    return bodies


def _members(text: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(text, type=dict[str, msgspec.Raw])


def _envelope(entity: Entity) -> list[pl.Expr]:
    source = pl.struct("server_id", "file", "pos", "row", table=pl.lit(entity.name), ts_ms="source_ms")
    return [source.alias("source"), pl.col("op"), pl.col("emitted_ns").alias("ts_ns")]


def _field(type_: ColumnType) -> dict[str, Any]:
    if type_.kind is not Kind.DECIMAL:
        return _FIELDS[type_.kind]
    parameters = {"scale": str(type_.scale), "connect.decimal.precision": str(type_.precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def _on_the_wire(values: pl.Series) -> pl.Series:
    physical = values.to_physical()
    if not values.dtype.is_decimal():
        return physical
    spelled = {
        unscaled: b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1, "big", signed=True)).decode()
        for unscaled in physical.unique().drop_nulls()
    }
    return pl.Series(values.name, list(map(spelled.get, physical)), pl.String)
