"""Deletes from Dagster's history, through its private tables. `test_pruning.py` fails if those change.

A partition's status comes from its newest event of each type and from that event's run, so pruning keeps both.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.instance.utils import RUNLESS_RUN_ID
from dagster._core.storage.dagster_run import FINISHED_STATUSES
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetEventTagsTable,
    AssetKeyTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.runs.schema import RunsTable
from dagster._core.storage.runs.sql_run_storage import SqlRunStorage
from dagster._core.storage.schedules.schema import JobTickTable
from dagster._core.storage.schedules.sql_schedule_storage import SqlScheduleStorage
from sqlalchemy import ColumnElement, Connection, Row, Table, case, func, or_, select

from kds_cdc.orchestration.internals.events import event_storage
from kds_cdc.orchestration.internals.verdicts import carry_verdicts

_PAGE = 1_000
_MOST_FREE = 0.2
"""A SQLite file is rewritten when more than this share of it is free. It reuses the rest."""
_EVENT, _CHECK, _TICK, _RUN = SqlEventLogStorageTable.c, AssetCheckExecutionsTable.c, JobTickTable.c, RunsTable.c
_Kind = dg.DagsterEventType

Connect = Callable[[], AbstractContextManager[Connection]]


def prune(instance: dg.DagsterInstance, days: float, hourly: dg.AssetKey, *, dry_run: bool = False) -> dict[str, int]:
    """Delete what is older than `days`. The asset `hourly` gains partitions for ever, so its old ones keep no event."""
    storage, runs, ticks = event_storage(instance), instance.run_storage, instance.schedule_storage
    assert isinstance(runs, SqlRunStorage) and isinstance(ticks, SqlScheduleStorage)
    # Taken before the queries below, which do not see the events of a run that finishes after them.
    before = datetime.now(UTC).replace(tzinfo=None) - timedelta(days=days)
    partition = case((_EVENT.asset_key != hourly.to_string(), _EVENT.partition))
    newest = select(func.max(_EVENT.id)).where(_EVENT.asset_key.is_not(None))
    newest = newest.group_by(_EVENT.asset_key, _EVENT.dagster_event_type, partition)
    verdicts = select(func.max(_CHECK.id)).group_by(_CHECK.asset_key, _CHECK.check_name, _CHECK.partition)
    with storage.index_connection() as connection:
        kept = dict(map(tuple, connection.execute(select(_EVENT.id, _EVENT.run_id).where(_EVENT.id.in_(newest)))))
        kept_verdicts = dict(
            map(tuple, connection.execute(select(_CHECK.id, _CHECK.run_id).where(_CHECK.id.in_(verdicts))))
        )
    with ticks.connect() as connection:  # a schedule goes on from its last tick
        kept_ticks = set(connection.scalars(select(func.max(_TICK.id)).group_by(_TICK.selector_id)))

    def delete(connect: Connect, table: Table, spared: Collection[int], *conditions: ColumnElement[bool]) -> int:
        deleted = 0
        for page in _pages(connect, table, *conditions):
            ids = [row.id for row in page if row.id not in spared]
            deleted += len(ids)
            if not dry_run:
                with connect() as connection:
                    _delete(connection, table, table.c.id.in_(ids))
        return deleted

    counts, index = Counter[str](), storage.index_transaction
    of_assets = or_(_EVENT.asset_key.is_not(None), _EVENT.run_id == RUNLESS_RUN_ID)
    counts["asset_events_deleted"] = delete(index, SqlEventLogStorageTable, kept, of_assets, _EVENT.timestamp < before)
    old_verdicts = _CHECK.evaluation_event_timestamp < before
    counts["verdicts_deleted"] = delete(index, AssetCheckExecutionsTable, kept_verdicts, old_verdicts)
    counts["ticks_deleted"] = delete(ticks.connect, JobTickTable, kept_ticks, _TICK.timestamp < before)
    needed = {*kept.values(), *kept_verdicts.values()}
    finished = (_RUN.status.in_([status.value for status in FINISHED_STATUSES]), _RUN.update_timestamp < before)
    for page in _pages(runs.connect, RunsTable, *finished, also=[_RUN.run_id]):
        for run_id in (row.run_id for row in page if row.run_id not in needed):
            counts["runs_deleted"] += 1
            if not dry_run:
                _delete_run(instance, storage, run_id)
    if not dry_run:
        instance.wipe_asset_cached_status([hourly])
        runless = partial(storage.run_connection, RUNLESS_RUN_ID)
        if storage.is_run_sharded:
            delete(runless, SqlEventLogStorageTable, (), _EVENT.timestamp < before)
        for connect in (storage.index_connection, runless, runs.connect, ticks.connect):
            _shrink(connect, _MOST_FREE)
    return dict(+counts)


def wipe_partitions(instance: dg.DagsterInstance, assets: Collection[dg.AssetKey], keys: Collection[str]) -> None:
    """Delete the partitions' events, and the failures and verdicts that name one as `Name (key)`."""
    storage, stored = event_storage(instance), [asset.to_string() for asset in assets]
    own = _EVENT.asset_key.in_(stored) & _EVENT.partition.in_(keys)
    reports = [kind.value for kind in (_Kind.STEP_FAILURE, _Kind.RUN_FAILURE, _Kind.ASSET_CHECK_EVALUATION)]
    doomed = own | (_EVENT.dagster_event_type.in_(reports) & _names_one(_EVENT.event, keys))
    if storage.is_run_sharded:
        with storage.index_connection() as connection:
            run_ids = connection.scalars(select(_EVENT.run_id).where(doomed).distinct()).all()
        for run_id in run_ids:
            with storage.run_connection(run_id) as connection:
                _delete(connection, SqlEventLogStorageTable, doomed)
            _shrink(partial(storage.run_connection, run_id))
    with storage.index_transaction() as connection:
        _delete(connection, SqlEventLogStorageTable, doomed)
        _delete(connection, AssetCheckExecutionsTable, _names_one(_CHECK.evaluation_event, keys))
        for asset in stored:
            _reset_asset(connection, asset)
    _shrink(storage.index_connection)


