"""Landing is partitioned by hour, and every later layer by tenant."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Batch
from kds_cdc.settings import Settings

_TENANT = "tenant"
_HOUR_FORMAT = "%Y-%m-%d-%H:00"


class _TenantPartitions(dg.DynamicPartitionsDefinition):
    def has_partition_key(
        self, partition_key: str, current_time: datetime | None = None, dynamic_partitions_store: Any = None
    ) -> bool:
        """`dg launch` checks its key before anything else of ours runs, maybe on an instance that is new."""
        with dg.partition_loading_context(current_time, dynamic_partitions_store) as context:
            instance = context.dynamic_partitions_store
            if isinstance(instance, dg.DagsterInstance) and not super().has_partition_key(partition_key):
                add_partitions(instance, Backends(Settings.load()).state.tenants.all())
            return super().has_partition_key(partition_key)


TENANTS = _TenantPartitions(name=_TENANT)
HOURS = dg.HourlyPartitionsDefinition(start_date="2026-01-01-00:00", end_offset=1)
"""The offset includes the hour that is still open."""


def partition_of(batch: Batch) -> str:
    return batch.tenant_id or batch.landed_at.strftime(_HOUR_FORMAT)


def missing_partitions(instance: dg.DagsterInstance, tenant_ids: Iterable[str]) -> list[str]:
    return sorted(set(tenant_ids).difference(instance.get_dynamic_partitions(_TENANT)))


def add_partitions(instance: dg.DagsterInstance, tenant_ids: Iterable[str]) -> None:
    if missing := missing_partitions(instance, tenant_ids):
        instance.add_dynamic_partitions(_TENANT, missing)
