"""Staging as the curated SQL reads it: each column in one type, whatever the source has sent."""

from collections.abc import Iterable

from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog.column_types import BIGINT, DOUBLE, TEXT, UNKNOWN, Columns, ColumnType, Kind
from kds_cdc.catalog.entities import Entity, Reading
from kds_cdc.catalog.staging_columns import TENANT, VERSION_METADATA, staging_name
from kds_cdc.support import sql

_KEYS = ("_key", "_parent_key", "_bump_key", "_claimant_key")
_METADATA = (*TENANT, *_KEYS, "_op", "_position", "_source_at", "_deleted", "_unseen", "_revision")
_LAST_SECOND = 100_000_000_000
"""In the year 5138. A larger time is in another unit, and sums of two still fit a timestamp."""


def select(session: Session, entity: Entity, staged: Columns, tenants: str) -> str:
    """The tenants' rows, with the entity's `reads`, `_soft_deleted`, `is_deleted` (that, or gone), `_created_on`."""
    reader = _Reader(session, staged)
    values = {name: reader.read(name, reading) for name, reading in entity.reads.items()}
    values["_soft_deleted"] = reader.read(entity.soft_delete_column, Reading.FLAG)
    values["is_deleted"] = f"{values['_soft_deleted']} OR _deleted"
    values["_created_on"] = reader.date(entity.created_column)
    return _select(entity.staging_table, _METADATA, values, tenants)


def select_versions(session: Session, entity: Entity, stored: Columns, tenants: str) -> str:
    """The tenants' versions, unordered and with repeats, with the entity's `reads`."""
    reader = _Reader(session, stored)
    values = {name: reader.read(name, reading) for name, reading in entity.reads.items()}
    return _select(entity.versions_table, VERSION_METADATA, values, tenants)


def _select(table: str, metadata: Iterable[str], values: dict[str, str], tenants: str) -> str:
    selected = ", ".join([*metadata, *(f"{value} AS {name}" for name, value in values.items())])
    return f"(SELECT {selected} FROM {table} WHERE tenant_id IN ({tenants}))"


class _Reader:
    def __init__(self, session: Session, staged: Columns) -> None:
        self._session = session
        self._columns = {name.lower(): (quote(name), type_) for name, type_ in staged.items()}

    def read(self, name: str | None, reading: Reading) -> str:
        if reading is Reading.TEXT:
            return self._cast(name, TEXT)
        number = self._cast(name, DOUBLE)
        if reading is Reading.FLAG:
            return f"COALESCE({number} <> 0, FALSE)"
        if reading is Reading.AMOUNT:
            return number
        lowest = 1 if reading is Reading.TIME else -_LAST_SECOND
        return f"CASE WHEN {number} BETWEEN {lowest} AND {_LAST_SECOND} THEN {self._cast(name, BIGINT)} END"

    def date(self, name: str | None) -> str:
        """Of a date, a timestamp or epoch seconds."""
        value, type_ = self._column(name)
        is_temporal = type_.kind in (Kind.DATE, Kind.TIMESTAMP)
        return f"CAST({value if is_temporal else sql.timestamp(self.read(name, Reading.TIME))} AS DATE)"

    def _cast(self, name: str | None, type_: ColumnType) -> str:
        value, found = self._column(name)
        # A column that the SQL computes with is text only while it has no value.
        return self._session.cast(value, UNKNOWN if type_.is_number and not found.is_number else found, type_)

    def _column(self, name: str | None) -> tuple[str, ColumnType]:
        return self._columns.get(staging_name(name or ""), ("NULL", UNKNOWN))
