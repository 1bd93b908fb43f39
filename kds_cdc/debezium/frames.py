"""Decoded rows as typed columns."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
import polars as pl

from kds_cdc.catalog import column_types as types
from kds_cdc.catalog.column_types import Columns, ColumnType, Kind
from kds_cdc.catalog.wire_types import MICROSECONDS, WireType
from kds_cdc.debezium.keys import hexed
from kds_cdc.debezium.shapes import Shape

_DTYPES: dict[Kind, pl.DataType] = {
    Kind.UNKNOWN: pl.Null(),
    Kind.BOOLEAN: pl.Boolean(),
    Kind.INTEGER: pl.Int32(),
    Kind.BIGINT: pl.Int64(),
    Kind.DOUBLE: pl.Float64(),
    Kind.DATE: pl.Date(),
    Kind.TIMESTAMP: pl.Datetime("us"),
    Kind.TEXT: pl.String(),
}
_BY_PYTHON_TYPE: dict[type, ColumnType] = {bool: types.BOOLEAN, float: types.DOUBLE}
_encode = msgspec.json.Encoder(decimal_format="number").encode


def dtype(type_: ColumnType) -> pl.DataType:
    return pl.Decimal(type_.precision, type_.scale) if type_.kind is Kind.DECIMAL else _DTYPES[type_.kind]


def column_type(found: pl.DataType) -> ColumnType:
    if isinstance(found, pl.Decimal):
        return types.decimal(found.precision, found.scale)
    return ColumnType(next(kind for kind, known in _DTYPES.items() if known == found))


def columns_of(schema: pl.Schema) -> Columns:
    return {name: column_type(found) for name, found in schema.items()}


def widen(values: pl.Series, new: ColumnType) -> pl.Series:
    """As the warehouse widens a column: true becomes 1, also in text."""
    if values.dtype == pl.Boolean and new.kind is not Kind.BOOLEAN:
        values = values.cast(pl.Int32)
    return values.cast(dtype(new))


def to_columns(shape: Shape, rows: Sequence[Any]) -> list[pl.Series]:
    by_column = zip(*map(msgspec.structs.astuple, rows), strict=True)
    columns = [
        _series(wire, values).alias(name) for (name, wire), values in zip(shape.columns.items(), by_column, strict=True)
    ]
    return [hexed(one) if one.name.lower() in shape.entity.guid_columns else one for one in columns]


def _series(wire: WireType, values: Sequence[Any]) -> pl.Series:
    if wire.column is None:
        return _inferred(values)
    target = dtype(wire.column)
    if wire.unit == "days":
        return pl.Series(values, dtype=pl.Int32).cast(target)
    if wire.unit:
        counts = pl.Series(values, dtype=pl.Int64)
        return (counts // 1000 if wire.unit == "ns" else counts * int(MICROSECONDS[wire.unit])).cast(target)
    if wire.is_spelled:
        text = pl.Series(values, dtype=pl.String)
        if wire.column.kind is Kind.TIMESTAMP:
            return text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us")
        return text.str.to_date("%Y-%m-%d") if wire.column.kind is Kind.DATE else text.cast(target)
    return pl.Series(values, dtype=pl.Int8 if target == pl.Boolean else target).cast(target)


def _inferred(values: Sequence[Any]) -> pl.Series:
    """Without a schema block, the narrowest type that holds these values."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:  # nearly every column of a kitchen's rows
        with suppress(TypeError, OverflowError):
            whole = pl.Series(values, dtype=pl.Int64)
            return whole.cast(dtype(_whole([whole.min(), whole.max()])))
    type_ = types.UNKNOWN
    if Decimal in kinds and kinds <= {Decimal, float, int}:
        values = [value if value is None else Decimal(str(value)) for value in values]
        kinds, type_ = {Decimal}, _fractional([value for value in values if value is not None])
    for kind in kinds - {Decimal} if type_.is_number else kinds:
        type_ = type_.widen(_whole(values) if kind is int else _BY_PYTHON_TYPE.get(kind, types.TEXT))
    if type_.kind is Kind.TEXT and kinds != {str}:
        values = [_text(value) for value in values]
    elif type_.kind is Kind.DECIMAL:
        values = [value if value is None else Decimal(value) for value in values]
    return pl.Series(values, dtype=dtype(type_))


def _whole(values: Sequence[Any]) -> ColumnType:
    largest = max(abs(value) for value in values if type(value) is int)
    if largest < 1 << 63:
        return types.INTEGER if largest < 1 << 31 else types.BIGINT
    return types.decimal_holding(len(str(largest)), 0)


def _fractional(numbers: Sequence[Decimal]) -> ColumnType:
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    return types.decimal_holding(max(1, *(number.adjusted() + 1 for number in numbers)) + scale, scale)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return _encode(int(value) if isinstance(value, bool) else value).decode()
