"""One sensor drains the queue, one starts sweeps, and one keeps the UI true between runs."""

import time

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, now, unobserved
from kds_cdc.orchestration import liveness
from kds_cdc.orchestration.findings import show_findings
from kds_cdc.orchestration.internals import Instance
from kds_cdc.orchestration.jobs import OUTAGE_TAG, RELIEF_SECONDS, SweepConfig, sweep_job, sweep_tenants
from kds_cdc.orchestration.lineage import History
from kds_cdc.orchestration.liveness import SHARD_TAG
from kds_cdc.orchestration.partitions import TENANTS, missing_partitions
from kds_cdc.orchestration.runs import TIME_LIMIT, safe_errors

DRAIN_SECONDS = 13
"""The daemon looks at its sensors every 5 s, so this leaves the queue alone for 2 s in every 15."""

PATIENCE_SECONDS = {dg.DagsterRunStatus.STARTING: 180, dg.DagsterRunStatus.STARTED: RELIEF_SECONDS}
"""How long a silent run holds back its shard's next one. It may be dead; if not, its leases keep the two apart."""

OUTAGE_SECONDS = 30


@dg.sensor(minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
def drain_queue(context: dg.SensorEvaluationContext, backends: dg.ResourceParam[Backends]) -> dg.SkipReason:
    """Lands the queue's messages and acknowledges them. It starts no run."""
    from kds_cdc.layers.landing_raw.intake import drain

    # Only the daemon's own ticks have a start time.
    if context.last_sensor_start_time is None:
        return dg.SkipReason("This is a preview, so the queue was left alone.")
    if isinstance(context.instance, Instance) and not context.instance.drains_queue:
        return dg.SkipReason("dagster.yaml has `drain_queue: false`, and leaves the queue to `kds-cdc intake`.")
    with safe_errors():
        drain(backends, unobserved, seconds=DRAIN_SECONDS)
        History(backends, context.instance).record([Layer.LANDING_RAW])
    return dg.SkipReason("Drained the queue. What landed is in the history of landing_raw.")


@dg.sensor(job=sweep_job, minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING)
def start_sweeps(context: dg.SensorEvaluationContext, backends: dg.ResourceParam[Backends]) -> dg.SensorResult:
    """Starts one run for each shard that has due tenants, and one for retries. Adds new tenants' partitions."""
    with safe_errors():
        new = missing_partitions(context.instance, backends.state.tenants.all().keys())
        due = _due(context.instance, backends)
        free = [shard for shard in due if not _is_taken(context.instance, shard, backends.settings.batch_seconds)]
        if free:  # a run that has ended since the first look may have done the work
            due = _due(context.instance, backends)
        requests = [_request(shard, due[shard]) for shard in free if shard in due]
    reason = "The last sweep is still at work, or has just met an outage." if due else "No tenant is due."
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else reason,
        dynamic_partitions_requests=[TENANTS.build_add_request(new)] if new else [],
    )


@dg.sensor(minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def watch_health(context: dg.SensorEvaluationContext, backends: dg.ResourceParam[Backends]) -> dg.SkipReason:
    """Shows the findings of `kds-cdc status`. Ends dead runs as failed, and records the batches that they left."""
    with safe_errors():
        is_busy = liveness.end_dead_runs(context.instance)
        show_findings(backends, context.instance)
        if not is_busy:  # a run records its own
            History(backends, context.instance).record()
    return dg.SkipReason("The findings are in the check `status` of the asset `export`.")


def _due(instance: dg.DagsterInstance, backends: Backends) -> dict[str, SweepConfig]:
    """A shard with a run at work counts too. That run takes its work before the sensor sees any, but needs relief."""
    from kds_cdc.scheduling.sweep import due_shards

    started = instance.get_run_records(dg.RunsFilter(job_name=sweep_job.name, statuses=[dg.DagsterRunStatus.STARTED]))
    tags = (one.dagster_run.tags.get(SHARD_TAG, "") for one in started if liveness.silence(one) < RELIEF_SECONDS)
    at_work = [int(tag) for tag in tags if tag.isdigit()]
    due = {str(shard): SweepConfig(shard=shard) for shard in sorted({*due_shards(backends), *at_work})}
    retries = _due_retries(backends)
    return due | ({"retry": SweepConfig(tenants=retries)} if retries else {})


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


def _is_taken(instance: dg.DagsterInstance, shard: str, tick_seconds: float) -> bool:
    records = instance.get_run_records(dg.RunsFilter(job_name=sweep_job.name, tags={SHARD_TAG: shard}), limit=1)
    if not records or liveness.is_dead(record := records[0]):
        return False
    run, silence = record.dagster_run, liveness.silence(record)
    if run.status is dg.DagsterRunStatus.QUEUED:
        # Another would only queue up behind it.
        return True
    if run.is_finished:
        return OUTAGE_TAG in run.tags and silence < OUTAGE_SECONDS
    patience = PATIENCE_SECONDS.get(run.status, 0)
    # A run that is slow with some tenants has a whole tick to itself. After that, the others must not wait for it.
    age = abs(time.time() - record.start_time) if record.start_time else 0
    return silence < patience and age < max(patience, tick_seconds)
