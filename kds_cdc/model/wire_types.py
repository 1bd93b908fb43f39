"""How Debezium spells each MySQL type in JSON, and what that becomes in the warehouse."""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import cache
from typing import Annotated, Any, ClassVar

import msgspec

from kds_cdc.model import column_types as types
from kds_cdc.model.column_types import ColumnType

MYSQL_MAX_PRECISION = 65
MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 10**-3}
_FIRST_SECOND, _END_SECOND = -62_135_596_800, 253_402_300_800
"""The years 1 to 9999, which Python and both warehouses hold."""
_INT64 = (-(1 << 63), (1 << 63) - 1)


@dataclass(frozen=True)
class WireType:
    name: str
    """As a user would declare it."""
    column: ColumnType | None
    """None when the values themselves must tell."""
    annotation: Any = field(compare=False)
    """The type that msgspec checks and decodes the JSON value by."""
    unit: str | None = None
    """For a count since 1970: `days`, or a key of `MICROSECONDS`."""

    @property
    def is_spelled(self) -> bool:
        return isinstance(self.annotation, type) and issubclass(self.annotation, Spelled)


class Spelled(str):
    """A value that takes Python to decode, as the text that casts exactly to its column's type."""

    __slots__ = ()
    spell: ClassVar[Callable[[Any], str]]


def decode_spelled(type_: type[Spelled], value: Any) -> Spelled | None:
    """msgspec's hook. It turns the ValueError or TypeError into an error that names the column."""
    try:
        return type_(type_.spell(value))
    except (ValueError, TypeError, ArithmeticError, LookupError):
        raise ValueError(f"Expected `{type_.__name__}`") from None


def _spelled(name: str, column: ColumnType, spell: Callable[[Any], str]) -> WireType:
    return WireType(name, column, type(name, (Spelled,), {"__slots__": (), "spell": staticmethod(spell)}))


def _between(low: float, high: float) -> Any:
    return Annotated[int, msgspec.Meta(ge=max(int(low), _INT64[0]), le=min(int(high), _INT64[1]))]


def _unscaled(value: str, scale: int) -> Decimal:
    if not value:
        raise ValueError
    return Decimal(f"{int.from_bytes(b64decode(value, validate=True), 'big', signed=True)}e{-scale}")


@cache
def _decimal(precision: int, scale: int, *, as_text: bool = False) -> WireType:
    """Base64 of the unscaled number or, with `as_text`, digits. A JSON number is taken either way."""
    if not 0 <= scale <= precision <= MYSQL_MAX_PRECISION or not precision:
        raise ValueError(f"decimal({precision},{scale}) is not a MySQL type")
    exact, step = Context(precision, traps=[Inexact, InvalidOperation]), Decimal(f"1e{-scale}")

    def spell(value: str | float) -> str:
        number = _unscaled(value, scale) if isinstance(value, str) and not as_text else Decimal(str(value))
        if not number.is_finite():
            raise ValueError
        return f"{exact.quantize(number, step):f}"

    name = f"{'decimal_text' if as_text else 'decimal'}({precision},{scale})"
    return _spelled(name, types.decimal(precision, scale), spell)


@cache
def _bits(length: int) -> WireType:
    if not 1 <= length <= 64:
        raise ValueError(f"bits({length}) is not a MySQL type")

    def spell(value: str) -> str:
        number = int.from_bytes(b64decode(value, validate=True), "little")
        if number >> length:
            raise ValueError
        return str(number)

    return _spelled(f"bits({length})", types.BIGINT if length < 64 else types.decimal(20, 0), spell)


def _time(unit: str) -> WireType:
    """MySQL's TIME runs from -838 to 838 hours, which no warehouse's TIME holds."""

    def spell(value: int) -> str:
        micros = abs(value) // 1000 if unit == "ns" else abs(value) * int(MICROSECONDS[unit])
        seconds, fraction = divmod(micros, 10**6)
        clock = f"{'-' if value < 0 else ''}{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
        return f"{clock}.{fraction:06d}" if fraction else clock

    return _spelled(f"time_{unit}", types.TEXT, spell)


def _timestamp(unit: str) -> WireType:
    per_second = 10**9 if unit == "ns" else 10**6 // int(MICROSECONDS[unit])
    span = _between(_FIRST_SECOND * per_second, _END_SECOND * per_second - 1)
    return WireType(f"timestamp_{unit}", types.TIMESTAMP, span, unit)


def _iso_timestamp(value: str) -> str:
    moment = datetime.fromisoformat(value)
    return (moment.replace(tzinfo=None) - (moment.utcoffset() or moment - moment)).isoformat("T", "microseconds")


