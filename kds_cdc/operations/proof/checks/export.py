"""The export equals curated: every value of every row, day by day, as a reader finds it through the pointers."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import date, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.curated_tables import CuratedTable
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import frames
from kds_cdc.errors import MissingObjectError
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.common.turns import in_turn
from kds_cdc.operations.proof.checks.result import Fault, Findings
from kds_cdc.support import pointers
from kds_cdc.support.batching import within
from kds_cdc.support.warehouse_tables import CHANGED_DAYS

_TENANTS_AT_ONCE = 250
_BYTES_AT_ONCE = 8 << 20
_FIRST_DAY = date.min.isoformat()

Day = tuple[str, str]
"""A tenant and a `dt`."""


class _Digests:
    """Each day's number of rows and the sum of their hashes, which no order or split of the rows changes."""

    def __init__(self, table: CuratedTable) -> None:
        self.schema = pl.Schema({name: frames.dtype(one.type) for name, one in table.columns.items()})
        self.days: dict[Day, tuple[int, int]] = {}

    def add(self, rows: pl.DataFrame, tenant_ids: pl.Series, days: pl.Series) -> None:
        hashes = rows.select(self.schema.names()).cast(self.schema).hash_rows().cast(pl.Int128)
        groups = pl.DataFrame({"tenant": tenant_ids, "dt": days, "hash": hashes}).group_by("tenant", "dt")
        for tenant_id, day, count, total in groups.agg(pl.len(), pl.sum("hash")).iter_rows():
            before = self.days.get((tenant_id, day), (0, 0))
            self.days[tenant_id, day] = (before[0] + count, before[1] + total)


def export_equals_curated(backends: Backends, since: datetime | None) -> Findings:
    """What differs is compared again under the tenants' leases, since a sweep may have passed between the two reads."""
    found, state = Findings(), backends.state
    first_day = since.date().isoformat() if since else _FIRST_DAY
    for some in within(list(state.tenants.all()), _TENANTS_AT_ONCE, lambda _: 1):
        first = Findings()
        suspects = {str(fault.tenant_id) for fault in _faults(backends, some, first_day, first)}
        found.checked += first.checked
        with in_turn(backends, suspects) as leases:
            for lease in leases:
                rebuilding = {one.tenant_id for one in state.batches.queued(Layer.CURATED, lease.names) if one.rebuild}
                found.add(_faults(backends, lease.names - rebuilding, first_day, Findings()))
    return found


def _faults(backends: Backends, tenant_ids: Collection[str], first_day: str, tally: Findings) -> Iterator[Fault]:
    tenants = [tenant for tenant in backends.state.tenants.all().values() if tenant.tenant_id in tenant_ids]
    unexported = {
        (tenant_id, table, day.isoformat())
        for _, session in warehouse_rows.sessions(backends, tenant_ids)
        for tenant_id, table, day in session.rows(
            f"SELECT DISTINCT tenant_id, entity, dt FROM {CHANGED_DAYS.name}"
            f" WHERE tenant_id IN ({session.literals(tenant_ids)})"
        )
    }
    for name, table in backends.catalog.curated.items():
        curated = _Digests(table)
        recent = f"{table.day} >= DATE '{first_day}'"
        for page in warehouse_rows.pages(
            backends, table.table, table.key, table.columns, where=recent, tenant_ids=tenant_ids
        ):
            curated.add(page, page["tenant_id"], page[table.day_column].fill_null(date(1970, 1, 1)).cast(pl.String))
            tally.checked += page.height
        exported = _Digests(table)
        problems = _read_export(backends, tenants, name, first_day, exported)
        for day in curated.days.keys() | exported.days.keys():
            wanted, there = curated.days.get(day, (0, 0)), exported.days.get(day, (0, 0))
            if wanted != there:
                what = f"has {there[0]:,} rows, where curated has {wanted[0]:,}"
                problems.setdefault(day, "has other values than curated" if wanted[0] == there[0] else what)
        for (tenant_id, dt), what in sorted(problems.items()):
            if (tenant_id, name, dt) not in unexported:
                yield Fault(tenant_id, f"{name} on {dt}", what)


def _read_export(
    backends: Backends, tenants: list[Tenant], table: str, first_day: str, into: _Digests
) -> dict[Day, str]:
    """Gives what is wrong with the files themselves."""
    store, problems = backends.lake, {}

    def listed(prefixes: list[str]) -> dict[str, int]:
        return {found.key: found.size for found in store.walk(prefixes) if _day(found.key)[1] >= first_day}

    published = [
        key for key in listed([lake.pointer_prefix(one, table) for one in tenants]) if key.endswith(lake.POINTER_NAME)
    ]
    files = pointers.read(store, published)
    sizes = listed([lake.export_prefix(one, table) for one in tenants])
    named: dict[str, int] = {}
    for pointer, own in zip(published, files, strict=True):
        for key in own:
            if key in sizes and _day(key) == _day(pointer) and key not in named:
                named[key] = sizes[key]
            elif not key.startswith(pointers.EMPTY_DAYS):
                problems[_day(pointer)] = "has a pointer to a file that is missing, repeated or another day's"
    if unnamed := sizes.keys() - named.keys():
        for key in unnamed - backends.state.garbage.listed(unnamed):
            problems.setdefault(_day(key), "has a file that no pointer names")
    for keys in within(list(named), _BYTES_AT_ONCE, named.__getitem__):
        problems |= _read_files(backends, keys, into)
    return problems


def _read_files(backends: Backends, keys: list[str], into: _Digests) -> dict[Day, str]:
    problems: dict[Day, str] = {}
    try:
        files = backends.lake.get(keys)
    except MissingObjectError:  # replaced since it was listed
        return dict.fromkeys(map(_day, keys), "lost a file while it was read")
    by_schema = defaultdict(list)
    for key, data in zip(keys, files, strict=True):
        try:
            rows = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).select(into.schema.names())
            by_schema[tuple(rows.schema.types)].append((_day(key), rows))
        except (pa.ArrowException, OSError, KeyError):
            problems[_day(key)] = "has a file that is damaged, or lacks a column"
    for alike in by_schema.values():
        places = pl.DataFrame([(*day, len(rows)) for day, rows in alike], ["tenant", "dt", "rows"], orient="row")
        places = places.filter(pl.col("rows") > 0).select(pl.col("tenant", "dt").repeat_by("rows").explode())
        into.add(pl.DataFrame(pa.concat_tables(rows for _, rows in alike).combine_chunks()), *places)
    return problems


def _day(key: str) -> Day:
    return lake.partition(key, "tenant_id"), lake.partition(key, "dt")
