"""Curated to the export. A changed day is written whole into a new folder, and then its pointer is switched.

The pointer says which files the day had. Folders are listed only for a rebuild, or after an export has failed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.iceberg import Scope
from kds_cdc.backends.objects import Swap, parquet
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog import lake
from kds_cdc.errors import KdsError, MissingObjectError
from kds_cdc.support import iceberg, interruptions, migration, pointers, warehouse_tables
from kds_cdc.support.batching import Job
from kds_cdc.support.warehouse_tables import CHANGED_DAYS

_NO_DAY = date(1970, 1, 1)
"""Stands for NULL."""


class _Day(NamedTuple):
    tenant_id: str
    table: str
    dt: str

    @classmethod
    def of(cls, key: str) -> _Day:
        return cls(*(lake.partition(key, name) for name in ("tenant_id", "entity", "dt")))


@dataclass
class _Change:
    """What happens to a day."""

    rows: int = 0
    files: dict[str, int] = field(default_factory=dict)
    """The new ones' sizes. A day that all its rows have left has none."""
    old: set[str] = field(default_factory=set)


_Changes = defaultdict[_Day, _Change]


def export(backends: Backends, job: Job) -> None:
    state, store = backends.state, backends.lake
    behind = iceberg.prepare(backends)
    unfinished = interruptions.unfinished_exports(state).intersection(job.tenants)
    changes: _Changes = defaultdict(_Change)
    with _taken_back_on_failure(backends, job, changes):
        with migration.prepared(backends, job.database) as (session, _):
            _unload(backends, job, session, changes)
        _list_rebuilt(backends, job, changes)
        swaps = _prepare_swaps(backends, job, changes, unfinished)
        # Whoever takes the lease after this changes the versions, so a stalled worker cannot switch a pointer back.
        job.lease.check()
    store.swap(swaps)
    _register(backends, job, changes, behind)
    _give_up(backends, [key for change in changes.values() for key in change.old])
    if unfinished:
        with state.transaction():
            job.lease.check()
            interruptions.finish_exports(state, unfinished)
    with backends.warehouse.write(job.database) as session, warehouse_tables.fenced_job(backends, session, job):
        session.execute(f"DELETE FROM {CHANGED_DAYS.name} WHERE tenant_id IN ({session.literals(job.tenants)})")
    for day, change in sorted(changes.items()):
        batch = job.outputs[day.tenant_id]
        batch.objects |= change.files
        batch.add({day.table: change.rows, "days": 1}, change.rows, 0)


@contextmanager
def _taken_back_on_failure(backends: Backends, job: Job, changes: _Changes) -> Iterator[None]:
    """No pointer names the new files yet. After a stall, the next holder of the lease may have cleared up already."""
    try:
        yield
    except Exception:
        with suppress(KdsError):
            backends.lake.delete([key for day, change in changes.items() for key in _named(job, day, change)])
        raise


def _unload(backends: Backends, job: Job, session: Session, changes: _Changes) -> None:
    tenants = session.literals(job.tenants)
    due = f"SELECT entity, MIN(dt) FROM {CHANGED_DAYS.name} WHERE tenant_id IN ({tenants}) GROUP BY entity"
    first_days = dict(map(tuple, session.rows(due)))
    is_probe = not job.tenants  # it tries every statement
    for name, table in backends.catalog.curated.items():
        if not (is_probe or job.rebuilt or name in first_days):
            continue
        # The join alone would read every day. A bound lets a column store pass the older ones over.
        first = first_days.get(name, _NO_DAY)
        recent = "" if job.rebuilt or first <= _NO_DAY else f" AND {table.day_column} >= DATE '{first}'"
        curated = f"(SELECT * FROM {table.table} WHERE tenant_id IN ({tenants}){recent})"
        changed = f"{CHANGED_DAYS.name} WHERE entity = '{name}' AND tenant_id IN ({tenants})"
        days = f"SELECT DISTINCT tenant_id, dt FROM {changed}"
        if job.rebuilt:
            rebuilt = session.literals(job.rebuilt)
            days += f" UNION SELECT tenant_id, {table.day} FROM {curated} AS c WHERE tenant_id IN ({rebuilt})"
        on = f"c.tenant_id = d.tenant_id AND {table.day} = d.dt"
        counted = session.rows(
            f"SELECT d.tenant_id, d.dt, COUNT(c.tenant_id) FROM ({days}) AS d LEFT JOIN {curated} AS c ON {on}"
            " GROUP BY d.tenant_id, d.dt"
        )
        for tenant_id, dt, count in counted:
            changes[_Day(tenant_id, name, dt.isoformat())].rows = count
        if is_probe or any(count for _, _, count in counted):
            # PyArrow reads a folder's `dt=` as text, and refuses a file in which that column has another type.
            added = {"dt": "d.dt", "entity": f"'{name}'", "batch_id": session.literal(job.id)}
            as_text = ", ".join(f"CAST({value} AS VARCHAR) AS {column}" for column, value in added.items())
            select = f"SELECT c.*, {as_text} FROM {curated} AS c JOIN ({days}) AS d ON {on}"
            for key, size in session.unload(select, backends.lake, lake.EXPORT_PREFIX, lake.EXPORT_PARTITIONS).items():
                changes[_Day.of(key)].files[key] = size
    if lost := [day for day, change in changes.items() if change.rows and not change.files]:
        raise MissingObjectError(f"The warehouse wrote no export file for {lost[0].table} on {lost[0].dt}.")