def _unsigned(value: int) -> str:
    """By default Debezium sends BIGINT UNSIGNED as a signed 64-bit number, so the upper half arrives negative."""
    if not isinstance(value, int) or not _INT64[0] <= value < 1 << 64:
        raise ValueError
    return str(value % (1 << 64))


def _variable_decimal(value: Mapping[str, Any]) -> str:
    if abs(value["scale"]) > MYSQL_MAX_PRECISION:
        raise ValueError
    return f"{_unscaled(value['value'], value['scale']):f}"


UNTYPED = WireType("untyped", None, Any)
NUMBER = WireType("number", None, _between(*_INT64) | float | bool)
TEXT = WireType("text", types.TEXT, str)
VARIABLE_DECIMAL = _spelled("variable_decimal", types.TEXT, _variable_decimal)

_NAMED = {
    wire.name: wire
    for wire in (
        TEXT,
        WireType("boolean", types.BOOLEAN, bool | _between(0, 1)),
        WireType("integer", types.INTEGER, _between(-(1 << 31), (1 << 31) - 1) | bool),
        WireType("bigint", types.BIGINT, _between(*_INT64) | bool),
        WireType("double", types.DOUBLE, float),
        WireType("date", types.DATE, _between(_FIRST_SECOND // 86_400, _END_SECOND // 86_400 - 1), "days"),
        *map(_timestamp, MICROSECONDS),
        *map(_time, MICROSECONDS),
        _spelled("date_iso", types.DATE, lambda value: date.fromisoformat(str.removesuffix(value, "Z")).isoformat()),
        _spelled("timestamp_iso", types.TIMESTAMP, _iso_timestamp),
        _spelled("bigint_unsigned", types.decimal(20, 0), _unsigned),
        VARIABLE_DECIMAL,
    )
}
_BY_LOGICAL_NAME = {
    "io.debezium.time.Date": "date",
    "io.debezium.time.IsoDate": "date_iso",
    "io.debezium.time.Timestamp": "timestamp_ms",
    "io.debezium.time.MicroTimestamp": "timestamp_us",
    "io.debezium.time.NanoTimestamp": "timestamp_ns",
    "io.debezium.time.ZonedTimestamp": "timestamp_iso",
    "io.debezium.time.IsoTimestamp": "timestamp_iso",
    "io.debezium.time.Time": "time_ms",
    "io.debezium.time.MicroTime": "time_us",
    "io.debezium.time.NanoTime": "time_ns",
    "io.debezium.data.VariableScaleDecimal": "variable_decimal",
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time_ms",
    "org.apache.kafka.connect.data.Timestamp": "timestamp_ms",
}
_BY_JSON_TYPE = {
    "boolean": "boolean",
    "int8": "integer",
    "int16": "integer",
    "int32": "integer",
    "int64": "bigint",
    "float": "double",
    "float32": "double",
    "float64": "double",
    "double": "double",
    "string": "text",
    "bytes": "text",  # binary stays base64, as it arrives with and without a schema block
}


def schema_type(json_type: str, logical_name: str | None, parameters: Mapping[str, Any]) -> WireType:
    """The type of one field of a schema block. Raises ValueError if its parameters make no sense."""
    if logical_name == "org.apache.kafka.connect.data.Decimal":
        scale = int(parameters.get("scale", 0))
        return _decimal(int(parameters.get("connect.decimal.precision", types.MAX_PRECISION)), scale)
    if logical_name == "io.debezium.data.Bits":
        return _bits(min(max(int(parameters.get("length", 64)), 1), 64))
    if json_type == "int64" and "BIGINT UNSIGNED" in str(parameters.get("__debezium.source.column.type")).upper():
        return _NAMED["bigint_unsigned"]
    name = _BY_LOGICAL_NAME.get(logical_name or "") or _BY_JSON_TYPE.get(json_type)
    return _NAMED[name] if name else UNTYPED


def declared_type(text: str) -> WireType:
    name = text.lower().replace(" ", "")
    if match := re.fullmatch(r"decimal(_text)?\((\d+),(\d+)\)", name):
        return _decimal(int(match[2]), int(match[3]), as_text=bool(match[1]))
    if match := re.fullmatch(r"bits\((\d+)\)", name):
        return _bits(int(match[1]))
    if name not in _NAMED:
        raise ValueError(f"{text!r} is not one of decimal(p,s), decimal_text(p,s), bits(n), {', '.join(_NAMED)}")
    return _NAMED[name]
