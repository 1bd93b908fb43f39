"""One sensor drains the queue, and another starts sweeps."""

import socket
import time

import dagster as dg
import psutil

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now
from kds_cdc.orchestration.internals import Step
from kds_cdc.orchestration.jobs import (
    OUTAGE_TAG,
    PROCESS_TAG,
    SHARD_TAG,
    STAY_SECONDS,
    SweepConfig,
    sweep_job,
    sweep_tenants,
)
from kds_cdc.orchestration.lineage import Lineage
from kds_cdc.orchestration.partitions import TENANTS, missing_partitions
from kds_cdc.orchestration.runs import TIME_LIMIT, safe_errors

DRAIN_SECONDS = 13
"""The daemon looks at its sensors every 5 s, so this leaves the queue alone for 2 s in every 15."""

PATIENCE_SECONDS = {dg.DagsterRunStatus.STARTING: 180, dg.DagsterRunStatus.STARTED: 2 * STAY_SECONDS}
"""How long a run holds back its shard's next one. It may be dead; if it is not, its leases keep the two apart."""

OUTAGE_SECONDS = 30


@dg.sensor(minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
def drain_queue(context: dg.SensorEvaluationContext, backends: dg.ResourceParam[Backends]) -> dg.SkipReason:
    """Lands the queue's messages and acknowledges them. It starts no run."""
    from kds_cdc.layers.landing_raw.intake import drain

    # Only the daemon's own ticks have a start time.
    if context.last_sensor_start_time is None:
        return dg.SkipReason("This is a preview, so the queue was left alone.")
    lineage = Lineage(backends)
    with safe_errors():
        try:
            drain(backends, lineage.observe, seconds=DRAIN_SECONDS)
        finally:
            lineage.record(context.instance, Step())
    return dg.SkipReason("Drained the queue. What landed is in the history of landing_raw.")


@dg.sensor(job=sweep_job, minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
def start_sweeps(context: dg.SensorEvaluationContext, backends: dg.ResourceParam[Backends]) -> dg.SensorResult:
    """Starts one run for each shard that has due tenants, and one for retries. Adds new tenants' partitions."""
    from kds_cdc.scheduling.sweep import due_shards

    with safe_errors():
        new = missing_partitions(context.instance, backends.state.tenants.all())
        due = {str(shard): SweepConfig(shard=shard) for shard in due_shards(backends)}
        if retries := _due_retries(backends):
            due["retry"] = SweepConfig(tenants=retries)
        requests = [_request(shard, config) for shard, config in due.items() if not _is_taken(context.instance, shard)]
    reason = "The last sweep is still at work, or has just met an outage." if due else "No tenant is due."
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else reason,
        dynamic_partitions_requests=[TENANTS.build_add_request(new)] if new else [],
    )


def _due_retries(backends: Backends) -> list[str]:
    """Failed tenants share a run of their own, so that finding the faulty ones again slows nobody else."""
    from kds_cdc.backends.state.tenants import LAST_RETRY_SECONDS

    state = backends.state
    waits = {one: (failure.retry_at - now()).total_seconds() for one, failure in state.tenants.failing().items()}
    # A wait beyond the longest was set by a clock that was ahead.
    rested = {tenant_id for tenant_id, seconds in waits.items() if not 0 < seconds <= LAST_RETRY_SECONDS}
    behind = {queued.tenant_id for queued in state.batches.backlog()} if rested else set()
    return sorted((rested & behind) - state.tenants.paused())


def _request(shard: str, config: SweepConfig) -> dg.RunRequest:
    return dg.RunRequest(
        run_config=dg.RunConfig(ops={sweep_tenants.name: config}),
        tags={SHARD_TAG: shard, **TIME_LIMIT},
    )


def _is_taken(instance: dg.DagsterInstance, shard: str) -> bool:
    records = instance.get_run_records(dg.RunsFilter(job_name=sweep_job.name, tags={SHARD_TAG: shard}), limit=1)
    if not records:
        return False
    run, age = records[0].dagster_run, abs(time.time() - records[0].update_timestamp.timestamp())
    if run.status is dg.DagsterRunStatus.QUEUED:
        # Another would only queue up behind it.
        return True
    if run.is_finished:
        return OUTAGE_TAG in run.tags and age < OUTAGE_SECONDS
    host, _, pid = run.tags.get(PROCESS_TAG, "").rpartition(":")
    was_killed = host == socket.gethostname() and not psutil.pid_exists(int(pid))
    return not was_killed and age < PATIENCE_SECONDS.get(run.status, 0)
