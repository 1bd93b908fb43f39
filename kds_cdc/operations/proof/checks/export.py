"""The export equals curated: every value of every row, day by day, as a reader finds it through the pointers."""

from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from itertools import batched

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects.runs import WORKERS
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.column_types import Columns
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.common.leases import in_turn
from kds_cdc.operations.proof.checks import export_files
from kds_cdc.operations.proof.checks.day_digests import Day, DayDigests
from kds_cdc.operations.proof.checks.export_files import Problems
from kds_cdc.operations.proof.checks.result import Fault, Findings
from kds_cdc.support.batching import within
from kds_cdc.support.warehouse_tables import CHANGED_DAYS, CHANGED_ROWS, Existing

_TENANTS_PER_LEASE = 250
DAYS_AT_ONCE = 20_000
"""Of all the tenants that are compared together."""
_BYTES_AT_ONCE = 2 << 20
_FIRST_DAY = date.min.isoformat()


def export_equals_curated(backends: Backends, since: datetime | None) -> Findings:
    """What differs is compared again under the tenants' leases, since a sweep may have passed between the two reads."""
    found, state = Findings(), backends.state
    first_day = since.date().isoformat() if since else _FIRST_DAY
    suspects = {str(fault.tenant_id) for fault in faults_of(backends, state.tenants.all(), first_day, found)}
    for some in batched(sorted(suspects), _TENANTS_PER_LEASE, strict=False):
        with in_turn(backends, some) as leases:
            for lease in leases:
                rebuilding = {one.tenant_id for one in state.batches.queued(Layer.CURATED, lease.names) if one.rebuild}
                found.add(faults_of(backends, lease.names - rebuilding, first_day, Findings()))
    return found


def faults_of(backends: Backends, tenant_ids: Collection[str], first_day: str, tally: Findings) -> Iterator[Fault]:
    """Each database is compared by its own columns, since it gains carried ones only when a sweep writes to it."""
    tables, tenants = backends.catalog.curated.values(), backends.state.tenants.all()
    for own in backends.state.tenants.by_database(tenant_ids).values():
        existing, days = Existing(), Counter[tuple[str, str]]()
        for _, session in warehouse_rows.sessions(backends, own):
            existing = session.tables()
            days = _count_days(session, [table for table in tables if table.table in existing], own)
        for table in tables:
            columns = existing.get(table.table) or {name: one.type for name, one in table.columns.items()}
            sized = [(tenants[one], days[table.name, one]) for one in own]
            for group in within(sized, DAYS_AT_ONCE, lambda pair: pair[1]):
                problems = _compare(backends, [tenant for tenant, _ in group], table, columns, first_day, tally)
                if problems and table.table in existing:
                    problems = _without_pending(backends, table, problems)
                for (tenant_id, day), what in sorted(problems.items()):
                    yield Fault(tenant_id, f"{table.name} on {day}", what)


def _count_days(session: Session, tables: list[CuratedTable], tenant_ids: Collection[str]) -> Counter[tuple[str, str]]:
    """By table and tenant."""
    days, ours = Counter[tuple[str, str]](), f"tenant_id IN ({session.literals(tenant_ids)})"
    for table in tables:
        query = f"SELECT tenant_id, COUNT(DISTINCT {table.day}) FROM {table.table} WHERE {ours} GROUP BY 1"
        days.update({(table.name, tenant_id): count for tenant_id, count in session.rows(query)})
    return days


def _without_pending(backends: Backends, table: CuratedTable, problems: Problems) -> Problems:
    tenant_ids, pending = {tenant_id for tenant_id, _ in problems}, set[Day]()
    for _, session in warehouse_rows.sessions(backends, tenant_ids):
        pending |= _pending_days(session, table, tenant_ids)
    return {day: what for day, what in problems.items() if day not in pending}


def _pending_days(session: Session, table: CuratedTable, tenant_ids: Collection[str]) -> set[Day]:
    """Days that wait for the export, or whose rows wait to be curated again, as all do after a change of columns."""
    ours = f"tenant_id IN ({session.literals(tenant_ids)})"
    queries = (
        f"SELECT DISTINCT tenant_id, dt FROM {CHANGED_DAYS.name} WHERE entity = '{table.name}' AND {ours}",
        f"SELECT DISTINCT c.tenant_id, {table.day}"
        f" FROM (SELECT tenant_id, {table.key}, {table.day_column} FROM {table.table} WHERE {ours}) AS c"
        f" JOIN {CHANGED_ROWS.name} AS n ON n.tenant_id = c.tenant_id AND n.row_key = c.{table.key}"
        f" WHERE n.entity = '{table.entity.name}'",
    )
    return {(tenant_id, day.isoformat()) for query in queries for tenant_id, day in session.rows(query)}


def _compare(
    backends: Backends, tenants: list[Tenant], table: CuratedTable, columns: Columns, first_day: str, tally: Findings
) -> Problems:
    """Other threads read the files while this one reads the warehouse."""
    curated, exported = DayDigests(columns), DayDigests(columns)
    recent, tenant_ids = f"{table.day} >= DATE '{first_day}'", [one.tenant_id for one in tenants]
    pages = warehouse_rows.pages(backends, table.table, table.key, curated.schema, where=recent, tenant_ids=tenant_ids)
    sizes, problems = export_files.published(backends, tenants, table.name, first_day)
    pieces = within(sizes, _BYTES_AT_ONCE, sizes.__getitem__)
    pool = ThreadPoolExecutor(WORKERS)
    try:
        reading = pool.map(lambda keys: export_files.read(backends.lake, keys, exported), pieces)
        for page in pages:
            curated.add(page, page["tenant_id"], page[table.day_column].fill_null(date(1970, 1, 1)).cast(pl.String))
            tally.checked += page.height
        for more in reading:
            problems |= more
    finally:  # after an error or Ctrl-C, the other files are not waited for
        pool.shutdown(cancel_futures=True)
    return dict(_differences(curated, exported)) | problems


def _differences(curated: DayDigests, exported: DayDigests) -> Iterator[tuple[Day, str]]:
    wanted, there = curated.by_day(), exported.by_day()
    for day, _ in wanted.items() ^ there.items():
        wanted_rows, rows = (digests[day][0] if day in digests else 0 for digests in (wanted, there))
        what = f"has {rows:,} rows, where curated has {wanted_rows:,}"
        yield day, "has other values than curated" if rows == wanted_rows else what
