"""What the table definitions share."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    Integer,
    MetaData,
    Text,
    text,
)

metadata = MetaData()

Serial = BigInteger().with_variant(Integer, "sqlite")
"""SQLite numbers rows by itself only for a key of the type INTEGER."""


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def message_id_columns() -> list[Column[Any]]:
    return [Column("landing_id", Text, primary_key=True), Column("landing_offset", Integer, primary_key=True)]