def _list_rebuilt(backends: Backends, job: Job, changes: _Changes) -> None:
    """A rebuild changes every day that has a file or a pointer, whether or not it should."""
    tables = backends.catalog.curated
    for tenant in (job.tenants[tenant_id] for tenant_id in job.rebuilt):
        prefixes = [*lake.file_prefixes(tenant), *(lake.pointer_prefix(tenant, name) for name in tables)]
        for found in backends.lake.walk(prefixes):
            day = _Day.of(found.key)
            if day.table in tables and day.dt:
                change = changes[day]
                if lake.partition(found.key, "batch_id") != job.id and found.key.startswith(lake.file_prefixes(tenant)):
                    change.old.add(found.key)


def _prepare_swaps(backends: Backends, job: Job, changes: _Changes, unfinished: Collection[str]) -> list[Swap]:
    """Also finds each day's old files, and writes the file that an empty day's pointer names."""
    store, days, rebuilt = backends.lake, sorted(changes), set(job.rebuilt)
    keys = {day: lake.pointer_key(job.tenants[day.tenant_id], day.table, day.dt) for day in days}
    versions = dict(zip(days, store.versions(list(keys.values())), strict=True))
    folders = {
        day: lake.file_prefixes(job.tenants[day.tenant_id], day.table, day.dt)
        for day in days
        if day.tenant_id not in rebuilt
    }
    unknown = {day for day in folders if day.tenant_id in unfinished}
    published = [day for day in folders if versions[day] and day not in unknown]
    for day, named in zip(published, pointers.read(store, [keys[day] for day in published]), strict=True):
        if named and all(
            key.startswith(folders[day]) and key.endswith(".parquet") and ".." not in key for key in named
        ):
            changes[day].old.update(named)
        else:  # a damaged pointer must not have another day's files deleted
            unknown.add(day)
    for found in store.walk([folder for day in sorted(unknown) for folder in folders[day]]):
        if lake.partition(found.key, "batch_id") != job.id:
            changes[_Day.of(found.key)].old.add(found.key)
    if empty := [key for day in days if not changes[day].files for key in _named(job, day, changes[day])]:
        store.put(dict.fromkeys(empty, parquet.encode(pl.DataFrame(schema={"tenant_id": pl.String}))))
    return [Swap(keys[day], pointers.encode(store, _named(job, day, changes[day])), versions[day]) for day in days]


def _named(job: Job, day: _Day, change: _Change) -> list[str]:
    """What the day's new pointer names."""
    folder = lake.export_prefix(job.tenants[day.tenant_id], day.table, day.dt)
    return sorted(change.files) or [lake.empty_day_key(f"{folder}batch_id={job.id}/")]


def _register(backends: Backends, job: Job, changes: _Changes, behind: Collection[str]) -> None:
    """One Iceberg commit for each table that has changed."""
    due = set(backends.catalog.curated) if job.rebuilt else {*behind, *(day.table for day in changes)}
    if not (due and iceberg.is_on(backends)):
        return
    with iceberg.opened(backends) as tables:
        for name in sorted(due):
            own = {day: change for day, change in changes.items() if day.table == name}
            scopes = [*map(Scope, job.rebuilt), *(Scope(day.tenant_id, day.dt) for day in own)]
            files = iceberg.described(backends, ((change.files, change.rows) for change in own.values()))
            tables.replace(name, scopes, files, job.lease)


def _give_up(backends: Backends, keys: list[str]) -> None:
    if iceberg.readers_need_grace(backends):
        backends.state.garbage.add(keys, backends.settings.export_grace_seconds)
    else:
        backends.lake.delete(keys)
