"""Reading the warehouse a page at a time. A session ends after a few pages, so that sweeps need not wait long."""

from collections.abc import Collection, Iterator, Sequence
from itertools import batched, pairwise
from typing import Any

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.catalog.column_types import TEXT, Columns, Kind
from kds_cdc.debezium import frames
from kds_cdc.support.batching import within
from kds_cdc.support.warehouse_tables import FORMAT

PAGE_ROWS = 25_000
_PAGES_PER_SESSION = 4
"""Opening DuckDB takes longer than reading a page from it."""


def databases(backends: Backends, tenant_ids: Collection[str] | None = None) -> dict[str, list[str]]:
    """The mapped databases that exist, with their tenants."""
    mapped = backends.state.tenants.by_database(tenant_ids)
    return {name: own for name, own in mapped.items() if backends.warehouse.exists(name)}


def sessions(backends: Backends, tenant_ids: Collection[str] | None = None) -> Iterator[tuple[str, Session]]:
    """A read-only session on each database that has our tables."""
    for database in databases(backends, tenant_ids):
        with backends.warehouse.read(database) as session:
            if FORMAT.name in session.tables():
                yield database, session


def count(backends: Backends, table: str) -> int:
    """In all databases. One that has yet to be migrated may lack the table."""
    having = (session for _, session in sessions(backends) if table in session.tables())
    return sum(session.rows(f"SELECT COUNT(*) FROM {table}")[0][0] for session in having)


def pages(
    backends: Backends,
    table: str,
    key: str,
    names: Collection[str],
    *,
    where: str = "TRUE",
    also_reads: Collection[str] = (),
    tenant_ids: Collection[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """Those of the lower-case column `names` that the table has in each database.

    A database is passed over if it lacks the table, or one that `where` `also_reads`.
    """
    for database in databases(backends, tenant_ids):
        with backends.warehouse.read(database) as session:
            existing = session.tables()
            present = existing[table] if existing.keys() >= {table, *also_reads} else {}
            own = "" if tenant_ids is None else f" AND tenant_id IN ({session.literals(sorted(tenant_ids))})"
            source = f"FROM {table} WHERE {where}"
            counts = session.rows(f"SELECT tenant_id, COUNT(*) {source}{own} GROUP BY 1 ORDER BY 1") if present else []
            conditions = list(_page_conditions(session, counts, key))
        columns = {name: type_ for name, type_ in present.items() if name.lower() in names}
        for some in batched(conditions, _PAGES_PER_SESSION, strict=False):
            with backends.warehouse.read(database) as session:
                read = [_frame(session, columns, f"{source} AND {condition}") for condition in some]
            yield from read


def _page_conditions(session: Session, counts: Sequence[Sequence[Any]], key: str) -> Iterator[str]:
    for group in within(counts, PAGE_ROWS, lambda row: row[1]):
        own = f"tenant_id IN ({session.literals(row[0] for row in group)})"
        parts = (sum(row[1] for row in group) - 1) // PAGE_ROWS + 1
        if parts == 1:
            yield own
            continue
        bounds = [*(f"{part * 0x10000 // parts:04x}" for part in range(parts)), "g"]
        yield from (f"{own} AND MD5({key}) >= '{low}' AND MD5({key}) < '{high}'" for low, high in pairwise(bounds))


def _frame(session: Session, columns: Columns, source: str) -> pl.DataFrame:
    by_column = session.columns(f"SELECT {', '.join(map(quote, columns))} {source}") or [()] * len(columns)
    return pl.DataFrame(
        pl.Series(name.lower(), values, frames.dtype(TEXT if type_.kind is Kind.UNKNOWN else type_))
        for (name, type_), values in zip(columns.items(), by_column, strict=True)
    )
