"""Warehouse column types, and how two of them widen into one that loses no value."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

MAX_PRECISION = 38
"""The widest decimal of DuckDB, Redshift and Parquet's 16-byte form."""
DOUBLE_DIGITS = 15
"""Decimal digits that survive a round trip through a double."""


class Kind(StrEnum):
    UNKNOWN = "unknown"
    """Only NULLs were seen, without a schema block. Stored as text."""
    BOOLEAN = "boolean"
    INTEGER = "integer"
    BIGINT = "bigint"
    DECIMAL = "decimal"
    DOUBLE = "double"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TEXT = "text"


_WHOLE_DIGITS = {Kind.BOOLEAN: 1, Kind.INTEGER: 10, Kind.BIGINT: 19}
_EXACT = {*_WHOLE_DIGITS, Kind.DECIMAL}


@dataclass(frozen=True)
class ColumnType:
    kind: Kind
    precision: int = 0
    """Digits of a decimal; for text, a byte length that engines may use, or 0 for the most that they allow."""
    scale: int = 0

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.kind is Kind.DECIMAL else self.kind.value

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := re.fullmatch(r"decimal\((\d+),(\d+)\)", text):
            return cls(Kind.DECIMAL, int(match[1]), int(match[2]))
        return cls(Kind(text))

    @property
    def is_number(self) -> bool:
        return self.kind in _EXACT or self.kind is Kind.DOUBLE

    @property
    def _whole_digits(self) -> int:
        return _WHOLE_DIGITS.get(self.kind, self.precision - self.scale)

    def widen(self, other: ColumnType) -> ColumnType:
        """The narrowest type that holds every value of both. Text holds anything."""
        kinds = {self.kind, other.kind}
        if self == other or other.kind is Kind.UNKNOWN:
            return self
        if self.kind is Kind.UNKNOWN:
            return other
        if kinds == {Kind.DATE, Kind.TIMESTAMP}:
            return TIMESTAMP
        if not (self.is_number and other.is_number):
            return TEXT
        whole, scale = max(self._whole_digits, other._whole_digits), max(self.scale, other.scale)
        if Kind.DOUBLE in kinds:
            return DOUBLE if whole + scale <= DOUBLE_DIGITS else TEXT
        if Kind.DECIMAL in kinds:
            exact = decimal(whole + scale, scale)
            return exact if exact in (self, other) else decimal_holding(whole + scale, scale)
        return BIGINT if Kind.BIGINT in kinds else INTEGER


def decimal(precision: int, scale: int) -> ColumnType:
    """MySQL allows 65 digits. Those that no warehouse decimal holds are kept as text."""
    return ColumnType(Kind.DECIMAL, precision, scale) if precision <= MAX_PRECISION else TEXT


def decimal_holding(digits: int, scale: int) -> ColumnType:
    """The type to choose for any number of so many digits. Redshift keeps 19 in 64 bits, which not all of them fit."""
    return decimal(20 if digits == 19 else digits, scale)


UNKNOWN = ColumnType(Kind.UNKNOWN)
BOOLEAN = ColumnType(Kind.BOOLEAN)
INTEGER = ColumnType(Kind.INTEGER)
BIGINT = ColumnType(Kind.BIGINT)
DOUBLE = ColumnType(Kind.DOUBLE)
DATE = ColumnType(Kind.DATE)
TIMESTAMP = ColumnType(Kind.TIMESTAMP)
TEXT = ColumnType(Kind.TEXT)
IDENTIFIER = ColumnType(Kind.TEXT, 256)
"""Keys, ids and other short text of our own."""

Columns = dict[str, ColumnType]
