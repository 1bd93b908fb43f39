"""Compares two sets of rows day by day, without holding either.

A day's digest is its number of rows and the sum of their hashes, which no order or split of the rows changes.
"""

import polars as pl

from kds_cdc.catalog.column_types import Columns
from kds_cdc.debezium import frames

Day = tuple[str, str]
"""A tenant and a `dt`."""


class DayDigests:
    """Several threads may add rows at once."""

    def __init__(self, columns: Columns) -> None:
        self.schema = pl.Schema({name.lower(): frames.dtype(type_) for name, type_ in columns.items()})
        self._parts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame, tenant_ids: pl.Series, days: pl.Series) -> None:
        hashes = rows.select(self.schema.names()).cast(self.schema, strict=False).hash_rows().cast(pl.Int128)
        groups = pl.DataFrame({"tenant": tenant_ids, "dt": days, "hash": hashes}).group_by("tenant", "dt")
        self._parts.append(groups.agg(pl.len(), pl.sum("hash")))

    def by_day(self) -> dict[Day, tuple[int, int]]:
        totals = pl.concat(self._parts).group_by("tenant", "dt").sum().rows() if self._parts else []
        return {(tenant_id, day): (count, total) for tenant_id, day, count, total in totals}
