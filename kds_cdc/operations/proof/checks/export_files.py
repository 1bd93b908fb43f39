"""The files of an exported table, as a reader finds them through the pointers, and what is wrong with them."""

from collections.abc import Sequence, Set
from itertools import groupby

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import ObjectStore
from kds_cdc.catalog import lake
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import MissingObjectError
from kds_cdc.operations.proof.checks.day_digests import Day, DayDigests
from kds_cdc.support import iceberg, pointers

Problems = dict[Day, str]

_DAMAGED = "has a file that is damaged, or lacks a column"


def published(backends: Backends, tenants: list[Tenant], table: str, first_day: str) -> tuple[dict[str, int], Problems]:
    """The size of each file that a pointer rightly names, and the days whose pointers and files disagree."""
    store, problems = backends.lake, Problems()

    def listed(prefixes: list[str]) -> dict[str, int]:
        return {found.key: found.size for found in store.walk(prefixes) if _day(found.key)[1] >= first_day}

    in_pointer_folders = listed([lake.pointer_prefix(one, table) for one in tenants])
    pointer_keys = [key for key in in_pointer_folders if key.endswith(lake.POINTER_NAME)]
    files = pointers.read(store, pointer_keys)
    sizes = listed([lake.export_prefix(one, table) for one in tenants])
    named: dict[str, int] = {}
    for pointer, own in zip(pointer_keys, files, strict=True):
        for key in own:
            if key in sizes and _day(key) == _day(pointer) and key not in named:
                named[key] = sizes[key]
            elif not key.startswith(lake.EMPTY_DAYS_PREFIX):
                problems[_day(pointer)] = "has a pointer to a file that is missing, repeated or another day's"
    if unnamed := sizes.keys() - named.keys():
        for key in unnamed - backends.state.garbage.listed(unnamed):
            problems.setdefault(_day(key), "has a file that no pointer names")
    for key in _not_in_both(backends, tenants, table, first_day, named.keys()):
        problems.setdefault(_day(key), "has other files in Iceberg than its pointer names")
    return named, problems


def read(store: ObjectStore, keys: list[str], into: DayDigests) -> Problems:
    """Add the files' rows to their days' digests. Gives the days with a file that is not as it should be."""
    try:
        files = store.get(keys)
    except MissingObjectError:  # replaced since it was listed
        return dict.fromkeys(map(_day, keys), "lost a file while it was read")
    problems, decoded = Problems(), list[tuple[Day, pa.Table]]()
    for key, data in zip(keys, files, strict=True):
        try:
            decoded.append((_day(key), pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)))
        except pa.ArrowException, OSError, UnicodeError:
            problems[_day(key)] = _DAMAGED
    for _, alike in groupby(decoded, lambda file: file[1].schema):
        days, tables = zip(*alike, strict=True)
        if problem := _add(days, tables, into):
            problems |= dict.fromkeys(days, problem)
    return problems


def _add(days: Sequence[Day], tables: Sequence[pa.Table], into: DayDigests) -> str | None:
    """Takes files of one schema, each with its day. Gives what is wrong with that schema."""
    names = [name.lower() for name in tables[0].column_names]
    try:
        rows = pa.concat_tables(tables).rename_columns(names).select(into.schema.names())
    except KeyError:
        return _DAMAGED
    places = pl.DataFrame(days, ["tenant", "dt"], orient="row").with_columns(rows=pl.Series(map(len, tables)))
    places = places.filter(pl.col("rows") > 0).select(pl.col("tenant", "dt").repeat_by("rows").explode())
    into.add(pl.DataFrame(rows.combine_chunks()), *places)
    has_others = set(names) - {*into.schema, *lake.EXPORT_PARTITIONS}
    return "has a file with a column that curated lacks" if has_others else None


def _not_in_both(backends: Backends, tenants: list[Tenant], name: str, first_day: str, named: Set[str]) -> set[str]:
    """The files that only the pointers or only the Iceberg table names, of the tenants that it has registered."""
    if not iceberg.is_on(backends):
        return set()
    with iceberg.opened(backends) as tables:
        if not (table := tables.existing(name)):
            return set()
        registered = {one.tenant_id for one in tenants if one.tenant_id <= table.registered_to}
        return {key for key in named if _day(key)[0] in registered} ^ set(table.keys(registered, first_day))


def _day(key: str) -> Day:
    return lake.partition(key, "tenant_id"), lake.partition(key, "dt")
