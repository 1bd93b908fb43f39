"""Keeps each asset check's last result visible in the UI.

Dagster shows a result only while it points at the asset's newest materialization. Our checks cover every tenant, and a
sweep does not invalidate them, so their results are pointed at each new materialization.
"""

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, AssetKeyTable
from dagster._record import copy
from sqlalchemy import Connection, func, select

_CHECK = AssetCheckExecutionsTable.c


def last_verdict(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> dg.AssetCheckEvaluation | None:
    record = instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
    return record.evaluation if record and isinstance(record.evaluation, dg.AssetCheckEvaluation) else None


def carry_verdicts(connection: Connection, asset: str) -> None:
    """`asset` is a key as Dagster stores it."""
    newest = select(func.max(_CHECK.id)).where(_CHECK.asset_key == asset).group_by(_CHECK.check_name)
    verdicts = select(_CHECK.id, _CHECK.evaluation_event).where(_CHECK.execution_status != "PLANNED")
    rows = connection.execute(verdicts.where(_CHECK.id.in_(newest))).all()
    last = select(AssetKeyTable.c.last_materialization).where(AssetKeyTable.c.asset_key == asset)
    if not rows or not (stored := connection.scalar(last)):
        return
    record = dg.deserialize_value(stored, dg.EventLogRecord)
    target = Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
    for row in rows:
        entry = dg.deserialize_value(row.evaluation_event, dg.EventLogEntry)
        event = entry.get_dagster_event()
        verdict = copy(event.asset_check_evaluation_data, target_materialization_data=target)
        entry = entry._replace(dagster_event=event._replace(event_specific_data=verdict))
        values = {"evaluation_event": dg.serialize_value(entry), "materialization_event_storage_id": target.storage_id}
        connection.execute(AssetCheckExecutionsTable.update().where(_CHECK.id == row.id).values(values))