def _names_one(text: ColumnElement[str], keys: Collection[str]) -> ColumnElement[bool]:
    return or_(*(text.contains(f" ({key})", autoescape=True) for key in keys))


def _reset_asset(connection: Connection, asset: str) -> None:
    """Refresh the asset's row, which has a copy of its newest materialization and a cache of its partitions' status."""
    events = select(_EVENT.id, _EVENT.event).where(_EVENT.asset_key == asset).order_by(_EVENT.id.desc()).limit(1)
    last = connection.execute(events.where(_EVENT.dagster_event_type == _Kind.ASSET_MATERIALIZATION.value)).first()
    record = last and dg.EventLogRecord(last.id, dg.deserialize_value(last.event, dg.EventLogEntry))
    values = {"last_materialization": dg.serialize_value(record) if record else None, "cached_status_data": None}
    connection.execute(AssetKeyTable.update().where(AssetKeyTable.c.asset_key == asset).values(values))
    carry_verdicts(connection, asset)


def _pages(
    connect: Connect, table: Table, *conditions: ColumnElement[bool], also: Collection[ColumnElement[Any]] = ()
) -> Iterator[list[Row[Any]]]:
    query, cursor = select(table.c.id, *also).where(*conditions).order_by(table.c.id).limit(_PAGE), 0
    while True:
        with connect() as connection:
            page = list(connection.execute(query.where(table.c.id > cursor)))
        if not page:
            return
        cursor = page[-1].id
        yield page


def _delete(connection: Connection, table: Table, condition: ColumnElement[bool]) -> None:
    if table is SqlEventLogStorageTable:
        tags = AssetEventTagsTable.delete()
        connection.execute(tags.where(AssetEventTagsTable.c.event_id.in_(select(_EVENT.id).where(condition))))
    connection.execute(table.delete().where(condition))


def _delete_run(instance: dg.DagsterInstance, storage: SqlEventLogStorage, run_id: str) -> None:
    """The run's row goes last, so that after an interruption the next pruning finds the run again."""
    shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)  # its logs
    with storage.index_transaction() as connection:
        _delete(connection, SqlEventLogStorageTable, _EVENT.run_id == run_id)
    if isinstance(storage, SqliteEventLogStorage):
        for suffix in ("", "-wal", "-shm"):
            Path(storage.path_for_shard(run_id) + suffix).unlink(missing_ok=True)
    instance.run_storage.delete_run(run_id)


def _shrink(connect: Connect, most_free: float = 0) -> None:
    """Rewrite a SQLite file, which drops its free pages and what they held. PostgreSQL vacuums by itself."""
    with connect() as connection:
        if connection.dialect.name == "sqlite":
            free, pages = (
                connection.exec_driver_sql(f"PRAGMA {one}_count").scalar_one() for one in ("freelist", "page")
            )
            if free >= most_free * pages:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
