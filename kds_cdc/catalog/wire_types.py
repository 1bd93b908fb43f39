"""How Debezium spells each MySQL type in JSON, and what that becomes in the warehouse."""

import re
import sys
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import cache
from typing import Annotated, Any, ClassVar

import msgspec

from kds_cdc.catalog import column_types as types
from kds_cdc.catalog.column_types import ColumnType

MYSQL_MAX_PRECISION = 65
MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 10**-3}
_FIRST_SECOND, _END_SECOND = -62_135_596_800, 253_402_300_800
"""The years 1 to 9999, which Python and both warehouses hold."""
_YEAR_ZERO_SECOND = _FIRST_SECOND - 400 * 86_400
"""MySQL also allows the year 0, and a month or day of 0. Such a value is decoded as a day of that year."""
_YEAR_ZERO = "0000-01-01"
_MYSQL_DATE = re.compile(r"(\d{4})-(0\d|1[0-2])-([0-2]\d|3[01])(?:Z|[T ][\d:.]+(?:Z|[+-][\d:]+)?)?")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_INT64 = (-(1 << 63), (1 << 63) - 1)
_FINITE: Any = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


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
    except ValueError, TypeError, ArithmeticError, LookupError:
        raise ValueError(f"Expected `{type_.__name__}`") from None


def exact_number(text: str) -> float | Decimal:
    """msgspec's hook for a JSON number with a fraction. It is a float only if that keeps every digit."""
    number = float(text)
    if len(text) <= types.DOUBLE_DIGITS and "e" not in text and "E" not in text:
        return number
    try:
        return number if Decimal(repr(number)) == Decimal(text) else Decimal(text)
    except ArithmeticError:
        raise ValueError("The number is out of range") from None


def zero_date(wire: WireType, text: str) -> int | None:
    """For a date that no calendar has, sent as text where a count since 1970 is due: the count that stands for it."""
    if not wire.unit or not _is_zero_date(text):
        return None
    return _YEAR_ZERO_SECOND // 86_400 if wire.unit == "days" else _span(wire.unit)[0]


def _is_zero_date(text: str) -> bool:
    if not (match := _MYSQL_DATE.fullmatch(text)):
        return False
    try:
        date(*map(int, match.groups()))
    except ValueError:
        return True
    return False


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
    """Base64 of the unscaled number or, with `as_text`, digits. Digits that are no base64 are taken either way."""
    if not 0 <= scale <= precision <= MYSQL_MAX_PRECISION or not precision:
        raise ValueError(f"decimal({precision},{scale}) is not a MySQL type")
    exact, step = Context(precision, traps=[Inexact, InvalidOperation]), Decimal(f"1e{-scale}")

    def spell(value: str | float | Decimal) -> str:
        is_unscaled = isinstance(value, str) and not as_text and _BASE64.fullmatch(value)
        number = _unscaled(str(value), scale) if is_unscaled else Decimal(str(value))
        if not number.is_finite():
            raise ValueError
        return f"{exact.quantize(number, step):f}"

    name = f"{'decimal_text' if as_text else 'decimal'}({precision},{scale})"
    return _spelled(name, types.decimal_holding(precision, scale), spell)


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

    def spell(given: int | str) -> str:
        value = int(given) if isinstance(given, str) else given
        micros = abs(value) // 1000 if unit == "ns" else abs(value) * int(MICROSECONDS[unit])
        seconds, fraction = divmod(micros, 10**6)
        clock = f"{'-' if value < 0 else ''}{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
        return f"{clock}.{fraction:06d}" if fraction else clock

    return _spelled(f"time_{unit}", types.TEXT, spell)


def _span(unit: str) -> tuple[int, int]:
    per_second = 10**9 if unit == "ns" else 10**6 // int(MICROSECONDS[unit])
    return _YEAR_ZERO_SECOND * per_second, _END_SECOND * per_second - 1


def _timestamp(unit: str) -> WireType:
    return WireType(f"timestamp_{unit}", types.TIMESTAMP, _between(*_span(unit)), unit)


def _iso_date(value: str) -> str:
    return _YEAR_ZERO if _is_zero_date(value) else date.fromisoformat(value.removesuffix("Z")).isoformat()


def _iso_timestamp(value: str) -> str:
    if _is_zero_date(value):
        return f"{_YEAR_ZERO}T00:00:00"
    moment = datetime.fromisoformat(value)
    return (moment.replace(tzinfo=None) - (moment.utcoffset() or moment - moment)).isoformat("T", "microseconds")


def _unsigned(value: int | str) -> str:
    """By default Debezium sends BIGINT UNSIGNED as a signed 64-bit number, so the upper half arrives negative."""
    value = int(value) if isinstance(value, str) else value
    if not isinstance(value, int) or not _INT64[0] <= value < 1 << 64:
        raise ValueError
    return str(value % (1 << 64))


def _variable_decimal(value: Any) -> str:
    if not isinstance(value, dict):
        number = Decimal(str(value))
        if not number.is_finite() or abs(number.adjusted()) > MYSQL_MAX_PRECISION:
            raise ValueError
        return f"{number:f}"
    if abs(value["scale"]) > MYSQL_MAX_PRECISION:
        raise ValueError
    return f"{_unscaled(value['value'], value['scale']):f}"


UNTYPED = WireType("untyped", None, Any)
NUMBER = WireType("number", None, _between(*_INT64) | _FINITE | bool)
TEXT = WireType("text", types.TEXT, str)
BINARY = WireType("binary", types.TEXT, str)
"""It stays base64, as it arrives with and without a schema block."""
BINARY_GUID = _spelled("binary_guid", types.TEXT, lambda value: b64decode(value, validate=True).hex())
"""Guids match in any letter case, which would merge two that are spelled in base64."""
VARIABLE_DECIMAL = _spelled("variable_decimal", types.TEXT, _variable_decimal)

_NAMED = {
    wire.name: wire
    for wire in (
        TEXT,
        BINARY,
        WireType("boolean", types.BOOLEAN, bool | _between(0, 1)),
        WireType("integer", types.INTEGER, _between(-(1 << 31), (1 << 31) - 1) | bool),
        WireType("bigint", types.BIGINT, _between(*_INT64) | bool),
        WireType("double", types.DOUBLE, _FINITE),
        WireType("date", types.DATE, _between(_YEAR_ZERO_SECOND // 86_400, _END_SECOND // 86_400 - 1), "days"),
        *map(_timestamp, MICROSECONDS),
        *map(_time, MICROSECONDS),
        _spelled("date_iso", types.DATE, _iso_date),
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
    "bytes": "binary",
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
